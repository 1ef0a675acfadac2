"""Summarize a trial, with one table row per interval."""

from pathlib import Path

import numpy as np
import pandas as pd

from rfa.errors import InputError
from rfa.hardware.angles import (
    AngleFormat,
    AngleSeries,
    parse_clock_times,
    parse_timestamps,
    read_angles,
)
from rfa.hardware.leap import JOINTS
from rfa.hardware.log import read_log
from rfa.hardware.rates import compute_rate, find_segments
from rfa.settings import require_number
from rfa.tables import Table, format_number


def report(
    log: str | Path,
    angles: str | Path | None = None,
    offset: float | str | None = None,
    *,
    time_column: str | int | None = None,
    angle_column: str | int | None = None,
    time_unit: str | None = None,
    angle_unit: str | None = None,
    wrap_period: float | None = None,
    decimal: str | None = None,
) -> Table:
    """Return each interval's command response in rad and, with `angles`, its rate in deg/s.

    The arguments after `angles` describe that file. One that is None is read from the file.

    Args:
        log: The CSV file that `deploy` wrote.
        angles: A CSV file of the cube's angle over time.
        offset: The time in `angles` at which the trial began: seconds (default: 0), a clock time
            or a timestamp. In a file of timestamps, seconds count from the earliest.
        time_column: The heading of the time column, or its number from 1.
        angle_column: The heading of the angle column, or its number from 1.
        time_unit: "s", "ms", "us", "ns", "min", "h", "days", or a frame rate such as "30fps".
        angle_unit: "deg", "rad", "mrad" or "turns".
        wrap_period: Degrees at which the angles wrap, or 0 if they are cumulative.
        decimal: The decimal mark, "." or ",".
    """
    options = AngleFormat(time_column, angle_column, time_unit, angle_unit, decimal)
    for name, value in {"offset": offset, "wrap_period": wrap_period, **vars(options)}.items():
        if angles is None and value is not None:
            raise InputError(f"--{name.replace('_', '-')} has no effect without --angles")
    if wrap_period is not None:
        require_number("wrap_period", wrap_period, float, 0, 1e6)
    trial = read_log(log)
    if angles is not None:
        series = read_angles(angles, options)
        seconds = series.seconds - _parse_offset(offset, series)
        if seconds[0] >= trial.seconds[-1] or seconds[-1] <= trial.seconds[0]:
            raise InputError(
                f"{angles} covers {series.seconds[0]:.1f} to {series.seconds[-1]:.1f} s, all"
                " outside the trial; give --offset, the time in it at which the trial began"
            )
        segments = find_segments(seconds, series.degrees, wrap_period)
    # A target's effect is measured in the next row.
    nominal, delivered, measured = trial.nominal[:-1], trial.delivered[:-1], trial.measured[1:]
    is_faulted = np.array(JOINTS) == trial.joint
    joint_mask = is_faulted if trial.joint else ~is_faulted
    errors = {
        "Nominal - delivered": (nominal - delivered)[:, joint_mask],
        "Delivered - measured": (delivered - measured)[:, joint_mask],
        "Nominal - measured": (nominal - measured)[:, joint_mask],
    } | ({"The same, other joints": (nominal - measured)[:, ~is_faulted]} if trial.joint else {})
    rows = []
    for interval in dict.fromkeys(trial.interval[:-1].tolist()):
        steps = np.flatnonzero(trial.interval[:-1] == interval)
        start, end = trial.seconds[[steps[0], steps[-1] + 1]]
        cells = [format_number(np.sqrt(np.mean(error[steps] ** 2)), 3) for error in errors.values()]
        rate = [] if angles is None else [format_number(compute_rate(segments, start, end))]
        rows.append([interval, f"{start:.1f} to {end:.1f}", *cells, *rate])
    header = ["Interval", "Seconds", *errors, *([] if angles is None else ["deg/s"])]
    return Table(header, rows, f"Root mean squares in rad, of {trial.joint or 'all joints'}.")


def _parse_offset(offset: float | str | None, series: AngleSeries) -> float:
    """Return `offset` on the scale of `series.seconds`."""
    seconds = 0.0 if offset is None else offset
    if isinstance(seconds, str):
        text = pd.Series([seconds.strip()])
        if ":" not in seconds:
            seconds = float(pd.to_numeric(text, errors="coerce")[0])
        elif series.start_time is None:
            seconds = float(parse_clock_times(text)[0])
        else:
            if parse_clock_times(text).notna()[0]:
                raise InputError(f"--offset {offset} needs a date, as the file's timestamps have")
            seconds = float((parse_timestamps(text) - series.start_time).dt.total_seconds()[0])
        if np.isnan(seconds):
            raise InputError(f"--offset must be seconds or a time like the file's, not {offset!r}")
    require_number("offset", seconds, float, -1e10, 1e10)
    return seconds
