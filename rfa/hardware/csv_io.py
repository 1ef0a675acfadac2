"""Read the cells and numbers of a CSV file, as spreadsheets and trackers save it in any locale."""

import csv
import io
import re
import unicodedata
from pathlib import Path

import pandas as pd

from rfa.errors import InputError

DECIMAL_MARKS = (".", ",")
_MAX_CELL_COUNT = 2**25
_SUMMARY_LABEL = r"(?i)(total|sum|summe|somme|mean|average|mittelwert|moyenne|median|min|max):?"
_NUMBER_PATTERNS = {
    mark: rf"[+-]?(?=[.,]?\d)([1-9]\d{{0,2}}([{separator} '\u2019]\d{{3}})+|\d*)"
    rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    for mark, separator in ((".", ","), (",", "."))
}


def read_cells(path: Path) -> pd.DataFrame:
    """Return every cell as stripped text, with rows and columns numbered from 1.

    An empty cell is "", and a cell past the end of a short row is NaN.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from error
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).replace("\u2212", "-")
    lines = text.split("\n")
    delimiter = _find_delimiter(lines)
    column_count = 1 + max(line.count(delimiter) for line in lines)
    if column_count * len(lines) > _MAX_CELL_COUNT:
        raise InputError(f"{path} has more than {_MAX_CELL_COUNT:,} cells")
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join(line.lstrip("#").strip(" ") for line in lines)),
            sep=delimiter,
            header=None,
            names=range(1, column_count + 1),
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            engine="python",
        )
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a CSV file: {error}") from error
    cells.index += 1
    return cells.astype("str").apply(lambda column: column.str.strip())


def _find_delimiter(lines: list[str]) -> str:
    """Return the first delimiter that most data lines contain. A comma may be a decimal mark."""
    unquoted_lines = (re.sub(r'"[^"]*"', "0", line) for line in lines)
    data_lines = [line for line in unquoted_lines if re.search(r"\d\D+\d", line)]
    for delimiter in "\t;|, ":
        if 2 * sum(delimiter in line for line in data_lines) > len(data_lines):
            return delimiter
    return ","


def drop_summary_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """Remove the rows that have a label such as "Total" or "Mean"."""
    labels = [x for x in cells.stack().dropna().unique() if re.fullmatch(_SUMMARY_LABEL, x)]
    return cells[~cells.isin(labels).any(axis=1)]


def find_decimal_mark(text: pd.Series) -> str | None:
    """Return the decimal mark that the cells prove, as "0,5" does and "1,794" does not."""
    point, comma = (text.str.fullmatch(_NUMBER_PATTERNS[mark]) for mark in DECIMAL_MARKS)
    has_point, has_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if has_point == has_comma else "." if has_point else ","


def parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """Convert text to floats or NaN. `decimal` decides a cell that is valid with either mark."""
    values = {}
    for mark, pattern in _NUMBER_PATTERNS.items():
        digits = text.where(text.str.fullmatch(pattern)).replace(
            rf"[^\deE+{mark}-]", "", regex=True
        )
        values[mark] = pd.to_numeric(digits.replace(",", ".", regex=True)).astype(float)
    return values[decimal].fillna(values["," if decimal == "." else "."])
