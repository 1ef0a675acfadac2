"""Recurrent PPO: one update from one rollout.

Each device runs it on its own environments. `axis_name` names the device axis, or is () for none.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.lax import pmean

from rfa.config import PPOConfig
from rfa.training.agent import Agent, AgentCarry
from rfa.training.losses import LossInputs
from rfa.training.rollout import Rollout

_BOUND_WEIGHT = 0.01  # keeps mean actions near [-1, 1], outside of which they are clipped
_FINAL_KL_FRACTION = 0.2  # of `target_kl`, at the end of a training
_LEARNING_RATE_LIMITS = (1e-6, 1e-2)
_ANNEALING_SCHEDULE = optax.linear_schedule(1.0, 0.0, 50, 50)  # of the progress in percent


class Learner(NamedTuple):
    agent: Agent
    optimizer_state: Any
    learning_rate: jax.Array  # the actor's

    @classmethod
    def create(cls, agent: Agent, config: PPOConfig) -> Learner:
        agent = agent.with_log_std(jnp.full_like(agent.policy.log_std, jnp.log(config.initial_std)))
        state = _make_optimizer(config).init(agent.trainable)
        return cls(agent, state, jnp.full((), config.learning_rate, float))


class Samples(NamedTuple):
    """A rollout whose networks' inputs are normalized, with its targets."""

    rollout: Rollout
    advantages: jax.Array
    returns: jax.Array


def compute_advantages(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    ended: jax.Array,
    discount: float,
    gae_lambda: float,
) -> jax.Array:
    """GAE: A_t = δ_t + γ λ (1 - ended_t) A_{t+1}, δ_t = r_t + γ (1 - terminated_t) V'_t - V_t.

    A truncation ends the sum but keeps V', the value of the episode's last state.
    """
    chex.assert_equal_shape([reward, value, next_value, terminated, ended])
    td_error = reward + discount * jnp.where(terminated, 0, next_value) - value

    def accumulate(later: jax.Array, step: tuple) -> tuple[jax.Array, jax.Array]:
        td_error, ended = step
        advantage = td_error + discount * gae_lambda * jnp.where(ended, 0, later)
        return advantage, advantage

    return jax.lax.scan(accumulate, jnp.zeros_like(value[0]), (td_error, ended), reverse=True)[1]


def prepare_samples(agent: Agent, rollout: Rollout, config: PPOConfig, axis_name: Any) -> Samples:
    output, transition = rollout.policy_output, rollout.transition
    advantage = compute_advantages(
        *(transition.reward, output.value, rollout.next_value, transition.terminated),
        *(rollout.ended, config.discount, config.gae_lambda),
    )
    centered = advantage - pmean(advantage.mean(), axis_name)
    scaled = centered * jax.lax.rsqrt(pmean(jnp.mean(centered**2), axis_name) + 1e-12)
    inputs = agent.policy.actor.normalizer(output.actor_inputs.inputs)
    rollout = rollout._replace(
        critic_inputs=agent.critic.normalizer(rollout.critic_inputs),
        policy_output=output._replace(actor_inputs=output.actor_inputs._replace(inputs=inputs)),
    )
    return Samples(rollout, scaled, advantage + output.value)


def compute_loss(
    agent: Agent,
    carry: AgentCarry,
    samples: Samples,
    progress: jax.Array,
    config: PPOConfig,
    axis_name: Any,
) -> tuple[jax.Array, dict[str, jax.Array]]:
    rollout, recorded = samples.rollout, samples.rollout.policy_output
    output = agent.forward(carry, recorded.actor_inputs, rollout.critic_inputs, rollout.ended)
    log_ratio = output.distribution.log_prob(recorded.action) - recorded.log_prob
    ratio = jnp.exp(jnp.minimum(log_ratio, 10))
    clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
    surrogate = jnp.minimum(ratio * samples.advantages, clipped * samples.advantages).mean()
    metrics = {
        "kl": jnp.mean(ratio - 1 - log_ratio),
        "entropy": output.distribution.entropy().mean(),
        "value_loss": jnp.mean((output.values - samples.returns) ** 2),
    }
    loss = metrics["value_loss"] - surrogate - config.entropy_weight * metrics["entropy"]
    if not agent.policy.gives_logits:
        loss += _BOUND_WEIGHT * jnp.sum(jax.nn.relu(jnp.abs(output.mean) - 1) ** 2, axis=-1).mean()
    for name, term in agent.loss_terms:
        metrics[name] = term.function(LossInputs(agent, output, rollout, axis_name))
        fade = jax.nn.relu(1 - progress / term.fade) if term.fade else 1
        loss += fade * term.weight * metrics[name]
    return loss, metrics


def update(
    learner: Learner,
    carry: AgentCarry,
    rollout: Rollout,
    progress: jax.Array,
    config: PPOConfig,
    axis_name: Any,
) -> tuple[Learner, dict[str, jax.Array]]:
    """Learn from `rollout`, which began with `carry`. `progress` runs from 0 to 1."""
    agent, optimizer = learner.agent, _make_optimizer(config)
    samples = prepare_samples(agent, rollout, config, axis_name)
    minibatches = (
        _split_minibatches(carry, config.minibatches, axis=0),
        _split_minibatches(samples, config.minibatches, axis=1),
    )
    remaining: Any = _ANNEALING_SCHEDULE(100 * progress)
    decay = jnp.maximum(remaining, _FINAL_KL_FRACTION) if config.target_kl else 1.0
    rates = {"actor": learner.learning_rate, "critic": config.learning_rate * jnp.sqrt(decay)}

    def descend(state: tuple, step: jax.Array) -> tuple[tuple, dict[str, jax.Array]]:
        trainable, optimizer_state = state
        minibatch = jax.tree.map(lambda x: x[step % config.minibatches], minibatches)

        def loss(trainable: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
            carry, samples = minibatch
            candidate = agent.with_trainable(trainable)
            return compute_loss(candidate, carry, samples, progress, config, axis_name)

        gradients, metrics = pmean(jax.grad(loss, has_aux=True)(trainable), axis_name)
        directions, optimizer_state = optimizer.update(gradients, optimizer_state, trainable)
        changes = {part: optax.tree.scale(rate, directions[part]) for part, rate in rates.items()}
        return (optax.apply_updates(trainable, changes), optimizer_state), metrics

    (trainable, optimizer_state), metrics = jax.lax.scan(
        descend,
        (agent.trainable, learner.optimizer_state),
        jnp.arange(config.epochs * config.minibatches),
    )
    # The normalizers change last, so that the rollout and every epoch have the same inputs.
    agent = agent.with_trainable(trainable).update_normalizers(
        rollout.policy_output.actor_inputs.inputs, rollout.critic_inputs, axis_name
    )
    # Exploration noise frees a jammed object, but the deployed policy has none.
    max_std = config.final_std + remaining * (config.initial_std - config.final_std)
    agent = agent.with_log_std(jnp.minimum(agent.policy.log_std, jnp.log(max_std)))
    metrics = {name: values[-config.minibatches :].mean() for name, values in metrics.items()}
    learning_rate = learner.learning_rate
    if config.target_kl:
        factor = jnp.clip((config.target_kl * decay / (metrics["kl"] + 1e-9)) ** 0.25, 0.7, 1.1)
        learning_rate = jnp.clip(learning_rate * factor, *_LEARNING_RATE_LIMITS)
    metrics["learning_rate"] = learning_rate
    return Learner(agent, optimizer_state, learning_rate), metrics


def _split_minibatches(tree: Any, minibatch_count: int, axis: int) -> Any:
    """Environment `i` goes to minibatch `i % minibatch_count`, whatever the device count."""

    def split(x: jax.Array) -> jax.Array:
        sizes = x.shape[axis] // minibatch_count, minibatch_count
        return jnp.moveaxis(x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :]), axis + 1, 0)

    return jax.tree.map(split, tree)


def _make_optimizer(config: PPOConfig) -> optax.GradientTransformation:
    """Unit learning rate. The actor's and the critic's gradients are clipped separately."""
    muon = optax.contrib.muon(1.0, beta=0.9, consistent_rms=0.2)
    step = muon if config.optimiser == "muon" else optax.adam(1.0)
    rule = optax.chain(optax.clip_by_global_norm(1.0), step)
    return optax.partition({"actor": rule, "critic": rule}, {"actor": "actor", "critic": "critic"})
