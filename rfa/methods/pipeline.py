"""The whole method: three stages, their scores and the table."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from rfa.config import STAGES, Config, preset
from rfa.envs.task import PAPER, Task
from rfa.evaluation.benchmark import evaluate
from rfa.evaluation.identity import get_legacy_score_identity, get_score_identity
from rfa.evaluation.records import Record
from rfa.evaluation.report import main_table
from rfa.evaluation.scores import Evaluation
from rfa.evaluation.suites import SUITES, find_suite
from rfa.files import write_text
from rfa.methods.curves import plot_curves
from rfa.methods.stages import list_unused_settings, train_stage
from rfa.physics.engines import make_engine
from rfa.policies.controller import POLICY_FILE
from rfa.policies.serialization import compute_file_fingerprint
from rfa.training.devices import run_on_leader
from rfa.training.job import resolve_config
from rfa.training.run_directory import (
    RunIdentity,
    lock_run_directory,
    read_manifest,
    write_manifest,
)
from rfa.training.runner import MetricsCallback, read_metrics

EPISODES_FILE = "episodes.csv"
TABLE_FILE = "table.md"


def train(
    config: str | Config = "laptop",
    *,
    out: str | Path,
    task: Task = PAPER,
    on_metrics: MetricsCallback | None = None,
    progress: bool = True,
    **overrides: Any,
) -> dict[str, Evaluation]:
    """Train and score the healthy policy, Direct FIDR and RFA. The same call resumes it.

    Args:
        config: A preset's name or a `Config`.
        out: The run's directory.
        task: The hand, object, axis and fault modes.
        on_metrics: `on_metrics(stage, row)` is called for each iteration.
        progress: Whether to show progress bars.
        **overrides: Settings that replace the preset's.

    Returns:
        Each stage's scores by its name. With several processes, all but the first return {}.
    """
    config = resolve_config(preset(config, **overrides))
    make_engine(task.scene(), config.backend)  # may reject the model, before a directory is made
    directory = Path(out).expanduser()
    unused = set.intersection(*(list_unused_settings(stage, config) for stage in STAGES))
    identity = RunIdentity(dataclasses.asdict(config) | task.identity(), unused, task)
    with lock_run_directory(directory, identity):
        for stage in STAGES:
            train_stage(
                stage,
                config,
                directory / stage,
                teacher=None if stage == "healthy" else directory / "healthy",
                reference=directory / "fidr",
                task=task,
                on_metrics=on_metrics,
                progress=progress,
            )
        return run_on_leader(lambda: _write_results(directory, config, task, progress)) or {}


def _write_results(
    run_directory: Path, config: Config, task: Task, progress: bool
) -> dict[str, Evaluation]:
    evaluations = {stage: _score(run_directory / stage, config, task, progress) for stage in STAGES}
    manifest = read_manifest(run_directory)
    manifest["config"] |= {"suite": config.suite, "repeats": config.repeats}
    write_manifest(run_directory, manifest)
    summaries = {stage: evaluation.summary() for stage, evaluation in evaluations.items()}
    write_text(run_directory / "results.json", json.dumps(summaries, indent=2) + "\n")
    table = main_table(evaluations, SUITES[config.suite].caveat)
    write_text(run_directory / TABLE_FILE, table.markdown())
    metrics = {stage: read_metrics(run_directory / stage) for stage in STAGES}
    plot_curves(metrics, run_directory / "curves.png")
    return evaluations


def _score(stage_directory: Path, config: Config, task: Task, progress: bool) -> Evaluation:
    suite, repeats, backend = find_suite(config.suite, task), config.repeats, config.backend
    weights = compute_file_fingerprint(stage_directory / POLICY_FILE)
    identity = get_score_identity(suite, repeats, 0, backend, weights)
    stored = read_manifest(stage_directory)["config"]
    legacy_identity = get_legacy_score_identity(stored["suite"], stored["repeats"], backend)
    if not {"hand", "object"} & stored.keys():  # version 0.1.0 simulated others differently
        legacy_identity["task"] = identity["task"]  # which the run's manifest has verified

    def write_scores(path: Path) -> None:
        evaluation = evaluate(stage_directory, suite, repeats, backend=backend, progress=progress)
        evaluation.save(path)

    record = Record(stage_directory / EPISODES_FILE, identity, legacy_identity)
    return Evaluation.load(record.update(write_scores))
