"""Run directories that version 0.1.0 wrote open and resume."""

import dataclasses
import json
import runpy
import shutil
import tarfile
from pathlib import Path

import pytest
from conftest import EXPERIMENTS

import rfa
from rfa.config import STAGES
from rfa.faults.physical import PHYSICAL_MODES
from rfa.methods import pipeline
from rfa.training import job, runner
from rfa.training.run_directory import RunIdentity, lock_run_directory

# `rfa.train("smoke", out="run [1]", task=make_task(), **SETTINGS)`, stopped after 2 iterations.
ARCHIVE = Path(__file__).parent / "data/version_1_run.tar.xz"
SETTINGS = {"width": 4, "memory": 2, "critic_width": 4, "envs": 4, "minibatches": 1}
SETTINGS |= {"healthy_steps": 256, "sampling": "cells", "backend": "cpu"}


def make_task(gain=0.5, late_gain=0.0):
    def sag(target, context):
        factor = gain + late_gain * (context.age > 60)
        return target + factor * context.severity * (context.low - target)

    modes = [rfa.Mode("sag", rfa.stateless(sag)), rfa.MODES[4]]
    return rfa.Task(object=rfa.Object("sphere", width=0.06), axis=(0, 1, 1), modes=modes)


@pytest.fixture
def run_directory(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run [1]"


def test_interrupted_run_of_a_custom_task_resumes(run_directory):
    stage_directory, new_rows = run_directory / "healthy", []
    first_rows = runner.read_metrics(stage_directory)
    config = rfa.preset("smoke", **SETTINGS)
    rfa.train_stage(
        "healthy",
        config,
        stage_directory,
        task=make_task(),
        on_metrics=lambda _, row: new_rows.append(row),
    )
    assert [row["iteration"] for row in new_rows] == [3, 4]
    assert runner.read_metrics(stage_directory) == first_rows + new_rows


def test_migrated_run_is_bound_to_the_fingerprint_of_its_task(run_directory):
    def open_run(task):
        config = dataclasses.asdict(rfa.preset("smoke", **SETTINGS)) | task.identity()
        with lock_run_directory(run_directory, RunIdentity(config, (), task)):
            pass

    with pytest.raises(rfa.InputError, match="another configuration: modes"):
        open_run(make_task(gain=0.6))
    open_run(make_task())
    open_run(make_task())
    with pytest.raises(rfa.InputError, match="another configuration: modes"):
        open_run(make_task(late_gain=1.0))  # which has the same version 1 digest


def test_version_1_digests_of_a_hand_and_of_physical_modes_are_recognized(tmp_path):
    shadow = runpy.run_path(str(EXPERIMENTS / "shadow_hand.py"))["TASK"]
    task = dataclasses.replace(shadow, modes=PHYSICAL_MODES)
    config = {"hand": "0c3465b75c8ce690", "object": "14d436afd68b26be"}
    config["modes"] = ["torque 225.07", "friction 712.50", "backlash 262.51", "encoder 256.48"]
    (tmp_path / "run.json").write_text(json.dumps({"rfa_run_version": 1, "config": config}))
    expected = task.identity() | {"later_hard_starts": False, "optimiser": "muon"}
    with lock_run_directory(tmp_path, RunIdentity(expected, (), task)):
        assert json.loads((tmp_path / "run.json").read_text())["config"] == expected


@pytest.mark.parametrize(
    ("stage", "make_config", "renamed"),
    [
        ("dactyl", rfa.dactyl.preset, {"patience": "goal_timeout_steps"}),
        ("healthy", rfa.preset, {"success_rate": "success_velocity_threshold"}),
    ],
)
def test_renamed_settings_of_a_version_1_manifest_migrate(stage, make_config, renamed, tmp_path):
    values = dict.fromkeys(renamed.values(), 77) | {"randomization_warm_up": 0.77}
    expected = dataclasses.asdict(make_config(**values)) | {"stage": stage}
    old_names = {new: old for old, new in renamed.items()}
    old_names |= {name: name.replace("randomiz", "randomis") for name in expected if "miz" in name}
    assert old_names["randomization_warm_up"] == "randomisation_warm_up"
    config = {old_names.get(name, name): value for name, value in expected.items()}
    (tmp_path / "run.json").write_text(json.dumps({"rfa_run_version": 1, "config": config}))
    for name in values:
        with (
            pytest.raises(rfa.InputError, match=f"another configuration: {name}"),
            lock_run_directory(tmp_path, RunIdentity(expected | {name: 1})),
        ):
            pass
    with lock_run_directory(tmp_path, RunIdentity(expected)):
        manifest = json.loads((tmp_path / "run.json").read_text())
    assert (manifest["rfa_run_version"], manifest["config"]) == (2, expected)


def test_finished_run_is_neither_trained_nor_scored_again(tmp_path, monkeypatch):
    source, expected = EXPERIMENTS / "results/laptop-cpu/seed-0", {}
    for stage in STAGES:
        shutil.copytree(source / stage, tmp_path / stage)
        expected[stage] = rfa.Evaluation.load(source / stage / "paper-2.csv.gz")
        expected[stage].save(tmp_path / stage / "episodes.csv")
        (tmp_path / stage / runner.METRICS).touch()
    manifest = json.loads((source / "healthy/run.json").read_text())
    assert manifest["rfa_run_version"] == 1
    del manifest["config"]["stage"], manifest["config"]["parents"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(job, "run_training", None)
    monkeypatch.setattr(pipeline, "evaluate", None)
    monkeypatch.setattr(pipeline, "plot_curves", lambda *_: None)
    results = rfa.train("laptop", out=tmp_path, backend="cpu")
    assert [results[x].summary() for x in STAGES] == [expected[x].summary() for x in STAGES]
