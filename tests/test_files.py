"""Files are never replaced silently, damage is detected, and names stay text."""

import csv
import io
import threading
import zipfile

import numpy as np
import pytest
from markdown_it import MarkdownIt

import rfa
from rfa import progress
from rfa.evaluation.records import Record
from rfa.evaluation.scores import EPISODE
from rfa.evaluation.trial_scores import TRIAL
from rfa.policies import serialization
from rfa.tables import Table
from rfa.vision.data import load_or_collect_states


def make_evaluation(rate=41.25):
    episodes = np.zeros((2, 3), EPISODE)
    episodes["condition"], episodes["onset"] = [["healthy"], ["faulted"]], [60, 61, 62]
    episodes["rate_after"] = rate
    return rfa.Evaluation(episodes.ravel())


def make_trials(goal_count=3):
    return rfa.dactyl.Trials(np.array([(goal_count, 100, "dropped")] * 3, TRIAL))


def make_estimator(seed):
    return rfa.vision.Estimator("points", 8, {"kernel": np.full(3, seed)})


@pytest.mark.parametrize(
    ("make_value", "first", "second", "name"),
    [
        (rfa.Controller.load, "healthy", "fidr", "policy.npz"),
        (rfa.dactyl.Controller.load, "dactyl", "dactyl-nominal", "policy.npz"),
        (make_estimator, 1, 2, "model.npz"),
        (make_evaluation, 1, 2, "episodes.csv"),
        (make_trials, 1, 2, "trials.csv.gz"),
        (lambda text: Table(["Name"], [[text]]), "a", "b", "table.md"),
    ],
)
def test_save_rejects_replacing_different_content(make_value, first, second, name, tmp_path):
    make_value(first).save(path := tmp_path / name)
    expected = path.read_bytes()
    make_value(first).save(path)
    with pytest.raises(rfa.InputError, match="exists already with different content"):
        make_value(second).save(path)
    assert path.read_bytes() == expected


def test_save_overwrites_on_request(tmp_path):
    rfa.Controller.load("healthy").save(path := tmp_path / "policy.npz")
    rfa.Controller.load("rfa").save(path, overwrite=True)
    assert rfa.Controller.load(path).policy.teacher


def test_save_onnx_rejects_replacing_another_policy(tmp_path):
    controller, path = rfa.Controller.load("healthy"), tmp_path / "policy.onnx"
    rfa.save_onnx(controller, path)
    rfa.save_onnx(controller, path)
    with pytest.raises(rfa.InputError, match="exists already"):
        rfa.save_onnx(controller.replace(action_scale=0.5), path)


def test_table_names_with_dots_have_their_own_files(tmp_path):
    for name in ("kl_0.05", "kl_0.01"):
        Table(["Name"], [[name]]).save(tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 6
    assert (tmp_path / "kl_0.05.csv").read_text() == "Name\nkl_0.05\n"


@pytest.mark.parametrize("name", ["episodes.csv", "episodes.csv.gz"])
def test_episodes_truncated_at_any_byte_are_rejected(tmp_path, name):
    make_evaluation().save(path := tmp_path / name)
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(rfa.InputError, match="not a file of episodes"):
            rfa.Evaluation.load(path)


def test_recorded_trials_truncated_at_a_row_boundary_are_rejected(tmp_path):
    record = Record(tmp_path / "trials.csv", {"seed": 0}, {})
    path = record.update(make_trials().save)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(rfa.InputError, match="truncated"):
        record.find()


@pytest.mark.parametrize(
    "load",
    [
        rfa.Controller.load,
        rfa.dactyl.Controller.load,
        rfa.vision.Estimator.load,
        serialization.load_critic,
        serialization.compute_file_fingerprint,
        lambda path: load_or_collect_states(path, None),
    ],
)
@pytest.mark.parametrize("entry", ["header.npy", "log_std.npy"])
def test_archive_that_declares_a_huge_array_is_rejected(tmp_path, load, entry):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    path = tmp_path / "huge.npz"
    with zipfile.ZipFile(path, "w") as archive, archive.open(entry, "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(rfa.InputError, match="declares 8,000,000,000,000 bytes"):
        load(path)


@pytest.mark.parametrize(
    "name", ["+1+1", "-1+1", "-1*2", "+1^2", " =1+1", "@A1", "\n=1", "-1e3%+1"]
)
def test_csv_name_is_not_a_formula(name):
    numbers = ["-1,234.5", "+0.25", "-0.5 ± 1.0", "-3.0 [-4.0, 1.0]", "-"]
    text = Table([name, *numbers], []).csv()
    assert list(csv.reader(io.StringIO(text))) == [["'" + name, *numbers]]


@pytest.mark.parametrize(
    "name",
    ["_a_", "__a__", "a_b_ c", "~~x~~", "a\nb", "a\r\n\r\n# b", "&amp;", "![a](b)", "a\\|b", "# a"],
)
def test_markdown_renders_name_as_text(name):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    tokens = parser.parse(Table([name, "SR"], [[name, "1"]], name).markdown())
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inlines]
    assert texts == [name, "SR", name, "1", name]


def test_progress_is_logged_at_once_and_during_a_long_step(monkeypatch):
    line_written = threading.Semaphore(0)

    class Log(io.StringIO):
        def write(self, text):
            if "compiling" in text:
                line_written.release()

    monkeypatch.setattr("sys.stderr", Log())
    with progress.progress_bar("train", 10):
        assert line_written.acquire(blocking=False)
    while line_written.acquire(blocking=False):
        pass
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.001)
    with progress.progress_bar("train", 10):
        assert all(line_written.acquire(timeout=60) for _ in range(3))
