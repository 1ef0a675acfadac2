"""A NumPy record array as a CSV file, which is compressed if its name ends in .gz."""

import csv
import gzip
import io
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from rfa.errors import InputError
from rfa.files import save_file

_CELL_COLUMNS = ["mode", "joint", "severity", "side", "onset"]


def save(path: str | Path, records: np.ndarray, overwrite: bool = False) -> None:
    """An existing file with different records raises `InputError`, unless `overwrite` is true."""
    csv.writer(text := io.StringIO()).writerows([records.dtype.names or (), *records.tolist()])
    content = text.getvalue().encode()
    stored = gzip.compress(content, mtime=0) if Path(path).suffix == ".gz" else content
    save_file(path, stored, overwrite, lambda existing, _: _has_content(existing, content))


def load(path: str | Path, columns: np.dtype) -> np.ndarray:
    layout: dict[str, Any] = {"delimiter": ",", "quotechar": '"', "comments": None}
    try:
        text = _decompress(Path(path).expanduser().read_bytes()).decode("utf-8-sig")
        header, _, rows = text.partition("\n")
        if tuple(next(csv.reader([header]), ())) != columns.names:
            raise ValueError(f"its header is not {','.join(columns.names or ())}")
        if not rows.strip() or not rows.endswith("\n"):
            raise ValueError("it is truncated: it does not end with a complete row")
        records = np.loadtxt(io.StringIO(rows), columns, ndmin=1, **layout)
        if "condition" in columns.names:
            _validate_pairs(records)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error, csv.Error) as error:
        raise InputError(f"{path} is not a file of episodes: {error}") from error
    return records


def _validate_pairs(episodes: np.ndarray) -> None:
    """`evaluate` lists the healthy episodes, then their faulted pairs in the same order."""
    healthy_count = int(np.sum(episodes["condition"] == "healthy"))
    faulted_count, cells = len(episodes) - healthy_count, episodes[_CELL_COLUMNS]
    is_ordered = np.all(episodes["condition"][:healthy_count] == "healthy")
    is_prefix = is_ordered and np.array_equal(cells[:faulted_count], cells[healthy_count:])
    if is_prefix and faulted_count < healthy_count:
        raise ValueError(
            f"it is truncated: {healthy_count} healthy episodes but {faulted_count} faulted"
        )


def _decompress(content: bytes) -> bytes:
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def _has_content(stored: bytes, content: bytes) -> bool:
    try:
        return _decompress(stored) == content
    except EOFError, gzip.BadGzipFile, zlib.error:
        return False
