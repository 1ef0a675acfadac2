"""The paper's six command faults, with the benchmark's maps from severity α to their sizes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfa.faults.channel import Channel, Context, stateless
from rfa.physics.parameters import PhysicsParams

LONGEST_LOCK = 400  # control steps, at α = 1
LONGEST_DELAY = 12


class Mode(NamedTuple):
    """A kind of fault.

    Attributes:
        name: Its name in tables and in a `Failure`.
        channel: Maps nominal targets to delivered ones.
        duration: Maps the severity α to control steps, for a fault that ends by itself.
        damage: `damage(physics_params, α, side)` returns the faulted `PhysicsParams`. α is 0 where
            the fault does not act.
        needs_play: Whether `damage` sets `play`, which adds a backlash hinge to each joint.
    """

    name: str
    channel: Channel
    duration: Callable[[jax.Array], jax.Array] | None = None
    damage: Callable[[PhysicsParams, jax.Array, jax.Array], PhysicsParams] | None = None
    needs_play: bool = False


def _lock(held: jax.Array, target: jax.Array, context: Context) -> tuple[jax.Array, jax.Array]:
    """Hold the position measured at onset."""
    held = jnp.where(context.age <= 0, context.measured, held)
    return held, jnp.where(context.severity > 0, held, target)


def _get_lock_duration(severity: jax.Array) -> jax.Array:
    return jnp.round(LONGEST_LOCK * severity)


def _restrict(target: jax.Array, context: Context) -> jax.Array:
    """Lose the lowest (side +1) or the highest (side -1) fraction α of the range."""
    lost = context.severity * (context.high - context.low)
    raised = jnp.maximum(target, context.low + lost)
    return jnp.where(context.side > 0, raised, jnp.minimum(target, context.high - lost))


def _drop_out(target: jax.Array, context: Context) -> jax.Array:
    """Miss each update with probability α."""
    return jnp.where(jax.random.bernoulli(context.key, context.severity), context.last, target)


def _reduce_gain(target: jax.Array, context: Context) -> jax.Array:
    """Deliver last + (1 - α) (target - last), written so that α = 0 is exact."""
    return target + context.severity * (context.last - target)


def _fill_queue(target: jax.Array) -> jax.Array:
    return jnp.tile(target, (LONGEST_DELAY, 1))


def _delay(queue: jax.Array, target: jax.Array, context: Context) -> tuple[jax.Array, jax.Array]:
    """Deliver the target of round(12 α) steps ago."""
    recent = jnp.concatenate([target[None], queue])
    lag = jnp.round(LONGEST_DELAY * context.severity).astype(int)
    return recent[:-1], jnp.take_along_axis(recent, lag[None], axis=0, mode="clip")[0]


def _bias(target: jax.Array, context: Context) -> jax.Array:
    """Shift by α times half the range."""
    shift = context.side * context.severity * (context.high - context.low) / 2
    return jnp.clip(target + shift, context.low, context.high)


MODES = (
    Mode("lock", Channel(jnp.asarray, _lock), _get_lock_duration),
    Mode("range", stateless(_restrict)),
    Mode("dropout", stateless(_drop_out)),
    Mode("gain", stateless(_reduce_gain)),
    Mode("delay", Channel(_fill_queue, _delay)),
    Mode("bias", stateless(_bias)),
)
