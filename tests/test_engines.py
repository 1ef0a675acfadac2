"""Both engines, compared with each other and with recompiled models."""

import contextlib
import copy
import functools
import itertools
import re

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from conftest import KEY

import rfa
from rfa.evaluation.simulation import simulate
from rfa.evaluation.suites import Suite, plan
from rfa.physics import mjx_patches
from rfa.physics.engines import make_engine
from rfa.physics.hand import LEAP
from rfa.physics.objects import CUBE
from rfa.physics.parameters import PhysicsParams, compute_model_edits
from rfa.physics.rotations import compute_rotation_vector
from rfa.physics.scene import (
    Scene,
    build_spec,
    configure_large_timestep,
    get_benchmark_scene,
    training_scene,
)
from rfa.physics.state import Edit

SCENE = get_benchmark_scene()
TRAINING_SCENE = training_scene(LEAP, CUBE, False, 1, 3)
BATCH_SIZE = 128  # from this batch size, MJX can deadlock on a small CPU
CHANGES = {
    "friction": 0.4,
    "fingertip_friction": 0.5,
    "mass": 3.0,
    "size": 1.1,
    "gain": 0.4,
    "damping": 2.0,
    "torque": 0.5,
    "joint_friction": 4.0,
    "encoder_offset": 0.1,
}
both_engines = pytest.mark.parametrize("backend", ["cpu", "mjx"])


@pytest.fixture(scope="module")
def grasps():
    """States and delivered targets from the pretrained policy's own episodes, under faults."""
    suite = Suite("grasps", onsets=(5, 10), stride=9)
    episode_params = plan(suite, 4, 1).episode_params
    frames = simulate(rfa.Controller.load("rfa"), suite.task, episode_params, "cpu")
    simulations = [simulation for *_, simulation in itertools.islice(frames, 70, 73)]
    return jax.device_get(
        (simulations[0].physics, [simulation.injector.delivered for simulation in simulations[1:]])
    )


@functools.cache
def get_step_function(backend, scene=SCENE):
    engine, force = make_engine(scene, backend), jnp.zeros(scene.model.nv)

    def step(state, ctrl, physics_params):
        return engine(state, ctrl, force, compute_model_edits(scene, physics_params))

    return jax.jit(jax.vmap(step, (0, 0, None)))


def simulate_steps(backend, grasps, scene=SCENE, **changes):
    state, targets = grasps
    physics_params = jax.tree.map(np.float32, PhysicsParams(**changes))
    for target in targets:
        state, diverged = get_step_function(backend, scene)(state, target, physics_params)
        assert diverged.shape == (BATCH_SIZE,) and not diverged.any()
    return np.array(state.qpos)


def simulate_recompiled(grasps, name=None, value=1.0):
    """The same steps, by plain `mj_step`, on a model whose source was edited."""
    spec = build_spec(LEAP)
    cube = spec.geom("held/object")
    cube.friction[0] *= value if name == "friction" else 1
    cube.mass *= value if name == "mass" else 1
    cube.size *= value if name == "size" else 1
    for tip in LEAP.fingertips:
        spec.geom(tip).friction[0] *= value if name == "fingertip_friction" else 1
    for joint, servo in zip(map(spec.joint, LEAP.joints), spec.actuators, strict=True):
        joint.damping[0] *= value if name == "damping" else 1
        joint.frictionloss *= value if name == "joint_friction" else 1
        joint.actfrcrange *= value if name == "torque" else 1
        servo.set_to_position(kp=3 * value if name == "gain" else 3)
        servo.biasprm[0] = -3 * value if name == "encoder_offset" else 0
        servo.ctrlrange, servo.inheritrange = joint.range, 0
    model, (state, targets), result = spec.compile(), grasps, []
    data = mujoco.MjData(model)
    for index in range(BATCH_SIZE):
        data.qpos[:], data.qvel[:], data.qacc_warmstart[:] = (x[index] for x in state[:3])
        for target in targets:
            data.ctrl[:] = target[index]
            mujoco.mj_step(model, data, 4)
        result.append(data.qpos.copy())
    return np.array(result)


def compute_distance(first, second, quantile=0.5):
    return np.quantile(np.abs(first - second).max(axis=1), quantile)


@pytest.mark.parametrize("name", CHANGES)
def test_physics_params_on_the_c_engine_equal_a_recompiled_model(grasps, name):
    expected = simulate_recompiled(grasps, name, CHANGES[name])
    edited = simulate_steps("cpu", grasps, **{name: CHANGES[name]})
    assert compute_distance(edited, expected) < 1e-5
    # In a few hard grasps the solver's five iterations magnify the state's float32 rounding.
    assert (
        compute_distance(edited, expected, 0.9)
        < compute_distance(simulate_recompiled(grasps), expected, 0.9) / 50
    )


@pytest.fixture(scope="module")
def nominal_on_mjx(grasps):
    return simulate_steps("mjx", grasps)


@pytest.mark.parametrize("name", CHANGES)
def test_physics_params_on_mjx_match_a_recompiled_model(grasps, nominal_on_mjx, name):
    expected = simulate_recompiled(grasps, name, CHANGES[name]) - simulate_recompiled(grasps)
    effect = simulate_steps("mjx", grasps, **{name: CHANGES[name]}) - nominal_on_mjx
    is_large = np.abs(expected) > np.quantile(np.abs(expected), 0.97)
    assert np.median(effect[is_large] / expected[is_large]) == pytest.approx(1, abs=0.1)


def test_short_trajectories_agree(grasps, nominal_on_mjx):
    on_c, on_mjx = simulate_steps("cpu", grasps), nominal_on_mjx
    assert compute_distance(on_c, grasps[0].qpos) > 0.05
    assert compute_distance(on_c, on_mjx) < 8e-4
    assert compute_distance(on_c[:, 16:19], on_mjx[:, 16:19], 0.9) < 8e-4


def test_mjx_without_the_box_correction_exceeds_that_bound(grasps, monkeypatch):
    monkeypatch.setattr(mjx_patches, "correct_box_contacts", contextlib.nullcontext)
    uncorrected = simulate_steps("mjx", grasps, copy.copy(SCENE))  # a copy is traced again
    assert compute_distance(simulate_steps("cpu", grasps), uncorrected) > 8e-4


@both_engines
@pytest.mark.parametrize("field", ["dof_dampng", "opt.gravty"])
def test_edit_of_an_unknown_field_raises(grasps, backend, field):
    state = jax.tree.map(lambda x: x[0], grasps[0])
    with pytest.raises(AttributeError, match=field.split(".")[-1]):
        make_engine(SCENE, backend)(state, np.zeros(16), np.zeros(22), [Edit(field, 0, 1.0)])


def test_damping_in_the_training_scene_equals_a_recompiled_model(grasps):
    spec = build_spec(LEAP, substeps=1)
    for joint in LEAP.joints:
        spec.joint(joint).damping[0] *= 0.5
    configure_large_timestep(spec, 3)
    expected = simulate_steps("cpu", grasps, Scene(LEAP, CUBE, spec))
    assert (
        compute_distance(simulate_steps("cpu", grasps, TRAINING_SCENE, damping=0.5), expected)
        < 1e-5
    )
    assert compute_distance(simulate_steps("cpu", grasps, TRAINING_SCENE), expected) > 1e-2


def test_trained_policy_rotates_the_cube_equally_on_both_engines(grasps):
    controller, physics_params = (
        rfa.Controller.load("rfa"),
        jax.tree.map(np.float32, PhysicsParams()),
    )

    def compute_mean_angle(backend):
        state, angle = grasps[0], 0
        controller_state = controller.reset(state.qpos[:, :16])
        for _ in range(12):
            controller_state, target = controller.step(controller_state, state.qpos[:, :16])
            before, (state, _) = (
                state,
                jax.device_get(get_step_function(backend)(state, target, physics_params)),
            )
            angle += jax.vmap(compute_rotation_vector)(before.qpos[:, 19:], state.qpos[:, 19:])[
                :, 2
            ]
        return np.degrees(angle.mean())

    on_c = compute_mean_angle("cpu")
    assert on_c > 30
    assert compute_mean_angle("mjx") == pytest.approx(on_c, rel=0.1)


def test_training_scene_approximates_the_benchmark_scene(grasps):
    approximate = simulate_steps("cpu", grasps, TRAINING_SCENE)
    assert compute_distance(simulate_steps("cpu", grasps)[:, 16:19], approximate[:, 16:19]) < 0.002


@both_engines
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e30])
def test_divergence_is_flagged_and_affects_one_environment(grasps, backend, invalid_value, capfd):
    state, (target, _) = grasps
    physics_params = jax.tree.map(np.float32, PhysicsParams())
    qvel = state.qvel.copy()
    qvel[3, 17] = invalid_value
    clean, _ = get_step_function(backend)(state, target, physics_params)
    result, diverged = get_step_function(backend)(state._replace(qvel=qvel), target, physics_params)
    assert np.flatnonzero(diverged).tolist() == [3]
    assert all(np.isfinite(field).all() for field in result)
    np.testing.assert_allclose(np.delete(result.qpos, 3, 0), np.delete(clean.qpos, 3, 0), atol=1e-3)
    assert not get_step_function(backend)(state, target, physics_params)[1].any()
    assert capfd.readouterr().out == ""


def test_every_mjx_product_has_the_highest_precision(grasps):
    state, (target, _) = grasps
    text = (
        get_step_function("mjx")
        .lower(state, target, jax.tree.map(np.float32, PhysicsParams()))
        .as_text()
    )
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 20
    assert [p for p in products if "precision = [HIGHEST, HIGHEST]" not in p] == []


@pytest.mark.parametrize(("scene", "max_missed_fraction"), [(SCENE, 0), (TRAINING_SCENE, 0.02)])
def test_mjx_contact_limits_cover_real_grasps(grasps, scene, max_missed_fraction):
    from mujoco.mjx._src.collision_driver import geom_pairs

    model, data = scene.model, mujoco.MjData(scene.model)
    pairs = np.array([pair[:2] for pair in geom_pairs(model)])
    contact_count = missed_count = 0
    for qpos in grasps[0].qpos:
        data.qpos[:] = qpos
        mujoco.mj_forward(model, data)
        pose = type(
            "Pose", (), {"geom_xpos": data.geom_xpos, "geom_xmat": data.geom_xmat.reshape(-1, 3, 3)}
        )
        distances = np.linalg.norm(np.subtract(*data.geom_xpos[pairs.T]), axis=1)
        ranked = pairs[np.argsort(distances - mjx_patches.PairRadii(model, pose)[pairs.T][0])]
        kept = set(map(frozenset, ranked[: int(model.numeric("max_geom_pairs").data[0])]))
        contacts = set(map(frozenset, data.contact.geom))
        contact_count += len(contacts)
        missed_count += len(contacts - kept)
        assert data.ncon <= model.numeric("max_contact_points").data[0]
    assert contact_count > 3 * BATCH_SIZE
    assert missed_count <= max_missed_fraction * contact_count


def test_push_accelerates_the_cube_by_force_over_mass(env):
    state = jax.jit(env.reset_episode)(env.init_curriculum(0), KEY).simulation.physics
    state = state._replace(qpos=state.qpos.at[18].set(1.0), qvel=0 * state.qvel)
    force = jnp.zeros(22).at[16].set(0.108)
    result, _ = make_engine(SCENE, "cpu")(state, state.qpos[:16], force, [])
    assert result.qvel[16] == pytest.approx(1 / 30)
