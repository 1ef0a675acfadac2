"""Score a policy on a suite."""

import functools
from collections.abc import Callable, Iterator
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rfa.envs.failure import Failure
from rfa.envs.task import Task
from rfa.errors import InputError
from rfa.evaluation.episode import Trace, record_trace
from rfa.evaluation.scores import EPISODE, Evaluation
from rfa.evaluation.simulation import Actor, load_actor, simulate, split_batches, track_steps
from rfa.evaluation.suites import Plan, Suite, find_suite, plan, plan_episodes
from rfa.physics.scene import CONTROL_DT
from rfa.policies.controller import Controller
from rfa.settings import require_number

_outcome = attrgetter("rotation_vector", "dropped", "diverged")
_CELL_COLUMNS = ["mode", "joint", "severity", "side", "onset"]


def evaluate(
    policy: str | Path | Controller | Actor,
    suite: str | Suite = "paper",
    repeats: int = 16,
    seed: int = 0,
    backend: str = "auto",
    task: Task | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> Evaluation:
    """`rfa.evaluate` of the rotation task."""
    suite = find_suite(suite, task)
    actor = load_actor(policy, suite.task)
    planned = plan(suite, repeats, seed, progress)
    episodes, groups = _create_records(suite, planned), split_batches(planned.onset, batch_size)
    # Paired episodes are equal until the onset. Only a `Controller`'s state is safe to reuse.
    shared_step_counts = [
        planned.onset[rows].min() * isinstance(actor, Controller) for rows in groups
    ]
    ends = [planned.onset[rows].max() + suite.length for rows in groups]
    play = functools.partial(simulate, actor, suite.task, backend=backend)
    with track_steps(2 * sum(ends) - sum(shared_step_counts), progress) as take:
        for rows, shared_steps, end in zip(groups, shared_step_counts, ends, strict=True):
            pairs = jax.tree.map(itemgetter(rows), (planned.healthy(), planned.episode_params))
            for records, steps in zip(
                episodes, _simulate_pairs(play, take, pairs, shared_steps, end), strict=True
            ):
                records[rows] = _score(
                    suite, records[rows], *map(np.array, zip(*steps, strict=True))
                )
    options = {"suite": suite, "seed": seed, "backend": backend}
    return Evaluation(episodes.ravel(), getattr(actor, "privileged", False), options)


def replay_episode(policy: Any, evaluation: Evaluation, episode_id: int, **options: Any) -> Trace:
    """`rfa.replay_episode` of the rotation task. `options` replace `evaluation.options`."""
    require_number("episode_id", episode_id, int, 0, len(evaluation.episodes) - 1)
    options = {"suite": "paper", "seed": 0, "backend": "auto", **evaluation.options, **options}
    suite, record = (
        find_suite(options["suite"], options.get("task")),
        evaluation.episodes[episode_id],
    )
    is_faulted = record["condition"] == "faulted"
    index = np.count_nonzero(evaluation.episodes["condition"][:episode_id] == record["condition"])
    planned = plan_episodes(suite, range(index, index + 1), options["seed"])
    replayed = _create_records(suite, planned)[int(is_faulted)]
    mode, joint, severity, side, onset = replayed[_CELL_COLUMNS].item()
    if replayed[_CELL_COLUMNS].item() == record[_CELL_COLUMNS].item():
        params = planned.episode_params if is_faulted else planned.healthy()
        failure = Failure(mode, joint, severity, side, onset * CONTROL_DT) if is_faulted else None
        actor, step_count = load_actor(policy, suite.task), onset + suite.length
        trace = record_trace(actor, suite.task, params, failure, step_count, options["backend"])
        outcomes = (series[:, None] for series in _outcome(trace.simulation))
        if _score(suite, replayed, *outcomes).tobytes() == record.tobytes():
            return trace
    raise InputError(
        f"episode {episode_id} replays as {replayed[0]}, but was recorded as {record}: the policy,"
        " the suite, the seed or the processor differs"
    )


def _simulate_pairs(
    play: Callable, take: Callable, pairs: tuple, shared_steps: int, end: int
) -> Iterator[list]:
    """Yield each condition's outcomes by step. The first `shared_steps` are simulated once."""
    shared, last = [], None
    for last in take(play(pairs[0]), shared_steps):
        shared.append(_outcome(last.simulation))
    for episode_params in pairs:
        yield shared + [
            _outcome(frame.simulation)
            for frame in take(play(episode_params, after=last), end - shared_steps)
        ]


def _create_records(suite: Suite, planned: Plan) -> np.ndarray:
    """A row of records for each condition."""
    episodes = np.zeros((2, len(planned.mode)), EPISODE)
    episodes["condition"] = [["healthy"], ["faulted"]]
    episodes["mode"] = np.array([mode.name for mode in suite.task.modes])[planned.mode]
    episodes["joint"] = np.array(suite.task.hand.joints)[planned.joint]
    for name in ("severity", "side", "onset"):
        episodes[name] = getattr(planned, name)
    return episodes


def _score(
    suite: Suite, episodes: np.ndarray, turn: np.ndarray, dropped: np.ndarray, diverged: np.ndarray
) -> np.ndarray:
    """From arrays with a row for each step."""
    age = np.arange(len(turn))[:, None] - episodes["onset"]
    dropped = dropped & (age < suite.length)
    episodes["dropped"] = dropped.any(axis=0)
    episodes["diverged"] = (diverged & dropped & (dropped.cumsum(axis=0) == 1)).any(axis=0)
    spans = {
        "rate_before": (-suite.margin, 0),
        "rate": (0, suite.window),
        "rate_after": (suite.window, suite.length),
    }
    for name, (first, last) in spans.items():
        angle = np.sum(
            np.sum(turn * suite.task.axis, axis=-1), axis=0, where=(first <= age) & (age < last)
        )
        rate = np.degrees(angle) / ((last - first) * CONTROL_DT or np.nan)
        # Rounding down keeps records small, and moves no episode across a threshold.
        episodes[name] = np.where(episodes["dropped"], np.nan, np.floor(100 * rate) / 100)
    return episodes
