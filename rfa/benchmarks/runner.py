"""Run each benchmark in a subprocess, which isolates its peak memory and compilation time."""

import functools
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distributions
from typing import Any, NamedTuple

import jax

from rfa.benchmarks import baselines, measures, vision
from rfa.benchmarks.timing import Measurements, Workload
from rfa.config import STAGES, preset
from rfa.errors import InputError, require_known
from rfa.progress import progress_bar
from rfa.runtime import configure_runtime
from rfa.tables import Table, format_number

SIZES = (64, 512, 4096)


class Benchmark(NamedTuple):
    prepare: Callable[[int], Workload | Measurements]
    baselines: tuple[str, ...] = ()
    sizes: tuple[int, ...] = SIZES
    summary_size: int = 512  # the size whose measurements are at the JSON's top level
    requirement: str = "rfa"  # the package to install for it


_LEAP_BASELINES = ("raw", "playground")
_VISION: dict[str, Any] = {"sizes": (1,), "summary_size": 1, "requirement": "fast-simplification"}
BENCHMARKS = {
    "raw": Benchmark(baselines.make_raw_workload),
    "playground": Benchmark(baselines.make_playground_workload, requirement="playground==0.2.0"),
    "env-cpu": Benchmark(functools.partial(measures.make_env_workload, "cpu"), ("raw",)),
    "env-mjx": Benchmark(functools.partial(measures.make_env_workload, "mjx"), ("playground",)),
    **{
        f"train-{s}": Benchmark(
            functools.partial(measures.make_training_workload, s), _LEAP_BASELINES
        )
        for s in STAGES
    },
    "dactyl-raw": Benchmark(baselines.make_dactyl_raw_workload, requirement="gymnasium-robotics"),
    "train-dactyl": Benchmark(
        measures.make_dactyl_training_workload, ("dactyl-raw",), requirement="gymnasium-robotics"
    ),
    "vision-raw": Benchmark(vision.make_plain_rendering_workload, **_VISION),
    "vision-render": Benchmark(vision.make_rendering_workload, ("vision-raw",), **_VISION),
    "train-vision": Benchmark(vision.make_training_workload, **_VISION),
    "vision-pose": Benchmark(vision.make_pose_workload, **_VISION),
    "evaluate": Benchmark(measures.measure_evaluation),
    "controller": Benchmark(measures.make_controller_workload, sizes=(1, *SIZES), summary_size=1),
    "start-up": Benchmark(measures.make_start_up_workload, sizes=(1,), summary_size=1),
}


def run_benchmarks(
    names: Sequence[str] = (), sizes: Sequence[int] = (), progress: bool = True
) -> dict[str, Measurements]:
    """Time `names` (default: all that are installed) and their baselines."""
    for name in names:
        require_known("benchmark", name, BENCHMARKS)
    for size in sizes:
        preset(envs=size)
    available = [name for name, each in BENCHMARKS.items() if _is_installed(each.requirement)]
    for name in names:
        if name not in available:
            raise InputError(
                f"the {name} benchmark needs `pip install {BENCHMARKS[name].requirement}`"
            )
    requested = {
        part for name in names or available for part in (name, *BENCHMARKS[name].baselines)
    }
    # Sorted by size, so that a benchmark runs soon after its baseline.
    jobs = sorted(
        (size, order, name)
        for order, name in enumerate(available)
        for size in (sizes if sizes and len(BENCHMARKS[name].sizes) > 1 else BENCHMARKS[name].sizes)
        if name in requested
    )
    results: dict[str, dict[int, Measurements]] = {
        name: {} for name in available if name in requested
    }
    with progress_bar("bench", len(jobs), shown=progress) as advance:
        for done, (size, _, name) in enumerate(jobs):
            advance(done, f"{name} at {size}")
            measurements = results[name][size] = _measure_in_subprocess(name, size)
            for baseline in results.keys() & set(BENCHMARKS[name].baselines):
                rate = results[baseline][size]["steps_per_second"]
                measurements.setdefault("baselines", {})[baseline] = rate
        advance(len(jobs))
    return {
        name: by_size.get(BENCHMARKS[name].summary_size, by_size[max(by_size)]) | {"sizes": by_size}
        for name, by_size in results.items()
    }


def make_table(results: dict[str, Measurements]) -> Table:
    def format_row(name: str, size: int, measurements: Measurements) -> list[str]:
        rate, seconds = measurements["steps_per_second"], measurements.get("seconds")
        ratios = [
            f"{rate / baseline_rate:.2f}x {baseline}"
            for baseline, baseline_rate in sorted(measurements["baselines"].items())
        ]
        compile_cells = [
            format_number(measurements.get(f"{when}_seconds")) for when in ("compile", "recompile")
        ]
        cells = (
            format_number(rate, 0),
            ", ".join(ratios),
            format_number(seconds and 1e3 * seconds, 2),
        )
        memory = format_number(measurements["peak_memory_mb"], 0)
        return [name, str(size), *cells, *compile_cells, memory]

    header = ["Bench", "Size", "Steps/s", "Ratio", "ms a call", "Compile s", "Cached s", "Peak MB"]
    rows = [
        format_row(name, *sized) for name in results for sized in results[name]["sizes"].items()
    ]
    return Table(header, rows)


def _is_installed(requirement: str) -> bool:
    """`requirement` is NAME or NAME==VERSION."""
    name, _, version = requirement.partition("==")
    return any(version in ("", found.version) for found in distributions(name=name))


def _measure_in_subprocess(name: str, size: int) -> Measurements:
    def run_isolated(cache_directory: str) -> Measurements:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_measure_in_process, name, size, cache_directory).result()

    with tempfile.TemporaryDirectory() as cache_directory:
        measurements = run_isolated(cache_directory)
        if name == "train-rfa" and size == BENCHMARKS[name].summary_size:
            measurements["recompile_seconds"] = run_isolated(cache_directory)["compile_seconds"]
    return measurements


def _measure_in_process(name: str, size: int, cache_directory: str) -> Measurements:
    import resource  # absent from Windows, where the other commands still work

    jax.config.update("jax_compilation_cache_dir", cache_directory)
    if name.startswith("train-"):
        configure_runtime()
    work = BENCHMARKS[name].prepare(size)
    measurements = {"baselines": {}, **(work.measure() if isinstance(work, Workload) else work)}
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
    return measurements | {"peak_memory_mb": peak, "device": jax.devices()[0].device_kind}
