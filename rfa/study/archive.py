"""Runs and their records, which are computed on first use and then read from disk."""

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rfa.config import preset
from rfa.errors import InputError
from rfa.evaluation.records import Identity, Record
from rfa.files import write_text
from rfa.policies.controller import POLICY_FILE
from rfa.policies.serialization import compute_file_fingerprint
from rfa.training.run_directory import MANIFEST, RunIdentity, check
from rfa.training.runner import read_metrics

_CURVE_FILE, _CURVE_POINTS = "curve.json", 60

type Identify = Callable[[int], tuple[Identity, Identity]]


class Archive(ABC):
    """The runs of named variants, each in `root`/seed-N/VARIANT. Methods give one item per seed.

    With `compute` false nothing is trained or evaluated, and seeds without a record are omitted.
    `seeds=None` selects `default_seeds`, or with `compute` false those of them that have runs.
    """

    weights_file = POLICY_FILE
    default_seeds: Sequence[int] = (0,)

    def __init__(self, root: Path, seeds: Sequence[int] | None, compute: bool) -> None:
        self.root, self.compute = root.expanduser(), compute
        selected = self.default_seeds if seeds is None else seeds
        self.seeds = [preset(seed=seed).seed for seed in dict.fromkeys(selected)]
        self.loaded_paths: list[Path] = []  # of each record that was read, in order
        if compute:
            return
        if not self.root.is_dir():
            raise InputError(f"no records: {self.root} is not a directory")
        missing = [seed for seed in self.seeds if seed not in self.list_stored_seeds()]
        if missing and (seeds is not None or missing == self.seeds):
            raise InputError(f"{self.root} has no records for seed {', '.join(map(str, missing))}")
        self.seeds = [seed for seed in self.seeds if seed not in missing]

    def list_stored_seeds(self) -> list[int]:
        names = (path.name.removeprefix("seed-") for path in self.root.glob("seed-*"))
        return sorted(int(name) for name in names if name.isdecimal())

    @abstractmethod
    def _get_run_identity(self, variant: str, seed: int) -> RunIdentity:
        """Return the identity that the run's manifest must match."""

    @abstractmethod
    def _train(self, variant: str, seed: int, directory: Path) -> None:
        """Train the run, after the runs that it starts from."""

    def get_curves(self, variant: str) -> dict[int, dict[str, list[float]]]:
        """Return each metric of the training's log, averaged over at most 60 equal bins."""
        curves = {}
        for seed in self.seeds:
            path = self.get_directory(variant, seed) / _CURVE_FILE
            if self.compute and not path.exists():
                _write_json(path, _compute_curve(Path(self.train_if_missing(variant, seed))))
            if path.exists():
                curves[seed] = _read_json(path)
                self.loaded_paths.append(path)
        return curves

    def get_directory(self, variant: str, seed: int) -> Path:
        """Return a run's directory. Raise `InputError` if it has other settings or parents."""
        directory = self.root / f"seed-{seed}" / variant
        if (directory / MANIFEST).exists():
            check(directory, self._get_run_identity(variant, seed))
        return directory

    def train_if_missing(self, variant: str, seed: int) -> str | Path:
        directory = self.get_directory(variant, seed)
        if not (directory / self.weights_file).exists():
            records = {
                path.name for kind in ("csv.gz", "json") for path in directory.glob(f"*.{kind}")
            }
            if records - {MANIFEST, _CURVE_FILE}:  # they would not describe a new policy
                raise InputError(
                    f"{directory} has scores but no weights; move it elsewhere to train again"
                )
            self._train(variant, seed, directory)
            _write_json(directory / _CURVE_FILE, _compute_curve(directory))
        return directory

    def _compute_weights_fingerprint(self, variant: str, seed: int) -> str | None:
        """Return None for a run whose weights are not stored, as for the committed ablations."""
        return compute_file_fingerprint(self.root / f"seed-{seed}" / variant / self.weights_file)

    def _get_records(
        self, variant: str, name: str, identify: Identify, write: Callable, load: Callable
    ) -> dict[int, Any]:
        """Return each seed's record called `name`.

        Args:
            variant: The run that is measured.
            name: The record's file name.
            identify: Maps a seed to the record's identity and its legacy identity.
            write: `write(run, seed, path)` writes the record.
            load: `load(path)` reads it.
        """
        records = {}
        for seed in self.seeds:
            record = Record(self.get_directory(variant, seed) / name, *identify(seed))
            path = self._find_record(record)
            if self.compute and not path:
                run = self.train_if_missing(variant, seed)
                record = Record(record.path, *identify(seed))  # now with the trained weights
                path = record.update(functools.partial(write, run, seed))
            if path:
                records[seed] = load(path)
                self.loaded_paths.append(path)
            elif record.path.exists():
                differences = "; ".join(record.list_differences(record.path))
                raise InputError(
                    f"{record.path} is stale: {differences}. Score it again without --recorded"
                )
        return records

    def _find_record(self, record: Record) -> Path | None:
        return record.find()

    def _get_json_records(
        self, variant: str, name: str, identify: Identify, measure: Callable
    ) -> dict[int, Any]:
        """Records of what `measure(run, seed)` returns."""

        def write(run: str | Path, seed: int, path: Path) -> None:
            _write_json(path, measure(run, seed))

        return self._get_records(variant, name, identify, write, _read_json)


def _compute_curve(directory: Path) -> dict[str, list[float]]:
    rows = read_metrics(directory)
    # A run that an earlier version began has more metrics in its later rows.
    values = [[row[name] for name in rows[0]] for row in rows]
    # A run that was resumed from version 1 logs further metrics in its later rows.
    names = [name for name in rows[0] if all(name in row for row in rows)]
    values = [[row[name] for name in names] for row in rows]
    parts = np.array_split(values, min(len(rows), _CURVE_POINTS))
    means = np.array([part.mean(axis=0) for part in parts]).T
    return {name: [float(f"{x:.4g}") for x in xs] for name, xs in zip(names, means, strict=True)}


def _write_json(path: Path, record: Any) -> None:
    write_text(path, json.dumps(record) + "\n")


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
