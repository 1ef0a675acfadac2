"""Exact replay, independence of the batch, and the Shadow Hand through the shared calls."""

import functools

import jax
import numpy as np
import onnxruntime
import pytest
from conftest import draws
from PIL import Image

import rfa
from rfa.evaluation import trial

SUITE = rfa.Suite("short", onsets=(5, 15), window=90, stride=4)


def sag(target, context):
    return target + context.severity * (context.low - target)


SAG = rfa.Task(modes=[rfa.Mode("sag", rfa.stateless(sag))])


@pytest.fixture(scope="module")
def evaluation():
    return rfa.evaluate("rfa", SUITE, repeats=1, seed=3)


def test_an_outcome_does_not_depend_on_the_batch(evaluation):
    other = rfa.evaluate("rfa", SUITE, repeats=1, seed=3, batch_size=24)
    assert other.episodes.tobytes() == evaluation.episodes.tobytes()


@pytest.mark.parametrize("episode_id", [17, 72 + 70])
def test_a_replay_is_the_recorded_episode(evaluation, episode_id):
    row = evaluation.to_dataframe().set_index("episode_id").loc[episode_id]
    trace = rfa.replay_episode("rfa", evaluation, episode_id)
    rate = (trace.angle[-1] - trace.angle[row["onset"] - 1]) / 3
    assert rate == pytest.approx(row["rate"], abs=0.011)
    assert trace.faulted.any() == (row["condition"] == "faulted")
    if trace.failure:
        assert np.abs(trace.actions).max() == pytest.approx(1, abs=1e-4)
        step_rates = np.radians(np.diff(trace.angle, prepend=0)) * 30
        expected = 0.1 * np.clip(step_rates / 1.5, -1, 1)
        np.testing.assert_allclose(trace.reward_terms["turning"], expected, atol=1e-4)
        assert trace.rewards.shape == trace.angle.shape
        assert np.linalg.norm(trace.fingertip_forces, axis=-1).max() > 0.5


def test_a_loaded_record_replays_with_its_options_and_its_policy_only(evaluation, tmp_path):
    evaluation.save(tmp_path / "episodes.csv")
    loaded = rfa.Evaluation.load(tmp_path / "episodes.csv")
    assert not rfa.replay_episode("rfa", loaded, 0, suite=SUITE, seed=3).dropped.any()
    for policy, seed in (("rfa", 4), ("healthy", 3)):
        with pytest.raises(rfa.InputError, match="replays as"):
            rfa.replay_episode(policy, loaded, 0, suite=SUITE, seed=seed)


def test_a_shadow_trial_with_a_users_fault_replays_alone(monkeypatch):
    monkeypatch.setattr(trial, "MAX_GOALS", 1)
    monkeypatch.setattr(trial, "GOAL_TIMEOUT_STEPS", 100)
    trials = rfa.evaluate("dactyl", "faulted", repeats=66, task=SAG)
    frame = trials.to_dataframe()
    assert 10 < frame["success"].sum() < 66
    for episode_id in frame.query("success").sort_values("steps")["episode_id"][-2:]:
        trace = rfa.replay_episode("dactyl", trials, episode_id)
        assert (
            trace.goals[-2:].tolist() == [0, 1]
            and len(trace.qpos) == frame["steps"][episode_id] + 1
        )
        assert trace.failure.mode == "sag" and trace.faulted[-1]
    assert trace.reward_terms["goal"][-2:].tolist() == pytest.approx([0, 0.1])
    assert trace.fingertip_forces.shape == (len(trace.qpos), 5, 3)


class Curl:
    def reset(self):
        return None

    def step(self, state, reading, goal):
        return state, np.tile(0.3 * (np.arange(20) == 3), (len(goal), 1))


@draws
def test_a_users_policy_and_fault_are_rendered_on_the_shadow_hand(tmp_path):
    play = functools.partial(rfa.dactyl.play, Curl(), seconds=0.8, task=SAG)
    healthy, faulted = play(), play(failure=rfa.Failure("sag", "FFJ2", 1.0, onset=0.4))
    np.testing.assert_array_equal(healthy.qpos[:6], faulted.qpos[:6])
    assert healthy.qpos[-1, 3] > faulted.qpos[-1, 3] + 0.5
    rfa.render({"faulted": faulted}, tmp_path / "trial.gif", size=96)
    assert Image.open(tmp_path / "trial.gif").n_frames == 11


def test_shadow_control_is_equal_alone_in_a_batch_and_in_onnx(tmp_path):
    controller = rfa.Controller.load("dactyl")
    traces = [rfa.dactyl.play(controller, "full", seconds=0.8, seed=seed) for seed in range(2)]
    rfa.save_onnx(controller, tmp_path / "dactyl.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "dactyl.onnx")
    state, flat_state = controller.reset(), np.zeros(session.get_inputs()[5].shape, "f4")
    for step in range(10):
        rows = [jax.tree.map(lambda x, i=step: x[i], (t.readings, t.goal)) for t in traces]
        state, actions = controller.step(state, *jax.tree.map(lambda *x: np.stack(x), *rows))
        np.testing.assert_allclose(actions, [t.actions[step + 1] for t in traces], atol=1e-6)
        inputs = rows[0][0]._asdict() | {"goal": rows[0][1], "state": flat_state}
        action, flat_state = session.run(None, inputs)
        np.testing.assert_allclose(action, actions[0], atol=1e-6)
