"""Every use of MJX's internals. Tests compare the results with the C engine's.

Box contacts: MJX always gives four points and repeats one where there are fewer, which stiffens a
corner. It measures an edge's depth across a face, which overstates it, and it puts each point on
that face instead of midway. Uncorrected, a policy drops the cube far more often on MJX.

Broad phase: MJX keeps the `max_geom_pairs` pairs whose bounding spheres overlap most, and the
palm's long boxes displace a fingertip that does touch the object. Ranking by the gap between
oriented bounding boxes lets a small limit hold every real contact.
"""

import contextlib
import io
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjtGeom

with contextlib.redirect_stdout(io.StringIO()):  # MJX announces that Warp is not installed
    from mujoco import mjx
    from mujoco.mjx._src import collision_convex, collision_driver

_POINTS = 4
_SAME_POINT = 1e-5  # m
_APART = 1.0  # MJX's distance for a point that is no contact
_PATCHING = threading.RLock()  # or one thread could undo it while another is tracing


def run_forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """`mjx.forward` with both corrections."""
    radii = PairRadii(model, mjx.kinematics(model, data))  # XLA merges these with `forward`'s
    with correct_box_contacts():
        return mjx.forward(model.replace(geom_rbound=radii), data)


def get_external_forces(model: mjx.Model, data: mjx.Data) -> jax.Array:
    """Return the net external force on each body, shape (nbody, 3), after `run_forward`."""
    return mjx.rne_postconstraint(model, data)._impl.cfrc_ext[:, 3:]


def require_colliders(model: mujoco.MjModel) -> None:
    def describe(geom: int) -> str:
        shape = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
        return f"the {shape} {model.geom(geom).name or model.body(model.geom_bodyid[geom]).name!r}"

    for first, second, _ in collision_driver.geom_pairs(model):
        if not collision_driver.has_collision_fn(model.geom_type[first], model.geom_type[second]):
            raise NotImplementedError(f"it cannot collide {describe(first)} and {describe(second)}")


@contextlib.contextmanager
def correct_box_contacts() -> Iterator[None]:
    """MJX uses `_collide` for whatever is traced inside, and is as it was afterwards."""
    pair = mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_BOX
    with _PATCHING, mock.patch.dict(collision_driver._COLLISION_FUNC, {pair: _collide}):
        yield


def _collide(model: Any, data: Any, key: Any, pairs: jax.Array) -> tuple[jax.Array, ...]:
    distance, position, frame = collision_convex.box_box(model, data, key, pairs)

    @jax.vmap
    def correct(
        pair: jax.Array, distance: jax.Array, points: jax.Array, normal: jax.Array
    ) -> tuple:
        centers, axes, half = data.geom_xpos[pair], data.geom_xmat[pair], model.geom_size[pair]
        reach = jnp.sum(jnp.abs(jnp.sum(normal[:, None] * axes, axis=1)) * half, axis=1)
        first_side, second_side = jnp.sum(centers * normal, axis=1) + reach * jnp.array([1, -1])
        distance = jnp.maximum(distance, second_side - first_side)
        same = jnp.abs(points[:, None] - points).max(axis=-1) < _SAME_POINT
        repeated = jnp.tril(same & (distance < 0), -1).any(axis=1)
        height = jnp.sum(points * normal, axis=1)
        on_first = jnp.abs(height - first_side) < jnp.abs(height - second_side)
        inwards = jnp.where(on_first, 0.5, -0.5) * jnp.minimum(distance, 0)
        return jnp.where(repeated, _APART, distance), points + inwards[:, None] * normal

    shaped = distance.reshape(-1, _POINTS), position.reshape(-1, _POINTS, 3), frame[::_POINTS, 0]
    distance, position = correct(pairs, *shaped)
    return distance.ravel(), position.reshape(-1, 3), frame


_collide.ncon = _POINTS  # type: ignore[attr-defined]


class PairRadii:
    """Stands in for `geom_rbound`, which MJX indexes by pairs and takes from their distance."""

    def __init__(self, model: Any, data: Any) -> None:
        bounds = model.geom_aabb.reshape(-1, 2, 3)
        self.position, self.axes, self.half_size = data.geom_xpos, data.geom_xmat, bounds[:, 1]
        self.center = self.position + (self.axes * bounds[:, :1]).sum(-1)

    def __getitem__(self, pairs: jax.Array) -> tuple[jax.Array, float]:
        first, second = pairs
        gap = jnp.maximum(self._gap(first, second), self._gap(second, first))
        return jnp.linalg.norm(self.position[second] - self.position[first], axis=-1) - gap, 0.0

    def _gap(self, own: jax.Array, other: jax.Array) -> jax.Array:
        """The widest separation along the three axes of `own`; negative if they overlap on all."""

        # Written out term by term, so that XLA fuses it into one loop.
        def along(axis: int, vectors: jax.Array) -> jax.Array:
            return jnp.abs(sum(self.axes[own, i, axis] * vectors[:, i] for i in range(3)))

        offset, axes, half = self.center[other] - self.center[own], self.axes[other], self.half_size
        gaps = [
            along(axis, offset)
            - half[own, axis]
            - sum(along(axis, axes[:, :, i]) * half[other, i] for i in range(3))
            for axis in range(3)
        ]
        return jnp.maximum(jnp.maximum(gaps[0], gaps[1]), gaps[2])
