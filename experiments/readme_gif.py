"""The README's GIF: the benchmark's fault under which the teacher is slowest relative to RFA."""

import argparse
from pathlib import Path

import numpy as np

import rfa
from rfa.study.records import Shipped

if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    rfa.configure_runtime()
    script_directory = Path(__file__).parent
    study, names = Shipped(script_directory / "results", "cpu"), ("healthy", "rfa")
    teacher, residual = (study.get_scores(name)[0].under("faulted") for name in names)
    faults, fault_indices = np.unique(
        teacher[["mode", "joint", "severity", "side"]], return_inverse=True
    )
    rate_differences = np.bincount(
        fault_indices, np.nan_to_num(residual["rate"]) - np.nan_to_num(teacher["rate"])
    )
    failure = rfa.Failure(*faults[rate_differences.argmax()].tolist(), onset=4)
    traces = {name: rfa.play(name, failure, seconds=11, backend="cpu") for name in names}
    rfa.render(traces, script_directory.parent / "docs/fault.gif", size=256)
    print(failure)
