"""Pose networks: a backbone shared by the cameras, and one of two heads.

`__call__` maps one scene's images to raw outputs, which `decode_pose` and `compute_loss` take.
`estimate` is the inference path. Class names are part of the stored weights' names.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from rfa.dactyl.states import Pose
from rfa.vision.cameras import CALIBRATED, PIXELS, WRIST, Cameras, get_cell_centers
from rfa.vision.geometry import compute_surface_points, fit_pose

_BORDER = 4  # pixels cropped from each edge, which leaves a multiple of the backbone's stride
_SUBCELLS = 3  # per side of one cell of the backbone's output
_GRID = (PIXELS - 2 * _BORDER) // 16 * _SUBCELLS
_CELL_CENTERS = get_cell_centers(_GRID) * (1 - 2 * _BORDER / PIXELS)
_VOTE_RADIUS = 0.1  # in half image widths: the spread of the cells that vote for the wrist
_POSITION_SCALE = 0.02  # m


class Labels(NamedTuple):
    pose: Pose
    size: jax.Array
    cameras: Cameras


class ResNetBlock(nn.Module):
    channels: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = nn.relu(nn.Conv(self.channels, (3, 3), self.stride)(x))
        y = nn.Conv(self.channels, (3, 3))(y)
        if x.shape != y.shape:
            x = nn.Conv(self.channels, (1, 1), self.stride)(x)
        return nn.relu(x + y)


def spatial_softmax(logits: jax.Array, coordinates: jax.Array) -> jax.Array:
    """Average `coordinates` (..., cells, 2), weighted by the softmax of `logits` (..., cells)."""
    return jnp.sum(jax.nn.softmax(logits)[..., None] * coordinates, axis=-2)


class PaperNetwork(nn.Module):
    """Spatial softmax keypoints from each camera, and a dense head on their concatenation."""

    width: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = _standardize_images(images)
        for kernel in (5, 3):
            x = nn.relu(nn.Conv(self.width // 2, (kernel, kernel), padding="VALID")(x))
        x = nn.max_pool(x, (3, 3), (3, 3))
        # The paper lists a stride of 3 for the first stage too, which would leave a single cell.
        x = ResNetBlock(self.width // 4)(x)
        for channels in (self.width // 2, self.width, self.width):
            x = ResNetBlock(channels)(ResNetBlock(channels, stride=3)(x))
        cameras, cells, _, channels = x.shape
        logits = x.reshape(cameras, -1, channels).swapaxes(1, 2)
        keypoints = spatial_softmax(logits, jnp.asarray(get_cell_centers(cells)))
        return nn.Dense(7)(nn.relu(nn.Dense(2 * self.width)(keypoints.ravel())))

    def estimate(self, images: jax.Array) -> Pose:
        return self.decode_pose(self(images))

    @staticmethod
    def decode_pose(outputs: jax.Array) -> Pose:
        position, quaternion = outputs[:3], outputs[3:].at[0].add(1e-12)
        return Pose(_POSITION_SCALE * position, quaternion / jnp.linalg.norm(quaternion))

    @staticmethod
    def compute_loss(outputs: jax.Array, labels: Labels) -> jax.Array:
        position, orientation = labels.pose
        aligned = jnp.where(outputs[3:] @ orientation < 0, -orientation, orientation)
        return jnp.mean((outputs - jnp.append(position / _POSITION_SCALE, aligned)) ** 2)


class Cells(NamedTuple):
    """Predictions on a grid over each image, each of shape (cameras, cells, ...)."""

    center: jax.Array  # the cell's image point
    on_block: jax.Array  # a logit
    point: jax.Array  # of the block's surface, in its own coordinates
    log_scale: jax.Array  # of that point's error
    near_wrist: jax.Array  # a logit
    wrist: jax.Array  # the wrist's predicted image point


class PointsNetwork(nn.Module):
    """Each cell predicts the block's surface point that it shows. `fit_pose` gives the pose.

    Every cell on the block is a training example, so this needs far fewer images than the paper's.
    The wrist is a fixed landmark, from which each camera's rotation is estimated.
    """

    width: int

    @nn.compact
    def __call__(self, images: jax.Array, shift: int = 0) -> Cells:
        crop = slice(_BORDER + shift, PIXELS - _BORDER + shift)
        x = _standardize_images(images)[:, crop, crop]
        x = nn.relu(nn.Conv(self.width // 2, (4, 4), 4)(x))
        x = ResNetBlock(self.width // 2, stride=2)(x)
        x = ResNetBlock(self.width)(ResNetBlock(self.width, stride=2)(x))
        x = nn.relu(nn.Dense(2 * self.width)(x))
        x = nn.Dense(8 * _SUBCELLS**2, kernel_init=nn.initializers.zeros)(x)
        x = x.reshape(*x.shape[:3], _SUBCELLS, -1).swapaxes(2, 3).reshape(len(x), _GRID**2, 8)
        center = jnp.broadcast_to(_CELL_CENTERS + 2 * shift / PIXELS, (*x.shape[:2], 2))
        wrist = center + _VOTE_RADIUS * x[..., 6:]
        return Cells(center, x[..., 0] - 2, x[..., 1:4], x[..., 4] - 1, x[..., 5], wrist)

    def estimate(self, images: jax.Array) -> Pose:
        """Combine three crops a few pixels apart, whose errors partly cancel."""
        crops = [self(images, shift) for shift in (-_BORDER, 0, _BORDER)]
        return self.decode_pose(jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), *crops))

    @staticmethod
    def decode_pose(cells: Cells) -> Pose:
        wrists = spatial_softmax(cells.near_wrist, cells.wrist)
        cameras = jax.vmap(lambda camera, point: camera.aim_at(point, WRIST))(CALIBRATED, wrists)
        rays = jax.vmap(Cameras.compute_rays)(cameras, cells.center)
        log_confidence = 4 * jax.nn.log_sigmoid(cells.on_block) - 2 * cells.log_scale
        return fit_pose(
            cameras.position, rays, cells.point, jnp.exp(log_confidence - log_confidence.max())
        )

    @staticmethod
    def compute_loss(cells: Cells, labels: Labels) -> jax.Array:
        targets = compute_target_cells(labels)
        hits = targets.on_block > 0
        errors, scale = jnp.abs(cells.point - targets.point).mean(axis=-1), jnp.exp(cells.log_scale)
        # Laplace likelihood, weighted by sqrt(scale) so that uncertain cells keep a gradient.
        negative_log_likelihood = errors / scale + cells.log_scale
        cell_losses = negative_log_likelihood * jax.lax.stop_gradient(scale) ** 0.5
        point_loss = jnp.sum(hits * cell_losses) / (hits.sum() + 1)
        mask_loss = optax.sigmoid_binary_cross_entropy(cells.on_block, hits).mean()
        near = jax.nn.softmax(targets.near_wrist)
        vote_loss = jnp.sum(near * jnp.abs(cells.wrist - targets.wrist).sum(axis=-1), axis=-1)
        region_loss = optax.softmax_cross_entropy(cells.near_wrist, near)
        return point_loss + 2 * mask_loss + jnp.mean(2 * vote_loss + 0.1 * region_loss)


def compute_target_cells(labels: Labels) -> Cells:
    """Return the training targets of `PointsNetwork`."""

    def compute_camera_cells(camera: Cameras) -> Cells:
        center = jnp.asarray(_CELL_CENTERS)
        point, hits = compute_surface_points(camera, center, labels.pose, labels.size)
        wrist = jnp.broadcast_to(camera.project(WRIST), _CELL_CENTERS.shape)
        near = -0.5 * jnp.sum((wrist - _CELL_CENTERS) ** 2, axis=-1) / _VOTE_RADIUS**2
        return Cells(center, jnp.where(hits, 20.0, -20.0), point, 0 * near, near, wrist)

    return jax.vmap(compute_camera_cells)(labels.cameras)


def _standardize_images(images: jax.Array) -> jax.Array:
    return jax.nn.standardize(images / 255, axis=(1, 2, 3))


Network = PointsNetwork | PaperNetwork
NETWORKS: dict[str, type[Network]] = {"points": PointsNetwork, "paper": PaperNetwork}
