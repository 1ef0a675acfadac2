import csv
import dataclasses
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_trees_equal

import rfa
from rfa.benchmarks import runner
from rfa.cli import main


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("fly", "invalid choice"),
        ("train", "--out"),
        ("train desktop --out run", "unknown preset 'desktop'; choose from laptop, smoke"),
        ("train --out run --color red", "unrecognized arguments: --color"),
        ("train --out run --envs 0", "envs must be a whole number from 1"),
        ("train --out run --envs 1.5", "--envs"),
        ("train --out run --envs 1e9", "to 65,536"),
        ("train --out run --envs 50", "must divide envs (50)"),
        ("train --out run --envs 4 --minibatches 2", "4 devices x 2 minibatches"),
        ("train --out run --envs 65536 --horizon 500", "at most"),
        ("train --out run --seed -1", "seed must be"),
        ("train --out run --discount nan", "discount must be"),
        ("train --out run --healthy-steps inf", "--healthy-steps"),
        ("train --out run --backend warp", "unknown backend 'warp'"),
        ("train --out run --command-response maybe", "--command-response"),
        ("train --out run --min-severity 0.95", "must not exceed max_severity"),
        ("evaluate nobody", "no policy 'nobody'"),
        ("evaluate .", "holds no finished policy"),
        ("evaluate rfa --suite easy", "unknown suite 'easy'; choose from paper"),
        ("evaluate rfa --repeats 0", "repeats must be"),
        ("export rfa --out policy.pkl", ".npz"),
        ("evaluate rfa --suite memory --records x.csv", "no records"),
        ("render rfa --out video.avi", "unknown video format '.avi'"),
        ("render rfa --out video.gif --joint elbow", "unknown joint 'elbow'; choose from if_mcp"),
        ("render rfa --out video.gif --mode rust", "unknown mode 'rust'"),
        ("render rfa --out video.gif --severity 2", "severity must be"),
        ("render rfa --out video.gif --seconds 1e4", "seconds must be"),
        ("render rfa --out video.gif --size 5000", "size must be"),
        ("deploy --port none", "name a policy"),
        ("deploy rfa --port no-such-port", "cannot open no-such-port"),
        ("deploy rfa --port none --current 2000", "current must be"),
        ("deploy rfa --port none --mode lock --onset 40", "not within 30"),
        ("deploy rfa --port none --joint th_cmc --severity 0.9", "--joint, --severity would"),
        ("deploy rfa --port none --mode none --onset 2", "--onset would have no effect"),
        ("deploy rfa --port none --mode gain --side -1", "--side would have no effect"),
        ("deploy rfa --port none --mode bias --seed 1", "seed has no effect"),
        ("deploy rfa --port none --seed 1", "seed has no effect"),
        ("deploy rfa --port none --mode bias --duration 0", "shorter than a control step"),
        ("deploy rfa --port none --mode lock --duration 10", "ends after 6.67 s"),
        ("deploy rfa --port none --mode bias --onset 29.999", "not within 30"),
        ("deploy rfa --port none --mode bias --mode lock", "--mode is given twice"),
        ("deploy rfa --check --port none", "--check runs no policy"),
        ("deploy --check --port none --out a.csv --wait 10", "--wait, --out would have no"),
        ("deploy --check --port none --joint th_cmc", "--joint would have no effect"),
        ("render rfa --out video.gif --mode none --joint nonsense", "--joint would have no"),
        ("render rfa --out video.gif --onset 20 --seconds 0.2", "not within 0.2"),
        ("render rfa --out video.gif --mode range --seconds 2", "not within 2"),
        ("render rfa --out video.gif --mode torque --side -1", "--side would have no effect"),
        ("render rfa --out video.gif --joint if_mcp --joint th_cmc", "--joint is given twice"),
        ("render rfa rfa --out video.gif", "'rfa' is given twice"),
        ("render dactyl --out video.gif --severity 0.9", "--severity would have no effect"),
        ("render dactyl --out video.gif --mode lock --joint if_mcp", "unknown joint 'if_mcp'"),
        ("render dactyl --out video.gif --mode torque", "unknown mode 'torque'"),
        ("render dactyl rfa --out video.gif", "cannot share a video"),
        ("evaluate dactyl", "score it with rfa dactyl evaluate"),
        ("report trial.csv", "No such file"),
        ("report trial.csv --offset 5", "--offset has no effect without --angles"),
        ("report trial.csv --wrap-period 0", "--wrap-period has no effect"),
        ("report trial.csv --angle-unit rad", "--angle-unit has no effect"),
        ("bench start-up --envs 8", "--envs would have no effect"),
        ("render rfa --out video.gif --randomization full", "is for Dactyl"),
        ("dactyl", "required"),
        ("dactyl train full --out run", "unknown preset 'full'; choose from laptop, nominal"),
        ("dactyl train --out run --object egg", "unknown object 'egg'"),
        ("dactyl train --out run --residual true", "needs a policy to start from"),
        ("dactyl train --out run --start nobody", "no policy 'nobody'"),
        ("dactyl train --out run --reference dactyl --reference-weight 0", "reference_weight=0"),
        ("dactyl evaluate nobody --randomization some", "invalid choice"),
        ("vision train --out run --policy nobody", "no policy 'nobody'"),
        ("vision train --policy nobody --out run --batch 5", "must divide shard (64)"),
        ("vision evaluate nothing --policy nobody", "no model 'nothing'"),
        ("vision evaluate . --policy nobody --picture a.bmp", "unknown file type '.bmp'"),
        ("bench flying", "unknown benchmark 'flying'"),
        ("bench raw --envs 0", "envs must be"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    line, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    printed = capsys.readouterr()
    assert (stop.value.code, printed.out, printed.err.count("\n")) == (2, "", 1)
    assert message in printed.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["--version", "--help"])
def test_version_and_help_do_not_import_jax(flag):
    command = [sys.executable, "-X", "importtime", "-m", "rfa", flag]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    if flag == "--version":
        assert result.stdout == f"rfa {importlib.metadata.version('rfa')}\n"
    assert "rfa.cli.parser" in modules and "jax" not in modules


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("render rfa", ("bias", "if_mcp", 0.5, 1, 3, None)),
        ("render rfa --seconds 1", None),
        ("render rfa --mode none", None),
        ("render rfa --joint th_cmc --side -1 --duration 2", ("bias", "th_cmc", 0.5, -1, 3, 2)),
        ("render rfa --mode encoder --side -1", ("encoder", "if_mcp", 0.5, -1, 3, None)),
        ("deploy rfa --port none", None),
        ("deploy rfa --port none --mode gain --seconds 15", ("gain", "if_mcp", 0.5, 1, 10, 10)),
        ("deploy rfa --port none --mode lock", ("lock", "if_mcp", 0.5, 1, 10, None)),
        ("deploy rfa --port none --mode lock --severity 1", ("lock", "if_mcp", 1, 1, 10, 10)),
    ],
)
def test_fault_flags_and_defaults_reach_python_call(line, expected, monkeypatch, tmp_path):
    def capture_failure(policy, port=None, out=None, failure=None, **_):
        raise LookupError(failure and dataclasses.astuple(failure))

    monkeypatch.setattr(rfa, "play", capture_failure)
    monkeypatch.setattr(rfa, "deploy", capture_failure)
    with pytest.raises(LookupError) as captured:
        main([*line.split(), "--out", str(tmp_path / "out.gif")])
    assert captured.value.args == (expected,)


def test_flags_override_preset_in_any_position(monkeypatch):
    configs = []
    monkeypatch.setattr(rfa, "train", lambda config, **_: configs.append(config), raising=False)
    main(["train", "--rfa-steps", "2e6", "smoke", "--out", "x", "--command-response", "False"])
    assert configs == [rfa.preset("smoke", rfa_steps=2_000_000, command_response=False)]


def test_python_settings_are_validated_and_converted():
    assert json.dumps(rfa.preset(seed=np.int64(3)).seed) == "3"
    assert json.dumps(rfa.preset(envs=64.0).envs) == "64"
    for invalid in ({"env": 8}, {"envs": 64.5}, {"envs": "64"}, {"warm_residual": "no"}):
        with pytest.raises(rfa.InputError, match=next(iter(invalid))):
            rfa.preset(**invalid)


def test_export_then_evaluate_as_json(tmp_path, capsys):
    file, records = tmp_path / "new directory/policy.npz", tmp_path / "episodes.csv"
    main(["export", "rfa", "--out", str(file)])
    assert_trees_equal(rfa.Controller.load(file), rfa.Controller.load("rfa"))
    main([*"evaluate --suite smoke --repeats 1 --json --records".split(), str(records), str(file)])
    summary = json.loads(capsys.readouterr().out)
    assert summary == rfa.Evaluation.load(records).summary()
    with records.open(newline="") as records_file:
        rows = [row for row in csv.DictReader(records_file) if row["condition"] == "faulted"]
    rates = np.array([float(row["rate"]) for row in rows if row["dropped"] == "0"])
    counts = {"sr": sum(rates >= 5), "dr": len(rows) - len(rates), "ndfr": sum(rates < 5)}
    for name, count in counts.items():
        assert summary["faulted"][name] == pytest.approx(100 * count / len(rows))
    assert summary["faulted"]["rate"] == pytest.approx(rates.mean())
    assert counts["sr"] > len(rows) / 2
    with pytest.raises(SystemExit):
        main(["export", "healthy", "--out", str(file)])
    assert rfa.Controller.load(file).policy.teacher


def test_bench_reports_rate_and_baseline(capsys, monkeypatch):
    def measure_briefly(name, size):
        if name == "start-up":  # the only benchmark that runs in a subprocess here
            return measure_in_subprocess(name, size)
        return dataclasses.replace(runner.BENCHMARKS[name].prepare(size), seconds=0).measure()

    measure_in_subprocess = runner._measure_in_subprocess
    monkeypatch.setattr(runner, "_measure_in_subprocess", measure_briefly)
    main(["bench", "env-cpu", "start-up", "--envs", "8", "--json"])
    results = json.loads(capsys.readouterr().out)
    assert results["start-up"]["sizes"]["1"]["peak_memory_mb"] > 0
    assert results["env-cpu"]["baselines"] == {"raw": results["raw"]["steps_per_second"]}
    assert results["env-cpu"]["sizes"]["8"]["steps_per_second"] > 0


def test_docs_list_every_setting_with_default():
    page = (Path(__file__).parents[1] / "docs/configuration.md").read_text(encoding="utf-8")
    for field in dataclasses.fields(rfa.Config):
        source = "paper" if field.metadata["paper"] else "ours"
        assert f"| `{field.name}` | {str(field.default).lower()} | {source} |" in page
