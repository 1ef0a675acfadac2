"""The suites beyond the paper: physical faults, recovery and the memory probe."""

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import assert_mean_matches_record, load_pretrained_records

import rfa
from rfa.evaluation import probe
from rfa.evaluation.suites import SUITES, plan

PHYSICAL = SUITES["physical"].task
JOINT = 3  # if_dip


class SineWave:
    """An open-loop policy that moves one joint sinusoidally."""

    def reset(self, q):
        return q, 0

    def step(self, state, q):
        initial, step = state
        return (initial, step + 1), initial + 0.25 * np.sin(step / 10) * (np.arange(16) == JOINT)


def record_sine_wave(mode=None, severity=0.75, task=PHYSICAL):
    failure = mode and rfa.Failure(mode, "if_dip", severity, side=-1, onset=1)
    return rfa.play(SineWave(), failure, seconds=5, task=task)


def get_motion_range(trace):
    return np.ptp(trace.measured[45:, JOINT])


@pytest.mark.parametrize("mode", [mode.name for mode in PHYSICAL.modes])
def test_physical_fault_starts_at_onset_and_preserves_commands(mode):
    healthy, faulted = record_sine_wave(), record_sine_wave(mode)
    np.testing.assert_array_equal(faulted.qpos[:30], healthy.qpos[:30])
    np.testing.assert_array_equal(faulted.delivered, healthy.nominal)
    assert (faulted.qpos[30] != healthy.qpos[30]).any()
    assert faulted.faulted.tolist() == [False] * 30 + [True] * 120


def test_torque_and_friction_faults_reduce_the_motion_range():
    healthy_range = get_motion_range(record_sine_wave())
    assert healthy_range > 0.4
    assert get_motion_range(record_sine_wave("torque", 1.0)) < 0.05
    for mode in ("torque", "friction"):
        assert get_motion_range(record_sine_wave(mode)) < 0.8 * healthy_range


def test_encoder_fault_offsets_the_joint_but_not_the_reading():
    trace = record_sine_wave("encoder")
    actual = trace.qpos[:, PHYSICAL.scene().joint_qpos[JOINT]]
    np.testing.assert_allclose(trace.measured[:, JOINT] - actual, -0.45 * trace.faulted, atol=1e-6)
    assert np.abs(trace.measured - record_sine_wave().measured)[87:, JOINT].mean() < 0.05


def test_backlash_frees_one_link_within_its_gap():
    scene = PHYSICAL.scene()
    backlash = np.abs(record_sine_wave("backlash").qpos[:, scene.model.jnt_qposadr[scene.play_ids]])
    assert backlash[:, JOINT].max() == pytest.approx(0.15, abs=0.015)
    assert max(backlash[:30].max(), np.delete(backlash, JOINT, axis=1).max()) < 1e-4
    with_hinges, without_hinges = record_sine_wave(), record_sine_wave(task=rfa.Task())
    assert np.abs(with_hinges.measured - without_hinges.measured).mean() < 0.002


def test_recovery_suite_ends_the_fault_and_reports_three_rates():
    frozen = rfa.Mode("frozen", rfa.stateless(lambda _, context: context.measured))
    task = rfa.Task(modes=[frozen])
    suite = rfa.Suite("all", task, (0.5,), (210, 220), window=90, margin=150, joints_at_once=16)
    fault = plan(suite, 1, 0).episode_params.fault
    assert (fault.end - fault.onset == 90).all()
    evaluation = rfa.evaluate("rfa", suite, repeats=1)
    scores = evaluation.summary()["faulted"]
    assert abs(scores["rate"]) < 10
    recorded = load_pretrained_records("recovery-4").under("faulted")
    assert_mean_matches_record(evaluation.under("faulted")["rate_before"], recorded["rate_before"])
    # The hand restarts from rest, which only the slowest recorded episodes come close to.
    assert scores["rate_after"] > np.nanquantile(recorded["rate_after"], 0.01) > 60
    assert rfa.main_table({"rfa": evaluation}).header[-1] == "deg/s after"


def test_probe_decodes_a_signal_and_is_at_chance_on_noise():
    rng = np.random.default_rng(0)

    def sample_features():
        labels, noise = rng.integers(4, size=400), rng.normal(size=(2, 400, 50))
        noise[0, :, :4] += 8 * np.eye(4)[labels]
        return jnp.array(noise), labels

    accuracy = probe.compute_probe_accuracy(sample_features(), sample_features(), 4)
    assert accuracy.tolist() == pytest.approx([100, 25], abs=7)


def test_probe_decodes_the_faulted_joint_only_after_onset():
    suite = rfa.Suite("bias", rfa.Task(modes=rfa.MODES[-1:]), onsets=(20, 30), window=31)
    result = rfa.probe_memory("rfa", suite, repeats=4)
    accuracy = result.accuracy["joint"]["memory"]
    assert (result.seconds[0], result.seconds[-1], result.chance["joint"]) == (0, 1, 6.25)
    assert accuracy[0] < 15 and accuracy[-1] > 60
