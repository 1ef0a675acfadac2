"""The collection of samples from a batch of environments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rfa.envs.environment import Environment, Observation, Transition
from rfa.physics.state import DIVERGENCE_THRESHOLD
from rfa.training.agent import Agent, AgentCarry, PolicyOutput


class RunnerState(NamedTuple):
    """One environment's episode, and the agent's recurrent state in it."""

    episode: Any
    carry: AgentCarry


class Rollout(NamedTuple):
    """Arrays of shape (time, environments, ...)."""

    critic_inputs: jax.Array
    reference_kl_mask: jax.Array
    policy_output: PolicyOutput
    transition: Transition
    next_value: jax.Array  # of the state that the step led to, before any reset

    @property
    def ended(self) -> jax.Array:
        return self.transition.terminated | self.transition.truncated


def reset_runners(env: Environment, agent: Agent, curriculum: Any, keys: jax.Array) -> RunnerState:
    def reset(key: jax.Array) -> RunnerState:
        return RunnerState(env.reset_episode(curriculum, key), agent.initialize_carry())

    return jax.vmap(reset)(keys)


def collect_rollout(
    env: Environment,
    agent: Agent,
    curriculum: Any,
    runners: RunnerState,
    keys: jax.Array,
    horizon: int,
) -> tuple[RunnerState, Rollout]:
    """Advance every runner by `horizon` steps. `keys` holds one random key for each."""

    def observe(episode: Any) -> tuple[Observation, jax.Array]:
        """Zeros replace an invalid observation. A later mask would not do: 0 x NaN is NaN."""
        observation = env.observe(episode, agent.term_names)
        valid = _is_bounded(jnp.concatenate([*observation.terms.values(), observation.critic]))
        return jax.tree.map(lambda x: jnp.where(valid, x, jnp.zeros_like(x)), observation), valid

    @jax.vmap
    def advance(runner: RunnerState, key: jax.Array) -> tuple[RunnerState, Rollout]:
        observation, valid = observe(runner.episode)
        carry, output = agent.act(runner.carry, observation, key)
        action = agent.policy.get_action(output.action)
        episode, transition = env.step_episode(runner.episode, action)
        transition = _terminate_if_invalid(transition, valid)
        _, critic_inputs, mask = observation
        sample = Rollout(critic_inputs, mask, output, transition, jnp.zeros(()))
        return RunnerState(episode, carry), sample

    @jax.vmap
    def compute_value(runner: RunnerState) -> jax.Array:
        return agent.compute_value(runner.carry, observe(runner.episode)[0])

    def step(runners: RunnerState, keys: jax.Array) -> tuple[RunnerState, Rollout]:
        runners, sample = advance(runners, keys[:, 0])

        def reset(ended: RunnerState, indices: jax.Array) -> tuple[RunnerState, jax.Array]:
            return reset_runners(env, agent, curriculum, keys[indices, 1]), compute_value(ended)

        runners, final_value = _reset_ended(reset, runners, sample.ended)
        return runners, sample._replace(next_value=final_value)

    step_keys = jax.vmap(lambda key: jax.random.split(key, (horizon, 2)), out_axes=1)(keys)
    runners, rollout = jax.lax.scan(step, runners, step_keys)
    following = jnp.concatenate([rollout.policy_output.value[1:], compute_value(runners)[None]])
    next_value = jnp.where(rollout.ended, rollout.next_value, following)
    return runners, rollout._replace(next_value=next_value)


def _reset_ended(
    reset: Callable, runners: RunnerState, ended: jax.Array
) -> tuple[RunnerState, jax.Array]:
    """Replace the `ended` runners, and also return their final values.

    Few episodes end on one step, and a reset of every runner would cost a fifth of the rollout.
    Each pass of the loop therefore resets at most a sixteenth of the batch.
    """
    group_size = -(-len(ended) // 16)

    def reset_group(state: tuple) -> tuple:
        (runners, values), pending = state
        (indices,) = jnp.nonzero(pending, size=group_size)
        new = reset(jax.tree.map(lambda x: x[indices], runners), indices)
        rank = jnp.cumsum(pending) - 1
        selected = pending & (rank < group_size)
        merge = jax.vmap(jnp.where)
        merged = jax.tree.map(lambda a, b: merge(selected, a[rank], b), new, (runners, values))
        return merged, pending & ~selected

    initial = (runners, jnp.zeros(len(ended))), ended
    return jax.lax.while_loop(lambda state: state[1].any(), reset_group, initial)[0]


def _is_bounded(values: jax.Array) -> jax.Array:
    return jnp.all(jnp.abs(values) < DIVERGENCE_THRESHOLD)


def _terminate_if_invalid(transition: Transition, is_observation_valid: jax.Array) -> Transition:
    """An episode with an invalid observation or reward ends, and counts as diverged."""
    valid = is_observation_valid & _is_bounded(transition.reward)
    reward, metrics = jax.tree.map(
        lambda x: jnp.where(valid, x, 0.0), (transition.reward, transition.metrics)
    )
    diverged = transition.diverged | ~valid
    terminated = transition.terminated | diverged
    return transition._replace(
        reward=reward, metrics=metrics, terminated=terminated, diverged=diverged
    )
