"""From one record per trial to the paper's measure: consecutive goals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rfa.envs.shadow.scene import CONTROL_DT
from rfa.evaluation import csv_io
from rfa.evaluation.scores import format_name, make_dataframe
from rfa.tables import Table, format_number

ENDS = ("complete", "dropped", "stalled", "diverged")
TRIAL = np.dtype([("goals", int), ("steps", int), ("end", "U8")])
HEADER = ["Median", "Mean ± SD", "Dropped %", "Stalled %", "Seconds a goal", "Trials"]


@dataclass(frozen=True)
class Trials:
    """A Shadow Hand policy's results.

    Attributes:
        records: A NumPy record array with one row per trial.
        privileged: Whether the policy reads values that no real hand can measure.
        options: The arguments that it was scored with, for `replay_episode`. A file has none.
    """

    records: np.ndarray
    privileged: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def to_dataframe(self, variant: str = "policy", seed: int | None = None) -> pd.DataFrame:
        """Return a row per trial, with its `episode_id`, `goals` and `success`: all 50 goals.

        Args:
            variant: The method's name, for the `variant` column.
            seed: Its training seed, for the `seed` column.
        """
        ends = self.records["end"]
        return make_dataframe(self.records, variant, seed, self.privileged).assign(
            dropped=np.isin(ends, ("dropped", "diverged")),
            diverged=ends == "diverged",
            success=ends == "complete",
        )

    def summary(self) -> dict[str, Any]:
        """Consecutive goals, and how many trials had each of the `ENDS`."""
        goals, seconds = self.records["goals"], CONTROL_DT * self.records["steps"].sum()
        return {
            "median": float(np.median(goals)),
            "mean": float(goals.mean()),
            "std": float(goals.std()),
            "seconds_per_goal": float(seconds / goals.sum()) if goals.any() else None,
            "trials": len(goals),
            **{end: int(np.sum(self.records["end"] == end)) for end in ENDS},
        }

    def cells(self) -> list[str]:
        """One for each of `HEADER`. A divergence counts as a drop."""
        scores = self.summary()
        counts = scores["dropped"] + scores["diverged"], scores["stalled"]
        dropped, stalled = (format_number(100 * count / scores["trials"], 0) for count in counts)
        return [
            f"{scores['median']:g}",
            f"{scores['mean']:.1f} ± {scores['std']:.1f}",
            dropped + f" ({scores['diverged']} diverged)" * bool(scores["diverged"]),
            stalled,
            format_number(scores["seconds_per_goal"]),
            str(scores["trials"]),
        ]

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the trials as CSV, compressed if the name ends in .gz."""
        csv_io.save(path, self.records, overwrite)

    @classmethod
    def load(cls, path: str | Path) -> Trials:
        return cls(csv_io.load(path, TRIAL))


def trial_table(scores: Mapping[str, Trials]) -> Table:
    """Return each policy's consecutive goals.

    Args:
        scores: Results of `rfa.dactyl.evaluate`, by the policy's name.
    """
    rows = [[format_name(name, trials), *trials.cells()] for name, trials in scores.items()]
    return Table(["Policy", *HEADER], rows, "Consecutive goals, of at most 50.")
