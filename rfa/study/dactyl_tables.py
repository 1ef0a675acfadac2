"""Each published table and figure of Dactyl's study. The trials of all seeds are pooled."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rfa.dactyl.grasps import GRASPS
from rfa.envs.shadow.scene import CONTROL_DT, FINGERS
from rfa.envs.shadow.simulator import MAX_GOALS
from rfa.evaluation.probe import SOURCES
from rfa.evaluation.trial_scores import HEADER, Trials
from rfa.shadow_config import GROUPS, TRIAL_VERSION
from rfa.study import paper
from rfa.study.dactyl_records import MODELS, VARIANTS, DactylStudy, list_ancestors
from rfa.study.statistics import format_mean_std
from rfa.tables import MISSING, Table, format_number
from rfa.vision.accuracy import PAPER_ERRORS

_DAYS_PER_STEP = CONTROL_DT / 86_400
_SCORES = (1, 3, 5, 10, 30)


def _label_trial_versions(make_table: Callable[..., Table]) -> Callable[..., Table]:
    """Name in the caption the records that are from an earlier version of the trial."""

    @functools.wraps(make_table)
    def make_labeled_table(study: DactylStudy, *args: Any, **kwargs: Any) -> Table:
        start = len(study.loaded_paths)
        table = make_table(study, *args, **kwargs)
        paths_by_version = defaultdict(list)
        for path in dict.fromkeys(study.loaded_paths[start:]):
            paths_by_version[study.trial_versions.get(path, TRIAL_VERSION)].append(path)
        caption = table.caption
        for version in sorted(paths_by_version.keys() - {TRIAL_VERSION}):
            names = (path.relative_to(study.root).as_posix() for path in paths_by_version[version])
            scope = f": {', '.join(names)}" if len(paths_by_version) > 1 else ""
            caption += f" Recorded with trial version {version}, not {TRIAL_VERSION}{scope}."
        return dataclasses.replace(table, caption=caption)

    return make_labeled_table


@_label_trial_versions
def make_main_table(study: DactylStudy) -> Table:
    """Both policies, without randomization, with each group alone, and with all."""
    rows = [
        [
            *_format_label_and_steps(study, variant),
            randomization,
            *_format_cells(study.get_scores(variant, randomization)),
        ]
        for variant in ("nominal", "dactyl")
        for randomization in ("none", *GROUPS, "full")
    ]
    return Table(["Policy", "Steps", "Randomization", *HEADER], rows, _make_caption(study))


@_label_trial_versions
def make_held_out_table(study: DactylStudy, variants: Sequence[str]) -> Table:
    """Policies with equal training budgets, in the held-out simulation."""
    rows = [
        [
            *_format_label_and_steps(study, v),
            *_format_cells(study.get_scores(v, "held-out")),
            format_number(paper.ROBOT_GOALS.get(v)),
        ]
        for v in variants
    ]
    note = " Each began as the nominal policy. Ours are in a held-out simulation, not on a robot."
    return Table(
        ["Policy", "Steps", *HEADER, "Paper median, robot"], rows, _make_caption(study) + note
    )


@_label_trial_versions
def make_tasks_table(study: DactylStudy) -> Table:
    rows = [
        [
            *_format_label_and_steps(study, v),
            *_format_cells(study.get_scores(v)),
            format_number(paper.SIMULATED_GOALS[v]),
        ]
        for v in ("dactyl", "locked-wrist", "prism")
    ]
    note = " With all randomization. The last two began as the first."
    return Table(["Policy", "Steps", *HEADER, "Paper mean"], rows, _make_caption(study) + note)


@_label_trial_versions
def make_faults_table(study: DactylStudy) -> Table:
    rows = [
        [
            *_format_label_and_steps(study, variant),
            condition,
            *_format_cells(study.get_scores(variant, faulted=faulted)),
        ]
        for variant in ("dactyl", "residual")
        for faulted, condition in ((False, "healthy"), (True, "mixed fault"))
    ]
    note = " With all randomization."
    return Table(["Policy", "Steps", "Condition", *HEADER], rows, _make_caption(study) + note)


@_label_trial_versions
def make_driving_table(study: DactylStudy) -> Table:
    """Policies on the tracked pose and on the estimated one, over the same trials."""
    rows = []
    for variant in ("dactyl", "all", "no-observation-noise"):
        for with_vision, source in ((False, "tracker"), (True, "vision")):
            name = variant + "-vision" * with_vision
            paper_values = paper.SIMULATED_GOALS.get(name), paper.ROBOT_GOALS.get(name)
            cells = _format_cells(
                study.get_scores(variant, with_vision=with_vision), study.sizes.vision_trials
            )
            rows.append(
                [
                    *_format_label_and_steps(study, variant),
                    source,
                    *cells,
                    *map(format_number, paper_values),
                ]
            )
    header = ["Policy", "Steps", "Pose from", *HEADER, "Paper mean", "Paper median, robot"]
    return Table(header, rows, _make_caption(study) + " With all randomization.")


@_label_trial_versions
def make_vision_errors_table(study: DactylStudy) -> Table:
    rows = []
    for variant, label in MODELS.items():
        seeds = study.models.get_errors(variant).values()
        for name, paper_values in PAPER_ERRORS.items():
            cells = [
                format_mean_std((s[name + x] for s in seeds), 2) for x in ("", "_median", "_p99")
            ]
            rows.append(
                [label, name, *cells, str(paper_values) if variant == "vision" else MISSING]
            )
    header = ["Training", "Error", "Mean", "Median", "99th percentile", "Paper mean"]
    return Table(header, rows, f"Over {study.sizes.states:,} randomized scenes.")


@_label_trial_versions
def make_size_probe_table(study: DactylStudy) -> Table:
    seeds, paper_values = study.get_probes().values(), {"memory": paper.SIZE_PROBE}
    rows = [
        [
            source,
            format_mean_std(probe[source] for probe in seeds),
            format_number(paper_values.get(source), 0),
        ]
        for source in (*SOURCES, "chance")
    ]
    caption = f"Larger or smaller than average, after {study.sizes.probe_seconds:g} s, in percent."
    return Table(["From", "Held-out accuracy", "Paper"], rows, caption)


@_label_trial_versions
def make_touches_table(study: DactylStudy) -> Table:
    seeds = study.get_grasps().values()
    rows = [
        [
            part,
            *(
                format_mean_std(seed[kind].get(part) for seed in seeds)
                for kind in ("touch", "precision")
            ),
        ]
        for part in (*FINGERS, "palm")
    ]
    header = ["Part", "In all states", "In precision grasps"]
    return Table(header, rows, "How often it touches the block, in percent.")


@_label_trial_versions
def make_grasps_table(study: DactylStudy) -> Table:
    seeds = study.get_grasps().values()
    rows = [[name, format_mean_std(seed["grasp"][name] for seed in seeds)] for name in GRASPS]
    return Table(
        ["Grasp", "Percent of states"], rows, "Named by a rule, from the links that touch."
    )


def make_cost_table(study: DactylStudy) -> Table:
    """The simulated time that a score takes, without randomization and with it."""

    def format_days(variant: str, score: float) -> str:
        return format_mean_std(
            next(iter(time[goals >= score]), None)
            for time, goals in _compute_learning_curves(study, variant)
        )

    rows = [
        [str(score), format_days("nominal", score), format_days("dactyl", score)]
        for score in _SCORES
    ]
    caption = (
        "Simulated days until training episodes average this many goals. The randomized policy"
        " began as the nominal one, whose whole training counts, and its episodes wait longer for"
        " a goal. The paper took 3 and 100 years."
    )
    return Table(["Goals", "Without randomization", "With it"], rows, caption)


def plot_learning_curves(study: DactylStudy) -> Figure:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for color, variant in enumerate(("nominal", "dactyl")):
        for time, goals in _compute_learning_curves(study, variant):
            axes.plot(time, goals, f"C{color}")
        axes.plot([], f"C{color}", label=VARIANTS[variant].label)
    axes.set(xlabel="Simulated days", ylabel="Goals per training episode", ylim=(0, None))
    axes.legend()
    return figure


def _compute_learning_curves(
    study: DactylStudy, variant: str
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return simulated days and goals per episode by seed, in `variant`'s randomization."""
    parts: dict[int, list] = defaultdict(list)
    previous_steps = 0
    for stage in list_ancestors(variant):
        config = study.get_config(stage)
        warm_up_steps = config.randomization_warm_up * config.steps * bool(config.groups)
        if config.groups == study.get_config(variant).groups:
            for seed, curve in study.get_curves(stage).items():
                steps = np.array(curve["steps"])
                points = np.stack(
                    [_DAYS_PER_STEP * (previous_steps + steps), _compute_goals_per_episode(curve)]
                )
                parts[seed].append(points[:, steps > warm_up_steps])
        previous_steps += config.steps
    return [tuple(np.hstack(points)) for points in parts.values()]


def _compute_goals_per_episode(curve: dict[str, list[float]]) -> np.ndarray:
    goals = np.array(curve["goals_per_minute"])
    ends = np.add(curve["drops_per_minute"], curve["stalls_per_minute"])
    # Each goal ends the episode with some probability, up to the limit on their number.
    goal_probability = goals / np.maximum(goals + ends, 1e-9)
    return np.sum(goal_probability[:, None] ** np.arange(1, MAX_GOALS + 1), axis=1)


def _format_label_and_steps(study: DactylStudy, variant: str) -> list[str]:
    millions = (f"{study.get_config(stage).steps / 1e6:g}" for stage in list_ancestors(variant))
    return [VARIANTS[variant].label, " + ".join(millions) + "M"]


def _format_cells(seeds: Mapping[int, Any], trial_count: int | None = None) -> list[str]:
    if not seeds:
        return [MISSING] * len(HEADER)
    return Trials(
        np.concatenate([trials.records[:trial_count] for trials in seeds.values()])
    ).cells()


def _make_caption(study: DactylStudy) -> str:
    return f"Consecutive goals, of at most {MAX_GOALS}. Training seeds: {len(study.seeds)}."
