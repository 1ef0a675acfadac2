import collections
import dataclasses
import itertools
import json
import types

import jax
import numpy as np
import pytest
from conftest import assert_mean_matches_record, assert_trees_equal, load_pretrained_records
from scipy.spatial.transform import Rotation
from scipy.stats import binom, binomtest

import rfa
from rfa.evaluation import suites
from rfa.evaluation.scores import EPISODE, compute_wilson_interval, metrics, succeeded
from rfa.evaluation.simulation import simulate
from rfa.evaluation.suites import SUITES, Suite, plan
from rfa.faults.injector import HEALTHY
from rfa.physics.parameters import PhysicsParams
from rfa.physics.starts import settle_starts
from rfa.pytrees import BLOCK_SIZE

SHORT = Suite("short", onsets=(20, 40), window=150, stride=25)


class ConstantPolicy:
    """A third-party NumPy policy that holds `pose`, or the initial pose if that is None."""

    def __init__(self, pose):
        self.pose = pose

    def reset(self, q):
        return q

    def step(self, initial, q):
        return initial, initial if self.pose is None else np.full_like(q, self.pose)


def make_records(*rows):
    return np.array([(c, "lock", "if_mcp", 0.5, 1, 60, d, 0, r, 0, 0) for c, d, r in rows], EPISODE)


def test_paper_suite_covers_the_benchmark_grid():
    two = plan(SUITES["paper"], 2, 0)
    cells = collections.Counter(zip(two.mode, two.joint, two.severity, two.side, strict=True))
    assert cells == dict.fromkeys(
        itertools.product(range(6), range(16), (0.25, 0.5, 0.75), (1, -1)), 1
    )
    assert (two.onset.min(), two.onset.max(), SUITES["paper"].window) == (60, 120, 300)
    fault = two.episode_params.fault
    np.testing.assert_array_equal(np.argwhere(fault.mode != HEALTHY)[:, 1], two.joint)
    for name in ("mode", "severity", "side", "onset"):
        np.testing.assert_array_equal(
            getattr(fault, name)[fault.mode != HEALTHY], getattr(two, name)
        )
    assert (two.healthy().fault.mode == HEALTHY).all()
    assert not two.episode_params.push.any() and not two.episode_params.sensor_noise.any()


def test_episodes_depend_only_on_the_seed():
    one, two = plan(SHORT, 1, 5), plan(SHORT, 2, 5)
    assert_trees_equal(one, jax.tree.map(lambda x: x[:12], two))
    assert (
        (plan(SHORT, 1, 6).episode_params.start.qpos != one.episode_params.start.qpos)
        .any(axis=1)
        .all()
    )


def test_joints_at_once_sets_the_faulted_joint_count():
    fault = plan(Suite("three", joints_at_once=3, stride=25), 1, 0).episode_params.fault
    assert ((fault.mode != HEALTHY).sum(axis=1) == 3).all()


def test_batch_size_changes_no_outcome():
    whole, split = (
        rfa.evaluate(ConstantPolicy(0.7), SHORT, 1, batch_size=n).episodes for n in (12, 4)
    )
    assert whole.tobytes() == split.tobytes()


def test_rate_is_the_unwrapped_vertical_rotation_over_the_window():
    controller, planned = rfa.Controller.load("rfa"), plan(SHORT, 1, 1)
    frames = simulate(controller, SHORT.task, planned.episode_params, "cpu")
    quaternions = np.array(
        [simulation.physics.qpos[:, 19:] for *_, simulation in itertools.islice(frames, 190)]
    )
    expected = []
    for episode, onset in enumerate(planned.onset):
        poses = Rotation.from_quat(quaternions[onset - 1 : onset + 150, episode], scalar_first=True)
        expected.append((poses[1:] * poses[:-1].inv()).as_rotvec(degrees=True)[:, 2].sum() / 5)

    rates = rfa.evaluate(controller, SHORT, 1, seed=1).under("faulted")["rate"]
    np.testing.assert_allclose(rates, expected, atol=0.02)
    assert 5 * rates.max() > 200


def test_controller_scores_as_an_opaque_policy_does():
    controller = rfa.Controller.load("rfa")
    opaque = types.SimpleNamespace(reset=controller.reset, step=controller.step)
    # A `Controller` runs in blocks of 64, and XLA's rounding depends on the batch size.
    suite = dataclasses.replace(SHORT, stride=9)
    expected, actual = (rfa.evaluate(actor, suite, 2).episodes for actor in (controller, opaque))
    assert len(expected) == 2 * BLOCK_SIZE
    assert actual.tobytes() == expected.tobytes()


def test_constant_policy_neither_rotates_nor_drops():
    summary = rfa.evaluate(ConstantPolicy(None), SHORT, 1).summary()
    assert summary["healthy"]["dr"] == 0 and abs(summary["healthy"]["rate"]) < 3


def test_divergence_scores_as_a_drop_and_appears_in_tables(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    suite = dataclasses.replace(SHORT, physics_params=PhysicsParams(gain=np.inf))
    monkeypatch.setattr(
        suites, "settle_starts", lambda scene, rngs, _: settle_starts(scene, rngs, PhysicsParams())
    )
    evaluation = rfa.evaluate(ConstantPolicy(None), suite, 1, progress=False)
    summary = evaluation.summary()
    assert (summary["healthy"]["dr"], summary["healthy"]["diverged"]) == (100, 12)
    assert json.loads(json.dumps(summary, allow_nan=False))["faulted"]["rate"] is None
    main, by_mode = (make({"a": evaluation}) for make in (rfa.main_table, rfa.mode_table))
    assert main.header[-1] == by_mode.header[-1] == "Diverged episodes"
    assert main.rows[1][-1] == "12" == str(sum(int(row[-1]) for row in by_mode.rows))
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("target", "message"), [(np.nan, "not finite"), (-np.inf, "not finite"), (45.8, "not degrees")]
)
def test_invalid_targets_are_rejected(target, message):
    with pytest.raises(rfa.InputError, match=f"policy's target .* if_mcp, .*{message}"):
        rfa.evaluate(ConstantPolicy(target), SHORT, 1)


def test_mode_that_delivers_nan_is_rejected_by_name():
    root = rfa.stateless(lambda target, context: target * (0.6 - context.severity) ** 0.5)
    task = rfa.Task(modes=[rfa.Mode("root", root)])
    with pytest.raises(rfa.InputError, match=r"'root' delivered the target nan .* 0\.75"):
        rfa.play(
            ConstantPolicy(None), rfa.Failure("root", "th_cmc", 0.75, onset=0.1), 0.5, task=task
        )
    with pytest.raises(rfa.InputError, match=r"'root' gives .* not finite at severity 0\.7"):
        rfa.make_env(backend="cpu", task=task)


def test_episodes_do_not_depend_on_the_planning_chunk_size(monkeypatch):
    expected = plan(SHORT, 2, 5)
    monkeypatch.setattr(suites, "_CHUNK_SIZE", 7)
    assert_trees_equal(plan(SHORT, 2, 5), expected)


def test_metrics_match_manual_calculation():
    rates = [(0, 5.0), (0, 4.9), (0, 25.0), (0, -10.9), (1, np.nan)]
    scores = metrics(make_records(*(("faulted", *row) for row in rates)))
    assert [scores[name] for name in ("sr", "dr", "ndfr", "sr25")] == [40, 20, 40, 20]
    assert scores["rate"] == pytest.approx(6.0)
    both = make_records(
        ("healthy", 0, 40), ("healthy", 0, 40), ("faulted", 0, 20), ("faulted", 0, 0)
    )
    summary = rfa.Evaluation(both).summary()
    assert (summary["ftr"], summary["rate_retention"]) == (50, 25)
    assert (
        rfa.Evaluation(make_records(("healthy", 0, 1), ("faulted", 0, 9))).summary()["ftr"] is None
    )


@pytest.mark.parametrize("success_count", [0, 7, 50])
def test_intervals_match_scipy_wilson_intervals(success_count):
    expected = binomtest(success_count, 50).proportion_ci(method="wilson")
    np.testing.assert_allclose(
        compute_wilson_interval(np.arange(50) < success_count), 100 * np.array(expected), atol=1e-4
    )


@pytest.mark.parametrize("name", ["episodes.csv", "episodes.csv.gz"])
def test_records_round_trip_through_csv(tmp_path, name):
    episodes = make_records(("healthy", 0, 41.123456789), ("faulted", 1, np.nan))
    episodes["mode"] = 'a "new", #mode'
    rfa.Evaluation(episodes).save(tmp_path / name)
    assert rfa.Evaluation.load(tmp_path / name).episodes.tobytes() == episodes.tobytes()


@pytest.mark.parametrize("condition", ["healthy", "faulted"])
def test_pretrained_policy_scores_as_recorded(condition, sample_evaluation):
    episodes = sample_evaluation.under(condition)
    recorded = load_pretrained_records("paper-16").under(condition)
    max_failures = binom.ppf(0.99, len(episodes), 1 - succeeded(recorded).mean())
    assert np.sum(~succeeded(episodes)) <= max_failures <= 1
    assert_mean_matches_record(episodes["rate"][succeeded(episodes)], recorded["rate"])


@pytest.fixture(scope="module")
def sample_evaluation():
    return rfa.evaluate("rfa", Suite("sample", stride=7), repeats=1, seed=1)
