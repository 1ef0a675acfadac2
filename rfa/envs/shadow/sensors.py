"""The sensor model: motion capture and joint angles, with their errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfa.envs.shadow.randomization import RandomizationParams
from rfa.envs.shadow.scene import CONTROL_DT, FINGERS, JOINTS, NAIL_RADIUS, POINTS
from rfa.physics.rotations import quaternion_to_matrix, rotate_quaternion
from rfa.physics.scene import Scene
from rfa.physics.state import State

_FREEZE_STEPS = int(np.ceil(1 / CONTROL_DT))


class Reading(NamedTuple):
    """The Shadow Hand's sensors. Positions are in m from the block's rest position, on world axes.

    Attributes:
        fingertips: (5, 3): index, middle, ring, little, thumb.
        position: (3,) the object's.
        orientation: (4,) the object's, a unit quaternion (w, x, y, z).
        joints: (24,) rad, in the model's order.
    """

    fingertips: jax.Array
    position: jax.Array
    orientation: jax.Array
    joints: jax.Array


class Tracker(NamedTuple):
    reading: Reading
    frozen: jax.Array  # the steps for which each marker has yet to stay frozen


def get_exact_reading(scene: Scene, state: State) -> Reading:
    rest, pose = jnp.asarray(scene.object_rest), state.qpos[scene.object_qpos]
    return Reading(_points(state)["tip"] - rest, pose[:3] - rest, pose[3:], state.qpos[:JOINTS])


def update_tracker(
    scene: Scene,
    conditions: RandomizationParams,
    last: Tracker | None,
    state: State,
    key: jax.Array,
) -> Tracker:
    """The next reading. A marker that has dropped out or is hidden repeats its `last`."""
    noise, effects = conditions.observation_noise, conditions.unmodelled
    jitter_key, dropout_key = jax.random.split(key)
    draws = noise.jitter * jax.random.normal(jitter_key, (3 * len(FINGERS) + 6 + JOINTS,))
    joints, position, orientation, tips = jnp.split(draws, [JOINTS, JOINTS + 3, JOINTS + 6])
    true, points = get_exact_reading(scene, state), _points(state)
    markers = true.fingertips + jnp.sum(noise.markers[..., None] * _finger_axes(points), axis=1)
    reading = Reading(
        fingertips=markers + noise.base_marker + noise.fingertips + 0.002 * tips.reshape(-1, 3),
        position=true.position + noise.base_marker + noise.position + 0.001 * position,
        orientation=rotate_quaternion(true.orientation, noise.orientation + 0.1 * orientation),
        joints=true.joints + noise.joints + 0.02 * joints,
    )
    if last is None:
        return Tracker(reading, jnp.zeros(len(FINGERS), int))
    drops_out = jax.random.bernoulli(dropout_key, effects.dropout, last.frozen.shape)
    frozen = jnp.where(drops_out, _FREEZE_STEPS, jnp.maximum(last.frozen - 1, 0))
    held = (frozen > 0) | effects.occlusion & find_touched_nails(
        scene, conditions.physics.size, state
    )
    fingertips = jnp.where(held[:, None], last.reading.fingertips, reading.fingertips)
    return Tracker(reading._replace(fingertips=fingertips), frozen)


def find_touched_nails(scene: Scene, size: jax.Array, state: State) -> jax.Array:
    """Whether the object or another finger's last two links touch the ball behind each nail."""
    points, pose = _points(state), state.qpos[scene.object_qpos]
    nails = points["nail"]
    local = jnp.sum((nails - pose[:3])[..., None] * quaternion_to_matrix(pose[3:]), axis=1)
    gaps = [_object_gap(scene, local / size)[:, None] * size]
    for link, end in (("middle", "distal"), ("distal", "tip")):
        radii = [scene.model.geom(f"robot0:C_{name}{link}").size[0] for name in FINGERS.values()]
        along, offset = points[end] - points[link], nails[:, None] - points[link]
        fraction = jnp.clip(jnp.sum(offset * along, -1) / jnp.sum(along**2, -1), 0, 1)
        gap = jnp.linalg.norm(offset - fraction[..., None] * along, axis=-1) - np.array(radii)
        gaps.append(jnp.where(np.eye(len(FINGERS), dtype=bool), jnp.inf, gap))
    return jnp.concatenate(gaps, axis=1).min(axis=1) < NAIL_RADIUS


def _object_gap(scene: Scene, local: jax.Array) -> jax.Array:
    """From points in the object's frame to the block, or to the cylinder around the prism."""
    held = scene.object
    if held.shape == "prism":
        local = jnp.stack([jnp.linalg.norm(local[:, :2], axis=1), 0 * local[:, 0], local[:, 2]], 1)
    half = np.array([held.width / 2, held.width / 2, held.depth])
    return jnp.linalg.norm(jax.nn.relu(jnp.abs(local) - half), axis=1)


def _points(state: State) -> dict[str, jax.Array]:
    return dict(zip(POINTS, state.fingertips.reshape(len(POINTS), -1, 3), strict=True))


def _finger_axes(points: dict[str, jax.Array]) -> jax.Array:
    """(fingers, axes, 3): along each last link, out of its nail, and across."""
    spans = points["tip"] - points["distal"], points["nail"] - points["tip"]
    along, back = (x / (jnp.linalg.norm(x, axis=1, keepdims=True) + 1e-9) for x in spans)
    return jnp.stack([along, back, jnp.cross(along, back)], axis=1)
