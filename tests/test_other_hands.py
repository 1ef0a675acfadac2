"""Faults and randomizations act on hands whose models lack what the LEAP Hand's has."""

import dataclasses
import functools
import re

import jax
import mujoco
import numpy as np
import pytest

import rfa
from rfa.faults.physical import PHYSICAL_MODES
from rfa.physics.engines import make_engine
from rfa.physics.parameters import PhysicsParams, compute_model_edits
from rfa.physics.starts import settle_starts

# Changes to the LEAP Hand's defaults that give it the features of published models.
NO_LIMIT = {' actuatorfrcrange="-0.2196 0.2196"': "", ' frictionloss="0.02"': ""}
MODEL_CHANGES = {
    "servo_damping": NO_LIMIT
    | {'damping="0.2"': "", 'kp="3"': 'kp="3" dampratio="1"', 'friction="0.2': 'friction="1'},
    "high_limit": {
        "-0.2196 0.2196": "-10 10",
        'frictionloss="0.02"': 'frictionloss="1e-5"',
        'friction="0.2': 'priority="1" friction="1',
        'rubber" friction="1': 'rubber" friction="0.1',
    },
    "low_damping": NO_LIMIT | {'damping="0.2" armature="0.00149376"': 'damping="0.03"'},
}
TOLERANCE = 1e-3  # rad or m; the repeated nominal trajectory differs by 0


@pytest.fixture(scope="module")
def make_hand(tmp_path_factory):
    @functools.cache
    def write_hand(name):
        text, path = rfa.LEAP.mjcf.read_text(), tmp_path_factory.mktemp(name) / "hand.xml"
        for old, new in MODEL_CHANGES[name].items():
            text, count = re.subn(re.escape(old), new, text)
            assert count == 1, old
        path.write_text(text)
        return dataclasses.replace(rfa.LEAP, mjcf=path)

    return write_hand


@functools.cache
def compute_effects(hand, backend):
    """The largest change of `qpos` that each factor of `PhysicsParams` causes alone, by name."""
    task = rfa.Task(hand)
    scene, names = task.training_scene(2, 5), PhysicsParams._fields[:-1]
    engine = make_engine(scene, backend)
    starts = settle_starts(task.scene(), np.random.default_rng(0).spawn(4), PhysicsParams())
    params_batch = [PhysicsParams(**{name: 0.1 if "offset" in name else 1.3}) for name in names]
    params_batch = jax.tree.map(
        lambda *x: np.float32(x), *params_batch, PhysicsParams(), PhysicsParams()
    )

    def simulate(state, physics_params):
        def step(state, time):
            target = np.float32(hand.home) + 0.3 * jax.numpy.sin(time / 3 + np.arange(16))
            state, _ = engine(
                state, target, np.zeros(22), compute_model_edits(scene, physics_params)
            )
            return state, state.qpos

        return jax.lax.scan(step, state, np.arange(15))[1]

    qpos = jax.jit(jax.vmap(jax.vmap(simulate, (0, None)), (None, 0)))(starts, params_batch)
    effects = np.abs(qpos[:-1] - qpos[-1]).max(axis=(1, 2, 3))
    return dict(zip((*names, "nominal"), effects, strict=True)), np.ptp(qpos[-1, 0, :, 0])


@pytest.mark.parametrize(
    ("name", "backend"), [("servo_damping", "cpu"), ("high_limit", "cpu"), ("servo_damping", "mjx")]
)
def test_every_randomization_changes_the_trajectory(make_hand, name, backend):
    effects, joint_movement = compute_effects(make_hand(name), backend)
    assert [name for name, effect in effects.items() if effect < TOLERANCE] == ["nominal"]
    assert joint_movement > 0.2  # a frictionloss of 0 would lock the joint on MJX


class SineWave:
    def reset(self, q):
        return q, 0

    def step(self, state, q):
        return (state[0], state[1] + 1), state[0] + 0.25 * np.sin(state[1] / 4) * np.eye(16)[3]


@pytest.mark.parametrize("name", ["servo_damping", "high_limit"])
def test_torque_and_friction_faults_increase_the_tracking_error(make_hand, name):
    task = rfa.Task(make_hand(name), modes=PHYSICAL_MODES[:2])

    def get_error(failure):
        trace = rfa.play(SineWave(), failure, seconds=2, task=task)
        return np.abs(trace.nominal - trace.measured)[:, 3].mean()

    for mode in ("torque", "friction"):
        assert get_error(rfa.Failure(mode, "if_dip", 0.75, onset=0)) > 1.3 * get_error(None)


@pytest.mark.parametrize("name", ["servo_damping", "high_limit"])
@pytest.mark.parametrize("friction", [0.15, 0.6, 2.0])
def test_palm_contacts_have_the_object_friction(make_hand, name, friction):
    scene = rfa.Task(make_hand(name), rfa.Object(friction=friction)).scene()
    data = mujoco.MjData(scene.model)
    data.qpos[:] = settle_starts(scene, [np.random.default_rng(0)], PhysicsParams()).qpos[0]
    mujoco.mj_forward(scene.model, data)
    geoms = data.contact.geom
    on_links = (geoms == scene.object_geom).any(1) & ~np.isin(geoms, scene.tip_geoms).any(1)
    assert set(data.contact.friction[on_links, 0]) == {friction}


def test_default_training_scene_is_stable_with_low_damping(make_hand):
    task, config = rfa.Task(make_hand("low_damping")), rfa.preset()
    scene = task.training_scene(config.substeps, config.solver_iterations)
    assert scene.substeps > 1 == rfa.Task().training_scene(1, config.solver_iterations).substeps
    for qpos in settle_starts(
        task.scene(), np.random.default_rng(5).spawn(16), PhysicsParams()
    ).qpos:
        data = mujoco.MjData(scene.model)
        data.qpos[:], data.ctrl[:] = qpos, qpos[:16]
        mujoco.mj_step(scene.model, data, 90 * scene.substeps)
        assert np.linalg.norm(data.qpos[16:19] - scene.object_rest) < 0.07


def test_fault_on_a_missing_part_is_rejected_by_name():
    with pytest.raises(rfa.InputError, match=r"'backlash' sets play, .*needs_play"):
        rfa.Task(modes=[PHYSICAL_MODES[2]._replace(needs_play=False)])


@pytest.mark.parametrize("degrees", [46, 5])
def test_home_pose_in_degrees_is_rejected(degrees):
    with pytest.raises(rfa.InputError, match=f"home is {degrees} for joint if_mcp.* not degrees"):
        rfa.Task(dataclasses.replace(rfa.LEAP, home=[degrees] + [0] * 15))


def test_editing_the_mjcf_changes_the_simulation_of_the_same_hand(tmp_path):
    text, path = rfa.LEAP.mjcf.read_text(), tmp_path / "hand.xml"
    path.write_text(text)
    hand = dataclasses.replace(rfa.LEAP, mjcf=path)

    def get_error():
        trace = rfa.play(SineWave(), seconds=2, task=rfa.Task(hand))
        return np.abs(trace.nominal - trace.measured)[:, 3].mean()

    original_error = get_error()
    assert get_error() == original_error
    path.write_text(text.replace('kp="3"', 'kp="0.3"'))
    assert get_error() > 1.3 * original_error
