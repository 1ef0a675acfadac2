"""Dactyl's task, agents, trial and commands."""

import functools
import itertools
import json

import jax
import numpy as np
import pytest
from conftest import EXPERIMENTS, KEY, assert_trees_equal, draws
from PIL import Image

import rfa
from rfa.cli import main
from rfa.dactyl import Controller, Reading, Trials, preset
from rfa.dactyl.training import PretrainedModels, load_pretrained_models, make_preset_agent
from rfa.envs.factory import convert_run_config
from rfa.evaluation import trial
from rfa.physics.rotations import rotate_quaternion
from rfa.policies.rotation_controller import RotationController
from rfa.shadow_config import PRETRAINED
from rfa.study.dactyl_records import DactylStudy
from rfa.training.checkpoints import Checkpoints
from rfa.training.runner import read_metrics

READING = Reading(np.zeros((5, 3)), np.zeros(3), np.array([1.0, 0, 0, 0]), np.zeros(24))
GOAL = np.array([0.0, 1, 0, 0])
SMOKE = preset("smoke", backend="cpu")


@functools.cache
def get_env(object_name):
    return rfa.make_env(convert_run_config(preset(SMOKE, object=object_name)))


def make_agent(config, pretrained, key=KEY):
    return make_preset_agent(get_env(config.object), key, config, pretrained)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dactyl") / "run"
    main(["dactyl", "train", "smoke", "--fault-probability", "0.5", "--out", str(directory)])
    return directory


def test_reward_termination_and_truncation():
    config = preset("nominal", backend="cpu", goal_bonus=5, drift_weight=0)
    env = rfa.make_env(convert_run_config(config))
    reset = jax.jit(env.reset_episode)
    scales = [reset(x, KEY).drop_penalty_scale for x in (0.0, 0.4, 0.8)]
    assert scales == pytest.approx([0.1, 0.1**0.5, 1])
    first = jax.device_get(reset(0.0, KEY))._replace(drop_penalty_scale=np.float32(0.5))
    step, orientation = jax.jit(env.step_episode), first.simulation.physics.qpos[27:]

    def step_with(**changes):
        state, outcome = step(
            first._replace(simulation=first.simulation._replace(**changes)), np.zeros(20, "f4")
        )
        goal, new_orientation = (
            changes.get("goal", first.simulation.goal),
            state.simulation.physics.qpos[27:],
        )
        progress = 2 * (np.arccos(abs(orientation @ goal)) - np.arccos(abs(new_orientation @ goal)))
        return (
            state.simulation,
            round(float(10 * outcome.reward - progress), 3),
            outcome.terminated,
            outcome.truncated,
        )

    near, far = (
        np.array(rotate_quaternion(orientation, np.array([0, 0, a], "f4"))) for a in (0.3, 0.5)
    )
    assert step_with(goal=far)[1:] == (0, False, False)
    assert step_with(goal=far, steps_since_goal=np.int32(99))[1:] == (0, False, True)
    simulation, *outcome = step_with(goal=near, steps_since_goal=np.int32(99))
    assert outcome == [5, False, False]
    assert (simulation.goals, simulation.steps_since_goal) == (1, 0)
    assert abs(simulation.goal @ simulation.physics.qpos[27:]) < np.cos(0.2)
    assert step_with(goal=near, goals=np.int32(49))[1:] == (5, False, True)
    fallen = first.simulation.physics._replace(
        qpos=first.simulation.physics.qpos - 0.13 * (np.arange(31) == 26).astype("f4")
    )
    assert step_with(goal=near, physics=fallen)[1:] == (-10, True, False)

    observation, other = (
        env.observe_groups(first),
        env.observe_groups(first._replace(simulation=first.simulation._replace(physics=fallen))),
    )
    np.testing.assert_array_equal(observation["actor"], other["actor"])
    assert (observation["critic"] != other["critic"]).any()


def test_paper_preset_matches_paper_architecture():
    env, config = get_env("block"), preset("paper")
    agent = jax.eval_shape(lambda: make_preset_agent(env, KEY, config, PretrainedModels()))
    shapes = jax.tree.map(np.shape, agent.policy.actor.params)
    assert shapes["encoder"]["kernel"] == (22, 1024) and shapes["head"]["kernel"] == (512, 20 * 11)
    assert shapes.keys() == {"encoder", "lstm", "head"} == agent.critic.params.keys()


def test_finished_run_is_reloaded_and_exported(run, tmp_path):
    assert [row["kl"] > 0 for row in read_metrics(run)] == [True] * 3
    reloaded = rfa.dactyl.train("smoke", out=run, fault_probability=0.5)
    assert len(read_metrics(run)) == 3
    with pytest.raises(rfa.InputError, match="physics is True there"):
        rfa.dactyl.train("smoke", out=run, fault_probability=0.5, physics=False)
    main(["export", str(run), "--out", str(file := tmp_path / "policy.npz")])
    assert_trees_equal(Controller.load(file), reloaded)
    with pytest.raises(rfa.InputError, match="holds an rfa dactyl policy"):
        RotationController.load(file)


def test_checkpoint_without_nominal_targets_is_restored(tmp_path):
    """Version 1 did not store `SimulationState.nominal_targets`."""
    reset = jax.jit(get_env("block").reset_episode)
    stored, template = reset(1.0, KEY), reset(0.0, KEY + 1)

    def replace_targets(targets):
        return stored._replace(simulation=stored.simulation._replace(nominal_targets=targets))

    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, replace_targets(None))
    expected = replace_targets(template.simulation.nominal_targets)
    assert_trees_equal(checkpoints.restore(template), (1, expected))
    checkpoints.save(2, stored)
    assert_trees_equal(checkpoints.restore(template), (2, stored))
    assert (stored.simulation.nominal_targets != template.simulation.nominal_targets).any()


@pytest.mark.parametrize(
    "change", [{"residual": True}, {"object": "prism"}, {"actions": "gaussian"}]
)
def test_initial_output_matches_start_policy(run, change):
    config, old = preset(SMOKE, **change), Controller.load(run).policy
    agent = make_agent(config, load_pretrained_models(config, run, None))
    rng, sizes = np.random.default_rng(0), get_env(config.object).term_sizes
    terms = {name: rng.normal(size=size).astype("f4") for name, size in sizes.items()}
    means = [policy.step(policy.initialize_carry(()), terms)[1] for policy in (old, agent.policy)]
    np.testing.assert_allclose(*means, atol=1e-6)
    assert means[0].any() and agent.critic.normalizer.samples[0] == 768


def test_network_expansion_preserves_output():
    old = make_agent(preset(SMOKE, width=8, memory=0, critic_memory=0), PretrainedModels())
    start = rfa.create_controller(get_env("block"), old)
    new = make_agent(SMOKE, PretrainedModels(start, old.critic), KEY + 1)
    for before, after in ((old.policy.actor, new.policy.actor), (old.critic, new.critic)):
        x = np.random.default_rng(0).normal(size=before.inputs).astype("f4")
        (_, expected), (memory, output) = (
            m.step(m.network.initialize_carry(()), x) for m in (before, after)
        )
        np.testing.assert_allclose(output, expected, atol=1e-6)
        assert memory[0].any() and expected.any()


def test_incompatible_network_is_rejected_as_start_and_accepted_as_reference(run):
    config = preset(SMOKE, memory=0)
    with pytest.raises(rfa.InputError, match="memory=16"):
        make_agent(config, load_pretrained_models(config, run, None))
    assert make_agent(config, load_pretrained_models(config, None, run)).reference


def test_controller_outputs_bins_and_rejects_invalid_readings(run):
    controller = Controller.load(run)
    _, action = controller.step(controller.reset(), READING, GOAL)
    np.testing.assert_allclose(5 * action, np.round(5 * action), atol=1e-6)
    for invalid in (
        {"joints": np.zeros(20)},
        {"position": [0, np.nan, 0]},
        {"orientation": np.ones(4)},
    ):
        with pytest.raises(rfa.InputError, match=next(iter(invalid))):
            controller.step(controller.reset(), READING._replace(**invalid), GOAL)


def test_trial_ends_at_drop_or_goal_timeout(run, tmp_path, capsys, monkeypatch):
    runner = trial.TrialRunner(run, "none")
    simulations = [f.simulation for f in itertools.islice(runner.frames(runner.plan(16, 0)), 100)]
    # An untrained policy drops the block in most trials.
    drops = np.argmax([*(simulation.dropped for simulation in simulations), np.ones(16)], axis=0)
    goal_timeout_steps = int(np.sort(drops)[-2]) - 1
    monkeypatch.setattr(trial, "GOAL_TIMEOUT_STEPS", goal_timeout_steps)
    flags = "--randomization none --trials 16 --json --records".split()
    main(["dactyl", "evaluate", str(run), *flags, str(tmp_path / "trials.csv")])
    summary, trials = json.loads(capsys.readouterr().out), Trials.load(tmp_path / "trials.csv")
    assert summary == trials.summary() and summary["median"] == 0
    goalless = trials.records["goals"] == 0
    np.testing.assert_array_equal(
        trials.records["steps"][goalless], np.minimum(drops, goal_timeout_steps)[goalless]
    )
    np.testing.assert_array_equal(
        (trials.records["end"] == "stalled")[goalless], (drops > goal_timeout_steps)[goalless]
    )
    assert summary["stalled"] and summary["dropped"]


def test_trial_depends_only_on_seed_and_index(run):
    runner = trial.TrialRunner(run, "full")
    few, many, other = runner.plan(2, 0, True), runner.plan(5, 0, True), runner.plan(2, 1, True)
    assert_trees_equal(few, jax.tree.map(lambda x: x[:2], many))
    assert (few.conditions.physics.size != other.conditions.physics.size).all()
    assert (many.fault.mode >= 0).sum(axis=1).tolist() == [1] * 5


def test_group_name_randomizes_only_that_group(run):
    none, full, one = (
        trial.TrialRunner(run, randomization).plan(2, 0).conditions
        for randomization in ("none", "full", "physics")
    )
    assert_trees_equal(one, none._replace(physics=full.physics))


@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_policy_matches_study_and_reaches_goals(name):
    study = DactylStudy(EXPERIMENTS / "results", backend="cpu")
    recorded = Controller.load(study.get_directory(name.removeprefix("dactyl-"), 0))
    assert_trees_equal(Controller.load(name), recorded)
    assert rfa.dactyl.play(name, seconds=40 if name == "dactyl" else 20).goals[-1] >= 3


@draws
def test_video_shows_goal_beside_hand(run, tmp_path):
    main(
        ["render", str(run), "--out", str(tmp_path / "a.gif"), *"--seconds 0.4 --size 128".split()]
    )
    image = Image.open(tmp_path / "a.gif")
    is_colored = np.ptp(np.array(image.convert("RGB"), int), axis=-1) > 60
    assert (image.n_frames, image.info["duration"]) == (6, 80)
    assert is_colored[:, :70].sum() > 300 and is_colored[:, 80:].sum() > 300
