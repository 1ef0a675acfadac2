import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import rfa
from rfa.runtime import cache_compilations

# These programs take longer to optimise than to run. Subprocesses inherit the flags.
_QUICK = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
_QUICK += ["--xla_cpu_parallel_codegen_split_count=1"]
os.environ["XLA_FLAGS"] = " ".join(_QUICK)
# Before JAX starts. Subprocesses do not inherit it, and have one device unless they ask for more.
jax.config.update("jax_num_cpu_devices", 4)
cache_compilations()

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
KEY = np.array([0, 7], np.uint32)
draws = pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")


def scripts(publisher):
    return [path for path in EXPERIMENTS.glob("*.py") if f"script.{publisher}(" in path.read_text()]


def load_pretrained_records(name):
    """The committed episodes of the pretrained `rfa` in the record file `name`."""
    (path,) = EXPERIMENTS.glob(f"results/shipped-cpu/rfa-*/{name}.csv.gz")
    return rfa.Evaluation.load(path)


def assert_mean_matches_record(values, recorded):
    """The mean of `values` is within 4 standard errors of the recorded distribution's."""
    tolerance = 4 * np.nanstd(recorded) / np.sqrt(np.isfinite(values).sum())
    assert np.nanmean(values) == pytest.approx(np.nanmean(recorded), abs=tolerance)


def command(*arguments):
    return [sys.executable, "-m", "rfa", *map(str, arguments)]


def environment(**extra):
    return {name: value for name, value in os.environ.items() if name != "DISPLAY"} | extra


def run_rfa(*arguments, cwd=None, **extra):
    options = {"capture_output": True, "text": True, "timeout": 500, "cwd": cwd}
    return subprocess.run(command(*arguments), env=environment(**extra), **options)


def assert_trees_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.fixture(scope="session")
def config():
    return rfa.preset("smoke", backend="cpu")


@pytest.fixture(scope="session")
def env(config):
    return rfa.make_env("leap-rotation", "cpu", fault_probability=1.0)
