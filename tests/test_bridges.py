"""Gymnasium, ONNX and TensorBoard, each through its own library's checks."""

import json
import warnings

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.utils.env_checker import check_env
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import rfa
from rfa.cli import main

ID = "rfa.bridges.gymnasium:rfa/Rotation-v0"


def test_environment_passes_gymnasium_checks():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(gymnasium.make(ID).unwrapped)


def test_vector_environment_runs_pretrained_policy_and_resets_automatically():
    controller = rfa.Controller.load("fidr")
    settings = {"min_episode_seconds": 5, "max_episode_seconds": 5, "fault_probability": 1}
    envs = gymnasium.make_vec(ID, 8, action_scale=controller.action_scale, **settings)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    first, _ = envs.reset(seed=0)
    observation, carry, rates = first, controller.policy.initialize_carry((8,)), []
    env = envs.unwrapped.env
    names = list(env.config.actor_observations)
    offsets = np.cumsum([env.term_sizes[name] for name in names])[:-1]
    step = jax.jit(controller.policy.step)
    for _ in range(150):
        terms = dict(zip(names, np.split(observation, offsets, axis=1), strict=True))
        carry, action, _ = step(carry, terms)
        observation, _, terminated, truncated, info = envs.step(action)
        assert observation in envs.observation_space
        rates.append(info["rate"])
    assert np.mean(rates) > 40 and info["fault_active"].any()
    assert truncated.sum() >= 6 and (info["episode"]["l"][truncated] == 150).all()
    observation, reward, terminated, truncated_again, _ = envs.step(action)
    assert not (reward[truncated].any() or terminated[truncated].any() or truncated_again.any())
    assert not observation[truncated, 96:].any() and (observation != first).any(axis=1).all()
    with pytest.raises(rfa.InputError, match="shape"):
        envs.step(np.zeros(16))


def test_reset_mask_resets_only_selected_environments():
    envs = gymnasium.make_vec(ID, 3, min_episode_seconds=0.1, max_episode_seconds=0.1)
    mask, actions = np.array([True, False, False]), np.full((3, 16), 0.2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.reset(options={"reset_mask": mask})
    envs.reset(seed=0)
    for _ in range(3):
        before, _, _, truncated, _ = envs.step(actions)
    assert truncated.all()
    after, info = envs.reset(options={"reset_mask": mask})
    assert (after != before).any(axis=1).tolist() == info["_privileged"].tolist() == mask.tolist()
    # The first environment steps its new episode, while the others reset automatically.
    assert (envs.step(actions)[1] != 0).tolist() == mask.tolist()
    for options in ({"reset_mask": mask[:2]}, {"reset_mask": [0, 1, 2]}, {"fault": "lock"}):
        with pytest.raises(rfa.InputError, match=next(iter(options))):
            envs.reset(options=options)
    with pytest.raises(rfa.InputError, match="fault"):
        gymnasium.make(ID).unwrapped.reset(options={"fault": "lock"})


@pytest.mark.parametrize(
    "settings",
    [{"seed": 1}, {"envs": 4}, {"learning_rate": 0.01}, {"sampling": "cells"}, {"episode_hold": 0}],
)
def test_environment_rejects_training_settings(settings):
    for make in (gymnasium.make, gymnasium.make_vec):
        with pytest.raises(rfa.InputError, match=f"{next(iter(settings))} would have no effect"):
            make(ID, **settings)


def test_onnx_matches_the_controller_over_200_steps(tmp_path, capfd):
    main(["export", "rfa", "--out", str(tmp_path / "rfa.onnx")])
    session = onnxruntime.InferenceSession(tmp_path / "rfa.onnx")
    assert "onnxruntime" not in capfd.readouterr().err
    header = json.loads(session.get_modelmeta().custom_metadata_map["rfa"])
    assert (header["joints"], header["control_rate"]) == (list(rfa.LEAP.joints), 30)
    controller = rfa.Controller.load("rfa")

    class Exported:
        """Runs the ONNX model, and compares each step with the controller's."""

        def reset(self, q):
            return np.zeros(session.get_inputs()[1].shape, np.float32), controller.reset(q[0])

        def step(self, states, q):
            target, state = session.run(None, {"q": q[0], "state": states[0]})
            controller_state, expected = controller.step(states[1], q[0])
            np.testing.assert_allclose(target, expected, atol=1e-4)
            controller_state = controller_state._replace(
                history=controller_state.history._replace(nominal=target)
            )
            return (state, controller_state), target[None]

    trace = rfa.play(Exported(), rfa.Failure("gain", "mf_mcp"), seconds=200 / 30)
    assert trace.angle[-1] > 300


def test_tensorboard_reads_back_each_stage(tmp_path):
    board = rfa.TensorBoard(tmp_path / "logs")
    assert not list(tmp_path.iterdir())
    for stage, steps, rate in (("healthy", 8, 1.5), ("healthy", 2**33, 2.5), ("fidr", 8, 9.0)):
        board(stage, {"steps": steps, "rate": rate})
    events = EventAccumulator(str(tmp_path / "logs/healthy")).Reload().Tensors("rate")
    assert [(e.step, make_ndarray(e.tensor_proto)) for e in events] == [(8, 1.5), (2**33, 2.5)]
