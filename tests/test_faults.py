import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import KEY

from rfa.faults.channel import Channel, Context, chain, stateless
from rfa.faults.injector import NEVER, Fault, Injector
from rfa.faults.modes import MODES, Mode

NAMES = [mode.name for mode in MODES]
LOW, HIGH = np.full(3, -1.0, np.float32), np.full(3, 3.0, np.float32)  # three joints, not sixteen
STEPS, ONSET = 450, 20
NOMINAL = (1 + 1.9 * np.sin(np.arange(STEPS)[:, None] / [7.0, 5.0, 3.0])).astype(np.float32)
MEASURED = NOMINAL / 2
INITIAL_TARGET = np.array([0.1, 0.2, 0.3], np.float32)


@functools.partial(jax.jit, static_argnums=1)
def deliver_targets(fault, modes=MODES):
    injector = Injector(modes, LOW, HIGH)

    def step(state, inputs):
        state = injector.apply(state, *inputs, fault, jax.random.fold_in(KEY, state.step))
        return state, state.delivered

    return jax.lax.scan(step, injector.init(jnp.array(INITIAL_TARGET)), (NOMINAL, MEASURED))[1]


def apply_fault(name, severity, side=1, onset=ONSET, end=NEVER, joints=(False, True, False)):
    fault = Fault.on(np.array(joints), NAMES.index(name), severity, side, onset, end)
    return np.array(deliver_targets(fault))


@pytest.mark.parametrize("name", NAMES)
def test_fault_acts_only_on_its_joint_between_onset_and_end(name):
    delivered = apply_fault(name, 0.75, end=100)
    assert (delivered[ONSET:100, 1] != NOMINAL[ONSET:100, 1]).any()
    delivered[ONSET:100, 1] = NOMINAL[ONSET:100, 1]
    np.testing.assert_array_equal(delivered, NOMINAL)


@pytest.mark.parametrize("name", NAMES)
def test_severity_zero_is_healthy(name):
    np.testing.assert_array_equal(apply_fault(name, 0.0), NOMINAL)


@pytest.mark.parametrize(("severity", "steps"), [(0.25, 100), (0.5, 200), (0.75, 300)])
def test_lock_holds_the_position_measured_at_onset(severity, steps):
    delivered = apply_fault("lock", severity)[:, 1]
    np.testing.assert_array_equal(delivered[ONSET : ONSET + steps], MEASURED[ONSET, 1])
    np.testing.assert_array_equal(delivered[ONSET + steps :], NOMINAL[ONSET + steps :, 1])


@pytest.mark.parametrize(("side", "low", "high"), [(1, 2.0, 3.0), (-1, -1.0, 0.0)])
def test_range_fault_clips_to_a_quarter_of_the_range(side, low, high):
    expected = np.clip(NOMINAL[ONSET:, 1], low, high)
    np.testing.assert_allclose(apply_fault("range", 0.75, side)[ONSET:, 1], expected)


def test_dropout_repeats_the_last_delivered_target_at_its_rate():
    delivered = apply_fault("dropout", 0.75, joints=(True, True, True))
    held = delivered[ONSET:] == delivered[ONSET - 1 : -1]
    assert (held | (delivered[ONSET:] == NOMINAL[ONSET:])).all()
    assert held.mean() == pytest.approx(0.75, abs=0.04)
    assert (held[:, 0] != held[:, 1]).any()


def test_gain_fault_moves_a_fraction_from_the_last_delivered_target():
    expected = NOMINAL[:, 1].copy()
    for step in range(ONSET, STEPS):
        expected[step] = expected[step - 1] + 0.25 * (NOMINAL[step, 1] - expected[step - 1])
    np.testing.assert_allclose(apply_fault("gain", 0.75)[:, 1], expected, atol=1e-5)


@pytest.mark.parametrize(("severity", "lag"), [(0.25, 3), (0.5, 6), (0.75, 9), (1.0, 12)])
def test_delay_delivers_past_targets_padded_with_the_initial_target(severity, lag):
    expected = np.r_[np.full(lag, INITIAL_TARGET[1]), NOMINAL[:-lag, 1]]
    np.testing.assert_array_equal(apply_fault("delay", severity, onset=0)[:, 1], expected)
    np.testing.assert_array_equal(apply_fault("delay", severity)[ONSET:, 1], expected[ONSET:])


@pytest.mark.parametrize("side", [1, -1])
def test_bias_is_constant_and_stays_in_range(side):
    expected = np.clip(NOMINAL[ONSET:, 1] + side * 1.0, -1, 3)
    np.testing.assert_allclose(apply_fault("bias", 0.5, side)[ONSET:, 1], expected, atol=1e-6)


def test_each_joint_has_an_independent_fault():
    modes, onsets = np.array([0, 4, 5]), np.array([5, 10, 15])
    combined = np.array(deliver_targets(Fault.on(np.ones(3, bool), modes, 0.5, 1, onsets)))
    for joint in range(3):
        single = apply_fault(
            NAMES[modes[joint]], 0.5, onset=onsets[joint], joints=np.arange(3) == joint
        )
        np.testing.assert_array_equal(combined[:, joint], single[:, joint])


def test_chain_returns_a_channel():
    double = stateless(lambda target, _: 2 * target)
    previous = Channel(lambda first: first, lambda state, target, _: (target, state))
    chained = chain(double, chain(previous))
    context = Context(*[None] * 7, key=KEY)
    state, first = chained.apply(chained.init(5.0), 1.0, context)
    assert (first, chained.apply(state, 9.0, context)[1]) == (5.0, 2.0)


def test_custom_mode_is_masked_by_joint_and_onset():
    modes = (Mode("reversed", stateless(lambda target, _: -target)),)
    expected = NOMINAL.copy()
    expected[ONSET:, 0] *= -1
    delivered = deliver_targets(Fault.on(np.arange(3) == 0, 0, 1.0, onset=ONSET), modes)
    np.testing.assert_array_equal(delivered, expected)
