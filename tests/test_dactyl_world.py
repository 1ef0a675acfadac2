"""The Shadow Hand's scenes and every randomization, on both engines."""

import copy
import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from conftest import KEY
from scipy import stats
from scipy.spatial.transform import Rotation

from rfa.envs.hand_env import compute_terms
from rfa.envs.shadow import actuation, randomization, sensors
from rfa.envs.shadow.scene import (
    HALF_RANGES,
    OBJECTS,
    SERVO_JOINTS,
    build_spec,
    get_held_out_scene,
    scene,
    training_scene,
)
from rfa.envs.shadow.simulator import EpisodeParams, Simulator, sample_goal
from rfa.envs.shadow.terms import ACTOR_TERMS
from rfa.faults.channel import Context
from rfa.faults.injector import Fault
from rfa.physics.cpu_engine import create_batch
from rfa.physics.engines import make_engine
from rfa.physics.parameters import PhysicsParams
from rfa.physics.scene import configure_large_timestep
from rfa.physics.starts import settle_starts
from rfa.shadow_config import GROUPS

SCENE = scene()
PARTS = [
    (group, name)
    for group, kind in randomization.RandomizationParams.__annotations__.items()
    for name in kind._fields
]
# At the paper's probabilities, these rarely occur within a few steps.
FORCED_PROBABILITIES = {"push": 1.0, "dropout": 1.0}
ACTION = np.array(
    [0, -0.15, 0, 0.3, 0.3, 0, 0.2, 0.3, 0, 0.4, 0.4, 0.3, 0, 0.5, 0.5, 0, 0.4, 0, 0, -0.3], "f4"
)


@functools.partial(jax.jit, static_argnums=(0, 1))
def sample_params(groups, count=4000):
    return jax.vmap(lambda key: randomization.sample(SCENE, groups, 1, key))(
        jax.random.split(KEY, count)
    )


def select_row(tree, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)


def make_start(simulated_scene=SCENE):
    return select_row(
        settle_starts(simulated_scene, [np.random.default_rng(1)], PhysicsParams()), 0
    )


@functools.cache
def simulate_randomizations(backend):
    """Three steps with each randomization alone, then with none, then with none again."""
    none, full = select_row(sample_params(()), 0), select_row(sample_params(GROUPS), 0)
    full = full._replace(
        unmodelled=full.unmodelled._replace(**jax.tree.map(np.float32, FORCED_PROBABILITIES))
    )

    def enable_only(group, name):
        part = getattr(none, group)._replace(**{name: getattr(getattr(full, group), name)})
        return none._replace(**{group: part})

    healthy = Fault.on(np.zeros(20, bool), 0, 0)
    episode_params = [
        EpisodeParams(make_start(), x, healthy, KEY)
        for x in [*(enable_only(*p) for p in PARTS), none, none]
    ]
    episode_params = jax.tree.map(lambda *rows: np.stack(rows), *episode_params)
    # In two episodes gravity is inverted, so that the block touches the nails of a flat hand.
    pair, actions = (
        [PARTS.index(("unmodelled", "occlusion")), -1],
        np.tile(ACTION, (len(PARTS) + 2, 1)),
    )
    episode_params.start.qpos[pair], actions[pair] = [*[0] * 24, 1, 0.765, 0.11, 1, 0, 0, 0], 0
    episode_params.conditions.physics.gravity[pair, 2] = 12
    simulator = Simulator(SCENE, backend)
    state, step = (
        jax.jit(jax.vmap(simulator.reset))(episode_params),
        jax.jit(jax.vmap(simulator.step)),
    )
    readings = []
    for _ in range(3):
        state = step(episode_params, state, actions)
        readings.append(np.hstack([np.reshape(x, (len(x), -1)) for x in state.tracker.reading]))
        assert not state.diverged.any()
    return np.hstack(readings), np.array(state.physics.qpos)


def test_trial_scene_matches_benchmark():
    model = SCENE.model
    assert (model.njnt, model.nu, model.ntendon, model.npair) == (25, 20, 4, 19)
    assert (SCENE.substeps, model.opt.timestep) == (10, 0.008)
    assert model.body_mass[SCENE.object_body] == pytest.approx(421 * 0.057**3)
    assert [model.joint(i).name for i in model.actuator_trnid[:, 0]] == list(SERVO_JOINTS)
    assert get_held_out_scene().substeps == 20


@pytest.mark.parametrize("backend", ["cpu", "mjx"])
@pytest.mark.parametrize(("group", "name"), PARTS)
def test_each_randomization_has_effect(backend, group, name):
    readings, qpos = simulate_randomizations(backend)
    index, baseline_index = PARTS.index((group, name)), -1 if name == "occlusion" else -2
    assert np.abs(readings[index] - readings[baseline_index]).max() > 3e-4
    is_sensor_only = group == "observation_noise" or name in ("dropout", "occlusion")
    assert (np.abs(qpos[index] - qpos[baseline_index]).max() < 1e-5) == is_sensor_only


def test_engines_agree():
    on_c, on_mjx = simulate_randomizations("cpu")[1], simulate_randomizations("mjx")[1]
    assert np.abs(on_c - make_start().qpos).max(axis=1).min() > 0.3
    errors, movements = (np.abs(on_c - other).max(axis=1) for other in (on_mjx, make_start().qpos))
    assert np.median(errors) < 0.005
    assert (errors < movements / 10).all()  # under every randomization, one at a time


@pytest.mark.parametrize(("substeps", "solver"), [(3, "pgs"), (3, "newton"), (5, "newton")])
def test_training_scene_approximates_trial_scene(substeps, solver):
    starts = settle_starts(SCENE, np.random.default_rng(0).spawn(32), PhysicsParams(), flat=False)

    def simulate_block_positions(simulated_scene):
        batch = create_batch(simulated_scene.model, 32)
        batch.qpos[:], batch.qvel[:], batch.qacc_warmstart[:] = starts[:3]
        batch.ctrl[:] = np.float32(SCENE.hand.home) + ACTION
        batch.step(nstep=2 * simulated_scene.substeps)
        return batch.qpos[:, 24:27].copy()

    exact, approximate = (
        simulate_block_positions(SCENE),
        simulate_block_positions(training_scene("block", False, substeps, solver)),
    )
    error, move = (np.linalg.norm(exact - x, axis=1) for x in (approximate, starts.qpos[:, 24:27]))
    assert np.median(error) < np.median(move) / 4


def test_randomized_physics_matches_recompiled_model():
    state, target = make_start(), np.float32(SCENE.hand.home) + ACTION

    def step_recompiled_model(physics):
        spec = build_spec()
        spec.option.gravity += physics.gravity
        spec.option.timestep *= 1.05
        block = spec.geom("held/object")
        block.size, block.mass = block.size * physics.size, 421 * 0.057**3 * physics.mass[-1]
        for body, factor in zip(spec.bodies[:-1], physics.mass, strict=False):
            body.mass, body.inertia = body.mass * factor, body.inertia * factor
        for geom in spec.geoms:
            geom.friction[0] *= physics.friction
        for joint, damping, limits in zip(
            spec.joints, physics.damping, physics.limits, strict=False
        ):
            joint.damping[0] *= damping
            joint.range += limits
        for servo, gain in zip(spec.actuators, physics.gain, strict=True):
            servo.gainprm[0] *= gain
            servo.biasprm[1] *= gain
        data = mujoco.MjData(model := spec.compile())
        data.qpos[:], data.qvel[:], data.qacc_warmstart[:], data.ctrl[:] = *state[:3], target
        mujoco.mj_step(model, data, 10)
        return data.qpos

    @jax.jit
    def step_edited_model(physics):
        edits = randomization.compute_model_edits(SCENE, physics, 1.05)
        return make_engine(SCENE, "cpu")(state, target, jnp.zeros(30), edits)[0].qpos

    plain = step_recompiled_model(select_row(sample_params(()).physics, 0))
    for physics in (select_row(sample_params(GROUPS).physics, index) for index in range(3)):
        expected = step_recompiled_model(physics)
        assert (
            np.abs(step_edited_model(physics) - expected).max()
            < np.abs(plain - expected).max() / 30
        )


@pytest.mark.parametrize("substeps", [10, 5])
def test_randomized_inertia_fields_equal_a_recompiled_model(substeps):
    nominal, physics = (
        training_scene("block", False, substeps, "newton"),
        select_row(sample_params(GROUPS).physics, 0),
    )
    spec = build_spec()
    for body, factor in zip(spec.bodies[:-1], physics.mass, strict=False):
        body.mass, body.inertia = body.mass * factor, body.inertia * factor
    for joint, factor in zip(spec.joints, physics.damping, strict=False):
        joint.damping[0] *= factor
    if nominal.damps_by_armature:
        spec.option.timestep = 1.05 * 0.08 / substeps
        configure_large_timestep(spec, 5)
    expected, edited = spec.compile(), copy.copy(nominal.model)
    fields = "dof_invweight0 body_invweight0 tendon_invweight0 dof_M0 dof_armature".split()
    for field, index, value in randomization.compute_model_edits(nominal, physics, 1.05):
        if field in fields:
            getattr(edited, field)[index] = value
    for field in fields:
        hand = slice(nominal.object_body if field.startswith("body") else 24)
        np.testing.assert_allclose(
            getattr(edited, field)[hand], getattr(expected, field)[hand], 1e-4, err_msg=field
        )
    assert np.abs(expected.dof_invweight0 / nominal.model.dof_invweight0 - 1).max() > 0.1


def test_coupled_servos_lose_as_much_motion_to_backlash_as_in_robogym():
    """robogym's rates apply to J1 + J0, whose half range is 1.571 rad."""
    rates, index = (
        np.median(sample_params(GROUPS).unmodelled.backlash, axis=0),
        SERVO_JOINTS.index("MFJ1"),
    )
    np.testing.assert_allclose(
        rates[:, index] * HALF_RANGES[index], np.exp([1.92, 1.44]) * 1.571, 0.02
    )
    np.testing.assert_allclose(rates[:, SERVO_JOINTS.index("THJ3")], np.exp([1.25, 1.53]), 0.02)


def test_sampled_distributions_match_paper():
    physics, noise, effects = jax.device_get(sample_params(GROUPS))
    ranges = [(0.95, 1.05), (0.5, 1.5), (0.7, 1.3), (0.3, 3), (0.75, 1.5)]
    np.testing.assert_allclose([(x.min(), x.max()) for x in physics[:5]], ranges, rtol=0.005)
    assert np.median(physics.damping) == pytest.approx(0.9**0.5, rel=0.02)
    deviations = [x.std() for x in (*physics[5:], *noise[1:], effects.action_bias)]
    expected = [0.15, 0.4, 0.001, 0.003, 0.001, 0.005, 0.1, 0.02, 0.03]
    np.testing.assert_allclose(deviations, expected, rtol=0.03)
    assert effects.delayed.mean() == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(
        np.quantile(effects.push, [0, 0.5, 1]), [0.001, 0.01, 0.1], rtol=0.15
    )
    np.testing.assert_allclose(
        np.quantile(1 / effects.mean_timestep_jitter, [0, 1]), [1250, 10_000], rtol=0.01
    )
    assert effects.dropout[0] == pytest.approx(0.0177, abs=1e-4)


def test_groups_are_disabled_independently():
    jax.tree.map(
        np.testing.assert_array_equal, sample_params(GROUPS[1:]).physics, sample_params(()).physics
    )
    jax.tree.map(
        np.testing.assert_array_equal, sample_params(GROUPS[1:])[1:], sample_params(GROUPS)[1:]
    )


def apply_channel(channel, values):
    state, context, outputs = channel.init(np.zeros(1)), Context(*[np.ones(1)] * 7, KEY), []
    for value in values:
        state, out = channel.apply(state, jnp.array([value]), context._replace(low=-context.low))
        outputs.append(out[0])
    return outputs


def test_backlash_takes_up_its_slack_in_fractions_of_a_step():
    # Upwards, a move of 0.5 crosses 0.8 of the slack a step; downwards 1.6.
    outputs = apply_channel(
        actuation.backlash(jnp.array([[40.0], [20.0]])), [0.5, 0.5, 0.5, -0.5, -0.5]
    )
    np.testing.assert_allclose(outputs, [0, 0.375, 0.5, 0, -0.375], atol=1e-6)


def test_action_is_smoothed_then_delayed():
    effects = randomization.Effects(0, 0, True, 0, np.zeros((2, 1)), 0, 0, False)
    np.testing.assert_allclose(
        apply_channel(actuation.actuation(effects), [1.0, 1, 1]), [0, 0.7, 0.91], 1e-6
    )


def test_slack_estimate_matches_calibrated_hand():
    low, high = SCENE.model.actuator_ctrlrange.T
    np.testing.assert_allclose(HALF_RANGES, (high - low) / 2)
    rates = randomization.scale_coupled_rates(np.exp(randomization.LOG_BACKLASH))
    channel = actuation.actuation(randomization.Effects(0, 0, False, 0, rates, 0, 0, False))
    context = Context(*[np.ones(20)] * 7, KEY)._replace(low=low, high=high)
    state, estimate = channel.init(np.zeros(20)), actuation.Commands.create()
    for action in (ACTION, ACTION, -ACTION / 2):
        state, estimate = channel.apply(state, action, context)[0], estimate.update(action)
    np.testing.assert_allclose(estimate, estimate.with_true_values(state), atol=1e-5)
    assert np.any((np.abs(estimate.slack) > 0.1) & (np.abs(estimate.slack) < 0.9))


def test_marker_dropout_lasts_one_second():
    state, none = make_start(), select_row(sample_params(()), 0)
    track = jax.jit(functools.partial(sensors.update_tracker, SCENE))
    first = track(none, None, state, KEY)
    moved = state._replace(fingertips=state.fingertips + 0.01)
    tracker = track(
        none._replace(unmodelled=none.unmodelled._replace(dropout=np.float32(1))), first, moved, KEY
    )
    frozen_steps = 0
    while (
        np.array_equal(tracker.reading.fingertips, first.reading.fingertips) and frozen_steps < 99
    ):
        tracker, frozen_steps = track(none, tracker, moved, KEY), frozen_steps + 1
    assert frozen_steps == 13


def test_goals_are_uniform_outside_tolerance():
    orientation = Rotation.random(random_state=0)
    keys = jax.random.split(KEY, 20_000)
    goals = jax.vmap(sample_goal, (None, 0))(orientation.as_quat(scalar_first=True), keys)
    rotations = Rotation.from_quat(goals, scalar_first=True) * orientation.inv()
    excluded_mass = 0.4 - np.sin(0.4)
    assert (
        stats.kstest(
            rotations.magnitude(),
            lambda a: (a - np.sin(a) - excluded_mass) / (np.pi - excluded_mass),
        ).pvalue
        > 0.01
    )
    assert (
        rotations.magnitude().min() > 0.4
        and np.abs(rotations.as_rotvec().mean(axis=0)).max() < 0.04
    )


def test_observations_are_invariant_to_block_symmetry():
    reading, symmetries = sensors.get_exact_reading(SCENE, make_start()), Rotation.create_group("O")
    orientation, goal = (
        (x * symmetries).as_quat(scalar_first=True) for x in Rotation.random(2, random_state=0)
    )
    commands = actuation.Commands.create().update(ACTION)

    def observe(orientation, goal):
        state = SimpleNamespace(
            reading=reading._replace(orientation=orientation), goal=goal, commands=commands
        )
        return jnp.concatenate(list(compute_terms(ACTOR_TERMS, state).values()))

    observations = jax.vmap(observe)(orientation, goal)
    assert observations.shape == (24, 161)
    assert (
        np.flatnonzero(np.ptp(observations, axis=0) > 1e-4).min() == 152
    )  # the 9 values of `prism_axis` follow
    relative = (
        Rotation.from_quat(goal[0], scalar_first=True)
        * Rotation.from_quat(orientation[0], scalar_first=True).inv()
    )
    expected = (
        *reading.fingertips.ravel(),
        *reading.position,
        *relative.as_quat(True, scalar_first=True),
    )
    np.testing.assert_allclose(observations[0, :22], expected, atol=1e-5)


def test_locked_wrist_keeps_pitch_with_prism():
    locked = scene("prism", locked_wrist=True)
    assert len(OBJECTS["prism"].vertices) == locked.model.nmeshvert == 16
    assert abs(make_start(locked).qpos[1] + 0.28) < 1e-4 and abs(make_start().qpos[1] + 0.28) > 0.01
