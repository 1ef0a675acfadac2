"""Running means and variances of a network's inputs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_CLIP = 8.0  # standard deviations


class Normalizer(NamedTuple):
    """Each input has its own count, so that inputs added later catch up at once."""

    mean: jax.Array
    variance: jax.Array
    samples: jax.Array

    @classmethod
    def create(cls, inputs: int) -> Normalizer:
        return cls(jnp.zeros(inputs), jnp.ones(inputs), jnp.zeros(inputs))

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.clip((x - self.mean) * jax.lax.rsqrt(self.variance + 1e-6), -_CLIP, _CLIP)

    def update(self, x: jax.Array, axis_name: Any = ()) -> Normalizer:
        """Merge in the samples `x`. `axis_name` is the axis of devices to sum across."""
        offset = x.reshape(-1, x.shape[-1]) - self.mean
        sums = float(len(offset)), offset.sum(0), (offset**2).sum(0)
        count, first, second = jax.lax.psum(sums, axis_name)
        samples = self.samples + count
        shift = first / samples
        variance = (self.samples * self.variance + second) / samples - shift**2
        return Normalizer(self.mean + shift, jnp.maximum(variance, 0), samples)
