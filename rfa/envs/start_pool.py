"""A pool of settled starts, because a vmapped reset cannot wait for an object to settle.

A few percent of them jam the object at once, too few for a short training to learn from. The pool
therefore tracks each start's failure rate, and can sample in proportion to it.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from rfa.physics.parameters import PhysicsParams
from rfa.physics.scene import Scene
from rfa.physics.starts import settle_starts
from rfa.physics.state import State

SIZE = 1024
_SEED = 2**31  # no benchmark seed can equal it
_FLOOR = 0.03  # the weight of a start that never fails, beside 1 more for one that always does
_TRIAL_WEIGHT = 0.6  # of each episode in its start's average


@functools.cache
def get_starts(scene: Scene) -> State:
    return settle_starts(
        scene, [np.random.default_rng([_SEED, i]) for i in range(SIZE)], PhysicsParams()
    )


def sample(difficulty: jax.Array, key: jax.Array) -> jax.Array:
    return jax.random.choice(key, SIZE, p=(_FLOOR + difficulty) / jnp.sum(_FLOOR + difficulty))


def count(index: jax.Array, decided: jax.Array, stuck: jax.Array) -> jax.Array:
    """(trials, failures) of each start, from any number of steps."""
    return jnp.zeros((SIZE, 2)).at[index].add(jnp.stack([decided, decided & stuck], axis=-1))


def update(difficulty: jax.Array, counts: jax.Array) -> jax.Array:
    trials, failures = counts.T
    update_weight = 1 - (1 - _TRIAL_WEIGHT) ** trials
    return difficulty + update_weight * (failures / jnp.maximum(trials, 1) - difficulty)
