"""Scoring, recording and replay, for a policy of either hand."""

from pathlib import Path
from typing import Any

from rfa.envs.failure import Failure
from rfa.envs.task import PAPER, Task
from rfa.errors import InputError, require_known
from rfa.evaluation import benchmark, episode, trial, trial_trace
from rfa.evaluation.scores import Evaluation
from rfa.evaluation.simulation import Actor, load_policy
from rfa.evaluation.suites import Suite
from rfa.evaluation.trial_scores import Trials
from rfa.policies.controller import Controller
from rfa.policies.reorientation_controller import ReorientationController
from rfa.shadow_config import WORLDS

# The Shadow Hand's suites, as arguments of `rfa.dactyl.evaluate`.
TRIAL_SUITES: dict[str, dict[str, Any]] = {
    "paper": {},
    "faulted": {"faulted": True},
    **{name: {"randomization": name} for name in WORLDS},
}


def evaluate(
    policy: str | Path | Controller | Actor,
    suite: str | Suite = "paper",
    repeats: int | None = None,
    seed: int = 0,
    backend: str = "auto",
    task: Task | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> Any:
    """Score a policy. Return an `Evaluation`, or `Trials` for a Shadow Hand policy.

    Args:
        policy: Anything that `Controller.load` takes, or an object with `reset(q)` and
            `step(state, q)`.
        suite: A suite's name or a `Suite`. On the Shadow Hand: "paper", "faulted", or the name of a
            randomization.
        repeats: Episodes per cell, each with its fault and again without (default 16). On the
            Shadow Hand: trials (default 100).
        seed: The random seed of the episodes.
        backend: The physics engine: "cpu", "mjx" or "auto".
        task: Another hand, object, axis or set of fault modes for the suite.
        batch_size: The most episodes that are simulated at once. It changes no outcome.
        progress: Whether to show a progress bar.
    """
    policy = load_policy(policy)
    if not isinstance(policy, ReorientationController):
        repeats = 16 if repeats is None else repeats
        return benchmark.evaluate(policy, suite, repeats, seed, backend, task, batch_size, progress)
    require_known("Shadow Hand suite", suite, TRIAL_SUITES)
    if batch_size is not None:
        raise InputError("batch_size does not apply to the Shadow Hand's trials")
    options: dict[str, Any] = {
        "seed": seed,
        "backend": backend,
        "progress": progress,
        "task": task or PAPER,
    }
    trial_count = 100 if repeats is None else repeats
    return trial.evaluate(policy, trials=trial_count, **TRIAL_SUITES[str(suite)] | options)


def play(
    policy: str | Path | Controller | Actor,
    failure: Failure | None = None,
    seconds: float = 13.0,
    seed: int = 0,
    task: Task = PAPER,
    backend: str = "auto",
) -> Any:
    """Record one episode in the benchmark's scene, and return its `Trace`.

    Args:
        policy: As for `evaluate`.
        failure: The fault of one joint, or None for a healthy hand.
        seconds: The length, at most 120.
        seed: The random seed. Every policy gets the same episode from it.
        task: The hand, object, axis and fault modes.
        backend: The physics engine: "cpu", "mjx" or "auto".
    """
    policy = load_policy(policy)
    if isinstance(policy, ReorientationController):
        return trial_trace.play(policy, "none", seconds, seed, backend, failure, task)
    return episode.play(policy, failure, seconds, seed, task, backend)


def replay_episode(
    policy: str | Path | Controller | Actor,
    evaluation: Evaluation | Trials,
    episode_id: int,
    **options: Any,
) -> Any:
    """Simulate one scored episode again, and return its `Trace`.

    On the C engine of the same processor it is identical. Another outcome raises `InputError`.

    Args:
        policy: The policy that was scored.
        evaluation: What `evaluate` returned, or a loaded record.
        episode_id: From `evaluation.to_dataframe()`.
        **options: For a record that was loaded from a file, the arguments that it was scored with,
            if they were not the defaults: `seed`, `backend`, `task`, and `suite` or, for `Trials`,
            `randomization` and `faulted`.
    """
    is_trial = isinstance(evaluation, Trials)
    for name in options:
        specific = ("randomization", "faulted") if is_trial else ("suite",)
        require_known("option", name, ("seed", "backend", "task", *specific))
    replay: Any = trial_trace.replay_trial if is_trial else benchmark.replay_episode
    return replay(policy, evaluation, episode_id, **options)
