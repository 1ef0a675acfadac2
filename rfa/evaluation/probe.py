"""Linear probes of a policy's recurrent state, for the faulted joint and mode."""

import functools
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rfa.config import MAX_SEED
from rfa.envs.task import Task
from rfa.errors import InputError
from rfa.evaluation.simulation import load_actor, simulate, split_batches, track_steps
from rfa.evaluation.suites import Suite, find_suite, plan
from rfa.physics.scene import CONTROL_DT
from rfa.policies.controller import Controller
from rfa.policies.policy import Policy
from rfa.policies.rotation_controller import ControllerState, RotationController
from rfa.tables import Table, format_number

AGES = (0, 3, 8, 15, 30, 60, 90, 150, 290)  # control steps of fault that the policy has seen
SOURCES = ("memory", "observation")
_STEPS, _LEARNING_RATE, _DECAY = 300, 0.03, 1e-3


@dataclass(frozen=True)
class Probe:
    """`accuracy[target][source]` is in percent, for each of `seconds` since the fault's onset."""

    seconds: list[float]
    accuracy: dict[str, dict[str, list[float]]]
    chance: dict[str, float]
    episodes: int

    def table(self) -> Table:
        columns = {
            f"{target.capitalize()} from {source}": series
            for target, by_source in self.accuracy.items()
            for source, series in by_source.items()
        }
        rows = [
            [format_number(seconds, 2), *map(format_number, values)]
            for seconds, *values in zip(self.seconds, *columns.values(), strict=True)
        ]
        chance = " and ".join(f"{value:.1f} for the {name}" for name, value in self.chance.items())
        caption = (
            f"Accuracy in percent, on {self.episodes:,} held-out episodes. Chance is {chance}."
        )
        return Table(["Seconds since onset", *columns], rows, caption)


def probe_memory(
    policy: str | Path | Controller,
    suite: str | Suite = "paper",
    repeats: int = 16,
    seed: int = 0,
    backend: str = "auto",
    task: Task | None = None,
    progress: bool = True,
) -> Probe:
    """Fit linear probes for the faulted joint and mode on the actor's recurrent state.

    Args:
        policy: Anything that `Controller.load` takes. In an RFA policy, the residual is probed.
        suite: A suite's name or a `Suite`.
        repeats: Episodes per cell.
        seed: The probes are tested on this seed's episodes, and fitted on those of `seed` + 1.
        backend: The physics engine.
        task: Another hand, object, axis or set of fault modes for the suite.
        progress: Whether to show a progress bar.
    """
    suite = find_suite(suite, task)
    controller = load_actor(policy, suite.task)
    if not isinstance(controller, RotationController) or not has_memory(controller.policy):
        raise InputError("the memory probe needs a policy of this library that is recurrent")
    ages = np.array([age for age in AGES if age < suite.window])
    test, train = (
        _observe(controller, suite, ages, repeats, episodes, backend, progress)
        for episodes in (seed, (seed + 1) % MAX_SEED)
    )
    classes = {"joint": len(suite.task.hand.joints), "mode": len(suite.task.modes)}
    accuracy = {
        target: {
            source: compute_probe_accuracy(
                *((x[source], x[target]) for x in (train, test)), count
            ).tolist()
            for source in SOURCES
        }
        for target, count in classes.items()
    }
    chance = {target: 100 / count for target, count in classes.items()}
    return Probe((ages * CONTROL_DT).tolist(), accuracy, chance, len(test["joint"]))


def _observe(
    controller: RotationController,
    suite: Suite,
    ages: np.ndarray,
    repeats: int,
    seed: int,
    backend: str,
    progress: bool,
) -> dict[str, Any]:
    """Each source as (ages, episodes, features), and each target's class for each episode."""
    planned, seen = plan(suite, repeats, seed, progress), {}
    groups = split_batches(planned.onset, None)
    ends = [planned.onset[rows].max() + ages.max() + 1 for rows in groups]
    with track_steps(sum(ends), progress) as take:
        for rows, end in zip(groups, ends, strict=True):
            batch = jax.tree.map(itemgetter(rows), planned.episode_params)
            for step, frame in enumerate(
                take(simulate(controller, suite.task, batch, backend), end)
            ):
                age, row = np.nonzero(step - planned.onset[rows] == ages[:, None])
                for source, values in jax.device_get(_sources(frame.actor)).items():
                    if source not in seen:
                        seen[source] = np.zeros((len(ages), len(planned.onset), values.shape[1]))
                    seen[source][age, rows[row]] = values[row]
    return seen | {"joint": planned.joint, "mode": planned.mode}


def has_memory(policy: Policy) -> bool:
    return bool(jax.tree.leaves(policy.actor.network.initialize_carry(())))


def flatten_carry(carry: Any) -> jax.Array:
    """Return a batch of recurrent states as an array of shape (batch, features)."""
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(carry)], axis=-1)


@jax.jit
def _sources(state: ControllerState) -> dict[str, jax.Array]:
    frames = state.history.frames.reshape(len(state.history.frames), -1)
    observation = jnp.concatenate([frames, state.history.compute_command_response()], axis=-1)
    values = flatten_carry(state.memory.actor), observation
    return dict(zip(SOURCES, values, strict=True))


@functools.partial(jax.jit, static_argnums=2)
def compute_probe_accuracy(train: tuple, test: tuple, classes: int) -> jax.Array:
    """Of a multinomial logistic regression on standardized features, for each age."""
    (inputs, labels), (held_out, truth) = train, test
    mean, spread = inputs.mean(axis=1, keepdims=True), inputs.std(axis=1, keepdims=True) + 1e-6

    def logits(params: tuple, x: jax.Array) -> jax.Array:
        return (x - mean) / spread @ params[0] + params[1]

    def loss(params: tuple) -> jax.Array:
        errors = optax.softmax_cross_entropy(logits(params, inputs), jnp.eye(classes)[labels])
        return errors.mean(axis=1).sum() + _DECAY * jnp.sum(params[0] ** 2)

    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))

    def descend(_: int, carry: tuple) -> tuple:
        changes, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], changes), state

    ages, _, features = inputs.shape
    start = jnp.zeros((ages, features, classes)), jnp.zeros((ages, 1, classes))
    params, _ = jax.lax.fori_loop(0, _STEPS, descend, (start, optimiser.init(start)))
    return 100 * jnp.mean(logits(params, held_out).argmax(axis=-1) == truth, axis=1)
