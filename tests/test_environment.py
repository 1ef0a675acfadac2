import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import KEY, assert_trees_equal

import rfa
from rfa.envs import start_pool
from rfa.envs.factory import convert_run_config
from rfa.envs.hand_env import compute_terms
from rfa.envs.history import History
from rfa.envs.randomization import JOINT_FACTORS, OBJECT_FACTORS
from rfa.envs.rotation_terms import ACTOR_TERMS
from rfa.faults.injector import HEALTHY, Fault
from rfa.methods.stages import PretrainedModels, make_stage_agent
from rfa.training.rollout import collect_rollout
from rfa.training.train import run_iteration

PPO_CONFIG = rfa.PPOConfig(envs=16, minibatches=2, horizon=1)


@pytest.fixture(scope="module")
def state(env, config):
    agent = make_stage_agent(env, KEY, "healthy", config, PretrainedModels())
    return rfa.init_train_state(env, agent, PPO_CONFIG, KEY, step_count=1000)


@pytest.fixture(scope="module")
def iterate(env):
    return jax.jit(functools.partial(run_iteration, env, PPO_CONFIG))


@pytest.fixture(scope="module")
def step(env):
    return jax.jit(env.step_episode)


@pytest.fixture(scope="module")
def episode(env):
    return jax.jit(env.reset_episode)(env.init_curriculum(0), KEY)


@functools.partial(jax.jit, static_argnums=0)
def truncate_episodes(env, state, runners, key):
    """Return `runners` after one rollout step that truncates every episode."""
    runners = runners._replace(episode=runners.episode._replace(length=0 * runners.episode.length))
    keys = jax.random.split(key, PPO_CONFIG.envs)
    return collect_rollout(env, state.agent, state.curriculum, runners, keys, horizon=1)[0]


def replace_fault(episode, *fault, **timing):
    fault = Fault.on(np.arange(16) == 2, *fault, **timing)
    return episode._replace(episode_params=episode.episode_params._replace(fault=fault))


def test_every_reset_samples_a_new_episode(env, state):
    runners, samples = state.runners, []
    for index in range(20):
        runners = truncate_episodes(env, state, runners, KEY + index)
        samples.append(jax.tree.map(lambda x: np.array(x[0]), runners.episode.episode_params))
    assert len({tuple(s.start.qpos) for s in samples}) >= 19
    assert len({s.fault.mode.max() for s in samples}) >= 4
    assert len({s.fault.mode.argmax() for s in samples}) >= 8
    for name in (*OBJECT_FACTORS, *JOINT_FACTORS, "encoder_offset"):
        assert len({getattr(s.physics_params, name).tobytes() for s in samples}) == 20


def test_reset_clears_all_episode_state(env, state):
    stale = jax.tree.map(
        lambda x: jnp.full_like(x, 0.77 if x.dtype.kind == "f" else 1), state.runners
    )
    after = [truncate_episodes(env, state, runners, KEY) for runners in (stale, state.runners)]
    assert_trees_equal(*after)
    assert not any(leaf.any() for leaf in jax.tree.leaves(after[0].carry))


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e30])
def test_invalid_environment_is_reset_and_counted_as_diverged(iterate, state, invalid_value):
    def corrupt(x):
        return x.at[5].set(invalid_value) if jnp.issubdtype(x.dtype, jnp.floating) else x

    runners = state.runners._replace(episode=jax.tree.map(corrupt, state.runners.episode))
    after, metrics = iterate(state._replace(runners=runners))
    assert metrics["diverged"] == 1
    assert all((np.abs(leaf) < 2**33).all() for leaf in jax.tree.leaves((after, metrics)))
    assert after.runners.episode.simulation.injector.step.tolist() == [1] * 5 + [0] + [1] * 10


def test_episode_length_and_randomization_after_the_warm_up(config):
    env = rfa.make_env(convert_run_config(config))
    reset = jax.jit(jax.vmap(env.reset_episode, (None, 0)))
    episodes = reset(env.init_curriculum(1), jax.random.split(KEY, 2000))
    np.testing.assert_allclose(np.quantile(episodes.length, [0, 1]) / 30, [20, 120], atol=0.5)
    friction = 0.6 * np.quantile(episodes.episode_params.physics_params.friction, [0, 1])
    np.testing.assert_allclose(friction, [0.39, 0.84], atol=0.01)


def test_stuck_start_is_sampled_more_often(env, step, episode):
    def compute_difficulty(rotation_rate):
        injector = episode.simulation.injector._replace(step=episode.simulation.injector.step + 119)
        late = episode._replace(
            simulation=episode.simulation._replace(injector=injector),
            filtered_rotation_rate=jnp.float32(rotation_rate),
        )
        counts = env.count_outcomes(step(late, jnp.zeros(16))[1].report)
        curriculum, _ = env.update_curriculum(env.init_curriculum(0), counts, 1, jnp.zeros(()))
        return curriculum.start_difficulty

    assert not compute_difficulty(1.0).any()
    difficulty = compute_difficulty(0.0)
    assert np.flatnonzero(difficulty).tolist() == [episode.start_index]
    indices = jax.vmap(start_pool.sample, (None, 0))(difficulty, jax.random.split(KEY, 10_000))
    assert np.mean(indices == episode.start_index) > 10 / start_pool.SIZE


def test_actor_observes_neither_the_fault_nor_the_cube(env, episode):
    other = replace_fault(episode, 1, 0.9)
    physics = other.simulation.physics._replace(
        qpos=other.simulation.physics.qpos.at[16:19].add(0.01)
    )
    injector = other.simulation.injector._replace(delivered=other.simulation.injector.delivered + 1)
    other = other._replace(simulation=other.simulation._replace(physics=physics, injector=injector))
    observe = jax.jit(lambda episode: env.observe(episode, list(env.config.actor_observations)))
    first, second = observe(episode), observe(other)
    assert first.terms.keys() == {"history", "command_response"}
    assert_trees_equal(first.terms, second.terms)
    assert (first.critic != second.critic).any()
    assert (first.reference_kl_mask, second.reference_kl_mask) == (False, True)


def test_nominal_target_is_independent_of_the_delivered_target(env, step, episode):
    biased = replace_fault(episode, 5, 0.25)
    for _ in range(3):
        biased, _ = step(biased, jnp.full(16, 0.25))
    nominal = episode.history.nominal + 3 * 0.25 * env.config.settings.action_scale
    np.testing.assert_allclose(biased.history.nominal, nominal, atol=1e-6)
    shift = (np.arange(16) == 2) * 0.25 * (1.885 + 0.506) / 2
    np.testing.assert_allclose(biased.simulation.injector.delivered, nominal + shift, atol=1e-6)


def test_trial_is_reported_only_when_a_fault_ends(step, episode):
    for mode, expected in ((3, [6]), (HEALTHY, [])):
        state, report_steps = replace_fault(episode, mode, 0.5, onset=2, end=7), []
        for time in range(10):
            state, transition = step(state, jnp.zeros(16))
            report_steps += [time] * bool(transition.report[0][1])
        assert report_steps == expected


def test_dropped_cube_terminates_the_episode(step, episode):
    physics = episode.simulation.physics._replace(
        qpos=episode.simulation.physics.qpos.at[18].add(0.1)
    )
    _, transition = step(
        episode._replace(simulation=episode.simulation._replace(physics=physics)), jnp.zeros(16)
    )
    assert transition.terminated and not transition.truncated and transition.reward < -0.9
    assert not step(episode, jnp.zeros(16))[1].terminated


def test_actor_terms_match_the_paper():
    history = History.start(jnp.array([1.0]))
    for action, measured in ((1.0, 1.25), (5.0, 2.0)):  # the second action is clipped to 1
        history = history.command(jnp.array([action]), 0.5, -9, 9).record(jnp.array([measured]))
    terms = compute_terms(ACTOR_TERMS, types.SimpleNamespace(history=history))
    assert np.concatenate(list(terms.values())).tolist() == [1, 1, 1.25, 1.5, 2, 2, 0, -0.25, 0.75]


def test_controller_targets_match_the_training_environment(env):
    controller = rfa.Controller.load("rfa")
    env, policy = env.calibrate((("action_scale", controller.action_scale),)), controller.policy

    def step(state, _):
        episode, carry = state
        carry, action, _ = policy.step(carry, env.observe(episode, list(policy.term_sizes)).terms)
        next_episode, _ = env.step_episode(episode, action)
        return (next_episode, carry), (episode.simulation.measured, next_episode.history.nominal)

    @jax.jit
    def record_episode():
        start = env.reset_episode(env.init_curriculum(0), KEY), policy.initialize_carry(())
        return jax.lax.scan(step, start, length=200)[1]

    positions, targets = jax.device_get(record_episode())
    state = controller.reset(positions[0])
    for position, expected in zip(positions, targets, strict=True):
        state, target = controller.step(state, position)
        np.testing.assert_allclose(target, expected, atol=1e-4)
        # In an open-loop replay, rounding errors would accumulate in the nominal target.
        state = state._replace(history=state.history._replace(nominal=expected))
