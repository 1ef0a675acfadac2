"""The reorientation task's state, and its built-in reward and observation terms."""

import functools
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp

from rfa.envs.config import ObservationTerm, RewardTerm
from rfa.envs.rotation_terms import compute_drift_cost, scale_rewards
from rfa.envs.shadow import sensors
from rfa.envs.shadow.actuation import Commands
from rfa.envs.shadow.randomization import Physics
from rfa.envs.shadow.scene import OBJECTS
from rfa.envs.state import SimulatorState
from rfa.physics.rotations import compute_rotation_vector, quaternion_to_matrix, rotate_quaternion
from rfa.shadow_config import Config

_DRIFT_TOLERANCE = 0.02  # m


class ReorientationState(SimulatorState):
    """The `SimulatorState` of "shadow-reorientation".

    Attributes:
        reading: The sensors' noisy `Reading`.
        goal: (4,) the goal orientation, a unit quaternion.
        commands: The last `action`, its moving `average` and the estimated backlash `slack`, (A,).
        goal_progress: rad by which the last step reduced the distance to its goal.
        goal_reached: Whether the last step reached its goal.
        delayed: (A,) whether each servo's action arrives one step late.
        drop_penalty_scale: The curriculum's factor on the cost of a drop.
    """

    SENSOR_FIELDS = SimulatorState.SENSOR_FIELDS | {"reading", "goal", "commands"}

    @cached_property
    def reading(self) -> sensors.Reading:
        return self._simulation.tracker.reading

    @cached_property
    def goal(self) -> jax.Array:
        return self._simulation.goal

    @cached_property
    def commands(self) -> Commands:
        return self._episode.commands

    @cached_property
    def nominal_targets(self) -> jax.Array:
        return self._simulation.nominal_targets

    @cached_property
    def physics(self) -> Physics:
        return self._params.conditions.physics

    @cached_property
    def delayed(self) -> jax.Array:
        return self._params.conditions.unmodelled.delayed

    @cached_property
    def goal_progress(self) -> jax.Array:
        return self._simulation.progress

    @cached_property
    def goal_reached(self) -> jax.Array:
        return (self._simulation.steps_since_goal == 0) & (self.step_count > 0)

    @cached_property
    def drop_penalty_scale(self) -> jax.Array:
        return self._episode.drop_penalty_scale

    @cached_property
    def noiseless(self) -> SimpleNamespace:
        """The exact `reading`, `goal` and `commands`."""
        commands = self.commands.with_true_values(self._simulation.actuation)
        reading = sensors.get_exact_reading(self._scene, self._physics)
        return SimpleNamespace(reading=reading, goal=self.goal, commands=commands)


def _observe_tracked_pose(state: ReorientationState) -> jax.Array:
    """The paper's 22 inputs."""
    reading, identity = state.reading, jnp.array([1.0, 0, 0, 0])
    to_goal = rotate_quaternion(identity, compute_rotation_vector(reading.orientation, state.goal))
    return jnp.concatenate([reading.fingertips.ravel(), reading.position, to_goal])


def _observe_goal_error(state: ReorientationState) -> jax.Array:
    rotation_vector = compute_rotation_vector(state.reading.orientation, state.goal)
    angle = jnp.linalg.norm(rotation_vector)
    return jnp.hstack([rotation_vector, rotation_vector / (angle + 0.1), angle])


def _observe_block_geometry(state: ReorientationState) -> jax.Array:
    """Values that are equal in the block's 24 equivalent orientations."""
    axes = quaternion_to_matrix(state.reading.orientation)
    fourth_powers = jnp.stack([a**3 * b for a in axes for b in axes]).sum(axis=1)
    tips = state.reading.fingertips - state.reading.position
    local, half = jnp.sum(tips[..., None] * axes, axis=1), OBJECTS["block"].depth
    from_surface = jnp.sum((local - jnp.clip(local, -half, half))[:, None] * axes, axis=2)
    return jnp.concatenate([fourth_powers, tips.ravel(), from_surface.ravel()])


def _observe_prism_axis(state: ReorientationState) -> jax.Array:
    axis = quaternion_to_matrix(state.reading.orientation)[:, 2]
    return jnp.outer(axis, axis)


def _observe_noiseless(term: ObservationTerm, state: ReorientationState) -> Any:
    return term(state.noiseless)


def _observe_velocities(state: ReorientationState) -> jax.Array:
    object_velocity = state.object_linear_velocity, state.object_angular_velocity
    return jnp.concatenate([state.joint_velocities, *object_velocity])


def _compute_drop_cost(state: ReorientationState) -> jax.Array:
    return state.drop_penalty_scale * state.dropped


ACTOR_TERMS: dict[str, ObservationTerm] = {
    "tracked_pose": _observe_tracked_pose,
    "goal_error": _observe_goal_error,
    "block_geometry": _observe_block_geometry,
    "joint_angles": lambda state: state.reading.joints,
    "last_action": lambda state: state.commands.action,
    "command_estimate": lambda state: jnp.append(state.commands.average, state.commands.slack),
    "prism_axis": _observe_prism_axis,
}
_NOISELESS_TERMS = {
    f"true_{name}": functools.partial(_observe_noiseless, term)
    for name, term in ACTOR_TERMS.items()
}
# The object's size is omitted, so that the auxiliary loss does not teach it to the actor.
CRITIC_TERMS: dict[str, ObservationTerm] = {
    "velocities": _observe_velocities,
    **{name: term for name, term in _NOISELESS_TERMS.items() if name != "true_prism_axis"},
    "delayed": lambda state: state.delayed,
    "true_prism_axis": _NOISELESS_TERMS["true_prism_axis"],
}


def make_terms(config: Config) -> tuple[dict[str, RewardTerm], dict[str, Any], dict[str, Any]]:
    """Return the reward terms, the actor's observation terms and the critic's."""
    drift_cost = functools.partial(compute_drift_cost, tolerance=_DRIFT_TOLERANCE)
    rewards: dict[str, tuple[Any, float]] = {
        "progress": (lambda state: state.goal_progress, 1.0),
        "goal": (lambda state: state.goal_reached, config.goal_bonus),
        "drop": (_compute_drop_cost, -config.drop_penalty),
        "drift": (drift_cost, -config.drift_weight),
    }
    actor_terms, critic_terms = dict(ACTOR_TERMS), dict(CRITIC_TERMS)
    if config.object != "prism":
        del actor_terms["prism_axis"], critic_terms["true_prism_axis"]
    return scale_rewards(rewards), actor_terms, critic_terms
