"""A user's own method: its networks and terms, its seeds, its file, its score and its table row."""

import dataclasses
import functools
import signal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from conftest import KEY, assert_trees_equal, draws
from custom_networks import WindowTransformer
from PIL import Image

import rfa
from rfa.training.runner import read_metrics

PPO = rfa.PPOConfig(envs=8, horizon=4, minibatches=2, optimiser="adam")
STEPS = 4 * 32
SMOKE = {"suite": "smoke", "repeats": 1}
make_gru_agent = functools.partial(
    rfa.make_residual_agent, teacher="healthy", actor_network=nn.GRUCell(16)
)


@pytest.fixture(scope="module")
def torque_env():
    config = rfa.make_env_config("leap-rotation", backend="cpu")
    cost = rfa.RewardTerm(lambda state: jnp.sum(state.actuator_forces**2), weight=-1e-3)
    observations = {"torque": lambda state: state.actuator_forces}
    return rfa.make_env(
        dataclasses.replace(
            config,
            reward_terms=config.reward_terms | {"torque": cost},
            actor_observations=config.actor_observations | observations,
        )
    )


@pytest.fixture(scope="module")
def trained(torque_env, tmp_path_factory):
    directory = tmp_path_factory.mktemp("methods") / "gru"
    train = functools.partial(rfa.train_policies, torque_env, make_gru_agent, PPO, step_count=STEPS)
    return train, directory, train(seeds=range(2), output_directory=directory)


@pytest.fixture(scope="module")
def oracle(env):
    """A transformer that reads the fault, with weights that make its residual act."""
    observations = ["history", "teacher_action", "fault"]
    agent = rfa.make_residual_agent(env, KEY, "healthy", WindowTransformer(), observations)
    actor = agent.policy.actor
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape), actor.params)
    actor = actor.replace(params=params)
    return rfa.create_controller(env, agent.replace(policy=agent.policy.replace(actor=actor)))


def test_each_seed_logs_every_reward_term_and_learns(trained):
    _, directory, (first, second) = trained
    rows = read_metrics(directory / "seed-1")
    assert [row["steps"] for row in rows] == [32, 64, 96, 128]
    terms = {name: x for name, x in rows[-1].items() if name.startswith("reward/")}
    assert terms["reward/torque"] < 0
    assert sum(terms.values()) == pytest.approx(rows[-1]["reward"], abs=1e-5)
    heads = [policy.policy.actor.params["head"]["kernel"] for policy in (first, second)]
    assert heads[0].any() and (heads[0] != heads[1]).any()
    assert first.action_scale == rfa.Controller.load("healthy").action_scale


def test_a_seed_equals_itself_alone_after_an_interruption_and_a_new_seed(trained, tmp_path):
    train, _, expected = trained

    def interrupt(name, row):
        assert name == "seed-1"
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(seeds=[1], output_directory=tmp_path, on_metrics=interrupt)
    assert len(read_metrics(tmp_path / "seed-1")) == 1
    assert_trees_equal(train(seeds=[0, 1], output_directory=tmp_path), expected)


def test_another_reward_or_network_is_another_experiment(trained, torque_env):
    _, directory, _ = trained
    options = {"step_count": STEPS, "output_directory": directory}
    config = torque_env.config
    term = dataclasses.replace(config.reward_terms["torque"], weight=-2e-3)
    config = dataclasses.replace(config, reward_terms=config.reward_terms | {"torque": term})
    with pytest.raises(rfa.InputError, match="reward/torque is"):
        rfa.train_policies(rfa.make_env(config), make_gru_agent, PPO, **options)
    other = functools.partial(make_gru_agent, actor_network=nn.GRUCell(16, activation_fn=nn.relu))
    with pytest.raises(rfa.InputError, match="agent is"):
        rfa.train_policies(torque_env, other, PPO, **options)


def test_load_names_the_missing_code_and_step_the_missing_term(trained, torque_env):
    path, expected = trained[1] / "seed-0", trained[2][0]
    with pytest.raises(rfa.InputError, match=r"actor_network=GRUCell.*terms=\{'torque'"):
        rfa.Controller.load(path)
    terms = torque_env.config.actor_observations
    with pytest.raises(rfa.InputError, match="differ in their names or shapes"):
        rfa.Controller.load(path, nn.GRUCell(8), terms=terms)
    controller = rfa.Controller.load(path, nn.GRUCell(16), terms=terms)
    assert_trees_equal(controller, expected)
    assert not controller.privileged
    with pytest.raises(rfa.InputError, match="needs the terms torque"):
        controller.step(controller.reset(rfa.LEAP.home), rfa.LEAP.home)


def test_evaluation_supplies_the_terms_that_a_policy_reads(oracle):
    trace = rfa.play(oracle, rfa.Failure("bias", "if_mcp", onset=0.1), seconds=0.3)
    faults = trace.compute(oracle.argument_terms["fault"])
    assert faults[-1].any() and not faults[0].any()
    first = trace.episode_params.start.qpos[:16]
    positions, state = np.vstack([first, trace.measured[:-1]]), oracle.reset(first)
    for q, fault, expected in zip(positions, [0 * faults[0], *faults], trace.nominal, strict=False):
        blind = oracle.step(state, q, fault=0 * fault)[1]
        state, target = oracle.step(state, q, fault=fault)
        np.testing.assert_allclose(target, expected, atol=1e-4)
    assert np.abs(blind - target).max() > 1e-3


@pytest.mark.parametrize("name", ["gru", "transformer"])
def test_a_custom_network_exports_to_onnx(name, trained, oracle, tmp_path):
    controller = trained[2][0] if name == "gru" else oracle
    rfa.save_onnx(controller, tmp_path / "policy.onnx")
    session, rng = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), np.random.default_rng(0)
    flat_state, state = np.zeros(session.get_inputs()[1].shape, "f4"), None
    for _ in range(10):
        q = np.float32(rfa.LEAP.home + rng.normal(0, 0.1, 16))
        sizes = {name: controller.policy.term_sizes[name] for name in controller.argument_terms}
        terms = {name: rng.random(size, "f4") for name, size in sizes.items()}
        state, expected = controller.step(state or controller.reset(q), q, **terms)
        target, flat_state = session.run(None, {"q": q, "state": flat_state, **terms})
        np.testing.assert_allclose(target, expected, atol=1e-4)


def test_methods_become_rows_with_paired_intervals(trained, torque_env, oracle):
    variants = {"rfa": "rfa", "gru": make_gru_agent, "oracle": oracle}
    options = {"seeds": [0, 1], "step_count": STEPS, "output_directory": trained[1].parent}
    episodes = rfa.compare_methods(torque_env, variants, PPO, **options, **SMOKE)
    assert episodes.groupby("variant", sort=False).size().to_dict() == {
        "rfa": 24,
        "gru": 48,
        "oracle": 24,
    }
    expected = rfa.evaluate(trained[2][1], **SMOKE).to_dataframe("gru", 1)
    pd.testing.assert_frame_equal(episodes.query("seed == 1").reset_index(drop=True), expected)
    summary = rfa.summarize(episodes, "rfa", metric="rate")
    assert summary["privileged"].tolist() == [False, False, True]
    assert summary["seeds"].tolist() == [1, 2, 1]
    assert "| gru " in rfa.Table.from_dataframe(summary).markdown()
    assert "a (privileged)" in rfa.main_table({"a": rfa.evaluate(oracle, **SMOKE)}).markdown()


def test_paired_differences_by_hand():
    outcomes = {("a", 0): "0001", ("a", 1): "0011", ("b", 0): "0011", ("b", 1): "1111"}
    rows = [
        {"variant": variant, "seed": seed, "episode_id": index, "success": outcome == "1"}
        for (variant, seed), series in outcomes.items()
        for index, outcome in enumerate(series)
    ]
    row = rfa.summarize(pd.DataFrame(rows).assign(privileged=False, diverged=False)).iloc[1]
    assert (row["success"], row["difference"]) == (75, 37.5)
    # The seeds differ by 25 and 50, the episodes by 50, 50, 50 and 0. Student's t: 12.706, 3.182.
    assert row["high_over_seeds"] == pytest.approx(37.5 + 12.706 * 12.5, abs=0.01)
    assert row["low_over_episodes"] == pytest.approx(37.5 - 3.182 * 12.5, abs=0.01)


def test_run_iterations_composes_with_vmap_and_takes_a_loss_term(env):
    loss = rfa.LossTerm(lambda inputs: jnp.mean(inputs.output.mean**2), weight=0.1)

    def train(key):
        agent = rfa.make_ppo_agent(env, key, WindowTransformer(), loss_terms={"effort": loss})
        return rfa.run_iterations(env, PPO, rfa.init_train_state(env, agent, PPO, key), 3)

    states, metrics = jax.jit(jax.vmap(train))(jnp.stack([KEY, KEY + 1, KEY]))
    assert states.iteration.tolist() == [3, 3, 3] and metrics["effort"].shape == (3, 3)
    assert (metrics["effort"] > 0).all() and (metrics["kl"] > 0).all()
    np.testing.assert_allclose(metrics["reward"][0], metrics["reward"][2], atol=1e-4)
    assert (metrics["reward"][0] != metrics["reward"][1]).all()


@draws
def test_frames_come_from_the_chosen_camera(oracle, tmp_path):
    trace, top = rfa.play(oracle, seconds=0.2), rfa.View(elevation=-90)
    frames = rfa.render_frames(trace, [0, -1], top, size=64, output_directory=tmp_path)
    assert frames.shape == (2, 64, 64, 3) and (frames[0] != frames[1]).any()
    np.testing.assert_array_equal(Image.open(tmp_path / "00005.png"), frames[1])
    assert (rfa.render_frames(trace, [0], size=64) != frames[0]).mean() > 0.2
