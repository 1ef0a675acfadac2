import jax
import numpy as np
import pytest
from conftest import KEY

from rfa.config import Faults
from rfa.faults.injector import HEALTHY
from rfa.faults.sampler import Sampler
from rfa.physics.hand import LEAP

TRIAL_COUNT = 10_000  # enough that a moving average does not depend on its initial value


def make_sampler(**settings):
    return Sampler(Faults(**settings), 6, LEAP.finger_of)


def make_counts(sampler, success):
    """`success` broadcasts against (mode, joint, side, band)."""
    success = np.broadcast_to(success, sampler.shape).ravel()
    return np.c_[np.full(sampler.cells, TRIAL_COUNT), TRIAL_COUNT * success]


def sample_faults(sampler, state):
    fault, _ = jax.jit(jax.vmap(sampler.sample, (None, 0)))(state, jax.random.split(KEY, 8000))
    return jax.device_get(fault)


def test_weights_follow_difficulty_averaged_over_fingers():
    sampler, success = make_sampler(), np.ones((6, 16, 1, 1))
    success[1, :4] = 0.2  # range, on one finger of four: difficulty 0.2
    success[5] = 0.4  # bias, on all: 0.6
    state = sampler.update(sampler.init(), make_counts(sampler, success), 500)
    difficulty = np.array([0, 0.2, 0, 0, 0, 0.6]) + 0.01
    np.testing.assert_allclose(sampler.get_mode_weights(state), difficulty / difficulty.sum(), 1e-4)


def test_weights_refresh_every_500_control_steps():
    sampler = make_sampler()
    counts = make_counts(sampler, np.linspace(0, 1, 6)[:, None, None, None])
    update, state, refreshed = jax.jit(sampler.update), sampler.init(), []
    for iteration in range(1, 126):
        state = update(state, counts, 16)
        refreshed += [16 * iteration] * (not state.counts.any())
    assert refreshed == [512, 1008, 1504, 2000]


@pytest.mark.parametrize(
    ("sampling", "success"), [("adaptive", 1), ("cells", 1), ("stationary", 0)]
)
def test_weights_stay_uniform_with_full_success_or_stationary_sampling(sampling, success):
    sampler, outcome = make_sampler(sampling=sampling), np.ones((6, 1, 1, 1))
    outcome[0] = success
    state = sampler.update(sampler.init(), make_counts(sampler, outcome), 500)
    np.testing.assert_allclose(state.weights, 1 / sampler.cells, 1e-4)


def test_updated_weights_change_only_the_mode_distribution():
    sampler, success = make_sampler(fault_probability=0.8), np.ones((6, 16, 1, 1))
    success[2, :4] = 0
    updated = sampler.update(sampler.init(), make_counts(sampler, success), 500)
    for state, fraction in ((sampler.init(), 1 / 6), (updated, 0.26 / 0.31)):
        fault = sample_faults(sampler, state)
        is_faulted = fault.mode != HEALTHY
        assert (fault.mode[is_faulted] == 2).mean() == pytest.approx(fraction, abs=0.02)
        assert is_faulted.sum(axis=1).max() == 1
        np.testing.assert_allclose(is_faulted.mean(axis=0), 0.8 / 16, atol=0.012)
        quantiles = np.quantile(fault.severity[is_faulted], [0, 0.5, 1])
        np.testing.assert_allclose(quantiles, [0.1, 0.5, 0.9], atol=0.02)
        assert abs(fault.side[is_faulted].mean()) < 0.05
        assert fault.onset[is_faulted].mean() == pytest.approx(82, abs=2)


def test_cell_sampling_favors_the_failing_cell():
    sampler, success = make_sampler(sampling="cells", fault_probability=1), np.ones((6, 16, 2, 4))
    success[1, 3, 1, 3] = 0
    state = sampler.update(sampler.init(), make_counts(sampler, success), 500)
    assert state.weights.max() / state.weights.min() == pytest.approx(11, 1e-3)
    fault, _ = sampler.sample(state._replace(weights=1.0 * (success.ravel() == 0)), KEY)
    assert (fault.mode[3], fault.side[3]) == (1, 1)
    assert 0.7 <= fault.severity[3] <= 0.9


def test_second_fault_probability_sets_the_fraction_with_two_faults():
    sampler = make_sampler(fault_probability=1.0, second_fault_probability=0.5)
    faults = (sample_faults(sampler, sampler.init()).mode != HEALTHY).sum(axis=1)
    assert (faults == 2).mean() == pytest.approx(0.5 * 15 / 16, abs=0.02)


def test_only_ended_trials_are_counted():
    ended, succeeded = np.array([[1, 1], [0, 1]], bool), np.array([[1, 0], [1, 1]], bool)
    counts = make_sampler().count(np.array([[4, 4], [4, 9]]), ended, succeeded)
    assert (counts[4].tolist(), counts[9].tolist(), counts.sum()) == ([2, 1], [1, 1], 5)
