"""The interface between a task and a physics engine, for one environment."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

DIVERGENCE_THRESHOLD = 1e6  # no position, velocity or acceleration of a hand comes near this


class State(NamedTuple):
    qpos: jax.Array
    qvel: jax.Array
    warmstart: jax.Array
    fingertips: jax.Array  # their positions (fingers, 3), as of one physics step earlier


class Edit(NamedTuple):
    """`model.field[at] = value`, for one environment. An option's field is as "opt.gravity"."""

    field: str
    at: int | np.ndarray | tuple
    value: jax.Array


class Engine(Protocol):
    def __call__(
        self, state: State, ctrl: jax.Array, force: jax.Array, edits: list[Edit]
    ) -> tuple[State, jax.Array]:
        """Advance one control step under `ctrl` and the joint-space `force`.

        Returns the new state and whether the simulation diverged. If it did, the state is finite
        and means nothing.
        """

    def compute_fingertip_forces(
        self, state: State, ctrl: jax.Array, edits: list[Edit]
    ) -> jax.Array:
        """Return the net contact force on each fingertip's body in `state`: (fingers, 3) N."""


def replace_diverged_state(
    state: State, failed: jax.Array, qpos0: np.ndarray
) -> tuple[State, jax.Array]:
    """Replace a diverged state, so that no NaN leaves the engine."""
    diverged = failed | ~jnp.all(jnp.abs(ravel_pytree(state)[0]) < DIVERGENCE_THRESHOLD)
    still = jax.tree.map(jnp.zeros_like, state)._replace(qpos=jnp.asarray(qpos0))
    return jax.tree.map(lambda a, b: jnp.where(diverged, a, b), still, state), diverged
