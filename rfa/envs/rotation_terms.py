"""The rotation task's state, and its built-in reward and observation terms."""

import functools
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rfa.config import Config
from rfa.envs.config import ObservationTerm, RewardTerm
from rfa.envs.history import History
from rfa.envs.state import SimulatorState
from rfa.envs.task import Task
from rfa.physics.parameters import PhysicsParams
from rfa.physics.rotations import quaternion_to_matrix
from rfa.physics.scene import CONTROL_DT

_REWARD_SCALE = 0.1  # keeps values near 1
_MOVING_VELOCITY = 0.6  # rad/s, at which the `unstuck` term saturates
_LIFT_HEIGHT = 0.01  # m, at which the `lift` term saturates
_TILT_WEIGHT = 0.03


class RotationState(SimulatorState):
    """The `SimulatorState` of "leap-rotation".

    Attributes:
        task: The `Task`.
        history: The last three measured positions and nominal targets: `frames`, (3, 2, J) rad.
        rotation_vector: (3,) rad, the object's rotation over the last step.
        rotation_rate: rad/s about the task's axis, over the last step.
        filtered_rotation_rate: Its moving average, with a time constant of 1.5 s.
        fault_acted: Whether a fault acted on the last step.
    """

    SENSOR_FIELDS = SimulatorState.SENSOR_FIELDS | {"history", "task"}

    def __init__(self, simulator: Any, episode: Any, task: Task) -> None:
        super().__init__(simulator, episode)
        self._task = task

    @cached_property
    def task(self) -> Task:
        return self._task

    @cached_property
    def history(self) -> History:
        return self._episode.history

    @cached_property
    def nominal_targets(self) -> jax.Array:
        return self._episode.history.nominal

    @cached_property
    def physics(self) -> PhysicsParams:
        return self._params.physics_params

    @cached_property
    def rotation_vector(self) -> jax.Array:
        return self._simulation.rotation_vector

    @cached_property
    def rotation_rate(self) -> jax.Array:
        return project_on_axis(self.rotation_vector, self.task) / CONTROL_DT

    @cached_property
    def filtered_rotation_rate(self) -> jax.Array:
        return self._episode.filtered_rotation_rate

    @cached_property
    def fault_acted(self) -> jax.Array:
        return self._simulator.injector.is_active(self.fault, self.step_count - 1).any()


def project_on_axis(vector: jax.Array, task: Task) -> jax.Array:
    return jnp.sum(vector * np.array(task.axis, "f4"))  # a GPU's matrix product is less precise


def compute_rotation_reward(state: RotationState, max_rate: float) -> jax.Array:
    return jnp.clip(state.rotation_rate, -max_rate, max_rate) / max_rate


def compute_motion_reward(state: RotationState) -> jax.Array:
    return jnp.clip(state.filtered_rotation_rate / _MOVING_VELOCITY, 0, 1)


def compute_lift_reward(state: RotationState) -> jax.Array:
    """Gaits on the fingertips are faster than those on the palm, and transfer better."""
    height = jnp.clip(state.object_displacement[2] / _LIFT_HEIGHT, -1, 1)
    return compute_motion_reward(state) * height


def compute_drift_cost(state: SimulatorState, tolerance: float) -> jax.Array:
    return jax.nn.relu(jnp.linalg.norm(state.object_displacement) - tolerance)


def compute_tilt_cost(state: RotationState) -> jax.Array:
    along_axis = state.rotation_rate * np.array(state.task.axis, "f4")
    return jnp.linalg.norm(state.rotation_vector / CONTROL_DT - along_axis)


def compute_pose_cost(state: RotationState, under_fault: bool) -> jax.Array:
    """Relative targets drift without this cost, but a fault can require another pose."""
    offset = state.nominal_targets - jnp.array(state.task.hand.home)
    return (state.fault_acted == under_fault) * jnp.sum(offset**2)


def compute_drop_cost(state: SimulatorState) -> jax.Array:
    return state.dropped


def _observe_object_pose(state: RotationState) -> jax.Array:
    """Fourth powers of the cube's axes are equal in its 24 equivalent orientations."""
    x, y, z = quaternion_to_matrix(state.object_orientation)
    cosine, sine = x * x - y * y, 2 * x * y
    powers = jnp.stack([cosine**2 - sine**2, cosine * sine, x * z**3, y * z**3, z**4])
    return jnp.append(state.object_displacement, powers.sum(axis=1))


def _observe_object_velocity(state: RotationState) -> jax.Array:
    velocities = state.object_linear_velocity, state.rotation_vector, state.filtered_rotation_rate
    return jnp.hstack(velocities)


def _observe_physics(state: RotationState) -> jax.Array:
    physics = state.physics
    return jnp.array([physics.friction, physics.fingertip_friction, physics.mass, physics.size])


def _observe_fault(state: RotationState) -> jax.Array:
    fault = state.fault
    severity = state.fault_active * fault.severity
    by_mode = (jax.nn.one_hot(fault.mode, len(state.task.modes)) * severity[:, None]).sum(axis=0)
    error = state.delivered_targets - state.nominal_targets
    return jnp.concatenate([by_mode, severity, severity * fault.side, error])


ACTOR_TERMS: dict[str, ObservationTerm] = {
    "history": lambda state: state.history.frames,
    "command_response": lambda state: state.history.compute_command_response(),
}
CRITIC_TERMS: dict[str, ObservationTerm] = {
    "joint_positions": lambda state: state.joint_positions,
    "fingertip_offsets": lambda state: state.fingertip_positions - state.object_position,
    "joint_velocities": lambda state: state.joint_velocities,
    "tracking_error": lambda state: state.nominal_targets - state.joint_positions,
    "object_pose": _observe_object_pose,
    "object_velocity": _observe_object_velocity,
    "physics": _observe_physics,
    "fault": _observe_fault,  # last, so that a teacher's critic can gain it
}


def make_terms(config: Config) -> tuple[dict[str, RewardTerm], dict[str, Any], dict[str, Any]]:
    """Return the reward terms, the actor's observation terms and the critic's."""
    bind = functools.partial
    rewards: dict[str, tuple[Any, float]] = {
        "turning": (bind(compute_rotation_reward, max_rate=config.max_rate), 1.0),
        "unstuck": (compute_motion_reward, config.unstuck_bonus),
        "lift": (compute_lift_reward, config.lift_bonus),
        "drift": (bind(compute_drift_cost, tolerance=config.leeway), -config.drift_weight),
        "tilt": (compute_tilt_cost, -_TILT_WEIGHT),
        "pose": (bind(compute_pose_cost, under_fault=False), -config.pose_weight),
        "fault_pose": (bind(compute_pose_cost, under_fault=True), -config.fault_pose_weight),
        "drop": (compute_drop_cost, -config.drop_penalty),
    }
    critic_terms = dict(CRITIC_TERMS)
    if not config.fault_probability:
        del critic_terms["fault"], rewards["fault_pose"]
    return scale_rewards(rewards), dict(ACTOR_TERMS), critic_terms


def scale_rewards(rewards: dict[str, tuple[Any, float]]) -> dict[str, RewardTerm]:
    return {name: RewardTerm(f, _REWARD_SCALE * weight) for name, (f, weight) in rewards.items()}
