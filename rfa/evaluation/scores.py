"""From one record per episode to the benchmark's metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rfa.evaluation import csv_io

SUCCESS_RATE = 5.0  # deg/s
FAST_RATE = 25.0
_Z = 1.959964  # of a two-sided 95% interval

EPISODE = np.dtype(
    [
        ("condition", "U7"),  # healthy or faulted. A healthy row names its faulted pair's cell.
        ("mode", "U64"),
        ("joint", "U64"),
        ("severity", float),
        ("side", int),
        ("onset", int),
        ("dropped", np.int8),
        ("diverged", np.int8),
        ("rate", float),  # deg/s over the window; NaN after a drop
        ("rate_before", float),  # over a suite's margins; NaN where it has none
        ("rate_after", float),
    ]
)


def succeeded(episodes: np.ndarray, rate: float = SUCCESS_RATE) -> np.ndarray:
    return (episodes["dropped"] == 0) & (episodes["rate"] >= rate)


def compute_wilson_interval(hits: np.ndarray) -> list[float]:
    """Wilson's 95% interval for the fraction of true values, in percent."""
    bounds = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return [100 * float(bound) for bound in bounds]


def metrics(episodes: np.ndarray) -> dict[str, Any]:
    """SR, DR, NDFR and SR@25 in percent and the mean rate in deg/s, with 95% intervals."""
    dropped, success = episodes["dropped"] != 0, succeeded(episodes)
    outcomes = {
        "sr": success,
        "dr": dropped,
        "ndfr": ~success & ~dropped,
        "sr25": succeeded(episodes, FAST_RATE),
    }
    rates = episodes["rate"][~dropped]
    rate = float(rates.mean()) if len(rates) else None
    intervals: dict[str, Any] = {
        name: compute_wilson_interval(hits) for name, hits in outcomes.items()
    }
    half = float(_Z * rates.std(ddof=1) / np.sqrt(len(rates))) if len(rates) > 1 else None
    intervals["rate"] = None if half is None or rate is None else [rate - half, rate + half]
    margins = {name: episodes[name][~dropped] for name in ("rate_before", "rate_after")}
    return {
        **{name: float(100 * hits.mean()) for name, hits in outcomes.items()},
        "rate": rate,
        **{name: float(x.mean()) for name, x in margins.items() if np.isfinite(x).any()},
        "episodes": len(episodes),
        "diverged": int(episodes["diverged"].sum()),
        "ci95": intervals,
    }


def make_dataframe(
    records: np.ndarray, variant: str, seed: int | None, privileged: bool
) -> pd.DataFrame:
    labels = {"variant": variant, "seed": seed, "privileged": privileged}
    keys = pd.DataFrame(labels | {"episode_id": np.arange(len(records))}).astype({"seed": "Int64"})
    return keys.join(pd.DataFrame(records))


def format_name(name: str, scores: Any) -> str:
    """Return a table's label for the policy that has these `scores`."""
    return f"{name} (privileged)" if scores.privileged else name


@dataclass(frozen=True)
class Evaluation:
    """A policy's results on a suite.

    Attributes:
        episodes: A NumPy record array with one row per episode.
        privileged: Whether the policy reads values that no real hand can measure.
        options: The arguments that it was scored with, for `replay_episode`. A file has none.
    """

    episodes: np.ndarray
    privileged: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def to_dataframe(self, variant: str = "policy", seed: int | None = None) -> pd.DataFrame:
        """Return a row per episode, with its `episode_id`, `success` and the record's columns.

        Args:
            variant: The method's name, for the `variant` column.
            seed: Its training seed, for the `seed` column.
        """
        flags = {name: self.episodes[name] != 0 for name in ("dropped", "diverged")}
        flags["success"] = succeeded(self.episodes)
        flags["success_25"] = succeeded(self.episodes, FAST_RATE)
        return make_dataframe(self.episodes, variant, seed, self.privileged).assign(**flags)

    def under(self, condition: str) -> np.ndarray:
        return self.episodes[self.episodes["condition"] == condition]

    def summary(self) -> dict[str, Any]:
        """Each condition's `metrics`, and their ratios in percent, or None where there is none."""
        healthy, faulted = metrics(self.under("healthy")), metrics(self.under("faulted"))

        def kept(name: str) -> float | None:
            if faulted[name] is None or healthy[name] is None or healthy[name] <= 0:
                return None
            return 100 * faulted[name] / healthy[name]

        ratios = {"ftr": kept("sr"), "rate_retention": kept("rate")}
        return {"healthy": healthy, "faulted": faulted, **ratios}

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the episodes as CSV, compressed if the name ends in .gz."""
        csv_io.save(path, self.episodes, overwrite)

    @classmethod
    def load(cls, path: str | Path) -> Evaluation:
        return cls(csv_io.load(path, EPISODE))
