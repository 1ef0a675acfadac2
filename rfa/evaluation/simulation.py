"""The simulation of a policy on a batch of the rotation task's episodes."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from rfa.envs.hand_env import compute_terms
from rfa.envs.rotation import Episode, record_step, start_episode
from rfa.envs.rotation_terms import RotationState
from rfa.envs.simulator import EpisodeParams, SimulationState, Simulator
from rfa.envs.task import Task
from rfa.errors import InputError
from rfa.faults.injector import Fault
from rfa.fingerprints import compute_fingerprint
from rfa.physics.engines import resolve_backend
from rfa.physics.hand import validate_joint_angles
from rfa.physics.scene import Scene
from rfa.policies.controller import Controller
from rfa.policies.rotation_controller import RotationController
from rfa.progress import progress_bar
from rfa.pytrees import map_in_blocks
from rfa.runtime import handle_stop_signals
from rfa.settings import require_number

_MAX_OVERSHOOT = 3.0  # rad beyond a joint's range, which only a diverging simulation reaches


class Actor(Protocol):
    """Anything with `Controller`'s methods. `q` is a NumPy array of shape (hands, joints)."""

    def reset(self, q: np.ndarray) -> Any: ...

    def step(self, state: Any, q: np.ndarray) -> tuple[Any, ArrayLike]: ...


class Frame(NamedTuple):
    """A batch of hands after one control step."""

    actor: Any  # the actor's own state
    episode: Episode | None  # only for a controller with `argument_terms`
    nominal: np.ndarray
    simulation: SimulationState


def load_policy(policy: Any) -> Any:
    """Return the `Controller` that a name or a path stands for, or else `policy` itself."""
    actor = Controller.load(policy) if isinstance(policy, str | Path) else policy
    if not all(callable(getattr(actor, name, None)) for name in ("reset", "step")):
        raise InputError(f"a policy needs reset and step methods, which {policy!r} lacks")
    return actor


def load_actor(policy: str | Path | Controller | Actor, task: Task) -> Actor:
    actor = load_policy(policy)
    if isinstance(actor, Controller):
        actor.require_joints(task.hand.joints)
    return actor  # type: ignore[return-value]


def validate_targets(targets: ArrayLike, scene: Scene, name: str = "the policy's target") -> None:
    """Reject targets that are not finite or not in rad. Other targets are clipped to the range."""
    validate_joint_angles(name, targets, scene.hand.joints, scene.low, scene.high, 2 * np.pi)


def get_simulator(task: Task, backend: str) -> Simulator:
    """Equal tasks share a simulator, and so its compiled programs."""
    modes = tuple(task.modes)
    # The fingerprint is in the cache's key because a mode can read a mutable global.
    return _get_simulator(task.scene(), modes, compute_fingerprint(modes), resolve_backend(backend))


def simulate(
    actor: Actor, task: Task, params: EpisodeParams, backend: str, after: Frame | None = None
) -> Iterator[Frame]:
    """Yield a frame after each control step, from the start or from `after`, without end.

    The loop runs on the host, so the actor need not be written in JAX. It gets the measured
    positions only, and a `Controller` also the terms that it names.
    """
    simulator, params = get_simulator(task, backend), jax.device_put(params)
    if after:
        state, episode, _, simulation = after
    else:
        simulation = _reset(simulator, params)
        state, episode = actor.reset(np.array(simulation.measured)), None
        if isinstance(actor, Controller) and actor.argument_terms:
            episode = jax.vmap(start_episode)(params, simulation)
    episode = episode._replace(episode_params=params) if episode else None
    while True:
        if isinstance(actor, RotationController):
            arguments = _compute_arguments(simulator, task, actor, episode) if episode else {}
            state, target = _step_controller(actor, state, simulation.measured, arguments)
        else:
            state, target = actor.step(state, np.array(simulation.measured))
        target, shape = np.array(target, np.float32), simulation.measured.shape
        if target.shape != shape:
            raise InputError(f"the policy gave targets {target.shape}, not {shape}")
        validate_targets(target, simulator.scene)
        simulation = _step(simulator, params, simulation, target)
        _validate_delivered(np.asarray(simulation.injector.delivered), params.fault, task)
        episode = _record_step(task, episode, target, simulation) if episode else None
        yield Frame(state, episode, target, simulation)


def split_batches(lengths: np.ndarray, size: int | None) -> list[np.ndarray]:
    """Return the rows of episodes with similar lengths. Equal batches share one program."""
    if size is None:
        size = 576 if jax.default_backend() == "cpu" else 9216
    require_number("batch_size", size, int, 1, 65_536)
    return np.array_split(np.argsort(lengths, kind="stable"), math.ceil(len(lengths) / size))


@contextlib.contextmanager
def track_steps(total: int, shown: bool) -> Iterator[Callable[[Iterator, int], Iterator]]:
    """Yield `take(frames, count)`, which shows progress and handles Ctrl-C between steps."""
    step_counter = itertools.count(1)

    def take(frames: Iterator, count: int) -> Iterator:
        for frame in itertools.islice(frames, count):
            yield frame
            advance(next(step_counter))
            if stop.is_set():
                raise KeyboardInterrupt

    with handle_stop_signals() as stop, progress_bar("evaluate", total, shown=shown) as advance:
        yield take


def _validate_delivered(delivered: np.ndarray, fault: Fault, task: Task) -> None:
    for hand, joint in np.argwhere(~np.isfinite(delivered))[:1]:
        raise InputError(
            f"mode {task.modes[int(fault.mode[hand, joint])].name!r} delivered the target"
            f" {delivered[hand, joint]} to joint {task.hand.joints[joint]}"
            f" at severity {fault.severity[hand, joint]:g}"
        )


@functools.lru_cache(8)
def _get_simulator(scene: Scene, modes: tuple, fingerprint: str, backend: str) -> Simulator:
    return Simulator(scene, backend, modes)


@functools.partial(jax.jit, static_argnums=0)
def _reset(simulator: Simulator, params: EpisodeParams) -> SimulationState:
    return jax.vmap(simulator.reset)(params)


@functools.partial(jax.jit, static_argnums=0)
def _step(
    simulator: Simulator, params: EpisodeParams, state: SimulationState, target: jax.Array
) -> SimulationState:
    target = jnp.clip(target, simulator.scene.low, simulator.scene.high)
    return jax.vmap(simulator.step)(params, state, target)


@jax.jit
def _step_controller(
    controller: RotationController, state: Any, q: jax.Array, arguments: dict
) -> tuple[Any, jax.Array]:
    def step(_: jax.Array, state: Any, q: jax.Array, arguments: dict) -> tuple[Any, jax.Array]:
        return controller.step(state, q, **arguments)

    low, high = jnp.array(controller.low), jnp.array(controller.high)
    q = jnp.clip(q, low - _MAX_OVERSHOOT, high + _MAX_OVERSHOOT)
    return map_in_blocks(step, jnp.ones(len(q), bool), state, q, arguments)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compute_arguments(
    simulator: Simulator, task: Task, controller: Controller, episodes: Episode
) -> dict[str, jax.Array]:
    def compute(episode: Episode) -> dict[str, jax.Array]:
        return compute_terms(controller.argument_terms, RotationState(simulator, episode, task))

    return jax.vmap(compute)(episodes)


@functools.partial(jax.jit, static_argnums=0)
def _record_step(task: Task, *arguments: Any) -> Episode:
    return jax.vmap(functools.partial(record_step, task=task))(*arguments)
