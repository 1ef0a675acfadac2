"""The policies and vision models of Dactyl's study, and their records."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rfa import dactyl, vision
from rfa import shadow_config as dactyl_config
from rfa.dactyl import training
from rfa.errors import require_known
from rfa.evaluation.identity import get_trial_identity
from rfa.evaluation.records import Identity, Record
from rfa.shadow_config import COARSE, GROUPS, NOMINAL
from rfa.study.archive import Archive
from rfa.training.job import resolve_config
from rfa.training.run_directory import RunIdentity
from rfa.vision import training as vision_training
from rfa.vision.estimator import MODEL_FILE

# The trial of version 0.1.0, which wrote no metadata. These values never change.
_LEGACY_IDENTITY = {
    "trial_version": 1,
    "drop_distance": 0.12,
    "goal_tolerance": 0.4,
    "max_goals": 50,
    "goal_timeout_steps": 1000,
    "seed": 0,
    "weights": None,
}


class Variant(NamedTuple):
    label: str
    start: str | None
    step_fraction: float  # of the preset's steps
    changes: dict[str, Any]
    env_factor: float = 1  # times the preset's environments


class Sizes(NamedTuple):
    trials: int
    vision_trials: int
    probe_trials: int
    probe_seconds: float
    states: int  # for the grasps and for vision's test


SIZES = {"laptop": Sizes(100, 30, 2000, 5.0, 2000), "smoke": Sizes(4, 1, 8, 0.4, 4)}
_FINE_TUNING = {"randomization_warm_up": 0, "goal_timeout_steps": 600, "final_std": 0.2}


def _extend_nominal(label: str, **changes: Any) -> Variant:
    return Variant(label, "nominal", 0.12, COARSE | changes)


def _extend_dactyl(label: str, **changes: Any) -> Variant:
    return Variant(label, "dactyl", 0.06, _FINE_TUNING | {"initial_std": 0.35} | changes)


VARIANTS = {
    "nominal": Variant("Nominal", None, 0.24, NOMINAL, env_factor=0.5),
    "all": _extend_nominal("All randomization"),
    "dactyl": Variant("Dactyl", "all", 0.3, _FINE_TUNING | {"minibatches": 8}, env_factor=2),
    "none": _extend_nominal("No randomization", **dict.fromkeys(GROUPS, False)),
    "no-physics": _extend_nominal("No physics randomization", physics=False),
    "no-observation-noise": _extend_nominal("No observation noise", observation_noise=False),
    "no-unmodelled": _extend_nominal("No unmodelled effects", unmodelled=False),
    "feed-forward": _extend_nominal("Feed-forward actor", memory=0),
    "gaussian": _extend_nominal("Gaussian actions", actions="gaussian"),
    "locked-wrist": _extend_dactyl("Locked wrist", locked_wrist=True),
    "prism": _extend_dactyl("Octagonal prism", object="prism"),
    "residual": _extend_dactyl("Dactyl with a residual", residual=True, fault_probability=0.85),
}
MODELS = {"vision": "With visual randomization", "plain-vision": "Without it"}


def list_ancestors(variant: str) -> list[str]:
    """Return the variants that `variant` is trained from, in order, followed by itself."""
    start = VARIANTS[variant].start
    return [*(list_ancestors(start) if start else []), variant]


class _VersionedArchive(Archive):
    """With `compute` false, a record of an earlier trial version is read if no current one exists.

    `trial_versions` maps the path of each such record to its version.
    """

    trial_versions: dict[Path, int]

    def _find_record(self, record: Record) -> Path | None:
        current = dactyl_config.TRIAL_VERSION
        for version in [current] if self.compute else range(current, 0, -1):
            if path := record.replace(trial_version=version).find():
                if version != current:
                    self.trial_versions[path] = version
                return path
        return None

    def _identify(self, variant: str, seed: int, **options: Any) -> tuple[Identity, Identity]:
        """`options` are the measurement's arguments that the record's file name does not hold."""
        identity = get_trial_identity(self._compute_weights_fingerprint(variant, seed))
        return identity | options, dict.fromkeys(options) | _LEGACY_IDENTITY


class DactylStudy(_VersionedArchive):
    """One preset's policies on one engine, under `results`. `models` holds its vision models."""

    def __init__(
        self,
        results: str | Path,
        base: str = "laptop",
        backend: str = "auto",
        seeds: Sequence[int] | None = None,
        compute: bool = True,
    ) -> None:
        require_known("preset", base, SIZES)
        self.config = resolve_config(dactyl.preset(base, backend=backend))
        super().__init__(Path(results) / f"dactyl-{base}-{self.config.backend}", seeds, compute)
        self.trial_versions = {}
        self.sizes, self.models = SIZES[base], VisionStudy(self, vision.preset(base))

    def get_config(self, variant: str, seed: int = 0) -> dactyl.Config:
        require_known("variant", variant, VARIANTS)
        _, _, step_fraction, changes, env_factor = VARIANTS[variant]
        steps, envs = round(step_fraction * self.config.steps), round(env_factor * self.config.envs)
        return dactyl.preset(self.config, seed=seed, steps=steps, envs=envs, **changes)

    def get_scores(
        self,
        variant: str,
        randomization: str = "full",
        faulted: bool = False,
        with_vision: bool = False,
    ) -> dict[int, dactyl.Trials]:
        trials = self.sizes.vision_trials if with_vision else self.sizes.trials
        options: dict[str, Any] = {"trials": trials, "backend": self.config.backend}
        options |= {"randomization": randomization, "faulted": faulted}

        def write(policy: Path, seed: int, path: Path) -> None:
            if with_vision:
                model = self.models.train_if_missing("vision", seed)
                vision.drive(policy, model, **options).save(path)
            else:
                dactyl.evaluate(policy, **options).save(path)

        name = f"{randomization}{'-faulted' * faulted}{'-vision' * with_vision}-{trials}.csv.gz"

        def identify(seed: int) -> tuple[Identity, Identity]:
            if not with_vision:
                return self._identify(variant, seed)
            if self.compute and not (self.get_directory(variant, seed) / name).exists():
                self.models.train_if_missing("vision", seed)  # its weights are in the identity
            model = self.models._compute_weights_fingerprint("vision", seed)
            return self._identify(variant, seed, vision_weights=model)

        return self._get_records(variant, name, identify, write, dactyl.Trials.load)

    def get_probes(self) -> dict[int, dict[str, float]]:
        trials, seconds, backend = *self.sizes[2:4], self.config.backend
        return self._get_json_records(
            "dactyl",
            f"size-probe-{trials}.json",
            functools.partial(self._identify, "dactyl", seconds=seconds),
            lambda run, _: dactyl.probe_size(run, trials, seconds, backend=backend),
        )

    def get_grasps(self) -> dict[int, dict[str, dict[str, float]]]:
        states, backend = self.sizes.states, self.config.backend
        return self._get_json_records(
            "dactyl",
            f"grasps-{states}.json",
            functools.partial(self._identify, "dactyl"),
            lambda run, _: dactyl.count_grasps(run, states, backend=backend),
        )

    def _get_run_identity(self, variant: str, seed: int) -> RunIdentity:
        config, start = self.get_config(variant, seed), VARIANTS[variant].start
        parent = self.get_directory(start, seed) if start else None
        pretrained = training.load_pretrained_models(config, parent, None)
        return training.get_run_identity(config, pretrained)

    def _train(self, variant: str, seed: int, directory: Path) -> None:
        config, start = self.get_config(variant, seed), VARIANTS[variant].start
        parent = self.train_if_missing(start, seed) if start else None
        dactyl.train(config, out=directory, start=parent)


class VisionStudy(_VersionedArchive):
    """Vision models, trained and tested on the states of the study's `dactyl` policy."""

    weights_file = MODEL_FILE

    def __init__(self, study: DactylStudy, config: vision.Config) -> None:
        super().__init__(study.root, study.seeds, study.compute)
        self.study, self.config = study, config
        self.loaded_paths, self.trial_versions = study.loaded_paths, study.trial_versions

    def get_errors(self, variant: str) -> dict[int, dict[str, float]]:
        scenes = self.study.sizes.states

        def measure(model: Path, seed: int) -> dict[str, float]:
            policy = self.study.train_if_missing("dactyl", seed)
            return vision.evaluate(model, policy, scenes).summary()

        def identify(seed: int) -> tuple[Identity, Identity]:
            policy = self.study._compute_weights_fingerprint("dactyl", seed)
            return self._identify(variant, seed, policy_weights=policy)

        return self._get_json_records(variant, f"errors-{scenes}.json", identify, measure)

    def _get_config(self, variant: str, seed: int) -> vision.Config:
        require_known("variant", variant, MODELS)
        return vision.preset(self.config, seed=seed, randomize=variant == "vision")

    def _get_run_identity(self, variant: str, seed: int) -> RunIdentity:
        policy = dactyl.Controller.load(self.study.get_directory("dactyl", seed))
        return vision_training.get_run_identity(self._get_config(variant, seed), policy)

    def _train(self, variant: str, seed: int, directory: Path) -> None:
        config = self._get_config(variant, seed)
        vision.train(config, policy=self.study.train_if_missing("dactyl", seed), out=directory)
