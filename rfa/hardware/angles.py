"""Read the cube's angle over time from the CSV file of a spreadsheet or a video tracker."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rfa.errors import InputError, require_known
from rfa.hardware import csv_io

MAX_BYTES = 2**26
_MAX_RADIANS_PER_SECOND = 3.0  # unitless angles that never change faster may be radians
_NAME_PATTERNS = {
    "time": r"time(?:stamp|code)?|zeit|temps|tiempo|tempo|elapsed|^\W*t(?![a-z])",
    "angle": r"angle|winkel|[aá]ngulo|angolo|rotation|orientation|theta|θ|yaw",
}
_DERIVATIVE_PATTERN = (
    r"(?:deg|degrees|rad|°|rev|m|px) ?/ ?s|veloc|speed|geschwindigkeit|vitesse|accel|(?<![a-z])rate"
)
_NUMERIC_PATTERN = r"[+-]?[.,]?\d(?:[\d.,:'\u2019 /+-]|[eET](?=[\d+-]))* ?[^\W\d]{0,7}°?"
# Each unit's size in seconds or degrees, and its spellings. NaN marks a unit with no fixed size.
_UNITS = {
    "time": {
        "s": (1.0, r"s|secs?|se[ck]onde?s?|sek(unden?)?"),
        "ms": (1e-3, r"ms(ecs?)?|millis\w*"),
        "us": (1e-6, r"[uμ]s(ecs?)?|mi[ck]ros\w*"),
        "ns": (1e-9, r"ns(ecs?)?|nanos\w*"),
        "min": (60.0, r"mins?|minute[sn]?"),
        "h": (3600.0, r"h|hours?"),
        "days": (86400.0, r"days?"),
        "frames": (np.nan, r"frames?|ticks?|samples?|index"),
    },
    "angle": {
        "deg": (1.0, r"°|degs?|degr[eé]e?s?|grad(os)?"),
        "rad": (180 / np.pi, r"rads?|radian\w*"),
        "mrad": (0.18 / np.pi, r"mrad|millirad\w*"),
        "turns": (360.0, r"turns?|revs?|revolutions?|rotations"),
        "counts": (np.nan, r"counts?|ticks?|px|pixels?|gon|[cm]deg"),
    },
}


@dataclass(frozen=True)
class AngleFormat:
    """What `rfa.report` was told about the file. A field that is None is read from the file."""

    time_column: str | int | None = None
    angle_column: str | int | None = None
    time_unit: str | None = None
    angle_unit: str | None = None
    decimal: str | None = None


class AngleSeries(NamedTuple):
    """The rows that have both a time and an angle, in order of time."""

    seconds: np.ndarray
    degrees: np.ndarray  # as saved: they may wrap
    start_time: pd.Timestamp | None  # what `seconds` count from, if the file has timestamps


def read_angles(path: str | Path, options: AngleFormat) -> AngleSeries:
    """Read a file of the form that docs/hardware.md describes, or raise `InputError`."""
    path = Path(path).expanduser()
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes")
    if options.decimal is not None:
        require_known("decimal mark", options.decimal, csv_io.DECIMAL_MARKS)
    cells = csv_io.read_cells(path)
    try:
        return _parse_series(cells, options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parse_series(cells: pd.DataFrame, options: AngleFormat) -> AngleSeries:
    preamble, headings, body = _split_header(cells, options)
    columns = _select_columns(headings, options)
    text = {role: _strip_units(body[column], role) for role, column in columns.items()}
    units = {
        role: getattr(options, f"{role}_unit")
        or _find_unit(role, headings[column], preamble, body[column])
        for role, column in columns.items()
    }
    decimals = {role: options.decimal or _get_decimal_mark(text, role) for role in text}
    seconds, start_time = _parse_times(text["time"], decimals["time"], units["time"], options)
    angles = csv_io.parse_numbers(text["angle"], decimals["angle"])
    degrees = angles * _get_unit_size("angle", units["angle"] or "deg")
    rows = pd.DataFrame({"seconds": seconds, "degrees": degrees})
    rows = rows[np.isfinite(rows).all(axis=1)].drop_duplicates()
    if len(rows) < 2:
        raise InputError(
            f"no rows have a time in column {columns['time']} and an angle in column"
            f" {columns['angle']}; check --time-column and --angle-column"
        )
    if len(rows) > 2 and rows.seconds.is_monotonic_decreasing:
        rows = rows[::-1]
    for row in rows.index[rows.seconds.diff() <= 0][:1]:
        raise InputError(
            f"times must rise from row to row, but row {row} has {text['time'][row]!r};"
            " correct it, or give --time-column"
        )
    series = AngleSeries(rows.seconds.to_numpy(), rows.degrees.to_numpy(), start_time)
    _validate_default_units(series, units)
    return series


def _split_header(cells: pd.DataFrame, options: AngleFormat) -> tuple[str, pd.Series, pd.DataFrame]:
    """Return the title and notes, the heading of each column of numbers, and the data rows."""
    is_numeric = cells.apply(lambda column: column.str.fullmatch(_NUMERIC_PATTERN))
    data_rows = cells.index[is_numeric.sum(axis=1) >= 2]
    if len(data_rows) < 2:
        raise InputError('no rows have both a time and an angle; save it as "CSV UTF-8"')
    text_rows = cells[~is_numeric.any(axis=1)].loc[: data_rows[len(data_rows) // 2]].fillna("")
    text_rows = text_rows[(text_rows != "").sum(axis=1) >= 2]

    def count_names(row: int) -> int:
        names = {str(options.time_column), str(options.angle_column)} & set(text_rows.loc[row])
        patterns = _NAME_PATTERNS.values()
        return len(names) + sum(
            text_rows.loc[row].str.contains(p, case=False).any() for p in patterns
        )

    header_row = max(text_rows.index[::-1], key=count_names, default=0)
    first_row = data_rows[data_rows > header_row][0]
    body = csv_io.drop_summary_rows(cells.loc[first_row:])
    is_numeric = is_numeric.loc[body.index]
    headings = pd.Series("", cells.columns)
    if header_row:
        for row in body.index[is_numeric.loc[:, cells.loc[header_row].isna()].any(axis=1)][:1]:
            raise InputError(
                f"row {row} has more cells than the header; name every column, and quote numbers"
                " that contain the delimiter"
            )
        headings = text_rows.loc[header_row]
    notes = cells.loc[: first_row - 1].drop(header_row, errors="ignore").stack().dropna()
    for (row, column), cell in notes[notes.map(_is_unit).astype(bool)].items():
        if row > header_row:
            headings[column] += f" {cell}"
            notes = notes.drop((row, column))
    # An empty "time" or "angle" column stays, so that no other column is mistaken for it.
    headings = headings[is_numeric.any() | headings.str.fullmatch(r"(?i)time|angle")]
    return " ".join(notes), headings.str.strip(), body.fillna("")


def _select_columns(headings: pd.Series, options: AngleFormat) -> dict[str, int]:
    """Return the number of the time column and of the angle column."""
    listing = ", ".join(f"{number} {heading!r}" for number, heading in headings.head(12).items())
    listing += ", ..." if len(headings) > 12 else ""
    usable = headings[~headings.str.contains(_DERIVATIVE_PATTERN, case=False)]
    matches = {}
    for role, pattern in _NAME_PATTERNS.items():
        if (name := getattr(options, f"{role}_column")) is not None:
            name = str(name).strip().lower()
            matches[role] = [
                number
                for number, heading in headings.str.lower().items()
                if name in (str(number), heading, heading.rpartition(" ")[0] or heading)
            ]
            if not matches[role]:
                raise InputError(f"--{role}-column {name!r} is not a column of numbers: {listing}")
            continue
        named = [n for n, heading in usable.items() if re.search(pattern, heading, re.IGNORECASE)]
        sizes = {n: [_UNITS[role][u][0] for u in _find_units(role, h)] for n, h in usable.items()}
        matches[role] = named or [n for n in sizes if np.isfinite(sizes[n]).any()]
    times, angles = matches.values()
    has_index_column = (usable == "").sum() == 1  # as pandas writes it, without a heading
    if len(usable) == 2 and not has_index_column:
        times = times or [n for n in usable.index if n not in angles][:1]
        angles = angles or [n for n in usable.index if n not in times]
    if len(times) != 1 or len(angles) != 1 or times == angles:
        raise InputError(
            f"cannot tell the time and the angle among the columns {listing};"
            " give --time-column and --angle-column"
        )
    return {"time": times[0], "angle": angles[0]}


def _find_units(role: str, text: str) -> set[str]:
    """Return the units that `text` names, as in "time (ms)", "time_ms", "timeMs" or "TIMEMS"."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|'s\b", " ", text).lower()
    text = re.sub(r"(frame|sample)(?=[ _]?time)", "", text)
    words = re.findall(r"[^\W\d_]+|°", f"{text} {re.sub(_NAME_PATTERNS[role], ' ', text)}")
    return {u for u, (_, p) in _UNITS[role].items() if any(re.fullmatch(p, w) for w in words)}


def _is_unit(cell: str) -> bool:
    is_one_word = re.fullmatch(r"(?i)\W*(in )?[^\W\d]*(/s)?\W*", cell) is not None
    return is_one_word and any(_find_units(role, cell) for role in _UNITS)


def _strip_units(column: pd.Series, role: str) -> pd.Series:
    spellings = "|".join(pattern for _, pattern in _UNITS[role].values())
    return column.str.replace(rf"(?i)(?<=\d) ?({spellings})$", "", regex=True)


def _find_unit(role: str, heading: str, preamble: str, column: pd.Series) -> str | None:
    """Return the unit that a column's heading or cells state, or None."""
    suffixes = column.str.extract(r"^[^a-zA-Z]*\d ?([^\W\d]+|°)$")[0].dropna().unique()
    units = _find_units(role, " ".join([heading, *suffixes]))
    if column.str.contains(r"\d:\d\d").any():  # a heading such as "h:min:s" is a format
        return None
    if len(units) == 1 and np.isfinite(_UNITS[role][min(units)][0]):
        return min(units)
    # A unit in a title may be this column's, unless it belongs to a value such as "5 ms".
    preamble = re.sub(r"\d ?[^\W\d]+", "", preamble)
    if units := units or _find_units(role, preamble) & {"ms", "us", "ns", "rad", "mrad"}:
        raise InputError(
            f"cannot tell the {role} unit from {' and '.join(sorted(units))};"
            f" give --{role}-unit ({', '.join(_list_units(role))})"
        )
    return None


def _list_units(role: str) -> list[str]:
    names = [name for name, (size, _) in _UNITS[role].items() if np.isfinite(size)]
    return [*names, "30fps"] if role == "time" else names


def _get_unit_size(role: str, unit: str) -> float:
    if role == "time" and (match := re.fullmatch(r"([1-9]\d*(\.\d+)?) ?fps", unit)):
        return 1 / float(match[1])
    require_known(f"{role} unit", unit, _list_units(role))
    return _UNITS[role][unit][0]


def _get_decimal_mark(text: dict[str, pd.Series], role: str) -> str:
    """Return the decimal mark of one column, or raise if it matters and no cell proves it."""
    column = text[role]
    ambiguous = column[column.str.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")]
    if mark := csv_io.find_decimal_mark(column):
        return mark
    if ambiguous.empty:
        return "."
    marks = {csv_io.find_decimal_mark(pd.concat(text.values()))}
    if column.str.fullmatch(r"[+-]?[1-9]\d\d").any():  # as where 996 is followed by 1,002
        marks.add("," if "." in ambiguous.iloc[0] else ".")
    if len(candidates := [mark for mark in marks if mark]) == 1:
        return candidates[0]
    raise InputError(
        f"{ambiguous.iloc[0]!r} in row {ambiguous.index[0]} may have a decimal mark or a"
        " thousands separator; give --decimal"
    )


def _parse_times(
    text: pd.Series, decimal: str, unit: str | None, options: AngleFormat
) -> tuple[pd.Series, pd.Timestamp | None]:
    """Return seconds, and the earliest timestamp if they count from one."""
    unit_size, is_clock = _get_unit_size("time", unit or "s"), text.str.contains(r"\d:\d\d")
    if not is_clock.any():
        return unit_size * csv_io.parse_numbers(text, decimal), None
    if text.str.fullmatch(r"\d+(:\d+){2}[:;]\d+").any():
        if not (unit or "").endswith("fps"):
            raise InputError("the times are timecodes; give the frame rate, as --time-unit 30fps")
        fields = text.str.extract(r"^(\d+:\d+:\d+)[:;](\d+)$")
        return parse_clock_times(fields[0]) + unit_size * pd.to_numeric(fields[1]), None
    if options.time_unit not in (None, "s"):
        raise InputError(f"--time-unit {options.time_unit} does not apply to clock times")
    if parse_clock_times(text[is_clock]).notna().any():
        seconds = parse_clock_times(text).dropna()
        return pd.Series(np.unwrap(seconds, period=86_400), seconds.index), None  # past midnight
    timestamps = parse_timestamps(text[is_clock])
    return (timestamps - timestamps.min()).dt.total_seconds(), timestamps.min()


def parse_clock_times(text: pd.Series) -> pd.Series:
    """Convert "[[hours:]minutes:]seconds" to seconds, and other text to NaN."""
    fields = text.str.replace(",", ".").str.extract(r"^(-?)(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*)$")
    hours, minutes, seconds = (pd.to_numeric(fields[index]) for index in (1, 2, 3))
    sign = np.where(fields[0] == "-", -1, 1)
    return sign * (3600 * hours.fillna(0) + 60 * minutes.fillna(0) + seconds)


def parse_timestamps(text: pd.Series) -> pd.Series:
    """Convert dates with times to UTC timestamps, and other text to NaT."""
    text = text.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    return pd.to_datetime(text, format="mixed", utc=True, errors="coerce")


def _validate_default_units(series: AngleSeries, units: dict[str, str | None]) -> None:
    """Raise if a unit is not stated and the values are implausible in seconds or degrees."""
    durations, steps = np.diff(series.seconds), np.abs(np.diff(series.degrees))
    if units["time"] is None and len(durations) >= 30 and np.median(durations) >= 8:
        raise InputError(
            f"the times have no unit, and rows are {np.median(durations):g} apart; give --time-unit"
        )
    if np.ptp(series.degrees) < 6.3:
        steps = np.minimum(steps, np.abs(2 * np.pi - steps))
    is_slow = np.quantile(steps / durations, 0.99) < _MAX_RADIANS_PER_SECOND
    if units["angle"] is None and is_slow and np.ptp(series.degrees) > 1.5 * np.pi:
        raise InputError("the angles have no unit, and look like radians; give --angle-unit")
