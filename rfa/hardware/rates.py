"""Compute rotation rates from angles that may wrap, be sparse or have gaps."""

from typing import NamedTuple

import numpy as np

from rfa.errors import InputError

_MIN_COVERAGE = 0.8  # fraction of an interval that must have angles
_MAX_OVERHANG = 0.1  # fraction of an interval by which a segment may extend outside it
_MAX_GAP_SECONDS = 1.0  # or `_MAX_GAP_ROWS` times the median row spacing, if that is longer
_MAX_GAP_ROWS = 3
_TYPICAL_RATE = 72.0  # deg/s; rows are too sparse to unwrap if this is half a period per row
_MAX_RATE = 720.0  # deg/s; a faster step is a wrap, not a rotation
_SPAN_TOLERANCE = 1.02


class Segments(NamedTuple):
    """The pairs of consecutive rows between which the rotation is known."""

    start: np.ndarray  # seconds
    end: np.ndarray
    rate: np.ndarray  # deg/s


def find_segments(seconds: np.ndarray, degrees: np.ndarray, wrap_period: float | None) -> Segments:
    """Unwrap the angles and leave out the gaps.

    Args:
        seconds: Increasing times, shape (rows,).
        degrees: The angle at each time, shape (rows,).
        wrap_period: Degrees at which the angles wrap; 0 if they do not, None to infer it.
    """
    durations, steps = np.diff(seconds), np.diff(degrees)
    period = _infer_wrap_period(durations, degrees) if wrap_period is None else wrap_period
    if period and np.ptp(degrees) > _SPAN_TOLERANCE * period:
        raise InputError(
            f"the angles span {np.ptp(degrees):g} degrees, more than --wrap-period {period:g}"
        )
    is_known = durations <= max(_MAX_GAP_SECONDS, _MAX_GAP_ROWS * np.median(durations)) + 1e-6
    if period:
        steps = _wrap_steps(steps, period)
        # Across missing rows, the cube may have turned by more than half a period.
        is_aliased = np.quantile(np.abs(steps / durations), 0.75) * durations > 0.45 * period
        is_known &= ~(is_aliased & (durations > 1.1 * np.median(durations)))
    elif wrap_period is None:  # a tracker that counts turns can lose its count
        is_wrap = np.abs(steps) > np.maximum(180, _MAX_RATE * durations)
        steps = np.where(is_wrap, _wrap_steps(steps, 360), steps)
    return Segments(seconds[:-1][is_known], seconds[1:][is_known], (steps / durations)[is_known])


def compute_rate(segments: Segments, start: float, end: float) -> float | None:
    """Return the mean deg/s from `start` to `end` (seconds), or None if it lacks angles."""
    overlap = np.clip(segments.end, start, end) - np.clip(segments.start, start, end)
    overhang = segments.end - segments.start - overlap
    overlap *= overhang <= _MAX_OVERHANG * (end - start) + 1e-6
    if not overlap.any() or overlap.sum() < _MIN_COVERAGE * (end - start) - 1e-6:
        return None
    return float(np.average(segments.rate, weights=overlap))


def _wrap_steps(steps: np.ndarray, period: float) -> np.ndarray:
    return (steps + period / 2) % period - period / 2


def _infer_wrap_period(durations: np.ndarray, degrees: np.ndarray) -> float:
    """Return 90, 180 or 360, or 0 for cumulative angles. Raise if the rows cannot decide it."""
    span, steps, spacing = np.ptp(degrees), np.diff(degrees), np.median(durations).round(4)
    if span > _SPAN_TOLERANCE * 360:
        return 0
    # Trackers of a square outline report its angle modulo 90 or 180 degrees.
    period = next(period for period in (90, 180, 360) if span <= _SPAN_TOLERANCE * period)
    is_jump = np.abs(steps) > period / 2
    is_monotonic = (steps > -5).all() or ((steps < 5).all() and degrees[0] <= 0)
    if _TYPICAL_RATE * spacing > 180:
        if is_monotonic:
            return 0
    elif period == 360:
        return period
    elif is_jump.sum() >= 3 and not is_monotonic:
        if _TYPICAL_RATE * spacing <= period / 2:
            return period
    elif not (is_jump & (np.abs(steps) > 180 * durations)).any():
        return 360
    raise InputError(
        f"cannot tell whether the angles wrap: they span {span:g} degrees in rows {spacing:.3g} s"
        " apart. Give --wrap-period 0 if they are cumulative, or the period in degrees if the"
        " cube turns by less than half of it between rows; otherwise record more rows"
    )
