"""The channels from an action to each servo's motion: noise, smoothing, delay and backlash."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfa.envs.shadow.randomization import (
    COUPLED_BACKLASH_SCALE,
    LOG_BACKLASH,
    Effects,
    scale_coupled_rates,
)
from rfa.envs.shadow.scene import CONTROL_DT, HALF_RANGES
from rfa.faults.channel import Channel, Context, chain, stateless

SMOOTHING = 0.3  # the weight of the old value, as in robogym


class Commands(NamedTuple):
    """The actuation state that follows from a policy's own actions, on a calibrated hand."""

    action: jax.Array  # the last one
    average: jax.Array
    slack: jax.Array

    @classmethod
    def create(cls) -> Commands:
        return cls(*jnp.zeros((3, len(HALF_RANGES))))

    def update(self, action: jax.Array, backlash_scale: float = COUPLED_BACKLASH_SCALE) -> Commands:
        """`backlash_scale` is the factor that the policy assumes on the coupled servos' rates."""
        average = _smooth(self.average, action)
        rates = scale_coupled_rates(jnp.exp(LOG_BACKLASH), backlash_scale)
        slack, _ = _take_up(rates, self.slack, average * HALF_RANGES)
        return Commands(action, average, slack)

    def with_true_values(self, channels: tuple) -> Commands:
        """With the true values, from the state of `actuation`."""
        _, average, _, _, slack = channels
        return Commands(self.action, average, slack)


def actuation(effects: Effects) -> Channel:
    """Takes actions in [-1, 1], and gives how far each target lies from its joint, in rad."""
    return chain(
        noise(effects.action_noise, effects.action_bias),
        Channel(jnp.zeros_like, lambda average, action, _: (_smooth(average, action),) * 2),
        delay(effects.delayed),
        stateless(lambda action, context: action * (context.high - context.low) / 2),
        backlash(effects.backlash),
    )


def noise(fraction: jax.Array, bias: jax.Array) -> Channel:
    def add(action: jax.Array, context: Context) -> jax.Array:
        additive, multiplicative = fraction * jax.random.normal(context.key, (2, len(action)))
        return action * (1 + 0.03 * multiplicative) + bias + 0.1 * additive

    return stateless(add)


def _smooth(average: jax.Array, action: jax.Array) -> jax.Array:
    return SMOOTHING * average + (1 - SMOOTHING) * action


def delay(delayed: jax.Array) -> Channel:
    return Channel(
        jnp.zeros_like, lambda last, action, _: (action, jnp.where(delayed, last, action))
    )


def backlash(rates: jax.Array) -> Channel:
    """A slack in [-1, 1] must be taken up, at `rates` (down, up), before a move gets through."""
    return Channel(jnp.zeros_like, lambda slack, move, _: _take_up(rates, slack, move))


def _take_up(rates: jax.Array, slack: jax.Array, move: jax.Array) -> tuple[jax.Array, jax.Array]:
    rate = jnp.where(move < 0, rates[0], rates[1])
    pull = move * rate * CONTROL_DT
    # Dividing by the clipped change of slack instead would make every reversal lose all.
    lost = jnp.minimum(jnp.abs(jnp.sign(move) - slack) / (jnp.abs(pull) + 1e-12), 1)
    return jnp.clip(slack + pull, -1, 1), jnp.where(rate > 0, 1 - lost, 1) * move
