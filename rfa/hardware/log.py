"""Write and read a trial's log: a CSV file with one row per control step."""

import contextlib
import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rfa.envs.failure import Failure
from rfa.errors import InputError
from rfa.hardware import csv_io
from rfa.hardware.leap import JOINTS

FORMAT_VERSION = 1
INTERVALS = ("healthy", "pre-fault", "fault-active", "recovery")
_VERSION_COLUMN = "rfa_log_version"
_FAULT_COLUMNS = ("mode", "joint", "severity", "side")
_SERIES = ("nominal", "delivered", "measured", "current")
_JOINT_COLUMNS = [f"{series}_{joint}" for series in _SERIES for joint in JOINTS]
_NUMBER_COLUMNS = [_VERSION_COLUMN, "seconds", *_JOINT_COLUMNS]


class Log(NamedTuple):
    """A trial. Each row's `measured` and `current` were read just before its targets were sent."""

    joint: str  # the faulted joint, or ""
    seconds: np.ndarray  # (steps,)
    interval: np.ndarray  # (steps,), each one of INTERVALS
    nominal: np.ndarray  # (steps, 16), rad
    delivered: np.ndarray  # (steps, 16), rad
    measured: np.ndarray  # (steps, 16), rad
    current: np.ndarray  # (steps, 16), mA


@contextlib.contextmanager
def open_log_writer(path: Path, failure: Failure | None) -> Iterator[Callable]:
    """Yield `write_row(seconds, interval, nominal, delivered, measured, current)`.

    Its arguments are one row of the fields of `Log`. Each row is flushed. `path` must not exist.
    """
    fault = [getattr(failure, name, "") for name in _FAULT_COLUMNS]
    with path.open("x", newline="", encoding="utf-8", buffering=1) as file:
        writer = csv.writer(file)
        writer.writerow([_VERSION_COLUMN, *_FAULT_COLUMNS, "seconds", "interval", *_JOINT_COLUMNS])

        def write_row(seconds: float, interval: str, *series: np.ndarray) -> None:
            values = np.concatenate(series, dtype=float).round(5).tolist()
            writer.writerow([FORMAT_VERSION, *fault, round(seconds, 4), interval, *values])

        yield write_row


def read_log(path: str | Path) -> Log:
    """Read a log as `deploy` wrote it, or as a spreadsheet saved it again."""
    rows = _read_rows(Path(path).expanduser())
    text = rows[_NUMBER_COLUMNS].stack()
    unique_text = pd.Series(text.unique())
    numbers = csv_io.parse_numbers(unique_text, csv_io.find_decimal_mark(unique_text) or ".")
    values = text.map(numbers.set_axis(unique_text)).unstack()[_NUMBER_COLUMNS]
    is_valid = np.isfinite(values).assign(
        interval=rows["interval"].str.lower().isin(INTERVALS),
        joint=rows["joint"].str.lower().isin(["", *JOINTS]),
    )
    for row_index, column_index in np.argwhere(~is_valid)[:1]:
        row, column = rows.index[row_index], is_valid.columns[column_index]
        raise InputError(f"{path} has an invalid {column} in row {row}: {rows.at[row, column]!r}")
    table = values.sort_values("seconds", kind="stable")
    labels = rows.loc[table.index, ["joint", "interval"]].map(str.lower).to_numpy(str)
    series = np.split(table[_JOINT_COLUMNS].to_numpy(), len(_SERIES), axis=1)
    return Log(str(labels[0, 0]), table["seconds"].to_numpy(), labels[:, 1], *series)


def _read_rows(path: Path) -> pd.DataFrame:
    """Return the data rows as text, with the header's column names."""
    cells = csv_io.read_cells(path).fillna("")
    names = cells.head(100).map(lambda cell: "_".join(cell.lower().split()))
    header_rows = names.index[(names == _VERSION_COLUMN).any(axis=1)]
    if header_rows.empty:
        raise InputError(f"{path} is not the log of a trial: it has no column {_VERSION_COLUMN}")
    rows = cells.loc[header_rows[0] + 1 :].set_axis(names.loc[header_rows[0]].tolist(), axis=1)
    rows = csv_io.drop_summary_rows(rows.loc[:, ~rows.columns.duplicated()])
    versions = csv_io.parse_numbers(rows[_VERSION_COLUMN], ".").dropna()
    if len(versions) and versions.iloc[0] != FORMAT_VERSION:
        raise InputError(f"{path} has format version {versions.iloc[0]:g}: upgrade rfa")
    for column in ("joint", "interval", *_NUMBER_COLUMNS):
        if column not in rows:
            raise InputError(f"{path} has no column {column}")
    rows = rows[rows.index.isin(versions.index) | rows["interval"].isin(INTERVALS)]
    if len(rows) and not rows[_JOINT_COLUMNS[-1]].iloc[-1].strip("-"):
        rows = rows[:-1]  # a power failure can truncate the last row
    if rows.empty:
        raise InputError(f"{path} has no rows")
    return rows
