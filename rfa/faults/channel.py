"""A channel turns one joint target into another, step by step. Channels chain as Optax's do."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Context(NamedTuple):
    """What a channel may read on one control step. All but `key` have one entry per joint."""

    measured: jax.Array  # the joint's position
    last: jax.Array  # the target delivered on the step before
    low: jax.Array
    high: jax.Array
    severity: jax.Array  # α in [0, 1]; 0 where and when the fault does not act
    side: jax.Array  # +1 or -1
    age: jax.Array  # control steps since onset: 0 at onset, negative before
    key: jax.Array


class Channel(NamedTuple):
    """`init(first target) -> state` and `apply(state, target, context) -> (state, target)`."""

    init: Callable[[jax.Array], Any]
    apply: Callable[[Any, jax.Array, Context], tuple[Any, jax.Array]]


def stateless(transform: Callable[[jax.Array, Context], jax.Array]) -> Channel:
    """Return a channel without state.

    Args:
        transform: `transform(target, context) -> target`, in rad with an entry per joint.
    """
    return Channel(_init_empty, functools.partial(_apply_stateless, transform))


def chain(*channels: Channel) -> Channel:
    """Return the channel that passes a target through several in turn.

    Args:
        *channels: In the order of application.
    """
    return Channel(functools.partial(_init_all, channels), functools.partial(_apply_all, channels))


# These are module-level functions, so that channels can be pickled.
def _init_empty(target: jax.Array) -> tuple:
    return ()


def _apply_stateless(transform: Callable, _: tuple, target: jax.Array, context: Context) -> tuple:
    return (), transform(target, context)


def _init_all(channels: tuple[Channel, ...], target: jax.Array) -> tuple:
    return tuple(channel.init(target) for channel in channels)


def _apply_all(
    channels: tuple[Channel, ...], states: tuple, target: jax.Array, context: Context
) -> tuple[tuple, jax.Array]:
    updated = []
    keys = jax.random.split(context.key, len(channels))
    for channel, state, key in zip(channels, states, keys, strict=True):
        state, target = channel.apply(state, target, context._replace(key=key))
        updated.append(state)
    return tuple(updated), target
