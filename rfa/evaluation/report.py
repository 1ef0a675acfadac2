"""The paper's main table, for any policies."""

from collections.abc import Mapping

from rfa.evaluation.scores import Evaluation, format_name, metrics
from rfa.tables import Table, format_number

METHODS = {"healthy": "Healthy policy", "fidr": "Direct FIDR", "rfa": "RFA"}
CONDITIONS = {"healthy": "healthy", "faulted": "mixed fault"}
_COLUMNS = {"dr": "DR", "ndfr": "NDFR", "ftr": "FTR", "sr25": "SR@25", "rate": "deg/s"}
_MARGINS = {"rate_before": "deg/s before", "rate_after": "deg/s after"}


def main_table(evaluations: Mapping[str, Evaluation], caveat: str = "") -> Table:
    """Return each policy's scores with and without faults, as in the paper's main table.

    Args:
        evaluations: Results of `evaluate`, by the policy's name.
        caveat: Text to append to the caption.
    """
    summaries = {name: evaluation.summary() for name, evaluation in evaluations.items()}
    recovers = any("rate_after" in summary["faulted"] for summary in summaries.values())
    columns, rows = _COLUMNS | (_MARGINS if recovers else {}), []
    diverged_counts = []
    for name, summary in summaries.items():
        for condition, label in CONDITIONS.items():
            scores = summary[condition] | {"ftr": summary["ftr"] if label != "healthy" else None}
            others = (format_number(scores.get(column)) for column in columns)
            rows.append(
                [
                    format_name(METHODS.get(name, name), evaluations[name]),
                    label,
                    _success(scores),
                    *others,
                ]
            )
            diverged_counts.append(scores["diverged"])
    header = ["Method", "Condition", "SR [95% CI]", *columns.values()]
    return add_diverged_column(
        Table(header, rows, f"In percent, over {scores['episodes']:,} episodes a row. {caveat}"),
        diverged_counts,
    )


def mode_table(evaluations: Mapping[str, Evaluation]) -> Table:
    """Return each policy's scores under each fault mode.

    Args:
        evaluations: Results of `evaluate`, by the policy's name.
    """
    rows, diverged_counts = [], []
    for name, evaluation in evaluations.items():
        episodes = evaluation.under("faulted")
        for mode in dict.fromkeys(episodes["mode"].tolist()):
            scores = metrics(episodes[episodes["mode"] == mode])
            others = (format_number(scores[column]) for column in ("dr", "sr25", "rate"))
            rows.append(
                [format_name(METHODS.get(name, name), evaluation), mode, _success(scores), *others]
            )
            diverged_counts.append(scores["diverged"])
    header = ["Method", "Mode", "SR [95% CI]", "DR", "SR@25", "deg/s"]
    return add_diverged_column(Table(header, rows), diverged_counts)


def add_diverged_column(table: Table, counts: list[int]) -> Table:
    """Add each row's number of diverged episodes, if any row has one. They count as drops."""
    if not any(counts):
        return table
    rows = [[*row, str(count)] for row, count in zip(table.rows, counts, strict=True)]
    return Table([*table.header, "Diverged episodes"], rows, table.caption)


def _success(scores: dict) -> str:
    low, high = scores["ci95"]["sr"]
    return f"{scores['sr']:.1f} [{low:.1f}, {high:.1f}]"
