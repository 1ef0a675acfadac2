import json

import jax
import numpy as np
import pytest
from conftest import KEY, assert_trees_equal

import rfa
from rfa.methods.stages import PretrainedModels, make_stage_agent
from rfa.physics.hand import LEAP
from rfa.policies.expansion import expand_network
from rfa.policies.model import create_model
from rfa.policies.networks import Network
from rfa.policies.policy import compose

FEATURES = np.random.default_rng(0).normal(0.5, 0.5, (12, 3, 144)).astype(np.float32)
TERMS = {"history": FEATURES[..., :96], "command_response": FEATURES[..., 96:]}


@jax.jit
def compute_actions(policy):
    carry = policy.initialize_carry((3,))
    return jax.lax.scan(lambda carry, terms: policy.step(carry, terms)[:2], carry, TERMS)[1]


@pytest.fixture(scope="module")
def pretrained():
    return PretrainedModels(None, *(rfa.Controller.load(name) for name in ("healthy", "fidr")))


@pytest.fixture(scope="module")
def controller():
    return rfa.Controller.load("rfa")


def test_composition_adds_a_fraction_of_the_headroom():
    teacher, residual = np.array([0.5, 0.5, 3.0, -0.2]), np.arctanh([0.5, -0.5, 0.9, 0.0])
    np.testing.assert_allclose(compose(teacher, residual, 1.0), [0.75, -0.25, 1, -0.2], atol=1e-6)
    np.testing.assert_allclose(compose(teacher, residual, 0.5), [0.625, 0.125, 1, -0.2], atol=1e-6)
    assert np.abs(compose(*np.random.default_rng(0).normal(0, 5, (2, 10_000)), 1.0)).max() <= 1


def test_direct_fidr_starts_as_the_teacher(env, config, pretrained):
    policy = make_stage_agent(env, KEY, "fidr", config, pretrained).policy
    assert (pretrained.teacher.policy.actor.inputs, policy.actor.inputs) == (96, 144)
    np.testing.assert_allclose(
        compute_actions(policy), compute_actions(pretrained.teacher.policy), atol=1e-4
    )


@pytest.mark.parametrize(
    ("overrides", "inputs", "recurrent"),
    [
        ({}, 144, True),
        ({"command_response": False}, 96, True),
        ({"recurrent_residual": False}, 144, False),
        ({"teacher_action": True, "warm_residual": True}, 160, True),
    ],
)
def test_new_residual_policy_equals_the_clipped_teacher(
    env, config, pretrained, overrides, inputs, recurrent
):
    policy = make_stage_agent(env, KEY, "rfa", rfa.preset(config, **overrides), pretrained).policy
    assert (policy.actor.inputs, "lstm" in policy.actor.params) == (inputs, recurrent)
    np.testing.assert_allclose(
        compute_actions(policy),
        np.clip(compute_actions(pretrained.teacher.policy), -1, 1),
        atol=1e-5,
    )


def test_pretrained_rfa_is_the_pretrained_teacher_with_a_residual(controller, pretrained):
    assert_trees_equal(controller.policy.teacher, pretrained.teacher.policy.actor)
    assert controller.policy.actor.params["head"]["kernel"].any()


def test_saved_controller_gives_identical_targets(controller, tmp_path):
    controller.save(tmp_path / "copy.npz")
    positions = LEAP.home + 0.3 * np.sin(np.arange(200)[:, None] / 9 + np.arange(16))
    controllers = controller, rfa.Controller.load(tmp_path / "copy.npz")
    states = [c.reset(positions[0]) for c in controllers]
    for q in positions:
        states, targets = zip(
            *(c.step(s, q) for c, s in zip(controllers, states, strict=True)), strict=True
        )
        np.testing.assert_array_equal(*targets)
        assert (np.clip(targets[0], controller.low, controller.high) == targets[0]).all()


def test_batched_step_matches_single_step(controller):
    q = np.random.default_rng(0).normal(LEAP.home, 0.1, (2, 3, 16))
    batched = controller.step(controller.reset(q), q)[1]
    single = controller.step(controller.reset(q[1, 2].tolist()), q[1, 2].tolist())[1]
    np.testing.assert_allclose(batched[1, 2], single, atol=1e-5)


@pytest.mark.parametrize(
    ("q", "message"),
    [
        (np.zeros(15), "shape"),
        (0.0, "shape"),
        (np.zeros((2, 16)), "reset with"),
        ([np.nan] * 16, "finite"),
    ],
)
def test_step_rejects_invalid_positions(controller, q, message):
    with pytest.raises(rfa.InputError, match=message):
        controller.step(controller.reset(LEAP.home), q)


def rewrite_arrays(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    change(arrays)
    np.savez(path, **arrays)


def set_unsupported_version(arrays):
    arrays["header"] = json.dumps(json.loads(str(arrays["header"])) | {"version": 3})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (
            lambda path: rewrite_arrays(path, lambda a: a.pop("teacher/normaliser/mean")),
            "normaliser",
        ),
        (lambda path: rewrite_arrays(path, lambda a: a["log_std"].fill(np.nan)), "finite"),
        (
            lambda path: rewrite_arrays(path, lambda a: a.update(log_std=np.array([print]))),
            "damaged",
        ),
        (lambda path: rewrite_arrays(path, set_unsupported_version), "upgrade rfa"),
    ],
)
def test_load_rejects_invalid_file(controller, tmp_path, damage, message):
    controller.save(path := tmp_path / "policy.npz")
    damage(path)
    with pytest.raises(rfa.InputError, match=message):
        rfa.Controller.load(path)


@pytest.mark.parametrize("memory", [0, 8])
def test_expand_network_preserves_the_function(memory):
    small = create_model(Network(16, memory), 5, 3, 1.0, jax.random.PRNGKey(0))
    small = small.replace(params=jax.tree.map(lambda x: x + 0.1, small.params))
    large = expand_network(small, create_model(Network(24, 12), 7, 3, 1.0, jax.random.PRNGKey(1)))
    inputs, ended = np.random.default_rng(0).normal(size=(20, 7)), np.zeros(20, bool)
    expected = small.run(small.network.initialize_carry(()), inputs[:, :5], ended)[1]
    carry, outputs, _ = large.run(large.network.initialize_carry(()), inputs, ended)
    np.testing.assert_allclose(outputs, expected, atol=1e-4)
    assert np.abs(carry[0][memory:]).min() > 0  # the added units are active


@pytest.mark.parametrize("convert", [np.asarray, jax.numpy.asarray])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "not finite"), (45.0, "not degrees")])
def test_invalid_positions_are_rejected_by_joint(controller, convert, value, message):
    q = convert(np.where(np.arange(16) == 6, value, LEAP.home))
    with pytest.raises(rfa.InputError, match=f"mf_pip, .*{message}"):
        controller.step(controller.reset(LEAP.home), q)


def test_nan_position_in_compiled_code_affects_one_step_of_one_hand(controller):
    q = np.tile(np.float32(LEAP.home), (3, 1))
    invalid, step = q.copy(), jax.jit(controller.step)
    invalid[1, 6] = np.nan
    expected = step(controller.reset(q), q)[1]
    state, target = step(jax.jit(controller.reset)(invalid), invalid)
    assert np.isnan(target).all(axis=1).tolist() == [False, True, False]
    np.testing.assert_array_equal(target[0], expected[0])
    np.testing.assert_array_equal(step(state, q)[1][1], expected[1])
