"""Dactyl's study, with stubs for the trainings and trials that other tests cover."""

import dataclasses
import json
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import scripts

import rfa
from rfa import shadow_config as dactyl_config
from rfa.evaluation.trial_scores import TRIAL
from rfa.study import dactyl_tables
from rfa.study.dactyl_records import VARIANTS, DactylStudy


@pytest.fixture
def calls(monkeypatch):
    calls = []

    def train(config, out, start=None, policy=None):
        calls.append((out.name, (start or policy or out).name))
        out.mkdir(parents=True)
        np.savez(out / ("model.npz" if policy else "policy.npz"), name=out.name)
        rates = {"drops_per_minute": 0.5, "stalls_per_minute": 0.5}
        rows = [
            {"steps": fraction * config.steps, "goals_per_minute": goals, **rates}
            for fraction, goals in ((0.05, 99 * (out.name == "all")), (0.5, 2), (1, 20))
        ]
        (out / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def evaluate(policy, model=None, *, randomization, trials, faulted, backend):
        calls.append((policy.name, randomization, faulted, model and model.name))
        return rfa.dactyl.Trials(np.array([(len(policy.name), 100, "dropped")] * trials, TRIAL))

    errors = rfa.vision.Errors(np.arange(3), np.ones(3), None)
    percentages = dict.fromkeys(dactyl_tables.GRASPS, 12.5)
    for package, stubs in {
        rfa.dactyl: SimpleNamespace(
            train=train,
            evaluate=evaluate,
            probe_size=lambda *_, **__: {"memory": 70, "observation": 60, "chance": 50},
            count_grasps=lambda *_, **__: {
                "touch": {"thumb": 9},
                "precision": {},
                "grasp": percentages,
            },
        ),
        rfa.vision: SimpleNamespace(train=train, drive=evaluate, evaluate=lambda *_: errors),
    }.items():
        for name, stub in vars(stubs).items():
            monkeypatch.setattr(package, name, stub)
    return calls


def test_scripts_run_each_job_once_and_write_tables(calls, tmp_path, monkeypatch):
    def publish(*flags):
        for script in scripts("publish_dactyl"):
            monkeypatch.setattr(sys, "argv", [str(script), "--results", str(tmp_path), *flags])
            runpy.run_path(str(script), run_name="__main__")
        return {path.stem: path.read_text() for path in tmp_path.glob("*/tables/*.csv")}

    with pytest.raises(SystemExit):
        publish("--recorded")
    assert not calls and not list(tmp_path.iterdir())
    tables = publish()
    assert publish() == tables and len(calls) == len(set(calls))
    assert {name for name, *rest in calls if len(rest) == 1} == {
        *VARIANTS,
        "vision",
        "plain-vision",
    }
    assert {("gaussian", "nominal"), ("prism", "dactyl"), ("vision", "dactyl")} <= set(calls)
    assert ("no-observation-noise", "full", False, "vision") in calls
    assert {("no-physics", "held-out", False, None), ("residual", "full", True, None)} <= set(calls)
    assert (
        "No physics randomization,24 + 12M,10,10.0 ± 0.0,100,0,0.8,100,2.0"
        in tables["randomization"]
    )
    assert "With visual randomization,rotation_deg,1.00,1.00,1.98,3.23" in tables["vision_errors"]
    assert "30M,tracker,6,6.0 ± 0.0,100,0,1.3,30,43.4,-" in tables["driving"]  # vision's 30 trials
    assert "memory,70.0,80" in tables["size_probe"] and "thumb,9.0,-" in tables["touches"]


def test_earlier_trial_version_is_labeled_when_recorded_and_otherwise_scored_again(
    calls, tmp_path, monkeypatch
):
    def get_caption():
        return dactyl_tables.make_tasks_table(DactylStudy(tmp_path, compute=False)).caption

    with monkeypatch.context() as patch:
        patch.setattr(dactyl_config, "TRIAL_VERSION", 1)
        dactyl_tables.make_tasks_table(DactylStudy(tmp_path))
    assert get_caption().endswith(f"trial version 1, not {dactyl_config.TRIAL_VERSION}.")
    calls.clear()
    DactylStudy(tmp_path).get_scores("prism")
    assert calls == [("prism", "full", False, None)]
    assert "seed-0/dactyl/full-100" in get_caption() and "seed-0/prism" not in get_caption()
    dactyl_tables.make_tasks_table(DactylStudy(tmp_path))
    assert "trial version" not in get_caption()
    assert len(list(tmp_path.rglob("superseded/*/full-100.csv.gz"))) == 3


def test_cost_excludes_curriculum_and_includes_nominal_training(calls, tmp_path):
    days = [f"{millions * 1e6 * 0.08 / 86_400:.1f}" for millions in (12, 30, 24, 36)]
    assert dactyl_tables.make_cost_table(DactylStudy(tmp_path)).rows == [
        ["1", *days[:2]],
        ["3", *days[2:]],
        ["5", *days[2:]],
        ["10", *days[2:]],
        ["30", "-", "-"],
    ]


def test_each_ablation_changes_only_its_settings(tmp_path):
    study = DactylStudy(tmp_path)
    common = dataclasses.asdict(study.get_config("all")).items()
    for variant, differences in {
        "none": {"physics": False, "observation_noise": False, "unmodelled": False},
        "no-physics": {"physics": False},
        "no-observation-noise": {"observation_noise": False},
        "no-unmodelled": {"unmodelled": False},
        "feed-forward": {"memory": 0},
        "gaussian": {"actions": "gaussian"},
    }.items():
        assert dict(dataclasses.asdict(study.get_config(variant)).items() - common) == differences
