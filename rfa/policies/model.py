"""A network together with its weights, its input normalizer and the names of its inputs."""

import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from rfa.errors import InputError
from rfa.policies.custom_network import CustomNetwork
from rfa.policies.networks import Carry, Network
from rfa.policies.normalization import Normalizer

type Terms = tuple[tuple[str, int], ...]  # the name and length of each input, in order


class Model(struct.PyTreeNode):
    """A critic has no `terms`, and reads the whole critic observation."""

    network: Network | CustomNetwork = struct.field(pytree_node=False)
    params: Any
    normalizer: Normalizer
    terms: Terms = struct.field(pytree_node=False, default=())

    @property
    def inputs(self) -> int:
        return self.normalizer.mean.shape[0]

    def select_inputs(self, terms: Mapping[str, jax.Array]) -> jax.Array:
        return jnp.concatenate([terms[name] for name, _ in self.terms], axis=-1)

    def run(
        self, carry: Carry, x: jax.Array, ended: jax.Array
    ) -> tuple[Carry, jax.Array, jax.Array]:
        """Apply the network to sequences of normalized inputs."""
        outputs: Any = self.network.apply({"params": self.params}, carry, x, ended)
        return outputs

    def step(self, carry: Carry, x: jax.Array) -> tuple[Carry, jax.Array]:
        ended = jnp.zeros((1, *x.shape[:-1]), bool)
        carry, outputs, _ = self.run(carry, self.normalizer(x)[None], ended)
        return carry, outputs[0]


def create_model(
    module: nn.Module, inputs: int | Terms, outputs: int, head_gain: float, key: jax.Array
) -> Model:
    """Initialize `module` with a linear head, whose initial weights scale with `head_gain`."""
    terms = () if isinstance(inputs, int) else inputs
    size = inputs if isinstance(inputs, int) else sum(size for _, size in terms)
    if isinstance(module, Network):
        network = module.clone(outputs=outputs, head_gain=head_gain)
        return Model(network, _init_params(network, size, key), Normalizer.create(size), terms)
    if not isinstance(module, nn.Module):
        raise InputError(f"a network must be an instance of a Flax Linen module, not {module!r}")
    if not all(map(_is_hashable, vars(module).values())):
        raise InputError(f"{type(module).__name__}'s fields must be hashable: use tuples for lists")
    custom = CustomNetwork(module, size, outputs, head_gain)
    return Model(custom, _init_params(custom, size, key), Normalizer.create(size), terms)


def _is_hashable(value: Any) -> bool:
    return not isinstance(value, list | dict)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _init_params(network: Network | CustomNetwork, input_size: int, key: jax.Array) -> Any:
    example = network.initialize_carry(()), jnp.zeros((1, input_size)), jnp.zeros(1, bool)
    return network.init(key, *example)["params"]
