"""One episode of the rotation task, with everything that happened in it."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import jax
import numpy as np

from rfa.config import MAX_SEED, EnvSettings
from rfa.envs.factory import ROTATION
from rfa.envs.failure import Failure, build_fault, count_steps
from rfa.envs.rotation import Episode, record_step, start_episode
from rfa.envs.rotation_terms import RotationState
from rfa.envs.simulator import EpisodeParams, SimulationState, Simulator
from rfa.envs.task import PAPER, Task
from rfa.evaluation.simulation import Actor, get_simulator, load_actor, simulate
from rfa.evaluation.traces import MAX_SECONDS, BaseTrace
from rfa.physics.parameters import PhysicsParams
from rfa.physics.scene import CONTROL_DT
from rfa.physics.starts import settle_starts
from rfa.policies.controller import Controller
from rfa.runtime import handle_stop_signals
from rfa.settings import require_number


@dataclass(frozen=True)
class Trace(BaseTrace):
    """One row after each control step. Joint angles are in rad, with a column for each joint.

    Attributes:
        task: The `Task`.
        failure: The fault, if any.
        nominal: The policy's targets.
        delivered: The targets after the fault.
        measured: The joint positions that the policy read next.
        actions: Each step's change of the nominal targets, in units of the policy's `action_scale`.
        qpos: MuJoCo's whole position vector.
        angle: Degrees that the object has turned about the task's axis, until a drop.
        dropped: Whether it has been dropped.
        faulted: Whether a fault acts.
    """

    task: Task
    failure: Failure | None
    nominal: np.ndarray
    delivered: np.ndarray
    measured: np.ndarray
    actions: np.ndarray
    qpos: np.ndarray
    angle: np.ndarray
    dropped: np.ndarray
    faulted: np.ndarray
    episode_params: EpisodeParams = field(repr=False)
    simulation: SimulationState = field(repr=False)
    backend: str = field(repr=False)

    ENV_NAME = ROTATION

    @property
    def seconds(self) -> np.ndarray:
        return CONTROL_DT * np.arange(1, len(self.angle) + 1)

    @cached_property
    def _episodes(self) -> Episode:
        simulator, params = self._get_simulator(), jax.device_put(self.episode_params)

        def step(episode: Episode, row: tuple) -> tuple[Episode, Episode]:
            nominal, simulation = row
            nominal = nominal.clip(simulator.scene.low, simulator.scene.high)
            return (record_step(episode, nominal, simulation, self.task),) * 2

        first = start_episode(params, simulator.reset(params))
        return jax.lax.scan(step, first, (self.nominal, self.simulation))[1]

    def _get_state(self, episode: Episode) -> RotationState:
        return RotationState(self._get_simulator(), episode, self.task)

    def _get_simulator(self) -> Simulator:
        return get_simulator(self.task, self.backend)


def play(
    policy: str | Path | Controller | Actor,
    failure: Failure | None = None,
    seconds: float = 13.0,
    seed: int = 0,
    task: Task = PAPER,
    backend: str = "auto",
) -> Trace:
    """`rfa.play` of the rotation task."""
    require_number("seconds", seconds, float, 0.1, MAX_SECONDS)
    require_number("seed", seed, int, 0, MAX_SEED)
    fault, actor = build_fault(failure, task, seconds), load_actor(policy, task)
    start = settle_starts(task.scene(), [np.random.default_rng(seed)], PhysicsParams())
    rest = fault, PhysicsParams(), 0.0, 0.0, jax.random.PRNGKey(seed)
    params = EpisodeParams(start, *jax.tree.map(lambda x: np.asarray(x)[None], rest))
    return record_trace(actor, task, params, failure, count_steps(seconds), backend)


def record_trace(
    actor: Actor,
    task: Task,
    params: EpisodeParams,
    failure: Failure | None,
    step_count: int,
    backend: str,
) -> Trace:
    """`params` is a batch of one episode."""
    with handle_stop_signals():
        frames = itertools.islice(simulate(actor, task, params, backend), step_count)
        rows = [jax.device_get((frame.nominal, frame.simulation)) for frame in frames]
    nominal, simulation = jax.tree.map(lambda *x: np.concatenate(x), *rows)
    simulator, params = get_simulator(task, backend), jax.tree.map(lambda x: x[0], params)
    dropped = np.maximum.accumulate(simulation.dropped)
    active = simulator.injector.is_active(params.fault, simulation.injector.step[:, None] - 1)
    first_target = np.asarray(simulator.reset(params).measured)[None]
    action_scale = getattr(actor, "action_scale", EnvSettings.action_scale)
    return Trace(
        task=task,
        failure=failure,
        nominal=nominal,
        delivered=simulation.injector.delivered,
        measured=simulation.measured,
        actions=np.diff(nominal, axis=0, prepend=first_target) / action_scale,
        qpos=simulation.physics.qpos,
        angle=np.degrees(np.cumsum(simulation.rotation_vector @ task.axis * ~dropped)),
        dropped=dropped,
        faulted=np.any(active, axis=1),
        episode_params=params,
        simulation=simulation,
        backend=backend,
    )
