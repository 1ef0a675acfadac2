"""Three frames of measured positions and nominal targets, in training and in deployment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

FRAMES = 3


class History(NamedTuple):
    frames: jax.Array  # (..., FRAMES, 2, joints), oldest first: measured, nominal
    nominal: jax.Array  # the latest nominal target

    @classmethod
    def start(cls, measured: jax.Array) -> History:
        """Fill all frames with `measured`, as both the position and the nominal target."""
        shape = (*measured.shape[:-1], FRAMES, 2, measured.shape[-1])
        return cls(jnp.broadcast_to(measured[..., None, None, :], shape), measured)

    def record(self, measured: jax.Array) -> History:
        """Add a reading, beside the target that the hand was following when it was taken."""
        frame = jnp.stack([measured, self.nominal], axis=-2)[..., None, :, :]
        return self._replace(frames=jnp.concatenate([self.frames[..., 1:, :, :], frame], axis=-3))

    def command(self, action: jax.Array, scale: float, low: ArrayLike, high: ArrayLike) -> History:
        """Move the nominal target: clip(nominal + scale * action), for an action in [-1, 1]."""
        step = scale * jnp.clip(action, -1, 1)
        return self._replace(nominal=jnp.clip(self.nominal + step, low, high))

    def compute_command_response(self) -> jax.Array:
        """Return e, Δe and Δq, where e = nominal - measured."""
        measured = self.frames[..., 0, :]
        error = self.frames[..., 1, :] - measured
        changes = [series[..., -1, :] - series[..., -2, :] for series in (error, measured)]
        return jnp.concatenate([error[..., -1, :], *changes], axis=-1)
