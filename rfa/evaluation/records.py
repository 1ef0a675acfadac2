"""Stored measurements, each with a metadata file that identifies what it measured."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rfa.errors import InputError
from rfa.files import write_text
from rfa.fingerprints import compute_fingerprint

METADATA_SUFFIX = ".meta"
SUPERSEDED_DIRECTORY = "superseded"

type Identity = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """The measurement that `identity` describes, which is stored at `path`.

    Attributes:
        path: The record's file. Records of other identities move to `superseded/` beside it.
        identity: The JSON values that determine the result. None is unknown and matches any value.
        legacy_identity: What a file without metadata, which version 0.1.0 wrote, measured.
    """

    path: Path
    identity: Identity
    legacy_identity: Identity

    def find(self) -> Path | None:
        """Return the current or superseded file that holds this measurement, if there is one."""
        for path in self._list_files():
            if not self.list_differences(path):
                checksum = _read_metadata(path).get("sha256")
                if checksum not in (None, _compute_checksum(path)):
                    raise InputError(
                        f"{path} is truncated or was edited: its checksum differs from"
                        f" {path.name}{METADATA_SUFFIX}; restore it, or remove it to score again"
                    )
                return path
        return None

    def list_differences(self, path: Path) -> list[str]:
        stored = self._read_identity(path)
        return [
            f"stored {name}={stored.get(name, 'unknown')}, requested {name}={value}"
            for name, value in json.loads(json.dumps(self.identity)).items()
            if value is not None and stored.get(name, ...) not in (None, value)
        ]

    def update(self, write: Callable[[Path], None]) -> Path:
        """Make `path` hold this measurement. `write(path)` runs only if none is stored."""
        source = self.find()
        if source != self.path:
            self._supersede()
            if source:
                _move_record(source, self.path)
            else:
                # The identity comes first, so that a kill cannot leave a file that looks legacy.
                _write_metadata(self.path, self.identity)
                write(self.path)
                _write_metadata(self.path, self.identity, _compute_checksum(self.path))
        elif not _read_metadata(self.path):
            _write_metadata(self.path, self.identity, _compute_checksum(self.path))
        return self.path

    def replace(self, **changes: Any) -> Record:
        return dataclasses.replace(self, identity=self.identity | changes)

    def _read_identity(self, path: Path) -> Identity:
        return _read_metadata(path).get("identity") or json.loads(json.dumps(self.legacy_identity))

    def _list_files(self) -> Iterator[Path]:
        superseded = sorted(self.path.parent.glob(f"{SUPERSEDED_DIRECTORY}/*"))
        candidates = [self.path, *(directory / self.path.name for directory in superseded)]
        return filter(Path.exists, candidates)

    def _supersede(self) -> None:
        if not self.path.exists():
            return
        identity, checksum = self._read_identity(self.path), _compute_checksum(self.path)
        if not _read_metadata(self.path):
            _write_metadata(self.path, identity, checksum)
        name = compute_fingerprint([identity, checksum])
        _move_record(self.path, self.path.parent / SUPERSEDED_DIRECTORY / name / self.path.name)


def _move_record(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    write_text(_get_metadata_path(destination), _get_metadata_path(source).read_text())
    source.replace(destination)
    _get_metadata_path(source).unlink()


def _get_metadata_path(path: Path) -> Path:
    return path.with_name(path.name + METADATA_SUFFIX)


def _compute_checksum(path: Path) -> str:
    """Line endings of a text file are ignored, because Git can convert them."""
    content = path.read_bytes()
    content = content if path.suffix == ".gz" else content.replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()


def _read_metadata(path: Path) -> dict[str, Any]:
    path = _get_metadata_path(path)
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _write_metadata(path: Path, identity: Identity, checksum: str | None = None) -> None:
    metadata = {"identity": identity, "sha256": checksum}
    write_text(_get_metadata_path(path), json.dumps(metadata) + "\n")
