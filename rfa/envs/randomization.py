"""The rotation task's per-episode physics, sensor noise and pushes."""

import jax
import jax.numpy as jnp

from rfa.envs.simulator import EpisodeParams
from rfa.faults.injector import Fault
from rfa.physics.parameters import PhysicsParams
from rfa.physics.scene import Scene
from rfa.physics.starts import resize_start
from rfa.physics.state import State

# Log-uniform factors at strength 1. A strength is a power on both ends.
OBJECT_FACTORS = {
    "friction": (0.65, 1.4),
    "fingertip_friction": (0.75, 1.25),
    "mass": (0.7, 1.4),
    "size": (0.94, 1.06),
}
JOINT_FACTORS = {
    "gain": (0.85, 1.15),
    "damping": (0.87, 1.15),
    "torque": (0.9, 1.1),
    "joint_friction": (0.75, 1.3),
}
# Uniform up to these, times the strength.
ENCODER_OFFSET = 0.015  # rad, either way
SENSOR_NOISE = 0.015  # rad
PUSH = 3.0  # m/s²


def sample_episode_params(
    scene: Scene, strength: jax.Array | float, start: State, fault: Fault, key: jax.Array
) -> EpisodeParams:
    keys = iter(jax.random.split(key, 5))
    joints = len(scene.hand.joints)

    def factors(ranges: dict[str, tuple[float, float]], *shape: int) -> dict[str, jax.Array]:
        low, high = strength * jnp.log(jnp.array(list(ranges.values()))).T
        logs = jax.random.uniform(next(keys), (*shape, len(ranges)), minval=low, maxval=high)
        return dict(zip(ranges, jnp.exp(logs).T, strict=True))

    offset = strength * ENCODER_OFFSET * jax.random.uniform(next(keys), (joints,), minval=-1)
    physics_params = PhysicsParams(
        **factors(OBJECT_FACTORS), **factors(JOINT_FACTORS, joints), encoder_offset=offset
    )
    if not scene.resizable:
        physics_params = physics_params._replace(size=1.0)
    physics_params = jax.tree.map(lambda value: jnp.asarray(value, jnp.float32), physics_params)
    noise, push = strength * jax.random.uniform(next(keys), (2,)) * jnp.array([SENSOR_NOISE, PUSH])
    start = resize_start(scene, start, physics_params.size)
    return EpisodeParams(start, fault, physics_params, noise, push, next(keys))
