import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import KEY
from toys import (
    SETTINGS,
    TERM,
    ConstantRewardEnv,
    LastActionEnv,
    RecallEnv,
    make_toy_agent,
    train_agent,
    train_agents,
)

from rfa.errors import InputError
from rfa.policies.normalization import Normalizer
from rfa.training import ppo
from rfa.training.rollout import collect_rollout
from rfa.training.trainer import Trainer


def make_single_device_trainer(env, settings=SETTINGS):
    return Trainer(env, settings, jax.devices()[:1])


@functools.partial(jax.jit, static_argnums=0)
def sample_rollout(env, state):
    keys = jax.random.split(KEY, SETTINGS.envs)
    return collect_rollout(
        env, state.agent, state.curriculum, state.runners, keys, SETTINGS.horizon
    )[1]


def assert_trees_close(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-3, atol=2e-4), first, second)


@pytest.fixture(scope="module")
def recall_trainer():
    return make_single_device_trainer(RecallEnv())


def test_advantages_with_termination_truncation_and_both():
    # Columns: no end; a termination, a truncation and both on the middle step. γ = λ = 0.5.
    terminated = np.array([[0, 0, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
    truncated = np.array([[0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]], bool)
    reward, value, next_value = (
        np.tile(x, (4, 1)).T for x in ([1.0, 2, 3], [1.0, 2, 4], [2.0, 8, 6])
    )
    # δ is 1, then 4 (0 after a termination), then 2.
    expected = [[1 + 4.5 / 4, 1, 1 + 4 / 4, 1], [4 + 2 / 4, 0, 4, 0], [2, 2, 2, 2]]
    result = ppo.compute_advantages(
        reward, value, next_value, terminated, terminated | truncated, 0.5, 0.5
    )
    np.testing.assert_allclose(result, expected)


def test_recall_task_is_learned_only_with_an_lstm(recall_trainer):
    errors = [
        3 * train_agent(recall_trainer, make_toy_agent(memory), 150)[1]["error"]
        for memory in (16, 0)
    ]
    assert errors[0] < 0.05 and errors[1] > 0.22  # a constant action's error is 0.25


@pytest.mark.parametrize("outputs", [1, 5], ids=["ordered bins", "logits"])
def test_binned_actions_are_learned_by_adam_at_a_fixed_rate(outputs):
    trainer = make_single_device_trainer(
        RecallEnv(), dataclasses.replace(SETTINGS, optimiser="adam", target_kl=0)
    )
    state, metrics = train_agent(trainer, make_toy_agent(bins=5, outputs=outputs), 150)
    assert 3 * metrics["error"] < 0.1 and metrics["learning_rate"] == pytest.approx(3e-3)
    policy = state.agent.policy
    carry = policy.initialize_carry((2,))
    for step, target in enumerate([0.5, 0, 0]):
        carry, mean, _ = policy.step(carry, {TERM: jnp.array([[target, step], [-target, step]])})
    assert policy.get_mode(mean).tolist() == [[0.5], [-0.5]]


@pytest.mark.parametrize(("terminates", "expected"), [(False, 0.1 / (1 - 0.9)), (True, 0.271)])
def test_critic_converges_to_the_known_value(terminates, expected):
    trainer = make_single_device_trainer(ConstantRewardEnv(terminates))
    state, _ = train_agent(trainer, make_toy_agent(memory=0), 150)
    first = jnp.array([1.0, 0.0])
    assert state.agent.critic.step((), first)[1][0] == pytest.approx(expected, abs=0.03)


def test_truncation_bootstraps_from_the_final_state():
    trainer, agent = (
        make_single_device_trainer(ConstantRewardEnv(terminates=False)),
        make_toy_agent(memory=0),
    )
    rollout = sample_rollout(trainer.env, trainer.start([agent], [KEY])[0])
    last, first = (agent.critic.step((), jnp.array(x))[1][0] for x in ([0.0, 0], [1.0, 0]))
    assert abs(last - first) > 1e-3
    np.testing.assert_allclose(rollout.next_value[rollout.ended], last, atol=1e-6)


def test_forward_reproduces_a_rollout_with_episode_ends(recall_trainer):
    state, _ = train_agent(recall_trainer, make_toy_agent(), 2)
    rollout = sample_rollout(recall_trainer.env, state)
    agent, policy_output = state.agent, rollout.policy_output
    inputs = agent.policy.actor.normalizer(policy_output.actor_inputs.inputs)
    actor_inputs = policy_output.actor_inputs._replace(inputs=inputs)
    critic = agent.critic.normalizer(rollout.critic_inputs)
    output = agent.forward(state.runners.carry, actor_inputs, critic, rollout.ended)
    assert rollout.ended[:-1].any() and state.runners.carry.policy.actor[0].any()
    np.testing.assert_allclose(
        output.distribution.log_prob(policy_output.action), policy_output.log_prob, atol=1e-5
    )
    np.testing.assert_allclose(output.values, policy_output.value, atol=1e-5)


def test_reference_kl_counts_only_masked_samples(recall_trainer):
    agent = make_toy_agent(has_reference=True)
    (state,) = recall_trainer.start([agent], [KEY])
    rollout = sample_rollout(recall_trainer.env, state)

    @jax.jit
    def compute_kl_and_gradient(mask):
        def compute_kl(trainable):
            masked = rollout._replace(reference_kl_mask=mask)
            samples = ppo.prepare_samples(agent, masked, SETTINGS, ())
            candidate, carry = agent.with_trainable(trainable), state.runners.carry
            return ppo.compute_loss(candidate, carry, samples, 0, SETTINGS, ())[1]["reference_kl"]

        return jax.value_and_grad(compute_kl)(agent.trainable)

    mask = np.zeros(rollout.reference_kl_mask.shape, bool)
    assert all((leaf == 0).all() for leaf in jax.tree.leaves(compute_kl_and_gradient(mask)))
    mask[0, 5] = True
    terms = {TERM: rollout.policy_output.actor_inputs.inputs[0, 5]}
    mean = agent.policy.step(agent.policy.initialize_carry(()), terms)[1]
    expected = (mean - rollout.policy_output.reference_mean[0, 5]) ** 2 / (2 * np.exp(-2.0))
    np.testing.assert_allclose(compute_kl_and_gradient(mask)[0], expected, rtol=1e-3, atol=1e-6)


def test_update_on_four_devices_matches_one_device(recall_trainer):
    results = [
        train_agent(t, make_toy_agent(has_reference=True), 1)
        for t in (recall_trainer, Trainer(RecallEnv(), SETTINGS))
    ]
    assert len(jax.tree.leaves(results[1][0].runners)[0].devices()) == 4
    assert_trees_close(*results)


def test_vectorized_seeds_match_each_seed_alone(recall_trainer):
    keys = [KEY, KEY + 1, KEY + 2]
    agents = [make_toy_agent(has_reference=True, key=key) for key in keys]
    results = train_agents(Trainer(RecallEnv(), SETTINGS, vectorize=True), agents, keys, 2)
    assert len({metrics["error"] for _, metrics in results}) == len(keys)
    for agent, key, result in zip(agents, keys, results, strict=True):
        assert_trees_close(result, train_agents(recall_trainer, [agent], [key], 2)[0])


def test_device_count_must_divide_envs():
    with pytest.raises(InputError, match=r"3 devices x 2 minibatches must divide envs \(64\)"):
        Trainer(RecallEnv(), SETTINGS, jax.devices()[:3])


def test_environments_seeds_and_iterations_sample_different_noise():
    trainer = Trainer(LastActionEnv(), dataclasses.replace(SETTINGS, horizon=1))
    states = trainer.start([make_toy_agent(memory=0)], [KEY])
    actions = [
        trainer.run_chunk(states, [key], iteration, 1, 2)[0][0].runners.episode
        for key, iteration in ((KEY, 0), (KEY + 1, 0), (KEY, 1), (KEY, 0))
    ]
    assert len(np.unique(actions[:3])) == 3 * SETTINGS.envs
    np.testing.assert_array_equal(actions[0], actions[3])


def test_normalizer_matches_numpy_over_uneven_batches():
    samples = np.random.default_rng(0).normal([3, -1], [0.1, 5], (100, 2)).astype(np.float32)
    normalizer = Normalizer.create(2).update(samples[:30]).update(samples[30:].reshape(7, 10, 2))
    np.testing.assert_allclose(normalizer.mean, samples.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(normalizer.variance, samples.var(axis=0), rtol=1e-3)
