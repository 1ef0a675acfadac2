"""Training as pure functions. An iteration is one rollout and one PPO update."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rfa.config import PPOConfig
from rfa.envs.environment import Environment
from rfa.settings import convert_count, require_number
from rfa.training import ppo
from rfa.training.agent import Agent
from rfa.training.rollout import RunnerState, collect_rollout, reset_runners


class TrainState(NamedTuple):
    """A pytree with the whole state of one training.

    Attributes:
        learner: The agent and its optimizer's state.
        curriculum: What episodes are sampled from.
        runners: Each environment's episode and recurrent state.
        key: Every random key derives from it, `iteration` and the environment's index.
        iteration: The number of completed iterations.
        iteration_limit: The number over which the schedules run, or infinity.
    """

    learner: ppo.Learner
    curriculum: Any
    runners: RunnerState
    key: Any
    iteration: Any
    iteration_limit: Any

    @property
    def agent(self) -> Agent:
        return self.learner.agent


def init_train_state(
    env: Environment,
    agent: Agent,
    ppo_config: PPOConfig,
    key: jax.Array,
    step_count: int | None = None,
) -> TrainState:
    """Reset `ppo_config.envs` environments and the optimizer. This composes with `vmap`.

    Args:
        env: From `make_env`.
        agent: From a method, such as `make_ppo_agent(env, key)`.
        ppo_config: The learner's settings.
        key: A JAX random key.
        step_count: The planned control steps, over which the curriculum and the annealing of the
            noise and the learning rate run. Default: the full task, and no annealing.
    """
    limit = jnp.inf if step_count is None else count_iterations(ppo_config, step_count)
    return _init_compiled(env, ppo_config, agent, key, jnp.float32(limit))


def run_iterations(
    env: Environment, ppo_config: PPOConfig, train_state: TrainState, iteration_count: int
) -> tuple[TrainState, dict[str, jax.Array]]:
    """Scan whole iterations in one compiled program. This composes with `jit` and `vmap`.

    Args:
        env: As given to `init_train_state`.
        ppo_config: As given to `init_train_state`.
        train_state: From `init_train_state` or an earlier call.
        iteration_count: Each iteration is `envs` x `horizon` control steps and one PPO update.

    Returns:
        The new state, and each metric as an array of shape (iteration_count,).
    """
    require_number("iteration_count", iteration_count, int, 1, 2**31 - 1)
    return _scan_iterations(env, ppo_config, train_state, int(iteration_count))


def count_iterations(config: PPOConfig, step_count: int) -> int:
    require_number("step_count", convert_count(step_count), int, 1, 10**12)
    return -(-int(step_count) // (config.envs * config.horizon))


def create_train_state(
    env: Environment,
    config: PPOConfig,
    agent: Agent,
    key: jax.Array,
    iteration_limit: jax.Array,
    axis_name: Any = (),
) -> TrainState:
    """`axis_name` names the axis that the environments are sharded over, or is () for none."""
    env, iteration = env.calibrate(agent.calibration), jnp.zeros((), jnp.uint32)
    curriculum = env.init_curriculum(jnp.isinf(iteration_limit).astype(float))
    keys = _derive_keys(key, iteration, config, axis_name)
    runners = reset_runners(env, agent, curriculum, keys)
    learner = ppo.Learner.create(agent, config)
    return TrainState(learner, curriculum, runners, key, iteration, iteration_limit)


def run_iteration(
    env: Environment, config: PPOConfig, state: TrainState, axis_name: Any = ()
) -> tuple[TrainState, dict[str, jax.Array]]:
    env, iteration = env.calibrate(state.agent.calibration), state.iteration + 1
    progress = jnp.minimum(state.iteration / state.iteration_limit, 1)
    keys = _derive_keys(state.key, iteration, config, axis_name)
    runners, rollout = collect_rollout(
        env, state.agent, state.curriculum, state.runners, keys, config.horizon
    )
    learner, loss_metrics = ppo.update(
        state.learner, state.runners.carry, rollout, progress, config, axis_name
    )
    transition = rollout.transition
    counts = jax.lax.psum(env.count_outcomes(transition.report), axis_name)
    curriculum, curriculum_metrics = env.update_curriculum(
        state.curriculum, counts, config.horizon, progress + jnp.isinf(state.iteration_limit)
    )
    means = jax.tree.map(jnp.mean, transition.metrics | {"reward": transition.reward})
    metrics = jax.lax.pmean(means, axis_name) | loss_metrics | curriculum_metrics
    metrics["diverged"] = jax.lax.psum(transition.diverged.sum(), axis_name)
    state = TrainState(learner, curriculum, runners, state.key, iteration, state.iteration_limit)
    return state, metrics


_init_compiled = jax.jit(create_train_state, static_argnums=(0, 1))


@functools.partial(jax.jit, static_argnums=(0, 1, 3))
def _scan_iterations(
    env: Environment, config: PPOConfig, state: TrainState, iteration_count: int
) -> tuple[TrainState, dict[str, jax.Array]]:
    return jax.lax.scan(lambda x, _: run_iteration(env, config, x), state, length=iteration_count)


def _derive_keys(
    key: jax.Array, iteration: jax.Array, config: PPOConfig, axis_name: Any
) -> jax.Array:
    """Return a key for each of this device's environments, independent of the device count."""
    key = jax.random.fold_in(jax.random.fold_in(key, 0), iteration)
    local_count = config.envs // jax.lax.psum(1, axis_name)
    first = jax.lax.axis_index(axis_name) * local_count if axis_name else 0
    return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(local_count))
