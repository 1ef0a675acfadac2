"""The public environments, their terms and the automatic reset."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from conftest import KEY

import rfa

NAMES = {"leap-rotation": (16, 144), "shadow-reorientation": (20, 152)}


def compute_torque_cost(state):
    return jnp.sum(state.actuator_forces**2)


@functools.cache
def make_custom_env(name, backend="cpu", **settings):
    config = rfa.make_env_config(name, **settings)
    observations = {
        "torque": lambda state: state.actuator_forces,
        "touch": lambda state: state.fingertip_forces,
    }
    config = dataclasses.replace(
        config,
        reward_terms=config.reward_terms | {"torque": rfa.RewardTerm(compute_torque_cost, -1e-3)},
        actor_observations=config.actor_observations | observations,
    )
    return rfa.make_env(config, backend)


@pytest.mark.parametrize("name", NAMES)
def test_an_environment_composes_with_jit_vmap_and_scan(name):
    timeout = {"min_episode_seconds": 0.1, "max_episode_seconds": 0.1}
    settings = timeout if name == "leap-rotation" else {"goal_timeout_steps": 3}
    env, (action_size, default_size) = (
        rfa.AutoResetWrapper(make_custom_env(name, **settings)),
        NAMES[name],
    )

    def run(key):
        def step(state, _):
            return (env.step(state, jnp.full(env.action_size, 0.3)),) * 2

        return jax.lax.scan(step, env.reset(key), length=7)[1]

    states = jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 4))
    assert env.action_size == action_size
    assert {group: x.shape[2] for group, x in states.obs.items()} == env.observation_size
    terms = {name: x for name, x in states.metrics.items() if name.startswith("reward/")}
    np.testing.assert_allclose(sum(terms.values()), states.reward, atol=1e-6)
    torques = states.final_obs["actor"][..., default_size : default_size + action_size]
    np.testing.assert_allclose(terms["reward/torque"], -1e-3 * (torques**2).sum(-1), rtol=1e-4)
    assert (terms["reward/torque"] < 0).all()

    assert (states.truncated == (np.arange(7) % 3 == 2)).all()
    was_reset = (states.obs["actor"] != states.final_obs["actor"]).any(axis=-1)
    np.testing.assert_array_equal(was_reset, states.truncated | states.terminated)
    first_observations = np.asarray(states.obs["actor"][:, 2::3]).reshape(8, -1)
    assert len(np.unique(first_observations, axis=0)) == 8  # no reset repeats an episode


def test_reset_samples_the_full_task_unless_a_curriculum_is_passed():
    env = rfa.make_env("leap-rotation", "cpu", episode_warm_up=0.9, episode_hold=0.5)
    reset, keys = jax.jit(jax.vmap(env.reset, (0, None))), jax.random.split(KEY, 200)
    assert reset(keys, None).episode.length.min() >= 20 * 30
    assert reset(keys, env.init_curriculum(0)).episode.length.max() <= 0.08 * 120 * 30


@pytest.mark.parametrize(
    ("name", "backend"), [(x, "cpu") for x in NAMES] + [("leap-rotation", "mjx")]
)
def test_actuator_and_fingertip_forces_equal_mujocos(name, backend):
    settings = {"randomization": 0} if name == "leap-rotation" else {"physics": False}
    on_c, env = (make_custom_env(name, x, **settings) for x in ("cpu", backend))
    scene, states = env.dynamics.scene, jax.jit(jax.vmap(on_c.reset))(jax.random.split(KEY, 32))
    step = jax.jit(jax.vmap(on_c.step, (0, None)))
    for _ in range(3 if name == "leap-rotation" else 12):
        states = step(states, np.full(env.action_size, 0.5) * (np.arange(env.action_size) > 1))

    def read(state):
        state = env.get_simulator_state(state)
        return state.actuator_forces, state.fingertip_forces, state.delivered_targets

    torques, forces, targets = jax.jit(jax.vmap(read))(states)
    model, data, expected = scene.model, mujoco.MjData(scene.model), []
    for index, physics in enumerate(zip(*states.episode.simulation.physics[:3], strict=True)):
        data.qpos[:], data.qvel[:], data.qacc_warmstart[:] = physics
        data.ctrl[scene.servo_ids] = targets[index]
        mujoco.mj_forward(model, data)
        mujoco.mj_rnePostConstraint(model, data)
        np.testing.assert_allclose(torques[index], data.qfrc_actuator[scene.joint_dofs], atol=1e-5)
        expected.append(data.cfrc_ext[scene.fingertip_bodies, 3:])
    touching = np.linalg.norm(expected, axis=-1) > 0.05
    errors = np.linalg.norm(forces - np.array(expected), axis=-1)[touching]
    assert touching.sum() >= 10
    assert (
        np.median(errors / np.linalg.norm(expected, axis=-1)[touching])
        < {"cpu": 1e-3, "mjx": 0.1}[backend]
    )


def test_a_field_that_no_term_reads_is_not_computed(env):
    def count_callbacks(env):
        lowered = jax.jit(env.step).lower(jax.eval_shape(env.reset, KEY), np.zeros(16))
        return lowered.as_text().count("callback")

    assert (
        count_callbacks(make_custom_env("leap-rotation", randomization=0))
        == 2 * count_callbacks(env)
        > 0
    )


def replace_terms(**changes):
    return rfa.make_env(dataclasses.replace(rfa.make_env_config(), **changes))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rfa.make_env("leap"), "choose from leap-rotation"),
        (lambda: rfa.make_env(learning_rate=1e-3), "unknown environment setting 'learning_rate'"),
        (
            lambda: replace_terms(reward_terms={"a": compute_torque_cost}),
            "'a' must be a RewardTerm",
        ),
        (
            lambda: replace_terms(reward_terms={"a": rfa.RewardTerm(lambda x: x.joint_positions)}),
            r"'a' must return a scalar, not shape \(16,\)",
        ),
        (
            lambda: replace_terms(actor_observations={"a": lambda x: x.torque}),
            "'a' raised .*torque",
        ),
        (lambda: rfa.make_env().step(None, np.zeros((4, 16))), "use jax.vmap"),
        (lambda: rfa.make_env("shadow-reorientation", task=rfa.Task(axis=(1, 0, 0))), "sets axis"),
    ],
)
def test_an_invalid_environment_is_rejected_by_name(make, message):
    with pytest.raises(rfa.InputError, match=message):
        make()
