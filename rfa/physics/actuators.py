"""Position servos' torques, in closed form."""

import jax
import jax.numpy as jnp

from rfa.physics.scene import Scene
from rfa.physics.state import Edit, State


def compute_actuator_forces(
    scene: Scene, state: State, controls: jax.Array, edits: list[Edit]
) -> jax.Array:
    """Return the torque in N m that each servo applies to its joint, as in `qfrc_actuator`."""
    model, servos = scene.model, scene.servo_ids

    def get_field(name: str) -> jax.Array:
        values = jnp.asarray(getattr(model, name))
        for edit in edits:
            if edit.field == name:
                values = values.at[edit.at].set(edit.value)
        return values[scene.joint_ids if name.startswith("jnt") else servos]

    def clip(values: jax.Array, prefix: str) -> jax.Array:
        limited = jnp.clip(values, *get_field(f"{prefix}range").T)
        return jnp.where(get_field(f"{prefix}limited"), limited, values)

    offset, stiffness, damping = get_field("actuator_biasprm")[:, :3].T
    forces = get_field("actuator_gainprm")[:, 0] * clip(controls[servos], "actuator_ctrl") + offset
    forces += stiffness * state.qpos[scene.joint_qpos] + damping * state.qvel[scene.joint_dofs]
    return clip(clip(forces, "actuator_force"), "jnt_actfrc")
