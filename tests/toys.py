"""Environments with known values and optimal actions, for testing the learner."""

import jax
import jax.numpy as jnp
from conftest import KEY

from rfa.config import PPOConfig
from rfa.envs.environment import Environment, Observation, Transition
from rfa.policies.model import create_model
from rfa.policies.networks import Network
from rfa.policies.policy import Policy
from rfa.training.agent import Agent, LossTerm
from rfa.training.losses import compute_auxiliary_loss, compute_reference_kl

SETTINGS = PPOConfig(envs=64, horizon=8, epochs=4, minibatches=2, discount=0.9, learning_rate=3e-3)
TERM = "features"  # the only observation term, of size 2


class RecallEnv(Environment):
    """Observes a target of ±0.5 on step 0 only, and rewards the same action on step 2, the last."""

    def reset_episode(self, curriculum, key):
        return jax.random.choice(key, jnp.array([-0.5, 0.5])), jnp.zeros((), int)

    def observe(self, episode, term_names):
        target, step = episode
        features = jnp.array([target * (step == 0), step])
        return Observation({TERM: features}, jnp.array([target, step]), target > 0)

    def step_episode(self, episode, action):
        target, step = episode
        is_last, false = step == 2, jnp.zeros((), bool)
        error = is_last * (action[0] - target) ** 2
        return (target, step + 1), Transition(-error, is_last, false, false, {"error": error})


class ConstantRewardEnv(Environment):
    """Rewards 0.1 per step. After 3 steps it is truncated, and terminated too if `terminates`."""

    def __init__(self, terminates):
        self.terminates = terminates

    def reset_episode(self, curriculum, key):
        return jnp.zeros((), int)

    def observe(self, step, term_names):
        critic_inputs = jnp.array([step == 0, step == 1], float)
        return Observation({TERM: jnp.zeros(2)}, critic_inputs, step < 0)

    def step_episode(self, step, action):
        is_last, false = step == 2, jnp.zeros((), bool)
        reward = jnp.full((), 0.1)
        return step + 1, Transition(reward, is_last & self.terminates, is_last, false, {})


class LastActionEnv(Environment):
    """Its state is the last action, and its observation is constant."""

    def reset_episode(self, curriculum, key):
        return jnp.zeros(1)

    def observe(self, episode, term_names):
        return Observation({TERM: jnp.zeros(2)}, jnp.zeros(2), jnp.zeros((), bool))

    def step_episode(self, episode, action):
        false = jnp.zeros((), bool)
        return action, Transition(jnp.zeros(()), false, false, false, {})


def make_toy_agent(memory=16, has_reference=False, bins=0, outputs=1, key=KEY):
    network, keys = Network(width=32, memory=memory), jax.random.split(key, 3)

    def make_policy(key, head_gain):
        actor = create_model(network, ((TERM, 2),), outputs, head_gain, key)
        return Policy(actor, jnp.full(1, -1.0, float), bins=bins)

    loss_terms = {"auxiliary_loss": LossTerm(compute_auxiliary_loss, 2.0)}
    if has_reference:
        loss_terms["reference_kl"] = LossTerm(compute_reference_kl, 0.005)
    return Agent.create(
        make_policy(keys[0], 0.1),
        create_model(network, 2, 1, 0.1, keys[1]),
        reference=make_policy(keys[2], 1.0) if has_reference else None,
        loss_terms=tuple(loss_terms.items()),
    )


def train_agents(trainer, agents, keys, iteration_count):
    """Return each agent's final state and the metrics of its last iteration."""
    states = trainer.start(agents, keys)
    for first in range(0, iteration_count, trainer.max_chunk_size):
        count = min(trainer.max_chunk_size, iteration_count - first)
        states, metrics = trainer.run_chunk(states, keys, first, count, iteration_count)
        metrics = jax.device_get(metrics)
    return list(zip(states, jax.tree.map(lambda x: x[count - 1], metrics), strict=True))


def train_agent(trainer, agent, iteration_count):
    return train_agents(trainer, [agent], [KEY], iteration_count)[0]
