import csv
import io
import runpy
import shutil
import sys

import numpy as np
import pytest
from conftest import EXPERIMENTS, scripts
from matplotlib.figure import Figure
from scipy.stats import ttest_rel

import rfa
from rfa.envs import simulator
from rfa.evaluation.scores import EPISODE
from rfa.evaluation.suites import SUITES
from rfa.physics.parameters import PhysicsParams
from rfa.study import records, tables
from rfa.study.records import Study
from rfa.study.statistics import format_mean_std
from rfa.study.variants import ABLATIONS, get_variant_config
from rfa.tables import Table


def test_study_trains_once_and_rejects_other_runs(tmp_path, monkeypatch):
    def open_study(**changes):
        return Study(tmp_path, "smoke", "cpu", [3], **changes)

    with pytest.raises(rfa.InputError, match="no records"):
        open_study(compute=False)
    assert not list(tmp_path.iterdir())
    first = open_study().get_scores("healthy")[3]
    assert open_study().get_curves("healthy")[3]["steps"] == [256, 512, 768, 1024]
    for function_name in ("train_stage", "evaluate"):
        monkeypatch.setattr(records, function_name, None)
    assert open_study().get_scores("healthy")[3].episodes.tobytes() == first.episodes.tobytes()
    with pytest.raises(rfa.InputError, match=r"clip is 0\.2 there"):
        open_study(clip=0.1, compute=False).get_scores("healthy")
    (tmp_path / "smoke-cpu/seed-3/healthy/policy.npz").unlink()
    with pytest.raises(rfa.InputError, match="scores but no weights"):
        open_study().get_scores("healthy", "recovery")


def test_curve_of_run_resumed_from_version_1_has_common_metrics(tmp_path):
    (directory := tmp_path / "smoke-cpu/seed-0/healthy").mkdir(parents=True)
    (directory / "policy.npz").touch()
    rows = '{"steps": 1, "value_loss": 5}\n{"steps": 2, "reward/drop": 0, "value_loss": 6}\n'
    (directory / "metrics.jsonl").write_text(rows)
    curves = Study(tmp_path, "smoke", "cpu", [0]).get_curves("healthy")
    assert curves == {0: {"steps": [1, 2], "value_loss": [5, 6]}}


def test_records_of_another_teacher_are_rejected(tmp_path):
    directory = shutil.copytree(
        EXPERIMENTS / "results/laptop-cpu/seed-0", tmp_path / "laptop-cpu/seed-0"
    )
    study = Study(tmp_path, "laptop", "cpu", compute=False)
    assert study.get_scores("fidr")
    shutil.copy(directory / "fidr/critic.npz", directory / "healthy")
    with pytest.raises(rfa.InputError, match="parents is"):
        study.get_scores("fidr")


def test_ablations_have_equal_budgets_and_no_extra_options():
    full = rfa.preset("full")
    assert get_variant_config("more-training", full, 0).healthy_steps == full.rfa_steps
    for config in (get_variant_config(name, full, 0) for name in ABLATIONS):
        assert config.fidr_steps == config.rfa_steps == full.rfa_steps
        assert not (config.auxiliary_weight or config.unstuck_bonus or config.teacher_action)
        assert not (config.warm_residual or config.second_fault_probability)


def test_differences_are_paired(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    successes = {"healthy": rng.random((3, 400)) < 0.8}
    successes["fidr"] = successes["rfa"] = successes["healthy"] | (rng.random((3, 400)) < 0.3)

    def make_evaluation(success):
        episodes = np.zeros((2, 400), EPISODE)
        episodes["condition"], episodes["rate"] = [["healthy"], ["faulted"]], 30 * success
        return rfa.Evaluation(episodes.ravel())

    study = Study(tmp_path, "full", "cpu")
    monkeypatch.setattr(
        study, "get_scores", lambda name: dict(enumerate(map(make_evaluation, successes[name])))
    )
    row, teacher, residual = (
        tables.comparison(study).rows[0],
        100 * successes["healthy"],
        successes["rfa"],
    )
    assert row[2] == f"{teacher.mean():.2f} ± {teacher.mean(axis=1).std(ddof=1):.2f}"
    for cell, axis in zip(row[-2:], (1, 0), strict=True):
        low, high = ttest_rel(teacher.mean(axis), 100 * residual.mean(axis)).confidence_interval()
        assert cell == f"[{low:+.2f}, {high:+.2f}]"
    assert (format_mean_std([]), format_mean_std([None, 2])) == ("-", "2.0")


@pytest.mark.parametrize(
    ("root", "seeds"),
    [("full-cpu", "012"), ("laptop-cpu", "0"), ("shipped-cpu", "0"), ("dactyl-laptop-cpu", "0")],
)
def test_committed_tables_rebuild_from_records(root, seeds, tmp_path, monkeypatch, capsys):
    committed = EXPERIMENTS / "results" / root
    shutil.copytree(
        committed, tmp_path / root, ignore=shutil.ignore_patterns("tables", "checkpoints")
    )
    flags = ["--preset", root.split("-")[-2], "--backend", "cpu", "--seeds", *seeds, "--recorded"]
    flags += ["--results", str(tmp_path)]
    monkeypatch.setattr(
        Figure, "savefig", lambda _, path, dpi: path.touch()
    )  # slow, and not compared
    for script in scripts("publish_dactyl" if root.startswith("dactyl") else "publish"):
        monkeypatch.setattr(sys, "argv", [str(script), *flags])
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit:
            assert "has no records for" in capsys.readouterr().err
    assert list(committed.glob("tables/*.md"))
    for path in committed.glob("tables/*"):
        rebuilt = (tmp_path / root / "tables" / path.name).read_bytes()
        assert path.suffix == ".png" or rebuilt == path.read_bytes(), path.name


@pytest.fixture
def results(tmp_path):
    """The committed records of the three main methods, with 3 training seeds."""
    for stage in ("healthy", "fidr", "rfa"):
        for source in EXPERIMENTS.glob(f"results/full-cpu/seed-*/{stage}"):
            shutil.copytree(source, tmp_path / source.relative_to(EXPERIMENTS / "results"))
    shutil.copytree(EXPERIMENTS / "results/full-cpu/tables", tmp_path / "full-cpu/tables")
    return tmp_path


def run_main_table(results, monkeypatch, *flags):
    script = str(EXPERIMENTS / "main_table.py")
    monkeypatch.setattr(sys, "argv", [script, "--results", str(results), "--backend=cpu", *flags])
    runpy.run_path(script, run_name="__main__")


def read_tables(results):
    return {path: path.read_bytes() for path in results.glob("full-cpu/tables/*.*")}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--recorded", "--seeds", "7"], "no records for seed 7"),
        (["--recorded", "--seeds", "0", "7"], "no records for seed 7"),
        (["--recorded", "--results", "mistyped"], "not a directory"),
        (["--preset", "shipped", "--seeds", "5", "6"], "--seeds does not apply"),
    ],
)
def test_script_rejects_flags_without_records(results, monkeypatch, capsys, flags, message):
    expected = read_tables(results)
    with pytest.raises(SystemExit):
        run_main_table(results, monkeypatch, *flags)
    assert message in capsys.readouterr().err and read_tables(results) == expected


def test_subset_of_seeds_keeps_the_tables_of_all_seeds(results, monkeypatch):
    expected = read_tables(results)
    run_main_table(results, monkeypatch, "--seeds", "1")
    assert read_tables(results) == expected
    assert "RFA,healthy,1," in (results / "full-cpu/tables/seeds-1/main.csv").read_text()


@pytest.mark.parametrize("has_metadata", [True, False])
@pytest.mark.parametrize("change", ["severities", "window", "variation", "drop_distance", "task"])
def test_stale_record_is_neither_printed_nor_destroyed(results, monkeypatch, change, has_metadata):
    if not has_metadata:  # as version 0.1.0 wrote them
        for path in results.rglob("*.meta"):
            path.unlink()
    original = Study(results, "full", "cpu", [0]).get_scores("healthy")[0].episodes
    rescored = rfa.Evaluation(original.reshape(2, -1)[:, :5].ravel())
    monkeypatch.setattr(records, "evaluate", lambda *_, **__: rescored)
    values = {"severities": (0.1,), "window": 200, "variation": PhysicsParams(gain=2)}
    field_name = "physics_params" if change == "variation" else change  # records keep the old key
    values["task"] = rfa.Task(object=rfa.Object(mass=0.2))
    with monkeypatch.context() as patch:
        if change == "drop_distance":
            patch.setattr(simulator, "DROP_DISTANCE", 0.05)
        else:
            patch.setitem(SUITES, "paper", rfa.Suite("paper", **{field_name: values[change]}))
        with pytest.raises(rfa.InputError, match=f"stale: stored {change}="):
            Study(results, "full", "cpu", [0], compute=False).get_scores("healthy")
        assert len(Study(results, "full", "cpu", [0]).get_scores("healthy")[0].episodes) == 10
    restored = Study(results, "full", "cpu", [0], compute=False).get_scores("healthy")[0]
    assert restored.episodes.tobytes() == original.tobytes()


def test_record_of_other_weights_is_stale(results):
    run_directory = results / "full-cpu/seed-0/rfa"
    shutil.copy(results / "full-cpu/seed-1/rfa/policy.npz", run_directory)
    study = Study(results, "full", "cpu", [0], compute=False)
    for read_record in (study.get_scores, study.get_probes):
        with pytest.raises(rfa.InputError, match="stale: stored weights="):
            read_record("rfa")


def test_tables_count_diverged_episodes(results, monkeypatch):
    study = Study(results, "full", "cpu", [0], compute=False)
    scores = study.get_scores("rfa")
    monkeypatch.setattr(study, "get_scores", lambda *_: scores)
    makers = [tables.main, tables.ablations, tables.recovery]
    makers += [lambda x: tables.success_by(x, "mode"), lambda x: tables.suites(x, ["noisy"])]
    scores[0].episodes["diverged"] = 0
    assert not any("Diverged episodes" in make(study).header for make in makers)
    scores[0].episodes["diverged"][-1] = 1
    columns = [
        [row[t.header.index("Diverged episodes")] for row in t.rows]
        for t in (make(study) for make in makers)
    ]
    assert ["".join(column) for column in columns] == ["010101", "1111111", "111", "000003", "111"]


def test_cells_stay_text():
    table = Table(["Mode", "SR"], [["=A1|<b>_50%", "-0.5 ± 1.0"], ["-cmd(1)", "-"]], "x & y")
    assert list(csv.reader(io.StringIO(table.csv())))[1:] == [
        ["'=A1|<b>_50%", "-0.5 ± 1.0"],
        ["'-cmd(1)", "-"],
    ]
    assert r"| =A1\|\<b>\_50% | -0.5 ± 1.0 |" in table.markdown()
    assert r"=A1$|$$<$b$>$\_50\% & -0.5 $\pm$ 1.0 \\" in table.latex()
    assert r"\caption{x \& y}" in table.latex()
