"""Standard deviations over training seeds, and intervals for differences between policies."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy import stats

from rfa.evaluation.scores import Evaluation, succeeded
from rfa.tables import MISSING, format_number


def format_mean_std(values: Iterable[float | None], digits: int = 1) -> str:
    """The mean, and the standard deviation if there are several."""
    finite_values = [value for value in values if value is not None and np.isfinite(value)]
    if len(finite_values) < 2:
        return format_number(finite_values[0], digits) if finite_values else MISSING
    return f"{np.mean(finite_values):.{digits}f} ± {np.std(finite_values, ddof=1):.{digits}f}"


def interval(samples: np.ndarray) -> tuple[float, float] | None:
    """Student's 95% interval for the mean."""
    if len(samples) < 2:
        return None
    half_width = stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples)
    return samples.mean() - half_width, samples.mean() + half_width


def compute_paired_differences(
    first: Mapping[int, Evaluation], second: Mapping[int, Evaluation]
) -> np.ndarray:
    """Return `first`'s faulted success minus `second`'s in percent, shape (seeds, episodes).

    A seed's policies share their teacher, and all policies are scored on the same episodes.
    """
    differences = [
        np.subtract(*(100 * succeeded(side[seed].under("faulted")) for side in (first, second)))
        for seed in first
        if seed in second
    ]
    return np.array(differences, float)
