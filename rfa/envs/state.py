"""The values that reward and observation terms read."""

from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from rfa.faults.injector import Fault
from rfa.physics.actuators import compute_actuator_forces
from rfa.physics.rotations import quaternion_to_matrix


class SimulatorState:
    """One environment at one control step. A field is computed only if a term reads it.

    Vectors are in the world frame. `A` is the number of actuators, `J` of joints (16 and 16 on the
    LEAP Hand, 20 and 24 on the Shadow Hand), and `F` of fingers. A term that reads a field outside
    `SENSOR_FIELDS` is privileged.

    Attributes:
        joint_positions: (J,) rad.
        joint_velocities: (J,) rad/s.
        nominal_targets: (A,) rad, before the fault.
        delivered_targets: (A,) rad, after the fault.
        actuator_forces: (A,) N m, after the torque limits.
        fingertip_positions: (F, 3) m.
        fingertip_forces: (F, 3) N, the net contact force on each fingertip's link. Reading it
            costs one more evaluation of the physics per control step.
        object_position: (3,) m.
        object_displacement: (3,) m from the rest position.
        object_orientation: (4,) unit quaternion, in the order w, x, y, z.
        object_linear_velocity: (3,) m/s.
        object_angular_velocity: (3,) rad/s.
        dropped: Whether the object left the hand, or the simulation diverged.
        step_count: Control steps since the reset.
        fault: The episode's fault: `mode`, `severity`, `side`, `onset` and `end`, each (A,).
        fault_active: (A,) whether the fault acts on the next step.
        physics: The episode's randomized physics, mostly as factors on the model's values.
    """

    SENSOR_FIELDS: ClassVar[frozenset[str]] = frozenset(
        {"joint_positions", "joint_velocities", "nominal_targets", "actuator_forces"}
        | {"fingertip_positions", "fingertip_forces", "step_count"}
    )

    def __init__(self, simulator: Any, episode: Any) -> None:
        self._simulator, self._episode, self._scene = simulator, episode, simulator.scene
        self._params, self._simulation = episode.episode_params, episode.simulation
        self._physics = episode.simulation.physics

    def list_accessed_fields(self) -> frozenset[str]:
        return frozenset(name for name in vars(self) if not name.startswith("_"))

    @cached_property
    def joint_positions(self) -> jax.Array:
        return self._physics.qpos[self._simulator.joint_qpos]

    @cached_property
    def joint_velocities(self) -> jax.Array:
        return self._physics.qvel[self._simulator.joint_dofs]

    @cached_property
    def delivered_targets(self) -> jax.Array:
        return self._simulation.injector.delivered

    @cached_property
    def actuator_forces(self) -> jax.Array:
        return compute_actuator_forces(self._scene, self._physics, *self._get_engine_inputs())

    @cached_property
    def fingertip_positions(self) -> jax.Array:
        return self._physics.fingertips[self._scene.fingertip_rows]

    @cached_property
    def fingertip_forces(self) -> jax.Array:
        engine = self._simulator.engine
        return engine.compute_fingertip_forces(self._physics, *self._get_engine_inputs())

    @cached_property
    def object_position(self) -> jax.Array:
        return self._physics.qpos[self._scene.object_qpos[:3]]

    @cached_property
    def object_displacement(self) -> jax.Array:
        return self.object_position - jnp.asarray(self._scene.object_rest)

    @cached_property
    def object_orientation(self) -> jax.Array:
        return self._physics.qpos[self._scene.object_qpos[3:]]

    @cached_property
    def object_linear_velocity(self) -> jax.Array:
        return self._physics.qvel[self._scene.object_dofs[:3]]

    @cached_property
    def object_angular_velocity(self) -> jax.Array:
        in_body_frame = self._physics.qvel[self._scene.object_dofs[3:]]
        return jnp.sum(quaternion_to_matrix(self.object_orientation) * in_body_frame, axis=1)

    @cached_property
    def dropped(self) -> jax.Array:
        return self._simulation.dropped

    @cached_property
    def step_count(self) -> jax.Array:
        return self._simulation.injector.step

    @cached_property
    def fault(self) -> Fault:
        return self._params.fault

    @cached_property
    def fault_active(self) -> jax.Array:
        return self._simulator.injector.is_active(self.fault, self.step_count)

    def _get_engine_inputs(self) -> tuple[jax.Array, list]:
        """Return the controls and the model edits of the last step."""
        scene, delivered = self._scene, self._simulation.injector.delivered
        controls = jnp.zeros(scene.model.nu).at[scene.servo_ids].set(delivered)
        return controls, self._simulator.get_last_edits(self._params, self._simulation)
