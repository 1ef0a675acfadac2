"""The environment class of both hands: a task's dynamics, with reward and observation terms."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rfa.envs.config import EnvConfig, ObservationTerm, RewardTerm
from rfa.envs.environment import Calibration, Environment, Observation, Transition
from rfa.envs.rotation import RotationDynamics
from rfa.envs.shadow.reorientation import ReorientationDynamics
from rfa.envs.state import SimulatorState
from rfa.errors import InputError


class EnvState(NamedTuple):
    """One environment's state, a pytree.

    Attributes:
        obs: Flat arrays under "actor" and "critic".
        reward: Of the last step.
        terminated: Whether the last step dropped the object or diverged.
        truncated: Whether the last step reached the episode's time limit.
        metrics: Scalars of the last step, with each weighted term under `reward/NAME`.
        final_obs: `obs` before any automatic reset, for bootstrapping after a truncation.
        episode: The simulation's internal state.
        key: The random key of the next automatic reset.
    """

    obs: dict[str, jax.Array]
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    metrics: dict[str, jax.Array]
    final_obs: dict[str, jax.Array]
    episode: Any
    key: jax.Array


class HandEnv(Environment):
    """A pure, unbatched environment that composes with `jit`, `vmap` and `scan`. See `make_env`.

    Attributes:
        config: The `EnvConfig`.
        action_size: The number of actuators.
        observation_size: The lengths of `obs["actor"]` and `obs["critic"]`.
        term_sizes: The length of every observation term, by name.
    """

    def __init__(
        self, config: EnvConfig, dynamics: RotationDynamics | ReorientationDynamics
    ) -> None:
        self.config, self.dynamics = config, dynamics
        self.action_size = len(dynamics.scene.servo_ids)
        self.observation_terms = (
            dynamics.CONTROLLER_TERMS | config.critic_observations | config.actor_observations
        )
        self.term_sizes: dict[str, int] = {}
        self.term_fields: dict[str, frozenset[str]] = {}  # the state's fields that each term reads
        jax.eval_shape(self._inspect_terms, jax.ShapeDtypeStruct((2,), jnp.uint32))
        self._groups = {"actor": config.actor_observations, "critic": config.critic_observations}
        self.observation_size = {
            group: sum(self.term_sizes[name] for name in terms)
            for group, terms in self._groups.items()
        }

    def reset(self, key: jax.Array, curriculum: Any = None) -> EnvState:
        """Sample an episode.

        Args:
            key: A JAX random key.
            curriculum: From `init_curriculum(progress)` or a `TrainState`. Default: the full task.
        """
        episode_key, next_key = jax.random.split(key)
        curriculum = self.init_curriculum(1.0) if curriculum is None else curriculum
        episode = self.reset_episode(curriculum, episode_key)
        obs, false = self.observe_groups(episode), jnp.zeros((), bool)
        rewards = (f"reward/{name}" for name in self.config.reward_terms)
        metrics = dict.fromkeys((*self.dynamics.METRICS, "diverged", *rewards), jnp.zeros(()))
        return EnvState(obs, jnp.zeros(()), false, false, metrics, obs, episode, next_key)

    def step(self, state: EnvState, action: ArrayLike) -> EnvState:
        """Advance one control step. An ended episode continues until it is reset.

        Args:
            state: From `reset` or `step`.
            action: Shape (action_size,), clipped to [-1, 1].
        """
        if jnp.shape(action) != (self.action_size,):
            raise InputError(
                f"action must have shape ({self.action_size},), not {jnp.shape(action)};"
                " use jax.vmap for a batch"
            )
        episode, transition = self.step_episode(state.episode, jnp.asarray(action, float))
        reward, terminated, truncated, diverged, metrics, _ = transition
        metrics = {name: x.astype(float) for name, x in (metrics | {"diverged": diverged}).items()}
        obs = self.observe_groups(episode)
        return EnvState(obs, reward, terminated, truncated, metrics, obs, episode, state.key)

    def get_simulator_state(self, state: EnvState) -> SimulatorState:
        """Return what the terms read in `state`, which must be unbatched."""
        return self.dynamics.get_state(state.episode)

    def reset_episode(self, curriculum: Any, key: jax.Array) -> Any:
        return self.dynamics.reset(curriculum, key)

    def step_episode(self, episode: Any, action: jax.Array) -> tuple[Any, Transition]:
        episode, transition = self.dynamics.step(episode, action)
        rewards = compute_rewards(self.config.reward_terms, self.dynamics.get_state(episode))
        metrics = transition.metrics | {f"reward/{name}": x for name, x in rewards.items()}
        return episode, transition._replace(
            reward=sum(rewards.values(), jnp.zeros(())), metrics=metrics
        )

    def observe(self, episode: Any, term_names: Sequence[str]) -> Observation:
        state: Any = self.dynamics.get_state(episode)
        terms = compute_terms({name: self.observation_terms[name] for name in term_names}, state)
        critic = _concatenate(compute_terms(self.config.critic_observations, state))
        return Observation(terms, critic, self.dynamics.get_reference_kl_mask(state))

    def calibrate(self, calibration: Calibration) -> Self:
        env = copy.copy(self)
        env.dynamics = copy.copy(self.dynamics)
        env.dynamics.calibration = self.dynamics.calibration | dict(calibration)
        return env

    def init_curriculum(self, progress: ArrayLike) -> Any:
        """Return the curriculum at `progress` through a training, from 0 to 1."""
        return self.dynamics.init_curriculum(jnp.asarray(progress, float))

    def count_outcomes(self, reports: Any) -> Any:
        return self.dynamics.count_outcomes(reports)

    def update_curriculum(
        self, curriculum: Any, counts: Any, step_count: int, progress: jax.Array
    ) -> tuple[Any, dict[str, jax.Array]]:
        return self.dynamics.update_curriculum(curriculum, counts, step_count, progress)

    def observe_groups(self, episode: Any) -> dict[str, jax.Array]:
        state = self.dynamics.get_state(episode)
        return {name: _concatenate(compute_terms(x, state)) for name, x in self._groups.items()}

    def _inspect_terms(self, key: jax.Array) -> None:
        """Trace every term once, to record its size and fields and to report its errors by name."""
        episode = self.reset_episode(self.init_curriculum(1.0), key)

        def trace(name: str, function: Callable) -> tuple[jax.Array, frozenset[str]]:
            state = self.dynamics.get_state(episode)
            try:
                return jnp.asarray(function(state), float), state.list_accessed_fields()
            except (AttributeError, TypeError, ValueError, IndexError) as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"term {name!r} raised {type(error).__name__}: {cause}") from error

        for name, function in self.observation_terms.items():
            value, self.term_fields[name] = trace(name, function)
            self.term_sizes[name] = value.size
        for name, term in self.config.reward_terms.items():
            if shape := trace(name, term.function)[0].shape:
                raise InputError(f"reward term {name!r} must return a scalar, not shape {shape}")


def compute_terms(terms: Mapping[str, ObservationTerm], state: Any) -> dict[str, jax.Array]:
    return {name: jnp.asarray(function(state), float).ravel() for name, function in terms.items()}


def compute_rewards(terms: Mapping[str, RewardTerm], state: Any) -> dict[str, jax.Array]:
    return {name: x.weight * jnp.asarray(x.function(state), float) for name, x in terms.items()}


def _concatenate(terms: dict[str, jax.Array]) -> jax.Array:
    return jnp.concatenate(list(terms.values()))
