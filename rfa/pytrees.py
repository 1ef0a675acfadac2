"""Operations on batches of pytrees."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

BLOCK_SIZE = 64


def select_tree[Tree](condition: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` over two pytrees whose leading axes are those of `condition`."""

    def select(first: jax.Array, second: jax.Array) -> jax.Array:
        shape = condition.shape + (1,) * (first.ndim - condition.ndim)
        return jnp.where(condition.reshape(shape), first, second)

    return jax.tree.map(select, if_true, if_false)


def vmap_leading_axes(function: Callable, axis_count: int) -> Callable:
    return functools.reduce(lambda inner, _: jax.vmap(inner), range(axis_count), function)


def map_in_blocks(function: Callable, active: jax.Array, *trees: Any) -> Any:
    """Return the batched `function(active, *trees)`, with each row independent of the batch size.

    XLA's CPU kernels, and so their rounding, depend on the shapes. `function` therefore gets blocks
    of one size there. The boolean mask `active` is false in the rows that pad the last block.
    """
    if jax.default_backend() != "cpu":
        return function(active, *trees)
    row_count = len(active)

    def split(x: jax.Array, mode: str = "edge") -> jax.Array:
        padding = [(0, -row_count % BLOCK_SIZE)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding, mode).reshape(-1, BLOCK_SIZE, *x.shape[1:])

    def call(block: tuple) -> Any:
        return jax.lax.optimization_barrier(function(*jax.lax.optimization_barrier(block)))

    blocks = jax.lax.map(call, (split(active, "constant"), *jax.tree.map(split, trees)))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:row_count], blocks)
