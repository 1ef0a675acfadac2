"""Fault-injection domain randomization (FIDR), and the adaptive weights that it samples by.

A cell is a (mode, joint, side, band of severity). The sampler keeps a success average for each
group of cells, and samples a cell in proportion to its difficulty:

    stationary  every cell alike
    adaptive    groups are (mode, finger), and a mode weighs 1 - its fingers' mean success (paper)
    cells       each cell is its own group
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfa.config import Faults
from rfa.faults.injector import HEALTHY, Fault

REFRESH_STEPS = 500  # control steps of the whole batch, not samples
ONSET_STEPS = (15, 150)
_BANDS = 4
_FIRST_SUCCESS = 0.8
_TRIAL_WEIGHT = 0.05  # of each trial in its group's average
# Added to every difficulty, so that solved faults are still drawn and the weights are never 0/0.
_FLOOR = {"adaptive": 0.01, "cells": 0.1}


class SamplerState(NamedTuple):
    weights: jax.Array  # the probability of each cell
    success: jax.Array  # of each group
    counts: jax.Array  # (trials, successes) of each cell since the last refresh
    steps: jax.Array  # since the last refresh


class Sampler:
    def __init__(self, config: Faults, modes: int, finger_of: Sequence[int]) -> None:
        self.config = config
        self.shape = (modes, len(finger_of), 2, _BANDS)
        self.cells = int(np.prod(self.shape))
        self.mode_of, joint_of, *_ = np.unravel_index(np.arange(self.cells), self.shape)
        by_finger = self.mode_of * (max(finger_of) + 1) + np.asarray(finger_of)[joint_of]
        self.group_of = np.arange(self.cells) if config.sampling == "cells" else by_finger

    def init(self) -> SamplerState:
        return SamplerState(
            weights=jnp.full(self.cells, 1 / self.cells, float),
            success=jnp.full(self.group_of.max() + 1, _FIRST_SUCCESS, float),
            counts=jnp.zeros((self.cells, 2)),
            steps=jnp.zeros((), int),
        )

    def sample(self, state: SamplerState, key: jax.Array) -> tuple[Fault, jax.Array]:
        """An episode's fault, and the cell that its outcome counts for."""
        probability_key, first_key, second_key = jax.random.split(key, 3)
        faulted, twice = jax.random.uniform(probability_key, (2,))
        faulted = faulted < self.config.fault_probability
        twice = faulted & (twice < self.config.second_fault_probability)
        first, cell = self._sample_one(state.weights, first_key, faulted)
        second, _ = self._sample_one(self.init().weights, second_key, twice)
        keep = first.mode != HEALTHY
        return jax.tree.map(lambda a, b: jnp.where(keep, a, b), first, second), cell

    def _sample_one(
        self, weights: jax.Array, key: jax.Array, happens: jax.Array
    ) -> tuple[Fault, jax.Array]:
        cell_key, severity_key, onset_key = jax.random.split(key, 3)
        cell = jax.random.choice(cell_key, self.cells, p=weights)
        mode, joint, side, band = jnp.unravel_index(cell, self.shape)
        fraction = (band + jax.random.uniform(severity_key)) / _BANDS
        low, high = self.config.min_severity, self.config.max_severity
        onset = jax.random.randint(onset_key, (), *ONSET_STEPS)
        joints = happens & (jnp.arange(self.shape[1]) == joint)
        return Fault.on(joints, mode, low + fraction * (high - low), 2 * side - 1, onset), cell

    def count(self, cell: jax.Array, decided: jax.Array, succeeded: jax.Array) -> jax.Array:
        """(trials, successes) of each cell, from any number of steps."""
        outcomes = jnp.stack([decided, decided & succeeded], axis=-1).astype(float)
        return jnp.zeros((self.cells, 2)).at[cell].add(outcomes)

    def update(self, state: SamplerState, counts: jax.Array, steps: int) -> SamplerState:
        """Take in `steps` control steps' counts, and refresh the weights if that is due."""
        state = state._replace(counts=state.counts + counts, steps=state.steps + steps)
        return jax.lax.cond(state.steps >= REFRESH_STEPS, self._refresh, lambda s: s, state)

    def _refresh(self, state: SamplerState) -> SamplerState:
        trials, successes = jax.ops.segment_sum(state.counts, self.group_of, len(state.success)).T
        update_weight = 1 - (1 - _TRIAL_WEIGHT) ** trials
        success = state.success + update_weight * (
            successes / jnp.maximum(trials, 1) - state.success
        )
        weights = state.weights
        if self.config.sampling != "stationary":
            difficulty = 1 - success + _FLOOR[self.config.sampling]
            if self.config.sampling == "adaptive":
                difficulty = difficulty.reshape(self.shape[0], -1).mean(axis=1)[self.mode_of]
            weights = difficulty / difficulty.sum()
        counts = jnp.zeros_like(state.counts)
        return SamplerState(weights, success, counts, state.steps - REFRESH_STEPS)

    def get_mode_weights(self, state: SamplerState) -> jax.Array:
        return state.weights.reshape(self.shape[0], -1).sum(axis=1)
