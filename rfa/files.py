"""Where the assets lie, and how files are written so that a kill leaves none half done."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from pathlib import Path

from rfa.errors import InputError

_PACKAGE = Path(__file__).parent
# A wheel carries the checkout's top-level assets/ as rfa/_assets.
ASSETS = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent / "assets"


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` once it is whole."""
    temporary_path = path.with_name(f".draft-{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        error.filename = error.filename or (str(path) if error.errno else None)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def save_file(
    path: str | Path,
    content: bytes,
    overwrite: bool = False,
    is_equivalent: Callable[[bytes, bytes], bool] = operator.eq,
) -> None:
    """Write `content` atomically, creating the parent directories.

    Unless `overwrite` is true, an existing file is left unchanged, and `InputError` is raised
    if `is_equivalent(existing content, content)` is false.
    """
    path = Path(path).expanduser()
    if path.exists() and not overwrite:
        if not is_equivalent(path.read_bytes(), content):
            raise InputError(
                f"{path} exists already with different content; remove it or choose another name"
            )
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
