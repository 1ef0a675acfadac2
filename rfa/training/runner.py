"""The host's loop around compiled chunks of iterations: logging, checkpoints and resumption."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from rfa.errors import InputError
from rfa.files import write_text
from rfa.progress import COMPILING, progress_bar
from rfa.runtime import handle_stop_signals
from rfa.training.checkpoints import Checkpoints
from rfa.training.devices import in_any_process, is_leader

METRICS = "metrics.jsonl"
CHECKPOINT_SECONDS = 45.0
CHUNK_SECONDS = 0.5  # a chunk doubles in size while it takes less than this

type Row = dict[str, float]
type MetricsCallback = Callable[[str, Row], None]  # of a run's name and one iteration's metrics


class Run(NamedTuple):
    name: str
    directory: Path
    model: Any  # the initial one
    key: np.ndarray


class Trainer(Protocol):
    """Trains several models, each with its own state and random key."""

    batch: int  # steps in an iteration
    max_chunk_size: int  # iterations

    def start(self, models: list, keys: list[np.ndarray], /) -> list: ...

    def run_chunk(
        self, states: list, keys: list[np.ndarray], first: int, count: int, limit: int, /
    ) -> tuple[list, list[dict[str, Any]]]:
        """Run `count` iterations from number `first` of `limit`. Metrics have a row for each."""

    def get_model(self, state: Any, /) -> Any: ...


def run_training(
    trainer: Trainer,
    runs: Sequence[Run],
    step_count: int,
    format_metrics: Callable[[Row], str],
    on_metrics: MetricsCallback | None = None,
    progress: bool = True,
) -> list:
    """Return each run's model after at least `step_count` steps, resumed from its checkpoint."""
    limit, keys = -(-step_count // trainer.batch), [run.key for run in runs]
    label = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    with progress_bar(label, limit * len(runs), shown=progress and is_leader()) as advance:
        states = trainer.start(jax.device_get([run.model for run in runs]), keys)
        with handle_stop_signals() as stop_requested:
            checkpoints = [Checkpoints(run.directory / "checkpoints") for run in runs]
            done, seconds = [], []  # each run's iterations and training time
            for index, run in enumerate(runs):
                iteration, states[index] = checkpoints[index].restore(states[index])
                done.append(iteration)
                seconds.append(_rewind_log(run.directory, iteration) if is_leader() else 0.0)
            advance(sum(done), COMPILING)
            saved, saved_at, chunk_size = list(done), time.monotonic(), 1
            while (first := min(done)) < limit:
                # Runs that were resumed at an earlier iteration catch up with the others first.
                indices = [index for index, iteration in enumerate(done) if iteration == first]
                count = min(first + chunk_size, limit, *(x for x in done if x > first)) - first
                began = time.monotonic()
                inputs = [states[i] for i in indices], [keys[i] for i in indices]
                new_states, metrics = trainer.run_chunk(*inputs, first, count, limit)
                metrics = jax.device_get(metrics)
                duration, logged = time.monotonic() - began, []
                for index, state, values in zip(indices, new_states, metrics, strict=True):
                    times = seconds[index] + duration * np.arange(1, count + 1) / count
                    rows = _make_rows(values, first, times, trainer.batch)
                    states[index], done[index], seconds[index] = state, first + count, times[-1]
                    if is_leader():
                        with (runs[index].directory / METRICS).open("a") as log:
                            log.writelines(json.dumps(row) + "\n" for row in rows)
                        logged += [(runs[index].name, row) for row in rows]
                speed = trainer.batch * count * len(indices) / duration
                advance(sum(done), f"{speed:,.0f} steps/s  {format_metrics(rows[-1])}")
                should_stop = False
                try:
                    for name, row in logged if on_metrics else ():
                        on_metrics(name, row)  # type: ignore[misc]
                except BaseException:
                    stop_requested.set()
                    raise
                finally:
                    is_due = time.monotonic() - saved_at > CHECKPOINT_SECONDS
                    flags = stop_requested.is_set(), is_due, duration > CHUNK_SECONDS
                    should_stop, is_due, is_slow = in_any_process(*flags)
                    if should_stop or is_due or min(done) == limit:
                        for index in np.flatnonzero(np.not_equal(saved, done)).tolist():
                            checkpoints[index].save(done[index], states[index])
                        saved, saved_at = list(done), time.monotonic()
                if should_stop:
                    raise KeyboardInterrupt("the same command resumes the training")
                if not is_slow:
                    chunk_size = min(2 * chunk_size, trainer.max_chunk_size)
    return jax.device_get([trainer.get_model(state) for state in states])


def read_metrics(directory: Path, iterations: int | None = None) -> list[Row]:
    """Return one row for each iteration of a run, or for its first `iterations`."""
    path = directory / METRICS
    try:
        return [json.loads(line) for line in path.read_text().splitlines()[:iterations]]
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _make_rows(metrics: dict[str, Any], first: int, times: np.ndarray, batch: int) -> list[Row]:
    return [
        {"iteration": first + index + 1, "steps": (first + index + 1) * batch, "seconds": time}
        | {name: values[index].item() for name, values in metrics.items()}
        for index, time in enumerate(times.tolist())
    ]


def _rewind_log(directory: Path, iterations: int) -> float:
    """Remove the rows after a checkpoint, which run again. Return the seconds trained so far."""
    rows = read_metrics(directory, iterations) if (directory / METRICS).exists() else []
    rows = [row for row in rows if row["iteration"] <= iterations]
    write_text(directory / METRICS, "".join(json.dumps(row) + "\n" for row in rows))
    return rows[-1]["seconds"] if rows else 0.0
