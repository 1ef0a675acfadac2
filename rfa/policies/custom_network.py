"""The adapter that gives a user's Flax module the interface of `Network`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rfa.errors import InputError
from rfa.policies.networks import Carry, by_rows
from rfa.pytrees import select_tree, vmap_leading_axes


@dataclasses.dataclass(frozen=True)
class CustomNetwork:
    """`module` followed by a linear head.

    `module` handles one step of one environment. A recurrent one has the interface of Flax's RNN
    cells: `initialize_carry(key, input_shape)` and `__call__(carry, x) -> (carry, features)`.
    Any other has `__call__(x) -> features`.
    """

    module: nn.Module
    inputs: int
    outputs: int
    head_gain: float = 1.0

    def initialize_carry(self, batch_shape: tuple[int, ...]) -> Carry:
        if not hasattr(self.module, "initialize_carry"):
            return ()
        carry = self.module.initialize_carry(jax.random.PRNGKey(0), (self.inputs,))
        return jax.tree.map(
            lambda x: jnp.broadcast_to(
                jnp.asarray(x, jnp.result_type(x)), batch_shape + jnp.shape(x)
            ),
            carry,
        )

    def init(self, key: jax.Array, carry: Carry, x: jax.Array, _: jax.Array) -> dict[str, Any]:
        module_key, head_key = jax.random.split(key)
        name = type(self.module).__name__
        try:
            output, variables = self.module.init_with_output(module_key, *self._pack(carry, x[0]))
        except TypeError as error:
            raise InputError(
                f"{name} must have __call__(x), or initialize_carry(key, input_shape) and"
                f" __call__(carry, x): {error}"
            ) from error
        features = self._unpack(output)[1]
        if jnp.ndim(features) != 1:
            raise InputError(f"{name} must return a feature vector, not {jnp.shape(features)}")
        if others := sorted(variables.keys() - {"params"}):
            raise InputError(f"{name} has variables other than params: {', '.join(others)}")
        kernel = jax.random.normal(head_key, (len(features), self.outputs))
        head = {
            "kernel": self.head_gain / len(features) ** 0.5 * kernel,
            "bias": jnp.zeros(self.outputs),
        }
        return {"params": {"module": variables.get("params", {}), "head": head}}

    def apply(
        self, variables: dict[str, Any], carry: Carry, x: jax.Array, ended: jax.Array
    ) -> tuple[Carry, jax.Array, jax.Array]:
        """As `Network.__call__`. The carry is initialized again after a step that is `ended`."""
        params, batch_shape = variables["params"], x.shape[1:-1]

        def apply_module(carry: Carry, x: jax.Array) -> tuple[Carry, jax.Array]:
            output = self.module.apply({"params": params["module"]}, *self._pack(carry, x))
            return self._unpack(output)

        def step(carry: Carry, inputs: tuple[jax.Array, jax.Array]) -> tuple[Carry, jax.Array]:
            batched: Callable = vmap_leading_axes(apply_module, len(batch_shape))
            carry, features = batched(carry, inputs[0])
            return select_tree(inputs[1], self.initialize_carry(batch_shape), carry), features

        if len(x) == 1:
            carry, features = step(carry, (x[0], ended[0]))
            features = features[None]
        else:
            carry, features = jax.lax.scan(step, carry, (x, ended))
        head = params["head"]
        return carry, by_rows(lambda rows: rows @ head["kernel"] + head["bias"], features), features

    def _pack(self, carry: Carry, x: jax.Array) -> tuple:
        return (carry, x) if hasattr(self.module, "initialize_carry") else (x,)

    def _unpack(self, output: Any) -> tuple[Carry, jax.Array]:
        if not hasattr(self.module, "initialize_carry"):
            return (), output
        if not isinstance(output, tuple) or len(output) != 2:
            raise InputError(f"{type(self.module).__name__} must return (carry, features)")
        return output
