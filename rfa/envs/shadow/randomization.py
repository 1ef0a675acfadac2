"""Domain randomization: all that is sampled for one episode, in the paper's three groups."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rfa.envs.shadow.scene import CONTROL_DT, FINGERS, JOINTS, SERVO_JOINTS
from rfa.physics.inertia import compute_inertia_edits
from rfa.physics.parameters import compute_object_edits, scale_field
from rfa.physics.scene import Scene
from rfa.physics.state import Edit

# The logarithms of robogym's backlash rates, for each direction. The other servos have 4.25.
_BACKLASH_DOWN = {
    "FFJ3": 2.93,
    "MFJ1": 1.92,
    "RFJ2": 3.35,
    "LFJ2": 3.87,
    "LFJ1": 1.39,
    "THJ3": 1.25,
}
_BACKLASH_UP = {"FFJ1": 1.86, "MFJ1": 1.44, "RFJ2": 2.98, "RFJ1": 2.07, "LFJ2": 2.94, "LFJ1": 1.41}
_BACKLASH_UP |= {"THJ4": 2.82, "THJ3": 1.53, "THJ1": 2.86, "THJ0": 2.10}
LOG_BACKLASH = np.array(
    [[way.get(joint, 4.25) for joint in SERVO_JOINTS] for way in (_BACKLASH_DOWN, _BACKLASH_UP)]
)
# robogym measures a coupled servo's move on J1 + J0, which is twice the move of J1 alone.
COUPLED_BACKLASH_SCALE = 2.0
_COUPLED = np.isin(SERVO_JOINTS, ("FFJ1", "MFJ1", "RFJ1", "LFJ1"))
_LEAST_RANGE = 0.05  # rad, that is left to a joint whose limits would cross


class Physics(NamedTuple):
    """Factors on the model's values, but for the last two, which are added."""

    size: jax.Array
    mass: jax.Array  # of each body
    friction: jax.Array
    damping: jax.Array  # of each joint
    gain: jax.Array  # of each servo
    limits: jax.Array
    gravity: jax.Array


class Noise(NamedTuple):
    """Each sensor's error over the episode, and the fraction of its per-step noise that acts."""

    jitter: jax.Array
    fingertips: jax.Array
    markers: jax.Array  # how each is misplaced, in its finger's frame
    base_marker: jax.Array
    position: jax.Array
    orientation: jax.Array
    joints: jax.Array


class Effects(NamedTuple):
    action_noise: jax.Array  # the fraction of the per-step noise that acts
    action_bias: jax.Array
    delayed: jax.Array  # whether each servo's action comes a step late
    mean_timestep_jitter: jax.Array  # s, the mean excess of a physics step over 8 ms
    backlash: jax.Array  # (down, up) for each servo: slack crossed per rad s; 0 is no backlash
    push: jax.Array  # the probability of a new force on each step
    dropout: jax.Array  # the probability that a marker freezes on each step
    occlusion: jax.Array  # whether a touched nail hides its marker


class RandomizationParams(NamedTuple):
    physics: Physics
    observation_noise: Noise
    unmodelled: Effects


def scale_coupled_rates(rates: ArrayLike, scale: float = COUPLED_BACKLASH_SCALE) -> jax.Array:
    """Convert robogym's backlash `rates`, shape (2, 20), to rates on each servo's own joint."""
    return jnp.where(_COUPLED, scale, 1) * rates


def sample(
    scene: Scene, groups: Sequence[str], strength: ArrayLike, key: jax.Array
) -> RandomizationParams:
    """Only the groups named, at a `strength` from 0 (none) to 1 (the paper's)."""
    drawers = zip(
        RandomizationParams._fields,
        (_physics, _noise, _effects),
        jax.random.split(key, 3),
        strict=True,
    )
    return RandomizationParams._make(
        drawer(
            scene, jnp.asarray(strength * (name in groups), float), iter(jax.random.split(key, 8))
        )
        for name, drawer, key in drawers
    )


def _physics(scene: Scene, strength: jax.Array, keys: Iterator[jax.Array]) -> Physics:
    def uniform(low: float, high: float, *shape: int) -> jax.Array:
        return jax.random.uniform(next(keys), shape, minval=low, maxval=high)

    return Physics(
        size=1 + strength * scene.resizable * uniform(-0.05, 0.05),
        mass=1 + strength * uniform(-0.5, 0.5, scene.model.nbody),
        friction=1 + strength * uniform(-0.3, 0.3),
        damping=jnp.exp(strength * uniform(np.log(0.3), np.log(3), JOINTS)),
        gain=jnp.exp(strength * uniform(np.log(0.75), np.log(1.5), len(SERVO_JOINTS))),
        limits=strength * 0.15 * jax.random.normal(next(keys), (JOINTS, 2)),
        gravity=strength * 0.4 * jax.random.normal(next(keys), (3,)),
    )


def _noise(_: Scene, strength: jax.Array, keys: Iterator[jax.Array]) -> Noise:
    def normal(std: float, *shape: int) -> jax.Array:
        return strength * std * jax.random.normal(next(keys), shape)

    return Noise(
        jitter=strength,
        fingertips=normal(0.001, len(FINGERS), 3),
        markers=normal(0.003, len(FINGERS), 3),
        base_marker=normal(0.001, 3),
        position=normal(0.005, 3),
        orientation=normal(0.1, 3),
        joints=normal(0.02, JOINTS),
    )


def _effects(_: Scene, strength: jax.Array, keys: Iterator[jax.Array]) -> Effects:
    servos = len(SERVO_JOINTS)
    rates = jnp.exp(LOG_BACKLASH * (1 + 0.1 * jax.random.normal(next(keys), LOG_BACKLASH.shape)))
    timing, push, occlusion = jax.random.uniform(next(keys), (3,))
    return Effects(
        action_noise=strength,
        action_bias=strength * 0.03 * jax.random.normal(next(keys), (servos,)),
        delayed=jax.random.bernoulli(next(keys), strength / 2, (servos,)),
        mean_timestep_jitter=strength / (1250 + 8750 * timing),
        backlash=jnp.where(strength > 0, scale_coupled_rates(jnp.maximum(rates, 2)) / strength, 0),
        push=strength * 0.001 * 100**push,
        dropout=strength * (1 - 0.8**CONTROL_DT),
        occlusion=occlusion < strength,
    )


def compute_model_edits(scene: Scene, physics: Physics, timestep_scale: jax.Array) -> list[Edit]:
    """The model under `physics`, with each physics step longer by the factor `timestep_scale`."""
    model, scaled = scene.model, functools.partial(scale_field, scene)
    joints = np.arange(JOINTS)
    damping = scaled("dof_damping", joints, physics.damping)
    armature = jnp.asarray(model.dof_armature)
    if scene.damps_by_armature:
        added_damping = timestep_scale * damping.value - model.dof_damping[joints]
        armature = armature.at[joints].add(model.opt.timestep * added_damping)
    gain = scaled("actuator_gainprm", (scene.servo_ids, 0), physics.gain)
    low, high = (model.jnt_range[joints] + physics.limits).T
    middle = (low + high) / 2
    limits = (
        jnp.minimum(low, middle - _LEAST_RANGE / 2),
        jnp.maximum(high, middle + _LEAST_RANGE / 2),
    )
    return [
        *compute_object_edits(scene, physics.mass[scene.object_body], physics.size),
        *compute_inertia_edits(scene, armature, physics.mass),
        scaled("geom_friction", (np.flatnonzero(model.geom_contype), 0), physics.friction),
        damping,
        gain,
        Edit("actuator_biasprm", (scene.servo_ids, 1), -gain.value),
        Edit("jnt_range", joints, jnp.stack(limits, axis=1)),
        Edit("opt.gravity", (), model.opt.gravity + physics.gravity),
        scaled("opt.timestep", (), timestep_scale),
    ]
