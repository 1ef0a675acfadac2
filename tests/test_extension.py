"""A user's own fault, object, axis and hand."""

import dataclasses
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from conftest import EXPERIMENTS, KEY

import rfa
from rfa.envs import start_pool
from rfa.envs.hand_env import compute_rewards
from rfa.physics.engines import make_engine
from rfa.physics.parameters import PhysicsParams
from rfa.physics.starts import settle_starts
from rfa.training.runner import read_metrics

PYRAMID = "v 0 0 0\nv 10 0 0\nv 0 10 0\nv 10 10 0\nv 5 5 8\n" + "".join(
    f"f {face}\n" for face in ("1 3 2", "2 3 4", "1 2 5", "2 4 5", "4 3 5", "3 1 5")
)


def make_sag_mode(gain):
    return rfa.Mode("sag", rfa.stateless(lambda x, c: x + gain * c.severity * (c.low - x)))


@pytest.fixture(scope="module")
def shadow():
    return runpy.run_path(str(EXPERIMENTS / "shadow_hand.py"))["TASK"]


def test_custom_mode_on_a_custom_hand_is_trained_sampled_and_scored(
    shadow, config, tmp_path, monkeypatch
):
    monkeypatch.setattr(start_pool, "SIZE", 32)
    task = dataclasses.replace(shadow, modes=[make_sag_mode(0.5), rfa.MODES[0]])
    teacher = EXPERIMENTS / "results/shadow"
    scale = rfa.Controller.load(teacher).action_scale
    config = rfa.preset(config, substeps=2, action_scale=scale, reference_weight=0)
    policy = rfa.train_stage("rfa", config, tmp_path, teacher, task=task)
    assert policy.policy.actor.inputs == 9 * 24
    assert read_metrics(tmp_path)[-1]["weight_sag"] == pytest.approx(0.5)
    scores = rfa.evaluate(policy, rfa.Suite("sample", task, window=150, stride=7), repeats=1)
    assert [row[1] for row in rfa.mode_table({"rfa": scores}).rows] == ["sag", "lock"]
    assert scores.summary()["healthy"]["rate"] > 20

    for other in (
        {"modes": [make_sag_mode(0.6), rfa.MODES[0]]},
        {"axis": (1, 0, 0)},
        {"object": rfa.Object()},
    ):
        with pytest.raises(rfa.InputError, match=f"another configuration: {next(iter(other))}"):
            rfa.train_stage(
                "rfa", config, tmp_path, teacher, task=dataclasses.replace(task, **other)
            )
    with pytest.raises(rfa.InputError, match=r"drives 24 joints .* this hand has 16"):
        rfa.evaluate(policy)


@pytest.mark.parametrize(
    ("settings", "inertia"),
    [
        ({"width": 0.06}, 0.06**2 / 6),
        ({"shape": "sphere"}, 0.4 * 0.035**2),
        ({"shape": "cylinder", "height": 0.05}, 0.035**2 / 2),
        ({"shape": "prism", "sides": 6, "height": 0.04}, 5 / 12 * 0.035**2),
        ({"shape": "mesh", "mesh": "pyramid.obj"}, 0.07**2 / 10),
    ],
)
def test_object_has_the_inertia_of_its_shape_and_settles(settings, inertia, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyramid.obj").write_text(PYRAMID)
    scene = rfa.Task(object=rfa.Object(mass=0.2, **settings)).scene()
    assert scene.model.body_inertia[-1].max() == pytest.approx(0.2 * inertia, rel=1e-3)
    start = settle_starts(scene, np.random.default_rng(0).spawn(16), PhysicsParams())
    assert np.median(np.abs(start.qvel[:, 16:19])) < 0.01


def test_mesh_is_never_resized():
    task = rfa.Task(object=rfa.Object("prism"))
    env = rfa.make_env(backend="cpu", task=task)
    physics_params = jax.jit(env.reset)(KEY).episode.episode_params.physics_params
    assert physics_params.size == 1 and physics_params.mass != 1
    with pytest.raises(rfa.InputError, match="cannot resize"):
        rfa.evaluate("rfa", "small", task=task)


def test_rate_and_reward_use_the_task_axis(config):
    down = rfa.Task(axis=(0, 0, -2))
    rates = [rfa.evaluate("rfa", "smoke", 1, task=task).episodes["rate"] for task in (None, down)]
    assert rates[0].mean() > 20
    np.testing.assert_allclose(rates[1], -rates[0], atol=0.02)

    env = rfa.make_env(backend="cpu", task=rfa.Task(axis=(1, 0, 0)))
    episode = jax.jit(env.reset)(KEY).episode
    simulation = episode.simulation._replace(rotation_vector=np.array([0.75, 0, 2]) / 30)
    state = env.dynamics.get_state(episode._replace(simulation=simulation))
    rewards = compute_rewards(env.config.reward_terms, state)
    expected = 0.1 * 0.75 / config.max_rate, 0.1 * -0.06  # the weights include a scale of 0.1
    assert (rewards["turning"], rewards["tilt"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('<position class="leap" name="mf_pip"', '<motor name="mf_pip"', "'mf_pip' is no position"),
        ('<position class="leap" name="mf_pip" joint="mf_pip"/>', "", "'mf_pip' needs one servo"),
        ("<asset>", '<asset><mesh file="knuckle.stl"/>', "knuckle.stl"),
        ('name="th_tip"', 'name="thumb"', "unknown geom 'th_tip'"),
        ("th_ipl", "th_end", "unknown joint 'th_ipl'"),
        ("</mujoco>", "", "XML"),
    ],
)
def test_invalid_hand_is_rejected_by_name(old, new, message, tmp_path):
    text = rfa.LEAP.mjcf.read_text().replace(old, new)
    if "knuckle" in new:
        text = text.replace('name="if_tip"', 'name="if_tip" type="mesh" mesh="knuckle"')
    (tmp_path / "hand.xml").write_text(text)
    with pytest.raises(rfa.InputError, match=message):
        rfa.Task(dataclasses.replace(rfa.LEAP, mjcf=tmp_path / "hand.xml"))


def test_shape_pair_without_an_mjx_collider_is_rejected_by_name():
    scene = rfa.Task(object=rfa.Object("cylinder")).scene()
    with pytest.raises(rfa.InputError, match="the cylinder 'held/object' and the box 'leap_mount'"):
        make_engine(scene, "mjx")


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: rfa.Object("egg"), "choose from cube"),
        (lambda: rfa.Object(width=7), "width"),
        (lambda: rfa.Object(height=0.1), "only a cylinder"),
        (lambda: rfa.Task(object=rfa.Object("mesh", mesh="none.obj")), "none.obj"),
        (lambda: rfa.Task(axis=(0, 0, 0)), "axis"),
        (lambda: rfa.Task(modes=[make_sag_mode(1), make_sag_mode(2)]), "two modes"),
        (
            lambda: rfa.Task(modes=[make_sag_mode(1)._replace(name="=SUM(A1)")]),
            "start with a letter",
        ),
        (lambda: dataclasses.replace(rfa.LEAP, home=[0] * 15), "home must be 16"),
        (lambda: rfa.evaluate(print), "needs reset"),
    ],
)
def test_invalid_argument_is_rejected(create, message):
    with pytest.raises(rfa.InputError, match=message):
        create()
