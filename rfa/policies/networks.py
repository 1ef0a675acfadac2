"""The built-in network of actors and critics."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

type Carry = Any  # an LSTM's (cell, output), () without one, or a custom network's pytree


def by_rows(layer: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """`layer(x)` as one product of two matrices.

    With more axes, XLA transposes both factors of the weights' gradient, at a third of the speed.
    """
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


class LSTM(nn.Module):
    """An LSTM over whole sequences, whose carry is reset after a step that ends an episode.

    The inputs of all steps are projected in one product, which leaves little in the serial loop.
    """

    units: int

    @nn.compact
    def __call__(self, carry: Carry, x: jax.Array, ended: jax.Array) -> tuple[Carry, jax.Array]:
        shape = (self.units, 4 * self.units)
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(), shape)

        def step(carry: Carry, inputs: tuple[jax.Array, jax.Array]) -> tuple[Carry, jax.Array]:
            (cell, output), (projected, ended) = carry, inputs
            gates = jnp.split(projected + output @ recurrent, 4, axis=-1)
            input_gate, forget_gate, candidate, output_gate = gates
            cell = _sigmoid(forget_gate + 1) * cell + _sigmoid(input_gate) * jnp.tanh(candidate)
            output = _sigmoid(output_gate) * jnp.tanh(cell)
            return (jnp.where(ended, 0, cell), jnp.where(ended, 0, output)), output

        projected = by_rows(nn.Dense(4 * self.units, name="input"), x)
        return jax.lax.scan(step, carry, (projected, ended[..., None]))


def _sigmoid(x: jax.Array) -> jax.Array:
    """By way of tanh, which XLA computes faster on a CPU."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


class Network(nn.Module):
    """The built-in network: a dense layer, an optional LSTM, a dense layer and a linear head.

    Attributes:
        width: Units in each dense layer.
        memory: LSTM units, or 0 for a feed-forward network.
        mixer: Whether there is a second dense layer, which reads the first and the LSTM.
        outputs: The head's size. A method sets it.
        head_gain: The scale of the head's initial weights. A method sets it.
    """

    width: int = 96
    memory: int = 0
    mixer: bool = True
    outputs: int = 1
    head_gain: float = 1.0

    @nn.compact
    def __call__(
        self, carry: Carry, x: jax.Array, ended: jax.Array
    ) -> tuple[Carry, jax.Array, jax.Array]:
        """Map inputs (time, ..., features) to the last carry, the outputs and the last layer."""
        x = nn.relu(by_rows(nn.Dense(self.width, name="encoder"), x))
        if self.memory:
            carry, lstm_output = LSTM(self.memory, name="lstm")(carry, x, ended)
            x = jnp.concatenate([x, lstm_output], axis=-1) if self.mixer else lstm_output
        if self.mixer:
            x = nn.relu(by_rows(nn.Dense(self.width, name="mixer"), x))
        init = nn.initializers.normal(self.head_gain / self.width**0.5)
        return carry, by_rows(nn.Dense(self.outputs, kernel_init=init, name="head"), x), x

    @nn.nowrap
    def initialize_carry(self, batch_shape: tuple[int, ...]) -> Carry:
        return (jnp.zeros((*batch_shape, self.memory)),) * 2 if self.memory else ()
