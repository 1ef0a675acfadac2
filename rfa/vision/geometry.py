"""Ray casting on the block, and a robust pose fit to correspondences of pixels and points."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from rfa.dactyl.states import Pose
from rfa.envs.shadow.scene import OBJECTS
from rfa.physics.rotations import compute_rotation_vector, quaternion_to_matrix, rotate_quaternion
from rfa.vision.cameras import Cameras

BLOCK_HALF_SIZE = OBJECTS["block"].depth  # m; the block's own coordinates run from -1 to 1
_INITIAL_ORIENTATIONS = Rotation.create_group("I").as_quat(scalar_first=True)  # 60, uniform
_REWEIGHTING_STEPS, _NEWTON_STEPS = 3, 5
_OUTLIER_DISTANCE = 0.15  # from its ray, at which a point's weight is halved
_SIZE_PRIOR, _SHIFT_PRIOR = 0.01, 0.1  # prior weights; the data's weights sum to 1


def compute_pose_errors(estimate: Pose, expected: Pose) -> tuple[jax.Array, jax.Array]:
    """Return the angle in degrees, without regard to symmetry, and the distance in mm."""
    angle = jnp.linalg.norm(compute_rotation_vector(estimate.orientation, expected.orientation))
    return jnp.degrees(angle), 1000 * jnp.linalg.norm(estimate.position - expected.position)


def compute_surface_points(
    camera: Cameras, pixels: jax.Array, pose: Pose, size: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return where each pixel's ray enters the block, ignoring occlusion, and the hit mask."""
    axes = quaternion_to_matrix(pose.orientation)
    origin = (camera.position - pose.position) @ axes / (BLOCK_HALF_SIZE * size)
    rays = camera.compute_rays(pixels) @ axes
    low, high = (-1 - origin) / rays, (1 - origin) / rays
    entry_distance = jnp.minimum(low, high).max(axis=-1)
    exit_distance = jnp.maximum(low, high).min(axis=-1)
    hits = entry_distance < exit_distance
    return jnp.where(hits[:, None], origin + entry_distance[:, None] * rays, 0), hits


def fit_pose(origins: jax.Array, rays: jax.Array, points: jax.Array, weights: jax.Array) -> Pose:
    """Fit the pose (R, t), and a scale s near 1, that put each block point on its ray.

    The arguments have a row for each camera. It minimizes Σ w |(I - d dᵀ)(s R x + t - c)|² for
    rays from c along d, with iterative reweighting that suppresses outliers.
    """
    origins = origins / BLOCK_HALF_SIZE

    def refit(_: int, carry: tuple) -> tuple:
        normalized_weights = weights * carry[0] / jnp.sum(weights * carry[0])
        hessians, linear_terms = jax.vmap(_compute_quadratic_cost)(
            origins, rays, points, normalized_weights
        )
        orientation, size, shift = _minimize_cost(hessians.sum(axis=0), linear_terms.sum(axis=0))
        world_points = size * points @ quaternion_to_matrix(orientation).T + shift
        squared_residuals = jnp.sum(jnp.cross(world_points - origins[:, None], rays) ** 2, axis=-1)
        robust_weights = 1 / (1 + squared_residuals / _OUTLIER_DISTANCE**2)
        return robust_weights, Pose(BLOCK_HALF_SIZE * shift, orientation)

    start = jnp.ones_like(weights), Pose(jnp.zeros(3), jnp.zeros(4))
    return jax.lax.fori_loop(0, _REWEIGHTING_STEPS, refit, start)[1]


def _compute_quadratic_cost(
    origin: jax.Array, rays: jax.Array, points: jax.Array, weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """One camera's cost is vᵀ hessian v / 2 - linear_termᵀ v. v holds s R's columns, and t."""
    projectors = jnp.eye(3) - rays[:, :, None] * rays[:, None]
    points = jnp.pad(points, ((0, 0), (0, 1)), constant_values=1)
    pairs = weights[:, None, None] * points[:, :, None] * points[:, None]
    hessian = jnp.einsum("nij,nab->aibj", projectors, pairs).reshape(12, 12)
    # Calibration errors would bias the orientation. So each camera gets its own translation with
    # a quadratic prior, which is eliminated by a Schur complement.
    elimination = hessian[:, 9:] @ jnp.linalg.inv(hessian[9:, 9:] + _SHIFT_PRIOR * jnp.eye(3))
    hessian -= elimination @ hessian[9:]
    return hessian, hessian[:, 9:] @ origin


def _minimize_cost(
    hessian: jax.Array, linear_term: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the orientation, scale and t that minimize the cost."""
    # The optimal t is linear in s R, which leaves a quadratic in s R alone.
    inverse = jnp.linalg.inv(hessian[9:, 9:] + 1e-6 * jnp.eye(3))
    coupling = hessian[:9, 9:] @ inverse
    quadratic = hessian[:9, :9] - coupling @ hessian[9:, :9]
    linear = linear_term[:9] - coupling @ linear_term[9:]

    def apply_newton_step(_: int, carry: tuple) -> tuple:
        orientation, size = carry
        columns = quaternion_to_matrix(orientation).T
        rotation_jacobian = size * jnp.cross(np.eye(3)[:, None], columns).reshape(3, 9)
        jacobian = jnp.vstack([rotation_jacobian, columns.ravel()])
        gradient = jacobian @ (quadratic @ (size * columns.ravel()) - linear)
        step = jnp.linalg.solve(
            jacobian @ quadratic @ jacobian.T + np.diag([1e-4] * 3 + [_SIZE_PRIOR]),
            -gradient.at[3].add(_SIZE_PRIOR * (size - 1)),
        )
        return rotate_quaternion(orientation, step[:3]), jnp.clip(size + step[3], 0.8, 1.2)

    candidates = jnp.asarray(_INITIAL_ORIENTATIONS)
    flat = jax.vmap(lambda candidate: quaternion_to_matrix(candidate).T.ravel())(candidates)
    best = jnp.sum(flat * (flat @ quadratic / 2 - linear), axis=1).argmin()
    orientation, size = jax.lax.fori_loop(
        0, _NEWTON_STEPS, apply_newton_step, (candidates[best], jnp.ones(()))
    )
    shift = inverse @ linear_term[9:] - coupling.T @ (
        size * quaternion_to_matrix(orientation).T.ravel()
    )
    return orientation / jnp.linalg.norm(orientation), size, shift
