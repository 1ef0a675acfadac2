"""Dataclass fields that carry their own help text and limits.

The command line's flags and the checks on every value both come from here. Nothing in this module
imports JAX, so that `rfa --help` and a rejection are immediate.
"""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

from rfa.errors import InputError, require_known


def setting(default: Any, doc: str, allowed: tuple = (), paper: bool = False) -> Any:
    """A field. `allowed` is a number's (lowest, highest) or a string's choices."""
    metadata = {"doc": doc, "allowed": allowed, "paper": paper}
    return dataclasses.field(default=default, metadata=metadata)


def require_number(name: str, value: Any, kind: type, low: float, high: float) -> None:
    """Reject anything but an int or a float, as `kind` says, from `low` to `high`."""
    family, noun = (
        (numbers.Integral, "a whole number") if kind is int else (numbers.Real, "a number")
    )
    is_number = isinstance(value, family) and not isinstance(value, bool)
    if not is_number or not low <= float(value) <= high:
        raise InputError(f"{name} must be {noun} from {low:,} to {high:,}, not {value!r}")


def convert_count(value: Any) -> Any:
    """Return a whole float such as 2e6 as an int, and any other value unchanged."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclasses.dataclass(frozen=True)
class Settings:
    """A group of `setting` fields, each checked when the group is made."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            kind: Any = type(field.default)
            value = getattr(self, field.name)
            value = convert_count(value) if kind is int else value
            if kind is str:
                require_known(field.name, value, field.metadata["allowed"])
            elif kind is not bool:
                require_number(field.name, value, kind, *field.metadata["allowed"])
            elif value not in (True, False):
                raise InputError(f"{field.name} must be true or false, not {value!r}")
            # NumPy's scalars, from a sweep, become plain numbers that JSON can hold.
            object.__setattr__(self, field.name, kind(value))


def override_settings[S: Settings](
    presets: Mapping[str, S], base: str | S, overrides: dict[str, Any]
) -> S:
    """A preset, given by name or as it is, with some of its settings changed."""
    if isinstance(base, str):
        require_known("preset", base, presets)
        base = presets[base]
    for name in overrides:
        require_known("setting", name, (field.name for field in dataclasses.fields(base)))
    return dataclasses.replace(base, **overrides)


def select_settings[S: Settings](group: type[S], settings: Settings) -> S:
    """Return the part of `settings` that its base class `group` declares."""
    if not isinstance(settings, group):
        raise InputError(f"expected a {group.__name__}, not a {type(settings).__name__}")
    return group(
        **{field.name: getattr(settings, field.name) for field in dataclasses.fields(group)}
    )
