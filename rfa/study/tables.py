"""Each published table, from a study's records."""

import copy
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rfa.config import STAGES
from rfa.evaluation.report import CONDITIONS, add_diverged_column
from rfa.evaluation.scores import Evaluation, metrics
from rfa.study import paper
from rfa.study.records import Study
from rfa.study.statistics import compute_paired_differences, format_mean_std, interval
from rfa.study.variants import ABLATIONS, OPTIONS, VARIANTS
from rfa.tables import MISSING, Table, format_number

SHIFTS = ("other-severities", "slippery", "sticky", "light", "heavy", "small", "large", "noisy")
_TITLES = {
    "sr": "SR",
    "dr": "DR",
    "ndfr": "NDFR",
    "ftr": "FTR",
    "sr25": "SR@25",
    "rate": "deg/s",
    "rate_retention": "Rate retention",
}
_OUTCOMES = ("sr", "dr", "ndfr")
_BRIEF = ("sr", "dr", "sr25", "rate")


def main(study: Study) -> Table:
    """Three methods under two conditions."""
    rows, diverged = [], []
    for variant in STAGES:
        scores = study.get_scores(variant)
        for condition, label in CONDITIONS.items():
            paper_values = _format_reported(variant, condition, (*_OUTCOMES, "ftr"))
            cells = _format_cells(scores, _TITLES, condition)
            rows.append([VARIANTS[variant].label, label, str(len(scores)), *cells, *paper_values])
            diverged.append(_count_diverged(scores, condition))
    paper_headings = [f"Paper {_TITLES[name]}" for name in (*_OUTCOMES, "ftr")]
    header = ["Method", "Condition", "Seeds", *_TITLES.values(), *paper_headings]
    return add_diverged_column(Table(header, rows, _make_caption(study)), diverged)


def ablations(study: Study) -> Table:
    """The paper's seven rows. All have the same teacher and the same further training."""
    table = _compare_with_rfa(study, ABLATIONS)
    rows = [
        [*row, *_format_reported(variant, "faulted", _OUTCOMES)]
        for row, variant in zip(table.rows, ABLATIONS, strict=True)
    ]
    return Table([*table.header, *(f"Paper {_TITLES[m]}" for m in _OUTCOMES)], rows, table.caption)


def comparison(study: Study) -> Table:
    return _compare_with_rfa(study, STAGES)


def control(study: Study) -> Table:
    """Adaptation against longer training: the teacher gets RFA's steps, without faults."""
    return _compare_with_rfa(study, ("healthy", "more-training", "rfa"))


def options(study: Study) -> Table:
    """The baselines are restricted to the options' seeds, so that the rows are comparable."""
    seed_subset = copy.copy(study)
    seed_subset.seeds = sorted({seed for option in OPTIONS for seed in study.get_scores(option)})
    return _compare_with_rfa(seed_subset, ("rfa", *OPTIONS, "fidr"))


def success_by(study: Study, column: str, suite: str = "paper") -> Table:
    """Mixed-fault SR for each value of an episode's "mode", "joint" or "severity"."""
    faulted = {v: [e.under("faulted") for e in study.get_scores(v, suite).values()] for v in STAGES}
    values = [x for seeds in faulted.values() for e in seeds for x in e[column].tolist()]
    rows = [
        [str(value)]
        + [
            format_mean_std(metrics(e[e[column] == value])["sr"] for e in faulted[v])
            for v in STAGES
        ]
        for value in dict.fromkeys(values)
    ]
    header = [column.capitalize(), *(f"{VARIANTS[variant].label} SR" for variant in STAGES)]
    diverged = [
        sum(int(e["diverged"][e[column] == value].sum()) for v in STAGES for e in faulted[v])
        for value in dict.fromkeys(values)
    ]
    return add_diverged_column(Table(header, rows, _make_caption(study, suite)), diverged)


def suites(study: Study, names: Sequence[str]) -> Table:
    """Each method on each of these suites."""
    rows, diverged = [], []
    for suite in names:
        for variant in STAGES:
            scores = study.get_scores(variant, suite)
            cells = *_format_cells(scores, ["sr"], "healthy"), *_format_cells(scores, _BRIEF)
            rows.append([suite, VARIANTS[variant].label, str(len(scores)), *cells])
            diverged.append(_count_diverged(scores, *CONDITIONS))
    header = ["Suite", "Method", "Seeds", "Healthy SR", *(_TITLES[name] for name in _BRIEF)]
    return add_diverged_column(Table(header, rows, _make_caption(study, names[0])), diverged)


def recovery(study: Study) -> Table:
    rows, diverged = [], []
    for variant in STAGES:
        scores = study.get_scores(variant, "recovery")
        cells = _format_cells(scores, ("rate_before", "rate", "rate_after", "dr"))
        paper_values = map(format_number, paper.ROBOT_RATES[variant])
        rows.append([VARIANTS[variant].label, str(len(scores)), *cells, *paper_values])
        diverged.append(_count_diverged(scores, "faulted"))
    phases = ["Pre-fault", "Fault-active", "Recovered"]
    header = ["Method", "Seeds", *phases, "DR", *(f"Paper {phase.lower()}" for phase in phases)]
    note = " Rates are in deg/s, and the paper's are from a real hand."
    return add_diverged_column(
        Table(header, rows, _make_caption(study, "recovery") + note), diverged
    )


def memory(study: Study) -> Table:
    """Linear probes of RFA's residual memory, and of its raw observation."""
    probes = list(study.get_probes("rfa").values())
    if not probes:
        return Table(["Seconds since onset"], [])
    first = probes[0].table()
    series = [[x for by in p.accuracy.values() for x in by.values()] for p in probes]
    by_time = np.array(series).T
    rows = [
        [row[0], *map(format_mean_std, cells)]
        for row, cells in zip(first.rows, by_time, strict=True)
    ]
    return Table(first.header, rows, f"{first.caption} Training seeds: {len(probes)}.")


def _compare_with_rfa(study: Study, variants: Iterable[str]) -> Table:
    def format_interval(samples: np.ndarray) -> str:
        ends = interval(samples)
        return f"[{ends[0]:+.2f}, {ends[1]:+.2f}]" if ends else MISSING

    metric_names, rows, diverged = (*_OUTCOMES, "sr25", "rate"), [], []
    for variant in variants:
        scores = study.get_scores(variant)
        differences = compute_paired_differences(scores, study.get_scores("rfa"))
        versus = [MISSING] * 3
        if variant != "rfa" and differences.size:
            intervals = (format_interval(differences.mean(axis)) for axis in (1, 0))
            versus = [f"{differences.mean():+.2f}", *intervals]
        cells = _format_cells(scores, metric_names)
        rows.append([VARIANTS[variant].label, str(len(scores)), *cells, *versus])
        diverged.append(_count_diverged(scores, "faulted"))
    difference_headings = ["SR less RFA's", "CI over seeds", "CI over episodes"]
    note = (
        " Differences are paired, with 95% intervals: over seeds for the method, and over episodes"
        " for these very policies."
    )
    header = ["Variant", "Seeds", *(_TITLES[name] for name in metric_names), *difference_headings]
    table = Table(header, rows, "Mixed faults. " + _make_caption(study) + note)
    return add_diverged_column(table, diverged)


def _count_diverged(scores: Mapping[int, Evaluation], *conditions: str) -> int:
    """Sum over all seeds."""
    return sum(int(e.under(c)["diverged"].sum()) for e in scores.values() for c in conditions)


def _format_cells(
    scores: Mapping[int, Evaluation], names: Iterable[str], condition: str = "faulted"
) -> list[str]:
    summaries = [evaluation.summary() for evaluation in scores.values()]
    # The ratios to the healthy condition are shown in the faulted row.
    seeds = [s[condition] | (s if condition == "faulted" else {}) for s in summaries]
    return [
        format_mean_std((s.get(name) for s in seeds), 1 if "rate" in name else 2) for name in names
    ]


def _format_reported(variant: str, condition: str, names: Iterable[str]) -> list[str]:
    return [format_number(paper.get_reported_value(variant, condition, name), 2) for name in names]


def _make_caption(study: Study, suite: str = "paper") -> str:
    caveat = " A smoke test: these are not benchmark scores." * (study.config.suite == "smoke")
    deviation_note = ", as mean ± standard deviation over training seeds" * (len(study.seeds) > 1)
    return f"In percent{deviation_note}; {study.get_repeats(suite)} episodes per cell.{caveat}"
