"""One trial of the reorientation task, with everything that happened in it."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rfa.envs.factory import REORIENTATION
from rfa.envs.failure import Failure, build_fault
from rfa.envs.shadow.actuation import Commands
from rfa.envs.shadow.randomization import RandomizationParams
from rfa.envs.shadow.reorientation import Episode
from rfa.envs.shadow.scene import CONTROL_DT, SERVO_JOINTS
from rfa.envs.shadow.sensors import Reading
from rfa.envs.shadow.simulator import EpisodeParams, SimulationState, Simulator
from rfa.envs.shadow.terms import ReorientationState
from rfa.envs.task import PAPER, Task
from rfa.errors import InputError
from rfa.evaluation.traces import MAX_SECONDS, BaseTrace
from rfa.evaluation.trial import TrialRunner, get_trial_records
from rfa.evaluation.trial_scores import Trials
from rfa.faults.injector import HEALTHY
from rfa.policies.controller import Controller
from rfa.runtime import handle_stop_signals
from rfa.settings import require_number


@dataclass(frozen=True)
class Trace(BaseTrace):
    """One row for the start, and one after each control step.

    Attributes:
        object: "block" or "prism".
        failure: The fault, if any.
        conditions: The trial's randomization, which has no rows.
        qpos: 24 joint angles in rad, then the object's position and orientation.
        readings: What the policy read.
        actions: The actions in [-1, 1] that led to each row.
        goal: The goal orientation.
        goals: The number reached before any drop.
        dropped: Whether the object has been dropped.
        faulted: Whether a fault acts.
    """

    object: str
    failure: Failure | None
    conditions: RandomizationParams
    qpos: np.ndarray
    readings: Reading
    actions: np.ndarray
    goal: np.ndarray
    goals: np.ndarray
    dropped: np.ndarray
    faulted: np.ndarray
    episode_params: EpisodeParams = field(repr=False)
    simulation: SimulationState = field(repr=False)
    simulator: Simulator = field(repr=False)

    ENV_NAME = REORIENTATION

    @property
    def seconds(self) -> np.ndarray:
        return CONTROL_DT * np.arange(len(self.qpos))

    @cached_property
    def _episodes(self) -> Episode:
        def step(commands: Commands, row: tuple) -> tuple[Commands, Episode]:
            action, simulation = row
            commands = commands.update(action.clip(-1, 1))
            return commands, Episode(self.episode_params, simulation, commands, jnp.ones(()))

        return jax.lax.scan(step, Commands.create(), (self.actions, self.simulation))[1]

    def _get_state(self, episode: Episode) -> ReorientationState:
        return ReorientationState(self.simulator, episode)


def play(
    policy: str | Path | Controller | Any,
    randomization: str = "none",
    seconds: float = 13.0,
    seed: int = 0,
    backend: str = "auto",
    failure: Failure | None = None,
    task: Task = PAPER,
) -> Trace:
    """Record the beginning of a Shadow Hand trial.

    Args:
        policy: As for `rfa.dactyl.evaluate`.
        randomization: "full", "none", "held-out", or one group's name.
        seconds: The length, at most 120.
        seed: The random seed. The trial is this seed's first.
        backend: The physics engine.
        failure: The fault of one servo, such as `Failure("lock", "THJ3")`.
        task: For fault modes of your own, `Task(modes=...)`.
    """
    require_number("seconds", seconds, float, 0.1, MAX_SECONDS)
    fault = build_fault(failure, task, seconds, SERVO_JOINTS, CONTROL_DT)
    runner = TrialRunner(policy, randomization, backend, task)
    params = runner.plan(1, seed)._replace(fault=jax.tree.map(lambda x: x[None], fault))
    return _record_trace(runner, params, failure, round(seconds / CONTROL_DT))


def replay_trial(policy: Any, trials: Trials, episode_id: int, **options: Any) -> Trace:
    """`rfa.replay_episode` of a Shadow Hand trial. `options` replace those that `trials` holds."""
    require_number("episode_id", episode_id, int, 0, len(trials.records) - 1)
    options = dict(trials.options) | options
    seed, faulted = options.pop("seed", 0), options.pop("faulted", False)
    runner = TrialRunner(policy, options.pop("randomization", "full"), **options)
    params, record = runner.plan([episode_id], seed, faulted), trials.records[episode_id]
    fault, failure = jax.tree.map(lambda x: np.asarray(x)[0], params.fault), None
    for servo in np.flatnonzero(fault.mode != HEALTHY):
        mode, severity, side, onset, _ = (values[servo].item() for values in fault)
        name = runner.modes[mode].name
        failure = Failure(name, SERVO_JOINTS[servo], severity, int(side), onset * CONTROL_DT)
    trace = _record_trace(runner, params, failure, int(record["steps"]))
    if (replayed := get_trial_records(trace.simulation)[-1]) != record:
        raise InputError(
            f"trial {episode_id} replays as {replayed}, but was recorded as {record}: the policy,"
            " the randomization, the seed or the processor differs"
        )
    return trace


def _record_trace(
    runner: TrialRunner, params: EpisodeParams, failure: Failure | None, step_count: int
) -> Trace:
    with handle_stop_signals():
        frames = itertools.islice(runner.frames(params), step_count + 1)
        rows = [jax.device_get((frame.simulation, frame.action)) for frame in frames]
    simulation, actions = jax.tree.map(lambda *x: np.concatenate(x), *rows)
    params = jax.tree.map(lambda x: np.asarray(x)[0], params)
    dropped = np.maximum.accumulate(simulation.dropped)
    active = runner.simulator.injector.is_active(
        params.fault, simulation.injector.step[:, None] - 1
    )
    return Trace(
        object=runner.object,
        failure=failure,
        conditions=params.conditions,
        qpos=simulation.physics.qpos,
        readings=simulation.tracker.reading,
        actions=actions,
        goal=simulation.goal,
        goals=np.maximum.accumulate(simulation.goals * ~dropped),
        dropped=dropped,
        faulted=np.any(active, axis=1),
        episode_params=params,
        simulation=simulation,
        simulator=runner.simulator,
    )
