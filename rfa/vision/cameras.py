"""The three cameras: their poses, and the projection between world and image points.

Positions are in meters from the block's rest position, in the world frame. An image point is
(right, down), from -1 to 1 between the image's edges.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from rfa.physics.rotations import quaternion_to_matrix

PIXELS = 200  # an image's height and width
NAMES = ("top", "thumb side", "little-finger side")
WRIST = np.array([0, 0.109, -0.0435])  # the wrist's pivot, which is fixed in the world
_LOOK_AT = np.array([-0.005, -0.012, -0.025])
_DISTANCE = 0.36
_FIELD_OF_VIEW = 45.0  # degrees
_DIRECTIONS = np.array(
    [[0, -0.1, 1], [-1, -0.3, 0.6], [1, -0.3, 0.6]]
)  # from the hand to each camera


class Cameras(NamedTuple):
    """One camera, or a batch of cameras."""

    position: Any
    axes: Any  # the columns point right, up and back, as in MuJoCo
    field_of_view: Any

    def compute_rays(self, points: jax.Array | np.ndarray) -> jax.Array:
        """Return unit vectors (..., 3) from one camera through image `points` (..., 2)."""
        right, down = jnp.moveaxis(points * self._get_half_extent(), -1, 0)
        local = jnp.stack([right, -down, -jnp.ones_like(right)], axis=-1)
        return (local / jnp.linalg.norm(local, axis=-1, keepdims=True)) @ self.axes.T

    def project(self, points: jax.Array | np.ndarray) -> jax.Array:
        """Return one camera's image points (..., 2) of world `points` (..., 3)."""
        right, up, back = jnp.moveaxis((points - self.position) @ self.axes, -1, 0)
        return jnp.stack([-right / back, up / back], axis=-1) / self._get_half_extent()

    def aim_at(self, image_point: jax.Array, landmark: np.ndarray) -> Cameras:
        """Apply the smallest rotation to one camera that projects `landmark` to `image_point`."""
        ray, direction = self.compute_rays(image_point), landmark - self.position
        direction /= jnp.linalg.norm(direction)
        halfway = jnp.append(1 + ray @ direction, jnp.cross(ray, direction))
        return self._replace(
            axes=quaternion_to_matrix(halfway / jnp.linalg.norm(halfway)) @ self.axes
        )

    def _get_half_extent(self) -> jax.Array:
        return jnp.tan(jnp.radians(self.field_of_view) / 2)


def _make_calibrated_cameras() -> Cameras:
    back = _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
    horizontal = np.cross([0, 1, 0], back)
    horizontal /= np.linalg.norm(horizontal, axis=1, keepdims=True)
    # The hand lies along each image's diagonal, which maximizes its size.
    right = (horizontal + np.cross(back, horizontal)) / np.sqrt(2)
    axes = np.stack([right, np.cross(back, right), back], axis=-1)
    return Cameras(_LOOK_AT + _DISTANCE * back, axes, np.full(len(NAMES), _FIELD_OF_VIEW))


CALIBRATED = _make_calibrated_cameras()


def sample_cameras(rng: np.random.Generator) -> Cameras:
    """Return the calibrated cameras, perturbed by the paper's calibration errors."""
    count = len(NAMES)
    rotation_axes = rng.normal(size=(count, 3))
    rotation_axes /= np.linalg.norm(rotation_axes, axis=1, keepdims=True)
    rotation_vectors = rotation_axes * rng.uniform(0, 3, (count, 1))
    return Cameras(
        CALIBRATED.position + rng.uniform(-0.0015, 0.0015, (count, 3)),
        Rotation.from_rotvec(rotation_vectors, degrees=True).as_matrix() @ CALIBRATED.axes,
        CALIBRATED.field_of_view + rng.uniform(-1, 1, count),
    )


def get_cell_centers(cell_count: int) -> np.ndarray:
    """Return the image points of a `cell_count` x `cell_count` grid, in row-major order."""
    coordinates = (2 * np.arange(cell_count) + 1) / cell_count - 1
    return np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)
