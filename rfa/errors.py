"""The errors that users see as one line, and the common checks that raise them."""

import importlib.util
import re
from collections.abc import Iterable


class InputError(ValueError):
    """A name, value, file or directory that the library rejects. The message is one line."""


def require_known(kind: str, name: object, valid: Iterable[str]) -> None:
    """Reject a name that is not among the valid ones, and list those."""
    names = list(valid)
    if name not in names:
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(names)}")


def require_name(kind: str, name: object) -> None:
    """Reject a name that records would cut short, or that a spreadsheet would run as a formula."""
    if not isinstance(name, str) or not re.fullmatch(r"\w.{0,63}", name):
        raise InputError(
            f"a {kind}'s name must start with a letter or digit and have at most 64 characters,"
            f" unlike {name!r}"
        )


class HardwareError(RuntimeError):
    """The real hand was stopped, or could not be started. The message says why, in one line."""


def require_extra(extra: str, module: str) -> None:
    """Reject to go on without a module that one of the package's extras installs."""
    if importlib.util.find_spec(module) is None:
        raise InputError(f'this needs {module}: run pip install ".[{extra}]" in the rfa checkout')
