"""One episode's simulation, with its goals: actions in, readings out.

It has no reward and no reset. Training and the trial share it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfa.envs.shadow import sensors
from rfa.envs.shadow.actuation import actuation
from rfa.envs.shadow.randomization import RandomizationParams, compute_model_edits
from rfa.envs.shadow.scene import CONTROL_DT, JOINTS
from rfa.envs.task import Task
from rfa.errors import InputError
from rfa.faults.channel import Context
from rfa.faults.injector import Fault, Injector, InjectorState
from rfa.faults.modes import MODES, Mode
from rfa.physics.engines import make_engine
from rfa.physics.rotations import compute_rotation_vector, rotate_quaternion
from rfa.physics.scene import Scene
from rfa.physics.starts import resize_start
from rfa.physics.state import Edit, State
from rfa.shadow_config import TRIAL_SUBSTEPS

TOLERANCE = 0.4  # rad
MAX_GOALS = 50
DROP_DISTANCE = 0.12  # m from where the object rests
_FORCE_DECAY = 0.99
_GOAL_DRAWS = 4  # one uniform goal in 300 is met already


class EpisodeParams(NamedTuple):
    start: State
    conditions: RandomizationParams
    fault: Fault
    key: jax.Array  # of the episode's goals and noise


class SimulationState(NamedTuple):
    physics: State
    actuation: tuple
    injector: InjectorState
    force: jax.Array
    tracker: sensors.Tracker
    goal: jax.Array
    progress: jax.Array  # rad by which the last step neared its goal
    goals: jax.Array  # reached so far
    steps_since_goal: jax.Array  # steps since the last of them, or since the start
    dropped: jax.Array  # true after a divergence too
    diverged: jax.Array
    nominal_targets: jax.Array  # of the last step


def get_command_modes(task: Task) -> tuple[Mode, ...]:
    """Return the task's modes. Reject the parts of a task that the Shadow Hand cannot have."""
    if others := sorted(task.identity().keys() & {"hand", "object", "axis"}):
        raise InputError(
            f"the Shadow Hand takes a task's modes only, but this one sets {others[0]}"
        )
    for mode in task.modes:
        if mode.damage:
            raise InputError(
                f"mode {mode.name!r} edits the model; the Shadow Hand has command faults only"
            )
    return tuple(task.modes)


class Simulator:
    joint_qpos = joint_dofs = slice(JOINTS)

    def __init__(self, scene: Scene, backend: str, modes: Sequence[Mode] = MODES) -> None:
        self.scene, self.engine = scene, make_engine(scene, backend)
        self.injector = Injector(modes, scene.low, scene.high)

    def reset(self, episode_params: EpisodeParams) -> SimulationState:
        scene, conditions = self.scene, episode_params.conditions
        start = resize_start(scene, episode_params.start, conditions.physics.size)
        angles, none, no = start.qpos[scene.joint_qpos], jnp.zeros((), int), jnp.zeros((), bool)
        sensor_key, goal_key = jax.random.split(jax.random.fold_in(episode_params.key, 0))
        return SimulationState(
            physics=start,
            actuation=actuation(conditions.unmodelled).init(angles),
            injector=self.injector.init(angles),
            force=jnp.zeros(3),
            tracker=sensors.update_tracker(scene, conditions, None, start, sensor_key),
            goal=sample_goal(start.qpos[scene.object_qpos[3:]], goal_key),
            progress=jnp.zeros(()),
            goals=none,
            steps_since_goal=none,
            dropped=no,
            diverged=no,
            nominal_targets=angles,
        )

    def step(
        self, episode_params: EpisodeParams, state: SimulationState, action: jax.Array
    ) -> SimulationState:
        scene, conditions = self.scene, episode_params.conditions
        keys = iter(
            jax.random.split(jax.random.fold_in(episode_params.key, state.injector.step + 1), 6)
        )
        channels, nominal, injector = self._command(
            episode_params, state, action, next(keys), next(keys)
        )
        force = self._push(conditions, state.force, next(keys))
        # An engine's steps are all of one length, so each gets the mean of the paper's ten samples.
        excess = jax.random.exponential(next(keys), (TRIAL_SUBSTEPS,)).sum()
        timestep_scale = 1 + conditions.unmodelled.mean_timestep_jitter * excess / CONTROL_DT
        physics, diverged = self.engine(
            state.physics,
            jnp.zeros(scene.model.nu).at[scene.servo_ids].set(injector.delivered),
            jnp.zeros(scene.model.nv).at[scene.object_dofs[:3]].set(force),
            compute_model_edits(scene, conditions.physics, timestep_scale),
        )
        before, after = (sensors.get_exact_reading(scene, x) for x in (state.physics, physics))
        distances = [
            jnp.linalg.norm(compute_rotation_vector(x.orientation, state.goal))
            for x in (before, after)
        ]
        dropped = diverged | (jnp.linalg.norm(after.position) > DROP_DISTANCE)
        reached = (distances[1] < TOLERANCE) & ~dropped
        return SimulationState(
            physics=physics,
            actuation=channels,
            injector=injector,
            force=force,
            tracker=sensors.update_tracker(scene, conditions, state.tracker, physics, next(keys)),
            goal=jnp.where(reached, sample_goal(after.orientation, next(keys)), state.goal),
            progress=jnp.where(diverged, 0, distances[0] - distances[1]),
            goals=state.goals + reached,
            steps_since_goal=jnp.where(reached, 0, state.steps_since_goal + 1),
            dropped=dropped,
            diverged=diverged,
            nominal_targets=nominal,
        )

    def get_last_edits(self, params: EpisodeParams, state: SimulationState) -> list[Edit]:
        """Return the episode's model edits, without the timestep's jitter."""
        return compute_model_edits(self.scene, params.conditions.physics, jnp.ones(()))

    def _command(
        self,
        episode_params: EpisodeParams,
        state: SimulationState,
        action: jax.Array,
        *keys: jax.Array,
    ) -> tuple[tuple, jax.Array, InjectorState]:
        """Each target is its joint's present angle plus a move, and then meets any fault."""
        angles, last = state.physics.qpos[self.scene.joint_qpos], state.injector.delivered
        low, high, zero = jnp.asarray(self.scene.low), jnp.asarray(self.scene.high), 0 * angles
        context = Context(angles, last, low, high, zero, zero + 1, zero, keys[0])
        channel = actuation(episode_params.conditions.unmodelled)
        channels, move = channel.apply(state.actuation, jnp.clip(action, -1, 1), context)
        nominal = jnp.clip(angles + move, low, high)
        return (
            channels,
            nominal,
            self.injector.apply(state.injector, nominal, angles, episode_params.fault, keys[1]),
        )

    def _push(self, conditions: RandomizationParams, force: jax.Array, key: jax.Array) -> jax.Array:
        body, (whether, which) = self.scene.object_body, jax.random.split(key)
        mass = self.scene.model.body_mass[body] * conditions.physics.mass[body]
        happens = jax.random.bernoulli(whether, conditions.unmodelled.push)
        return jnp.where(happens, mass * jax.random.normal(which, (3,)), _FORCE_DECAY * force)


def sample_goal(orientation: jax.Array, key: jax.Array) -> jax.Array:
    """Uniform over the rotations that are not met already."""
    draws = jax.random.normal(key, (_GOAL_DRAWS, 4))
    unmet = jnp.abs(draws[:, 0]) < jnp.cos(TOLERANCE / 2) * jnp.linalg.norm(draws, axis=1)
    turn = compute_rotation_vector(jnp.array([1.0, 0, 0, 0]), draws[unmet.argmax()])
    return rotate_quaternion(orientation, turn)
