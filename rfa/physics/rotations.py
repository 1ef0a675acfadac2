"""Unit quaternions, in MuJoCo's order (w, x, y, z)."""

import jax
import jax.numpy as jnp


def compute_rotation_vector(before: jax.Array, after: jax.Array) -> jax.Array:
    """The world-frame rotation vector, in rad, of the shortest turn from `before` to `after`."""
    w = jnp.sum(after * before)
    vector = before[0] * after[1:] - after[0] * before[1:] - jnp.cross(after[1:], before[1:])
    sine = jnp.linalg.norm(vector)
    angle = 2 * jnp.arctan2(sine, jnp.abs(w))
    return jnp.where(w < 0, -angle, angle) * vector / jnp.maximum(sine, 1e-12)


def rotate_quaternion(quaternion: jax.Array, rotation: jax.Array) -> jax.Array:
    """`quaternion` after a turn by the world-frame rotation vector `rotation`."""
    half = jnp.linalg.norm(rotation) / 2
    w, vector = jnp.cos(half), rotation * jnp.sinc(half / jnp.pi) / 2
    axial = w * quaternion[1:] + quaternion[0] * vector + jnp.cross(vector, quaternion[1:])
    return jnp.append(w * quaternion[0] - jnp.sum(vector * quaternion[1:]), axial)


def quaternion_to_matrix(quaternion: jax.Array) -> jax.Array:
    """The rotation matrix: column k is the body's axis k in the world frame."""
    w, x, y, z = quaternion
    return 2 * jnp.array(
        [
            [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
            [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
            [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
        ]
    )
