"""A table of any methods: their training over seeds, their scores and paired differences."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd

from rfa.config import PPOConfig
from rfa.envs.factory import ROTATION
from rfa.envs.hand_env import HandEnv
from rfa.errors import InputError, require_known, require_name
from rfa.evaluation.api import TRIAL_SUITES, evaluate
from rfa.evaluation.identity import get_score_identity, get_trial_identity
from rfa.evaluation.records import Record
from rfa.evaluation.scores import Evaluation
from rfa.evaluation.suites import Suite, find_suite
from rfa.evaluation.trial_scores import Trials
from rfa.fingerprints import compute_fingerprint
from rfa.methods.agents import Method, PolicySource
from rfa.methods.training import train_policies, validate_seeds
from rfa.policies.controller import Controller
from rfa.settings import require_number
from rfa.study.statistics import interval

_CELL_COLUMNS = ["mode", "joint", "severity", "side", "onset"]


class Variant(NamedTuple):
    """A method with its own environment or learner, as in a sweep. None is the comparison's own."""

    make_agent: Method
    env: HandEnv | None = None
    ppo_config: PPOConfig | None = None


def compare_methods(
    env: HandEnv,
    variants: Mapping[str, Method | Variant | PolicySource],
    ppo_config: PPOConfig | None = None,
    *,
    seeds: Iterable[int] = (0, 1, 2),
    step_count: int,
    output_directory: str | Path,
    suite: str | Suite = "paper",
    repeats: int = 4,
    progress: bool = True,
) -> pd.DataFrame:
    """Train and score each variant, or reuse what is finished. Return a row per episode.

    Args:
        env: From `make_env`. Its task and engine are also those of the scores.
        variants: By name: a method, a `Variant`, or a trained policy such as "rfa", which is scored
            once and has no seed.
        ppo_config: Default: `PPOConfig()`.
        seeds: The training seeds of every method.
        step_count: Control steps per training.
        output_directory: Gets `NAME/seed-N/` for each variant and seed.
        suite: As for `evaluate`.
        repeats: As for `evaluate`.
        progress: Whether to show progress bars.
    """
    seeds, root, frames = validate_seeds(seeds), Path(output_directory).expanduser(), []
    require_number("the number of variants", len(variants), int, 1, 1000)
    for name in variants:
        require_name("variant", name)
    identity = _get_scoring_identity(env, suite, repeats)  # rejects these before any training
    policies = {
        name: Controller.load(variant)
        for name, variant in variants.items()
        if isinstance(variant, str | Path | Controller)
    }
    for name, variant in variants.items():
        directory = root / quote(name, safe=" =,+")
        members: list[tuple[int | None, Path, Controller]]
        if name in policies:
            members = [(None, directory, policies[name])]
        else:
            own = variant if isinstance(variant, Variant) else Variant(variant)  # type: ignore[arg-type]
            controllers = train_policies(
                *(own.env or env, own.make_agent, own.ppo_config or ppo_config),
                seeds=seeds,
                step_count=step_count,
                output_directory=directory,
                progress=progress,
            )
            pairs = zip(seeds, controllers, strict=True)
            members = [(seed, directory / f"seed-{seed}", policy) for seed, policy in pairs]
        for seed, path, controller in members:
            path.mkdir(parents=True, exist_ok=True)
            weights = {"weights": compute_fingerprint(controller)}
            record = Record(path / "episodes.csv.gz", identity | weights, {})
            write = functools.partial(_write_scores, controller, env, suite, repeats, progress)
            kind: Any = Evaluation if env.config.name == ROTATION else Trials
            scores = kind.load(record.update(write))
            scores = dataclasses.replace(scores, privileged=controller.privileged)
            frames.append(scores.to_dataframe(name, seed))
    return pd.concat(frames, ignore_index=True)


def summarize(
    episodes: pd.DataFrame,
    baseline: str | None = None,
    metric: str = "success",
    condition: str = "faulted",
) -> pd.DataFrame:
    """Return a row per variant, with the paired differences from a baseline.

    The 95% interval over seeds asks whether the method is better, and needs two common seeds. The
    one over episodes asks only whether these trained policies are.

    Args:
        episodes: From `compare_methods`, or concatenated results of `to_dataframe(variant, seed)`.
        baseline: A variant's name. Default: the first.
        metric: A column, such as "success", "dropped", "rate" or "goals". Booleans give percent.
        condition: "faulted" or "healthy". The Shadow Hand's trials have one condition only.
    """
    require_known("metric", metric, episodes.select_dtypes(["number", "bool"]).columns)
    require_known("condition", condition, ("faulted", "healthy"))
    if "condition" in episodes:
        episodes = episodes[episodes["condition"] == condition]
    if episodes.duplicated(["variant", "seed", "episode_id"]).any():
        raise InputError(
            "episodes repeats a variant, seed and episode_id; pass to_dataframe a seed"
        )
    groups = dict(list(episodes.groupby("variant", sort=False)))
    baseline = next(iter(groups), None) if baseline is None else baseline
    require_known("baseline", baseline, groups)
    scale = 100 if episodes[metric].dtype == bool else 1
    keys = ["episode_id", *(column for column in _CELL_COLUMNS if column in episodes)]

    def pivot(rows: pd.DataFrame) -> pd.DataFrame:
        """An episode in each row, and a seed in each column."""
        rows = rows.assign(seed=rows["seed"].fillna(-1), value=scale * rows[metric].astype(float))
        return rows.pivot(index=keys, columns="seed", values="value")

    reference, summary = pivot(groups[baseline]), []
    for name, rows in groups.items():
        values = pivot(rows)
        if not values.index.equals(reference.index):
            raise InputError(f"{name} and {baseline} were scored on different episodes")
        by_seed = values.mean()
        row = {"variant": name, "privileged": rows["privileged"].any(), "seeds": len(by_seed)}
        row |= {metric: by_seed.mean(), "std": by_seed.std()}
        if name != baseline:
            by_episode = values.mean(axis=1) - reference.mean(axis=1)
            row["difference"] = by_seed.mean() - reference.mean().mean()
            for unit, differences in (
                ("seeds", by_seed - reference.mean()),
                ("episodes", by_episode),
            ):
                bounds = interval(differences.dropna().to_numpy()) or (np.nan, np.nan)
                row[f"low_over_{unit}"], row[f"high_over_{unit}"] = bounds
        summary.append(row | {"diverged": rows["diverged"].sum()})
    table = pd.DataFrame(summary)
    diverged = table.pop("diverged")
    return table.assign(diverged=diverged) if diverged.any() else table


def _get_scoring_identity(env: HandEnv, suite: str | Suite, repeats: int) -> dict[str, Any]:
    task, backend = env.config.task, env.config.backend
    require_number("repeats", repeats, int, 1, 1024)
    if env.config.name == ROTATION:
        return get_score_identity(find_suite(suite, task), repeats, 0, backend, None)
    require_known("Shadow Hand suite", suite, TRIAL_SUITES)
    options = {"suite": suite, "repeats": repeats, "backend": backend}
    return get_trial_identity(None) | options | task.identity()


def _write_scores(
    policy: Controller, env: HandEnv, suite: str | Suite, repeats: int, progress: bool, path: Path
) -> None:
    options: dict[str, Any] = {"backend": env.config.backend, "task": env.config.task}
    evaluate(policy, suite, repeats, progress=progress, **options).save(path)
