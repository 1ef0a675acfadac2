"""A linear probe of a policy's recurrent state for the block's size."""

from collections import deque
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rfa.config import MAX_SEED
from rfa.envs.hand_env import compute_terms
from rfa.envs.shadow.scene import CONTROL_DT
from rfa.envs.shadow.terms import ACTOR_TERMS
from rfa.errors import InputError
from rfa.evaluation.probe import SOURCES, compute_probe_accuracy, flatten_carry, has_memory
from rfa.evaluation.trial import TrialRunner
from rfa.policies.controller import Controller
from rfa.policies.reorientation_controller import load_block_policy
from rfa.settings import require_number


def probe_size(
    policy: str | Path | Controller,
    trials: int = 2000,
    seconds: float = 5.0,
    seed: int = 0,
    backend: str = "auto",
) -> dict[str, float]:
    """Classify the block as larger or smaller than nominal, from a recurrent policy's state.

    Args:
        policy: A recurrent block policy: anything that `Controller.load` takes.
        trials: The number of fully randomized trials in the training set, and in the test set.
        seconds: The time at which features are read. Trials with an earlier drop are excluded.
        seed: The random seed of the test set. The training set uses `seed + 1`.
        backend: The physics engine: "cpu", "mjx" or "auto".

    Returns:
        Test accuracies in percent, from the recurrent state ("memory"), from one "observation" and
        of the majority class ("chance"), and the number of test "trials" that were included.
    """
    require_number("seconds", seconds, float, 0.1, 80)
    runner = TrialRunner(load_block_policy(policy), "full", backend)
    if not has_memory(runner.controller.policy):
        raise InputError("the size probe needs a policy that is recurrent")
    test, train = (
        _collect_features(runner, trials, seconds, x) for x in (seed, (seed + 1) % MAX_SEED)
    )
    accuracy = {
        source: compute_probe_accuracy(
            *((x[source][None], x["larger"]) for x in (train, test)), 2
        ).item()
        for source in SOURCES
    }
    larger = test["larger"].mean()
    return accuracy | {"chance": 100 * max(larger, 1 - larger), "trials": len(test["larger"])}


def _collect_features(
    runner: TrialRunner, trials: int, seconds: float, seed: int
) -> dict[str, np.ndarray]:
    frames = runner.run_until_dropped(runner.plan(trials, seed), round(seconds / CONTROL_DT) + 1)
    frame, not_dropped = deque(frames, maxlen=1).pop()
    if not not_dropped.any():
        raise InputError(f"the policy held the block for {seconds:g} s in none of the trials")
    episode_params, simulation, state, _ = frame
    features = {
        "memory": flatten_carry(state.memory.actor),
        "observation": jax.jit(jax.vmap(_compute_observation))(
            simulation.tracker.reading, simulation.goal, state.commands
        ),
        "larger": np.asarray(episode_params.conditions.physics.size > 1, np.int32),
    }
    return {name: np.asarray(values)[not_dropped] for name, values in features.items()}


def _compute_observation(reading: Any, goal: jax.Array, commands: Any) -> jax.Array:
    state = SimpleNamespace(reading=reading, goal=goal, commands=commands)
    return jnp.concatenate(list(compute_terms(ACTOR_TERMS, state).values()))
