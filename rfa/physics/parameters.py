"""One episode's physics parameters, as model edits for either engine."""

import functools
from operator import attrgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rfa.physics.inertia import compute_inertia_edits
from rfa.physics.scene import MIN_FRICTIONLOSS, Scene
from rfa.physics.state import Edit

_RIGID = 1e4  # kg m², the armature of a backlash hinge that has no play
# A torque limit that a servo reaches only beyond this position error seldom acts.
_SATURATION_ERROR = 0.2  # rad
# A factor on a joint's friction or damping acts on at least these, so that it also acts on 0.
_MIN_REFERENCE_FRICTION = 0.09  # as a fraction of the servo's torque
_MIN_REFERENCE_DAMPING = 0.005  # s, times the servo's kp


class PhysicsParams(NamedTuple):
    """Factors on the model's values, but for the last two. From `gain` on, they are per joint."""

    friction: ArrayLike = 1.0
    fingertip_friction: ArrayLike = 1.0
    mass: ArrayLike = 1.0
    size: ArrayLike = 1.0
    gain: ArrayLike = 1.0
    damping: ArrayLike = 1.0
    torque: ArrayLike = 1.0
    joint_friction: ArrayLike = 1.0
    encoder_offset: ArrayLike = 0.0  # rad that a servo reads above the true angle
    play: ArrayLike = 0.0  # rad that a link can move either way while its servo stands still


def compute_model_edits(scene: Scene, physics_params: PhysicsParams) -> list[Edit]:
    """The edits that turn the model into what compiling it with this variation would give."""
    model, scaled = scene.model, functools.partial(scale_field, scene)
    servos, dofs = scene.servo_ids, scene.joint_dofs
    kp, kv = model.actuator_gainprm[servos, 0], -model.actuator_biasprm[servos, 2]
    torque_limit = _get_torque_limits(scene)
    reference_torque = np.minimum(torque_limit, _SATURATION_ERROR * kp)
    # Where the limit seldom acts, `torque` scales the servo's whole output.
    output = jnp.where(torque_limit > reference_torque, physics_params.torque, 1)
    gain = scaled("actuator_gainprm", (servos, 0), physics_params.gain * output)
    torque: jax.Array = jnp.asarray(physics_params.torque)[..., None]
    frictionloss = _scale_with_reference(
        model.dof_frictionloss[dofs],
        physics_params.joint_friction,
        _MIN_REFERENCE_FRICTION * reference_torque,
    )
    damping = _scale_with_reference(
        model.dof_damping[dofs], physics_params.damping, _MIN_REFERENCE_DAMPING * kp - kv
    )
    edits = [
        scaled("geom_friction", (scene.object_geom, 0), physics_params.friction),
        scaled("geom_friction", (scene.tip_geoms, 0), physics_params.fingertip_friction),
        *compute_object_edits(
            scene, jnp.asarray(physics_params.mass), jnp.asarray(physics_params.size)
        ),
        Edit("dof_damping", dofs, damping),
        Edit("dof_frictionloss", dofs, jnp.maximum(frictionloss, MIN_FRICTIONLOSS)),
        scaled("jnt_actfrcrange", scene.joint_ids, torque),
        gain,
        Edit("actuator_biasprm", (servos, 1), -gain.value),
        Edit("actuator_biasprm", (servos, 0), -gain.value * physics_params.encoder_offset),
    ]
    if kv.any():
        edits.append(scaled("actuator_biasprm", (servos, 2), physics_params.damping))
    if model.actuator_forcelimited.any():
        edits.append(scaled("actuator_forcerange", servos, torque))
    armature = jnp.asarray(model.dof_armature)
    if scene.damps_by_armature:
        added_damping = (
            damping - model.dof_damping[dofs] + kv * (jnp.asarray(physics_params.damping) - 1)
        )
        armature = armature.at[dofs].add(model.opt.timestep * added_damping)
    if scene.play_ids.size:
        # A narrow range would leave a hinge springy, as limits are soft. Inertia holds it instead.
        play = jnp.broadcast_to(physics_params.play, scene.play_ids.shape)
        hinges, free = model.jnt_dofadr[scene.play_ids], play > 0
        armature = armature.at[hinges].set(jnp.where(free, armature[hinges], _RIGID))
        edits += [
            Edit(
                "jnt_range", scene.play_ids, jnp.outer(jnp.where(free, play, 1), jnp.array([-1, 1]))
            ),
            Edit("dof_damping", hinges, jnp.where(free, model.dof_damping[hinges], 10 * _RIGID)),
        ]
    if scene.damps_by_armature:
        edits += compute_inertia_edits(scene, armature)
    elif scene.play_ids.size:
        # The `physical` suite is defined with the inverse weights of free hinges.
        edits.append(Edit("dof_armature", hinges, armature[hinges]))
    return edits


def _get_torque_limits(scene: Scene) -> np.ndarray:
    """Each servo's largest torque in N m, which is infinite if the model sets no limit."""
    model, servos, joints = scene.model, scene.servo_ids, scene.joint_ids
    limits = [
        np.where(limited[ids], np.abs(ranges[ids]).max(axis=1), np.inf)
        for limited, ranges, ids in (
            (model.actuator_forcelimited, model.actuator_forcerange, servos),
            (model.jnt_actfrclimited, model.jnt_actfrcrange, joints),
        )
    ]
    return np.minimum(*limits)


def _scale_with_reference(values: np.ndarray, factor: ArrayLike, minimum: np.ndarray) -> jax.Array:
    """`factor * values`, except that a value below `minimum` changes as much as `minimum` would."""
    reference = np.maximum(values, minimum)
    return jax.nn.relu(jnp.asarray(reference) * factor + (values - reference))


def scale_field(
    scene: Scene, field: str, index: int | np.ndarray | tuple, factor: ArrayLike
) -> Edit:
    values = np.asarray(attrgetter(field)(scene.model))[index]
    return Edit(field, index, jnp.asarray(values) * factor)


def compute_object_edits(scene: Scene, mass: jax.Array, size: jax.Array) -> list[Edit]:
    """These factors on the object, and on all that the compiler derives from them."""
    scaled, body, geom = functools.partial(scale_field, scene), scene.object_body, scene.object_geom
    inertia = mass * size**2
    per_dof = jnp.repeat(jnp.stack([mass, inertia]), 3)
    return [
        scaled("geom_size", geom, size),
        scaled("geom_rbound", geom, size),
        scaled("geom_aabb", geom, size),
        scaled("bvh_aabb", scene.model.body_bvhadr[body], size),
        scaled("body_mass", body, mass),
        scaled("body_subtreemass", body, mass),
        scaled("body_inertia", body, inertia),
        scaled("body_invweight0", body, 1 / per_dof[::3]),
        scaled("dof_invweight0", scene.object_dofs, 1 / per_dof),
        scaled("dof_M0", scene.object_dofs, per_dof),
    ]
