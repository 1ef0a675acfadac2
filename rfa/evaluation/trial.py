"""Dactyl's trial: the number of consecutive goals that a policy reaches."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfa.config import MAX_SEED
from rfa.envs.hand_env import compute_terms
from rfa.envs.shadow import randomization as shadow_randomization
from rfa.envs.shadow.reorientation import Episode
from rfa.envs.shadow.scene import CONTROL_DT, SERVO_JOINTS, get_held_out_scene, scene
from rfa.envs.shadow.sensors import Reading
from rfa.envs.shadow.simulator import (
    MAX_GOALS,
    EpisodeParams,
    SimulationState,
    Simulator,
    get_command_modes,
)
from rfa.envs.shadow.terms import ReorientationState
from rfa.envs.task import PAPER, Task
from rfa.errors import InputError, require_known
from rfa.evaluation.simulation import load_policy
from rfa.evaluation.trial_scores import TRIAL, Trials
from rfa.faults.injector import Fault, validate_modes
from rfa.fingerprints import compute_fingerprint
from rfa.physics.engines import resolve_backend
from rfa.physics.parameters import PhysicsParams
from rfa.physics.scene import Scene
from rfa.physics.starts import settle_starts
from rfa.policies.controller import Controller
from rfa.policies.reorientation_controller import ReorientationController
from rfa.progress import progress_bar
from rfa.pytrees import BLOCK_SIZE, map_in_blocks
from rfa.runtime import handle_stop_signals
from rfa.settings import require_number
from rfa.shadow_config import WORLDS

GOAL_TIMEOUT_STEPS = round(80 / CONTROL_DT)
MAX_TRIALS = 10_000
_SEVERITIES = (0.25, 0.5, 0.75)
_ONSETS = (25, 50)  # control steps: 2 to 4 s, as on the LEAP Hand


class Frame(NamedTuple):
    """A batch of trials at one step."""

    episode_params: EpisodeParams
    simulation: SimulationState
    controller: Any  # the policy's own state
    action: Any  # that led here


def evaluate(
    policy: str | Path | Controller | Any,
    randomization: str = "full",
    trials: int = 100,
    seed: int = 0,
    faulted: bool = False,
    backend: str = "auto",
    progress: bool = True,
    sense: Callable[[Frame, np.ndarray], Reading] | None = None,
    task: Task = PAPER,
) -> Trials:
    """Count a Shadow Hand policy's consecutive goals.

    Args:
        policy: Anything that `Controller.load` takes, or an object with `reset()` and
            `step(state, reading, goal) -> (state, action)` on batched NumPy arrays.
        randomization: "full", "none", "held-out", or one group's name.
        trials: Their number, at most 10,000. Trial `i` depends on `seed` and `i` only.
        seed: The random seed of the trials.
        faulted: Whether one servo gets one of the task's fault modes in each trial.
        backend: The physics engine.
        progress: Whether to show a progress bar.
        sense: Replaces the tracker: maps a `Frame` and the mask of running trials to readings.
        task: For fault modes of your own, `Task(modes=...)`.
    """
    runner = TrialRunner(policy, randomization, backend, task)
    require_number("trials", trials, int, 1, MAX_TRIALS)
    require_number("seed", seed, int, 0, MAX_SEED)
    records, rows = np.zeros(trials, TRIAL), np.arange(trials)
    with (
        handle_stop_signals() as stop,
        progress_bar("evaluate", trials * MAX_GOALS, shown=progress) as advance,
    ):
        frame = runner.start(runner.plan(trials, seed, faulted))
        while (running := records["end"][rows] == "").any():
            if runner.is_controller and len(rows) >= max(4 * running.sum(), BLOCK_SIZE + 1):
                frame = jax.tree.map(itemgetter(running), jax.device_get(frame))  # compiles again
                rows = rows[running]
                continue
            frame = runner.step(frame, sense(frame, running) if sense else None, running)
            records[rows[running]] = get_trial_records(frame.simulation)[running]
            advance(np.where(records["end"] == "", records["goals"], MAX_GOALS).sum())
            if stop.is_set():
                raise KeyboardInterrupt
    options = {"randomization": randomization, "seed": seed, "faulted": faulted}
    privileged = getattr(runner.controller, "privileged", False)
    return Trials(records, privileged, options | {"backend": backend, "task": task})


def get_trial_records(simulation: SimulationState) -> np.ndarray:
    records = np.zeros(len(simulation.goals), TRIAL)
    records["goals"], records["steps"] = simulation.goals, simulation.injector.step
    ends = {
        "diverged": np.asarray(simulation.diverged),
        "dropped": np.asarray(simulation.dropped),
        "complete": records["goals"] >= MAX_GOALS,
        "stalled": np.asarray(simulation.steps_since_goal) >= GOAL_TIMEOUT_STEPS,
    }
    records["end"] = np.select(list(ends.values()), list(ends), "")
    return records


class TrialRunner:
    """A policy under one of the trial's randomizations."""

    def __init__(
        self, policy: Any, randomization: str, backend: str = "auto", task: Task = PAPER
    ) -> None:
        require_known("randomization", randomization, WORLDS)
        self.controller = load_policy(policy)
        self.is_controller = isinstance(self.controller, Controller)
        if self.is_controller:
            self.controller = ReorientationController.load(self.controller)
            if not all(np.isfinite(array).all() for array in jax.tree.leaves(self.controller)):
                raise InputError("the policy holds a weight that is not finite")
        self.object = getattr(self.controller, "object", "block")
        build = get_held_out_scene if randomization == "held-out" else scene
        self.scene = build(self.object, getattr(self.controller, "locked_wrist", False))
        self.groups, self.modes = WORLDS[randomization], get_command_modes(task)
        fingerprint = compute_fingerprint(self.modes)  # a mode can read a mutable global
        self.simulator = _get_simulator(
            self.scene, self.modes, fingerprint, resolve_backend(backend)
        )

    def plan(self, trials: int | Sequence[int], seed: int, faulted: bool = False) -> EpisodeParams:
        """Sample the first `trials`, or those with these numbers."""
        require_number("seed", seed, int, 0, MAX_SEED)
        if not isinstance(trials, Sequence):
            require_number("trials", trials, int, 1, MAX_TRIALS)
            trials = range(trials)
        rngs = [np.random.default_rng([seed, trial]) for trial in trials]
        keys = np.array([rng.integers(2**32, size=(2, 2), dtype=np.uint32) for rng in rngs])
        servo, mode, *rest = np.array([self._sample_fault(rng) for rng in rngs]).T[..., None]
        fault = Fault.on(faulted & (servo == np.arange(len(SERVO_JOINTS))), mode, *rest)
        start = settle_starts(self.scene, rngs, PhysicsParams(), flat=False)
        conditions = _sample_conditions(self.scene, self.groups, keys[:, 0])
        return EpisodeParams(start, conditions, fault, jnp.asarray(keys[:, 1]))

    def start(self, params: EpisodeParams) -> Frame:
        count, state = len(params.key), self.controller.reset()
        if self.is_controller:
            state = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape)), state)
        action = np.zeros((count, len(SERVO_JOINTS)), np.float32)
        return Frame(params, _reset(self.simulator, params), state, action)

    def step(
        self, frame: Frame, readings: Reading | None = None, running: np.ndarray | None = None
    ) -> Frame:
        """The rows outside the mask `running` are not simulated, and become invalid."""
        for name, values in readings._asdict().items() if readings else ():
            if not np.isfinite(values).all():
                raise InputError(f"the sensed {name} holds a value that is not finite")
        readings = readings or frame.simulation.tracker.reading
        running = np.ones(len(frame.action), bool) if running is None else running
        if self.is_controller:
            state, action = _step_controller(self.simulator, self.controller, frame, readings)
        else:
            inputs = jax.tree.map(np.array, (readings, frame.simulation.goal))
            state, action = self.controller.step(frame.controller, *inputs)
        action = np.array(action, np.float32)
        if action.shape != frame.action.shape:
            raise InputError(f"the policy gave actions {action.shape}, not {frame.action.shape}")
        for _, servo in np.argwhere(~np.isfinite(action[running]))[:1]:
            raise InputError(f"the policy's action for servo {SERVO_JOINTS[servo]} is not finite")
        simulation = _step(self.simulator, running, frame.episode_params, frame.simulation, action)
        return Frame(frame.episode_params, simulation, state, action)

    def frames(self, params: EpisodeParams) -> Iterator[Frame]:
        """Yield the start, and then each step, without end."""
        frame = self.start(params)
        while True:
            yield frame
            frame = self.step(frame)

    def run_until_dropped(
        self, params: EpisodeParams, frame_count: int
    ) -> Iterator[tuple[Frame, np.ndarray]]:
        """Yield frames, each with the mask of trials without a drop so far, while there are any."""
        held = np.ones(len(params.key), bool)
        with handle_stop_signals() as stop:
            for frame in itertools.islice(self.frames(params), frame_count):
                held = held & ~np.asarray(frame.simulation.dropped)
                yield frame, held
                if stop.is_set() or not held.any():
                    break

    def _sample_fault(self, rng: np.random.Generator) -> list[float]:
        """Return its servo, mode, severity, side and onset."""
        onsets = range(_ONSETS[0], _ONSETS[1] + 1)
        options = len(SERVO_JOINTS), len(self.modes), _SEVERITIES, (1, -1), onsets
        return [rng.choice(x) for x in options]


@functools.lru_cache(8)
def _get_simulator(scene: Scene, modes: tuple, fingerprint: str, backend: str) -> Simulator:
    validate_modes(modes, scene.low, scene.high, (min(_SEVERITIES), max(_SEVERITIES)))
    return Simulator(scene, backend, modes)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample_conditions(scene: Scene, groups: tuple, keys: jax.Array) -> Any:
    sample = jax.vmap(lambda _, key: shadow_randomization.sample(scene, groups, 1, key))
    return map_in_blocks(sample, jnp.ones(len(keys), bool), keys)


@functools.partial(jax.jit, static_argnums=0)
def _reset(simulator: Simulator, params: EpisodeParams) -> SimulationState:
    reset = jax.vmap(lambda _, params: simulator.reset(params))
    return map_in_blocks(reset, jnp.ones(len(params.key), bool), params)


@functools.partial(jax.jit, static_argnums=0)
def _step(simulator: Simulator, running: jax.Array, *inputs: Any) -> SimulationState:
    def step(running: jax.Array, params: EpisodeParams, state: Any, action: jax.Array) -> Any:
        # The C engine skips an environment whose controls are not finite.
        return simulator.step(params, state, jnp.where(running, action, jnp.nan))

    return map_in_blocks(jax.vmap(step), running, *inputs)


@functools.partial(jax.jit, static_argnums=0)
def _step_controller(
    simulator: Simulator, controller: ReorientationController, frame: Frame, readings: Reading
) -> tuple[Any, jax.Array]:
    def compute_arguments(episode: Episode) -> dict[str, jax.Array]:
        return compute_terms(controller.argument_terms, ReorientationState(simulator, episode))

    def step(_: jax.Array, frame: Frame, readings: Reading) -> tuple[Any, jax.Array]:
        params, simulation, state, action = frame
        episodes = Episode(params, simulation, state.commands, jnp.ones(len(action)))
        arguments = jax.vmap(compute_arguments)(episodes)
        return controller.step(state, readings, simulation.goal, **arguments)

    return map_in_blocks(step, jnp.ones(len(frame.action), bool), frame, readings)
