"""The records of the RFA paper's study."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rfa.config import STAGES, preset
from rfa.envs.task import PAPER
from rfa.errors import InputError, require_known
from rfa.evaluation import probe
from rfa.evaluation.benchmark import evaluate
from rfa.evaluation.identity import get_legacy_score_identity, get_score_identity
from rfa.evaluation.probe import Probe, probe_memory
from rfa.evaluation.records import Identity
from rfa.evaluation.scores import Evaluation
from rfa.evaluation.suites import SUITES, Suite
from rfa.methods.stages import get_stage_identity, load_pretrained_models, train_stage
from rfa.policies.controller import Controller, locate_policy
from rfa.policies.serialization import compute_file_fingerprint, compute_weights_fingerprint
from rfa.study.archive import Archive, Identify
from rfa.study.variants import VARIANTS, get_variant_config
from rfa.training.job import resolve_config
from rfa.training.run_directory import RunIdentity

_LEGACY_PROBE_AGES = (0, 3, 8, 15, 30, 60, 90, 150, 290)


class Study(Archive):
    """One preset's runs and records on one engine. Methods return one item per training seed.

    Args:
        results: The parent directory of `BASE-BACKEND/seed-N/VARIANT`.
        base: A preset's name.
        backend: The physics engine: "cpu", "mjx" or "auto".
        seeds: The training seeds. Default: 0, 1 and 2.
        compute: Whether to train and evaluate what has no record.
        **overrides: Settings that replace the preset's.
    """

    default_seeds = (0, 1, 2)

    def __init__(
        self,
        results: str | Path,
        base: str = "full",
        backend: str = "auto",
        seeds: Sequence[int] | None = None,
        compute: bool = True,
        **overrides: Any,
    ) -> None:
        if "seed" in overrides:
            raise InputError("a study takes seeds=[...], not seed")
        self.config = resolve_config(preset(base, backend=backend, **overrides))
        super().__init__(Path(results) / f"{base}-{self.config.backend}", seeds, compute)

    def get_scores(self, variant: str, suite: str = "paper") -> dict[int, Evaluation]:
        repeats, backend = self.get_repeats(suite), self.config.backend

        def write(policy: str | Path, _: int, path: Path) -> None:
            evaluate(policy, self._get_suite(suite), repeats, backend=backend).save(path)

        identify = functools.partial(self._identify_scores, variant, suite)
        return self._get_records(
            variant, f"{suite}-{repeats}.csv.gz", identify, write, Evaluation.load
        )

    def to_dataframe(self, variants: Iterable[str] = STAGES, suite: str = "paper") -> pd.DataFrame:
        """Return a row per variant, seed and episode, as `rfa.compare_methods` does."""
        frames = [
            evaluation.to_dataframe(variant, seed)
            for variant in variants
            for seed, evaluation in self.get_scores(variant, suite).items()
        ]
        return pd.concat(frames, ignore_index=True)

    def get_probes(self, variant: str) -> dict[int, Probe]:
        repeats, backend = self.config.repeats, self.config.backend

        def measure(policy: str | Path, _: int) -> dict[str, Any]:
            result = probe_memory(policy, self._get_suite("paper"), repeats, backend=backend)
            return dataclasses.asdict(result)

        def identify(seed: int) -> tuple[Identity, Identity]:
            identity, legacy_identity = self._identify_scores(variant, "paper", seed)
            return identity | {"ages": probe.AGES}, legacy_identity | {"ages": _LEGACY_PROBE_AGES}

        records = self._get_json_records(variant, f"memory-{repeats}.json", identify, measure)
        return {seed: Probe(**record) for seed, record in records.items()}

    def get_repeats(self, suite: str) -> int:
        """Suites other than "paper" get a quarter of the episodes per cell."""
        return self.config.repeats if suite == "paper" else max(self.config.repeats // 4, 1)

    def get_directory(self, variant: str, seed: int) -> Path:
        require_known("variant", variant, VARIANTS)
        return super().get_directory(variant, seed)

    def _identify_scores(self, variant: str, suite: str, seed: int) -> tuple[Identity, Identity]:
        repeats, backend = self.get_repeats(suite), self.config.backend
        weights = self._compute_weights_fingerprint(variant, seed)
        return (
            get_score_identity(self._get_suite(suite), repeats, 0, backend, weights),
            get_legacy_score_identity(suite, repeats, backend, self.config.suite == "smoke"),
        )

    def _get_suite(self, name: str) -> Suite:
        require_known("suite", name, SUITES)
        return SUITES[name].shortened() if self.config.suite == "smoke" else SUITES[name]

    def _get_run_identity(self, variant: str, seed: int) -> RunIdentity:
        stage, config = VARIANTS[variant].stage, get_variant_config(variant, self.config, seed)
        parents = load_pretrained_models(
            stage, config, *self._get_parent_directories(variant, seed), PAPER
        )
        return get_stage_identity(stage, config, parents, PAPER)

    def _train(self, variant: str, seed: int, directory: Path) -> None:
        stage, config = VARIANTS[variant].stage, get_variant_config(variant, self.config, seed)
        for parent in STAGES[: max(STAGES.index(stage), variant != "healthy")]:
            self.train_if_missing(parent, seed)
        train_stage(stage, config, directory, *self._get_parent_directories(variant, seed))

    def _get_parent_directories(self, variant: str, seed: int) -> tuple[Path | None, Path | None]:
        directory = self.root / f"seed-{seed}"
        return None if variant == "healthy" else directory / "healthy", directory / "fidr"


class Shipped(Study):
    """The records of the three pretrained policies."""

    def __init__(self, results: str | Path, backend: str = "auto", compute: bool = True) -> None:
        self.config = resolve_config(preset("full", backend=backend))
        Archive.__init__(self, Path(results) / f"shipped-{self.config.backend}", [0], compute)

    def list_stored_seeds(self) -> list[int]:
        return [0]

    def get_directory(self, variant: str, seed: int) -> Path:
        return self.root / f"{variant}-{compute_weights_fingerprint(Controller.load(variant))}"

    def train_if_missing(self, variant: str, seed: int) -> str | Path:
        self.get_directory(variant, seed).mkdir(parents=True, exist_ok=True)
        return variant

    def get_curves(self, variant: str) -> dict[int, dict[str, list[float]]]:
        return {}

    def _compute_weights_fingerprint(self, variant: str, seed: int) -> str | None:
        return compute_file_fingerprint(locate_policy(variant))

    def _get_records(
        self, variant: str, name: str, identify: Identify, write: Callable, load: Callable
    ) -> dict[int, Any]:
        return (
            super()._get_records(variant, name, identify, write, load) if variant in STAGES else {}
        )
