"""A run's learning curves."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rfa.evaluation.report import METHODS
from rfa.files import write_atomically
from rfa.training.runner import Row

_PANELS = {"rate": "Rotation (deg/s)", "drops_per_minute": "Drops per minute", "reward": "Reward"}
_POINTS = 100


def plot_curves(stages: Mapping[str, list[Row]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    figure.suptitle(
        "In training: with exploration noise, randomization and (stages II, III) faults"
    )
    for axes, (name, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for stage, rows in stages.items():
            series = np.array([(row["steps"] / 1e6, row[name]) for row in rows]).reshape(-1, 2)
            parts = np.array_split(series, np.clip(len(rows), 1, _POINTS))
            axes.plot(*np.array([part.mean(axis=0) for part in parts]).T, label=METHODS[stage])
        axes.set(xlabel="Control steps of the stage (millions)", ylabel=title)
    figure.axes[0].legend()
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)
