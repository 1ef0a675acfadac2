"""Each published figure, from a study's records. Bands span the training seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rfa.config import STAGES
from rfa.envs.task import PAPER
from rfa.evaluation.report import METHODS
from rfa.evaluation.scores import succeeded
from rfa.study.records import Study

_MODES = [mode.name for mode in PAPER.modes]


def heat_map(study: Study) -> Figure:
    """Mixed-fault SR by mode and finger, for each method."""
    fingers = PAPER.hand.fingers

    def compute_grid(variant: str) -> list[list[float]]:
        seeds = [evaluation.under("faulted") for evaluation in study.get_scores(variant).values()]
        return [
            [
                _compute_mean(
                    [
                        _compute_success_rate(e[(e["mode"] == mode) & np.isin(e["joint"], joints)])
                        for e in seeds
                    ]
                )
                for joints in fingers.values()
            ]
            for mode in _MODES
        ]

    grids = np.array([compute_grid(variant) for variant in STAGES])
    lowest = np.nanmin(grids, initial=99)
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, variant, values in zip(
        figure.subplots(1, 3, sharey=True), STAGES, grids, strict=True
    ):
        image = axes.imshow(values, vmin=lowest, vmax=100, aspect="auto")
        for (row, column), value in np.ndenumerate(values):
            color = "black" if value > (lowest + 100) / 2 else "white"
            axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=color)
        axes.set_xticks(range(len(fingers)), list(fingers))
        axes.set_yticks(range(len(_MODES)), _MODES)
        axes.set_title(METHODS[variant])
    figure.colorbar(image, label="Mixed-fault SR (%)")
    return figure


def severity(study: Study) -> Figure:
    """SR against severity, for each mode."""
    figure = Figure(figsize=(10, 5), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    for variant in STAGES:
        seeds = [evaluation.under("faulted") for evaluation in study.get_scores(variant).values()]
        levels = sorted({level for episodes in seeds for level in episodes["severity"]})
        for axes, mode in zip(panels, _MODES, strict=True):
            cells = [[e[(e["mode"] == mode) & (e["severity"] == x)] for x in levels] for e in seeds]
            _plot_band(
                axes,
                levels,
                [list(map(_compute_success_rate, row)) for row in cells],
                METHODS[variant],
            )
            axes.set(title=mode, xticks=levels)
    figure.supxlabel("Severity α")
    figure.supylabel("Mixed-fault SR (%)")
    return _add_legend(figure)


def sampler_weights(study: Study) -> Figure:
    """The probability of each mode over stage III."""
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes, curves = figure.subplots(), list(study.get_curves("rfa").values())
    for mode in _MODES if curves else ():
        millions = np.divide(curves[0]["steps"], 1e6)
        _plot_band(axes, millions, [curve[f"weight_{mode}"] for curve in curves], mode)
    axes.set(xlabel="Control steps of stage III (millions)", ylabel="Probability", ylim=(0, None))
    return _add_legend(figure)


def memory(study: Study) -> Figure:
    """The probes' accuracy against time since onset."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    probes = list(study.get_probes("rfa").values())
    for axes, target in zip(figure.subplots(1, 2, sharey=True), ("joint", "mode"), strict=True):
        if probes:
            for source in probes[0].accuracy[target]:
                _plot_band(
                    axes, probes[0].seconds, [p.accuracy[target][source] for p in probes], source
                )
            axes.axhline(probes[0].chance[target], color="gray", linestyle=":", label="chance")
        axes.set(title=f"The faulted {target}", xlabel="Seconds since onset", ylim=(0, 100))
    figure.supylabel("Held-out accuracy (%)")
    return _add_legend(figure)


def _compute_success_rate(episodes: np.ndarray) -> float:
    return 100 * _compute_mean(succeeded(episodes))


def _compute_mean(values: Any) -> float:
    return float(np.mean(values)) if len(values) else np.nan


def _plot_band(axes: Any, x: Any, seeds: Sequence[Sequence[float]], label: str) -> None:
    if seeds:
        (line,) = axes.plot(x, np.mean(seeds, axis=0), marker=".", label=label)
        low, high = np.min(seeds, axis=0), np.max(seeds, axis=0)
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def _add_legend(figure: Figure) -> Figure:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure
