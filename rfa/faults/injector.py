"""A fault as data, and the injector that applies it on a stream of nominal targets."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from rfa.errors import InputError
from rfa.faults.channel import Context
from rfa.faults.modes import MODES, Mode
from rfa.physics.parameters import PhysicsParams

HEALTHY = -1
NEVER = 2**30


class Fault(NamedTuple):
    """One entry per joint, so that any joints can fail, each in its own way and at its own time."""

    mode: jax.Array  # an index into the injector's modes, or HEALTHY
    severity: jax.Array
    side: jax.Array
    onset: jax.Array  # the first control step on which it acts
    end: jax.Array  # the first on which it no longer does

    @classmethod
    def on(
        cls,
        joints: ArrayLike,
        mode: ArrayLike,
        severity: ArrayLike,
        side: ArrayLike = 1,
        onset: ArrayLike = 0,
        end: ArrayLike = NEVER,
    ) -> Fault:
        """A fault on the joints where the mask `joints` is true. The rest broadcast against it."""
        mode = jnp.where(joints, mode, HEALTHY)
        values, kinds = (mode, severity, side, onset, end), (int, float, float, int, int)
        return cls(*(jnp.full(mode.shape, x, kind) for x, kind in zip(values, kinds, strict=True)))


class InjectorState(NamedTuple):
    step: jax.Array
    delivered: jax.Array
    channels: tuple


class Injector:
    """Sends each joint's target through the channel of its fault's mode, while that fault acts."""

    def __init__(self, modes: Sequence[Mode], low: np.ndarray, high: np.ndarray) -> None:
        self.modes, self.low, self.high = tuple(modes), low, high

    def init(self, target: jax.Array) -> InjectorState:
        channels = tuple(mode.channel.init(target) for mode in self.modes)
        return InjectorState(jnp.zeros((), int), target, channels)

    def is_active(self, fault: Fault, step: jax.Array) -> jax.Array:
        """For each joint, whether its fault acts on control step `step`."""
        active = (fault.mode != HEALTHY) & (fault.severity > 0)
        active = active & (fault.onset <= step) & (step < fault.end)
        for index, mode in enumerate(self.modes):
            if mode.duration is not None:
                over = step - fault.onset >= mode.duration(fault.severity)
                active &= ~((fault.mode == index) & over)
        return active

    def apply_damage(
        self, physics_params: PhysicsParams, fault: Fault, step: jax.Array
    ) -> PhysicsParams:
        """`variation` as the faults that act on control step `step` leave it."""
        for index, mode in enumerate(self.modes):
            if mode.damage is not None:
                chosen = self.is_active(fault, step) & (fault.mode == index)
                physics_params = mode.damage(physics_params, chosen * fault.severity, fault.side)
        return physics_params

    def apply(
        self,
        state: InjectorState,
        nominal: jax.Array,
        measured: jax.Array,
        fault: Fault,
        key: jax.Array,
    ) -> InjectorState:
        """One control step. The result's `delivered` is the target that reaches the servos."""
        active = self.is_active(fault, state.step)
        low, high, age = jnp.asarray(self.low), jnp.asarray(self.high), state.step - fault.onset
        delivered, channels = nominal, []
        for index, (mode, channel) in enumerate(zip(self.modes, state.channels, strict=True)):
            chosen = active & (fault.mode == index)
            severity = jnp.where(chosen, fault.severity, 0)
            context = Context(measured, state.delivered, low, high, severity, fault.side, age, key)
            channel, faulty = mode.channel.apply(channel, nominal, context)
            delivered = jnp.where(chosen, faulty, delivered)
            channels.append(channel)
        return InjectorState(state.step + 1, delivered, tuple(channels))


def validate_modes(
    modes: Sequence[Mode], low: np.ndarray, high: np.ndarray, severity_range: tuple[float, float]
) -> None:
    """Reject a user's mode that gives a value that is not finite within 10 s of its onset.

    Training would only count its episodes as diverged. `low` and `high` are the joint limits.
    """

    def is_finite(injector: Injector, severity: jax.Array, side: jax.Array) -> jax.Array:
        fault = Fault.on(np.ones(len(low), bool), 0, severity, side, onset=15)

        def step(state: InjectorState, key: jax.Array) -> tuple[InjectorState, jax.Array]:
            nominal = jnp.clip((low + high) / 2 + (high - low) * jnp.sin(state.step / 7), low, high)
            physics_params = injector.apply_damage(PhysicsParams(), fault, state.step)
            state = injector.apply(state, nominal, state.delivered, fault, key)
            return state, jnp.isfinite(ravel_pytree((state.delivered, physics_params))[0]).all()

        keys = jax.random.split(jax.random.PRNGKey(0), 315)
        return jax.lax.scan(step, injector.init(jnp.asarray(low)), keys)[1].all()

    severities, sides = np.repeat(np.linspace(*severity_range, 5), 2), np.tile([1, -1], 5)
    for mode in modes:
        if mode not in MODES:
            check = jax.jit(jax.vmap(functools.partial(is_finite, Injector([mode], low, high))))
            for severity in severities[~np.asarray(check(severities, sides))][:1]:
                raise InputError(
                    f"mode {mode.name!r} gives a value that is not finite at severity {severity:g}"
                )
