"""`rfa train` in subprocesses, with interruptions and kills, and its checkpoints."""

import gc
import json
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from conftest import KEY, assert_trees_equal, environment, run_rfa
from toys import SETTINGS, RecallEnv, make_toy_agent, train_agent

import rfa
from rfa import runtime
from rfa.config import STAGES
from rfa.envs import simulator
from rfa.methods import pipeline
from rfa.training import job, memory, ppo, runner, train
from rfa.training.checkpoints import Checkpoints
from rfa.training.run_directory import RunIdentity, lock_run_directory
from rfa.training.trainer import Trainer

# Stage III is 40 iterations of 16 control steps, which crosses a refresh of the sampler.
TRAIN = ("train", "smoke", "--rfa-steps", 40 * 256, "--backend", "cpu", "--out")
# Frequent checkpoints, and a shutdown timeout that is shorter than process 0's scoring.
CLUSTER_SETUP = """
import functools, time, jax
from rfa.methods import pipeline
from rfa.training import runner
runner.CHECKPOINT_SECONDS = 3
initialize, plot_curves = jax.distributed.initialize, pipeline.plot_curves
jax.distributed.initialize = functools.partial(initialize, shutdown_timeout_seconds=10)
pipeline.plot_curves = lambda *arguments: time.sleep(12) or plot_curves(*arguments)
"""
# Prints the names of the JAX settings that a minimal training and evaluation change.
LIBRARY_CALLS = """
import jax
original = dict(jax.config.values)
import rfa
from rfa.envs import start_pool
start_pool.SIZE = 4
sizes = dict.fromkeys(("envs", "horizon", "width", "memory", "critic_width", "healthy_steps"), 2)
config = rfa.preset("smoke", backend="cpu", minibatches=1, optimiser="adam", **sizes)
rfa.evaluate(rfa.train_stage("healthy", config, "run"), "smoke", repeats=1)
print([name for name, value in original.items() if jax.config.values[name] != value])
"""


def read_rows(directory):
    return [
        {k: v for k, v in row.items() if k != "seconds"} for row in runner.read_metrics(directory)
    ]


def start_process(*arguments, code=""):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", code + "import rfa.cli; rfa.cli.main()", *map(str, arguments)]
    return subprocess.Popen(command, env=environment(), **pipes)


def wait_for_rows(process, directory, count):
    log, deadline = directory / runner.METRICS, time.monotonic() + 400
    while not log.exists() or log.read_text().count("\n") < count:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "reference run"
    result = run_rfa(*TRAIN, directory, "--tensorboard")
    assert result.returncode == 0, result.stderr
    return directory, result.stdout


def test_train_prints_its_table_and_writes_its_files(finished_run):
    directory, printed = finished_run
    assert printed.count("mixed fault") == 3 and "not benchmark scores" in printed
    assert (directory / "table.md").read_text() == printed
    assert (directory / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((directory / "run.json").read_text())["versions"]["jax"] == jax.__version__
    assert json.loads((directory / "run.json").read_text())["devices"] == "2 x cpu"
    assert list(directory.glob("tensorboard/rfa/events.*"))
    assert [len(read_rows(directory / stage)) for stage in STAGES] == [4, 4, 40]
    healthy, fidr, residual = (rfa.Controller.load(directory / stage).policy for stage in STAGES)
    assert_trees_equal(residual.teacher, healthy.actor)
    assert fidr.actor.params["encoder"]["kernel"][96:].any()
    assert residual.actor.params["head"]["kernel"].any()
    assert max(row["reference_kl"] for row in read_rows(directory / "rfa")) > 0
    assert len({row["weight_range"] for row in read_rows(directory / "rfa")}) == 2
    assert not any(row["fault_active"] for row in read_rows(directory / "healthy"))


def test_interrupted_run_resumes_bit_identically(finished_run, tmp_path):
    uninterrupted, directory = finished_run[0], tmp_path / "moved"
    shutil.copytree(uninterrupted, directory, ignore=shutil.ignore_patterns("rfa", "table.md"))
    process = start_process(*TRAIN, directory)
    wait_for_rows(process, directory / "rfa", 3)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=100)
    assert process.returncode == 130 and "Traceback" not in errors
    assert len(read_rows(directory / "rfa")) < 31

    # A kill can also leave a partial checkpoint, and log rows after the last complete one.
    (partial := directory / "rfa/checkpoints/35.orbax-checkpoint-tmp").mkdir()
    (partial / "_METADATA").write_text("{")
    with (directory / "rfa" / runner.METRICS).open("a") as log:
        log.write('{"iteration": 34}\n{"iter')
    resumed = run_rfa(*TRAIN, "moved", cwd=tmp_path)
    assert resumed.stdout == finished_run[1], resumed.stderr
    assert read_rows(directory / "rfa") == read_rows(uninterrupted / "rfa")
    assert_trees_equal(*(rfa.Controller.load(run / "rfa") for run in (directory, uninterrupted)))


def test_two_processes_match_one_and_resume_after_a_kill(finished_run, tmp_path):
    uninterrupted, directory = finished_run[0], tmp_path / "run"
    shutil.copytree(uninterrupted, directory, ignore=shutil.ignore_patterns("rfa", "table.md"))

    def start_cluster():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            cluster = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2
        arguments = *TRAIN, directory, *cluster, "--process-id"
        return [start_process(*arguments, index, code=CLUSTER_SETUP) for index in range(2)]

    processes = start_cluster()
    try:
        wait_for_rows(processes[0], directory / "rfa", 1)
        while not any(path.name.isdigit() for path in (directory / "rfa/checkpoints").iterdir()):
            assert processes[0].poll() is None
            time.sleep(0.01)
        first = (directory / "rfa" / runner.METRICS).read_text().splitlines()[0]
        for process in processes:
            process.kill()
            process.wait()
        processes = start_cluster()
        leader, follower = (process.communicate(timeout=400) for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], leader[1] + follower[1]
    assert "mixed fault" in leader[0] and "mixed fault" not in follower[0]
    assert [row["iteration"] for row in read_rows(directory / "rfa")] == list(range(1, 41))
    assert (directory / "rfa" / runner.METRICS).read_text().startswith(first)  # with its `seconds`
    assert read_rows(directory / "rfa")[0] == pytest.approx(
        read_rows(uninterrupted / "rfa")[0], rel=0.02, abs=1e-4
    )


def test_train_rejects_another_configuration(finished_run):
    with pytest.raises(rfa.InputError, match="seed is 0 there and 1 here"):
        rfa.train("smoke", out=finished_run[0], rfa_steps=40 * 256, seed=1)


def test_other_repeats_reuse_the_policies_and_keep_the_earlier_records(
    finished_run, tmp_path, monkeypatch
):
    run_directory = shutil.copytree(finished_run[0], tmp_path / "run")
    original = (run_directory / "rfa/episodes.csv").read_bytes()
    episodes, calls = rfa.Evaluation.load(run_directory / "rfa/episodes.csv").episodes, []

    def evaluate(policy, suite, repeats, **_):
        calls.append(policy.name)
        return rfa.Evaluation(np.tile(episodes.reshape(2, -1), repeats).ravel())

    def count_episodes(**overrides):
        results = rfa.train("smoke", out=run_directory, rfa_steps=40 * 256, **overrides)
        return len(results["rfa"].episodes)

    monkeypatch.setattr(job, "run_training", None)
    monkeypatch.setattr(pipeline, "evaluate", evaluate)
    assert count_episodes(repeats=3) == 3 * len(episodes) and calls == list(STAGES)
    assert json.loads((run_directory / "run.json").read_text())["config"]["repeats"] == 3
    assert count_episodes() == len(episodes) and calls == list(STAGES)
    assert (run_directory / "rfa/episodes.csv").read_bytes() == original
    monkeypatch.setattr(simulator, "DROP_DISTANCE", 0.05)
    assert count_episodes() == len(episodes) and calls == 2 * list(STAGES)
    assert len(list(run_directory.glob("rfa/superseded/*/episodes.csv"))) == 2


def test_train_stage_rejects_another_teacher(finished_run, config, tmp_path):
    directory, config = finished_run[0], rfa.preset(config, rfa_steps=40 * 256)
    reused = rfa.train_stage("fidr", config, directory / "fidr", teacher=directory / "healthy")
    assert_trees_equal(reused, rfa.Controller.load(directory / "fidr"))
    with pytest.raises(rfa.InputError, match="parents is"):
        rfa.train_stage("fidr", config, directory / "fidr", teacher=directory / "fidr")


@pytest.mark.parametrize("name", ["notes.txt", "run.json"])
def test_train_rejects_nonempty_directory(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(rfa.InputError, match="not a"):
        rfa.train("smoke", out=tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_locked_directory_is_rejected(tmp_path):
    first, second = (lock_run_directory(tmp_path, RunIdentity({})) for _ in range(2))
    with first, pytest.raises(rfa.InputError, match="live run"), second:
        pass


@pytest.fixture(scope="module")
def toy_training():
    trainer = Trainer(RecallEnv(), SETTINGS)
    return trainer, trainer.start([make_toy_agent()], [KEY])[0]


def run_toy_training(trainer, directory, iteration_count, on_metrics=None):
    runs = [runner.Run("toy", directory, make_toy_agent(), KEY)]
    return runner.run_training(trainer, runs, iteration_count * 512, lambda _: "", on_metrics)[0]


def test_checkpoint_from_four_devices_restores_on_one_after_a_move(
    toy_training, tmp_path, monkeypatch
):
    trained, _ = train_agent(toy_training[0], make_toy_agent(), 1)
    Checkpoints(tmp_path / "here").save(1, trained)
    (tmp_path / "here").rename(tmp_path / "there")
    monkeypatch.chdir(tmp_path)
    (template,) = Trainer(RecallEnv(), SETTINGS, jax.devices()[:1]).start([make_toy_agent()], [KEY])
    iteration, restored = Checkpoints(type(tmp_path)("there")).restore(template)
    assert iteration == 1 and len(jax.tree.leaves(restored)[0].devices()) == 1
    assert_trees_equal(restored, trained)


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: bytes(len(data))])
def test_damaged_checkpoint_is_rejected_by_name(toy_training, tmp_path, damage):
    Checkpoints(tmp_path).save(3, toy_training[1])
    for path in tmp_path.rglob("d/*"):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(rfa.InputError, match=r"checkpoint .*3 is damaged"):
        Checkpoints(tmp_path).restore(toy_training[1])


@pytest.mark.parametrize("name", ["run [1]", "width=[64,64]", "a**b?", "50%20 #1 {é}|"])
def test_checkpoint_restores_under_any_directory_name(toy_training, tmp_path, name):
    Checkpoints(tmp_path / name).save(1, toy_training[1])
    assert (tmp_path / name / "1/default/manifest.ocdbt").exists()
    assert_trees_equal(Checkpoints(tmp_path / name).restore(toy_training[1]), (1, toy_training[1]))


def test_failed_checkpoint_raises_one_line_and_keeps_the_previous(
    toy_training, tmp_path, caplog, capfd
):
    checkpoints, limits = Checkpoints(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    checkpoints.save(1, toy_training[1])
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))  # writes fail, as on a full disk
    try:
        with pytest.raises(OSError, match=r"^cannot write checkpoint .*File too large.*$"):
            checkpoints.save(2, toy_training[1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()
    assert "Traceback" not in caplog.text + capfd.readouterr().err
    assert Checkpoints(tmp_path).restore(toy_training[1])[0] == 1


def test_callback_that_raises_leaves_a_checkpoint(toy_training, tmp_path):
    def fail_on_first_iteration(name, row):
        raise ZeroDivisionError(f"{name} {row['iteration']}")

    with pytest.raises(ZeroDivisionError, match="toy 1"):
        run_toy_training(toy_training[0], tmp_path, 4, fail_on_first_iteration)
    assert Checkpoints(tmp_path / "checkpoints").restore(toy_training[1])[0] == 1
    iterations = []
    resumed = run_toy_training(
        toy_training[0], tmp_path, 4, lambda _, row: iterations.append(row["iteration"])
    )
    assert iterations == [2, 3, 4]
    assert_trees_equal(resumed, train_agent(toy_training[0], make_toy_agent(), 4)[0].agent)


def test_training_that_exceeds_memory_is_rejected_and_frees_its_directory(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(memory, "get_memory_limit", lambda _: 10_000)
    with (
        pytest.raises(rfa.InputError, match=r"envs=\d+ and horizon=\d+ need"),
        lock_run_directory(tmp_path, RunIdentity({"envs": 2})),
    ):
        run_toy_training(Trainer(RecallEnv(), SETTINGS), tmp_path, 1)
    assert capsys.readouterr().err.startswith("toy")
    with lock_run_directory(tmp_path, RunIdentity({"envs": 1})):
        pass


def test_counters_exceed_int32_without_recompilation(tmp_path, caplog):
    trainer = Trainer(RecallEnv(), SETTINGS)
    with jax.log_compiles():
        run_toy_training(trainer, tmp_path, 2)
        (state,) = trainer.start([jax.device_get(make_toy_agent())], [KEY])
        Checkpoints(tmp_path / "checkpoints").save(2**31 - 2, state)
        (tmp_path / runner.METRICS).unlink()
        run_toy_training(trainer, tmp_path, 2**31 + 1)
    compiled = re.findall(
        r"Finished XLA compilation of jit\((_create_state|_run_chunk)\)", caplog.text
    )
    assert sorted(compiled) == ["_create_state", "_run_chunk"]
    steps = [row["steps"] for row in read_rows(tmp_path)]
    assert steps == [512 * iteration for iteration in (2**31 - 1, 2**31, 2**31 + 1)]
    assert np.isfinite(read_rows(tmp_path)[-1]["learning_rate"])
    assert (tmp_path / "checkpoints" / str(2**31 + 1)).is_dir()


def test_each_program_is_traced_once_over_a_refresh_and_a_restore(config, tmp_path, monkeypatch):
    traced = []
    for module, name in ((train, "collect_rollout"), (ppo, "update")):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=original: traced.append(f) or f(*a))
    monkeypatch.setattr(runner, "CHUNK_SECONDS", np.inf)  # chunks of 1 and 2 iterations

    def stop_after_two(_, row):
        if row["iteration"] == 2:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)  # a repeated signal must not skip the checkpoint

    config = rfa.preset(config, horizon=125, healthy_steps=6 * 2000)
    trainers = []

    def get_trainer(*arguments):
        trainers.append(Trainer(*arguments))
        return trainers[0]

    monkeypatch.setattr(job, "Trainer", get_trainer)
    with pytest.raises(KeyboardInterrupt):
        rfa.train_stage("healthy", config, tmp_path, on_metrics=stop_after_two)
    assert (len(read_rows(tmp_path)), len(traced)) == (3, 2)
    rfa.train_stage("healthy", config, tmp_path)
    assert (len(read_rows(tmp_path)), len(traced)) == (6, 2)


def test_repeated_signal_interrupts_an_unresponsive_loop(monkeypatch):
    monkeypatch.setattr(runtime, "_STUCK_SECONDS", 0.01)
    handled_count = 0
    with pytest.raises(KeyboardInterrupt), runtime.handle_stop_signals():
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
            handled_count += 1
            time.sleep(0.02)
    assert handled_count == 1


def test_mjx_trains(config, tmp_path):
    config = rfa.preset(config, backend="mjx", envs=8, horizon=4, healthy_steps=64)
    rfa.train_stage("healthy", config, tmp_path)
    assert [(row["diverged"], row["kl"] > 0) for row in read_rows(tmp_path)] == [(0, True)] * 2


def test_preset_accepts_a_whole_float_as_a_step_count():
    step_count = rfa.preset(rfa_steps=2e6).rfa_steps
    assert (step_count, type(step_count)) == (2_000_000, int)
    with pytest.raises(rfa.InputError, match="rfa_steps must be a whole number"):
        rfa.preset(rfa_steps=2.5)


def test_library_calls_change_no_jax_setting(tmp_path):
    # conftest.py has configured JAX in this process, which would hide a change.
    options = {"capture_output": True, "text": True, "timeout": 500, "cwd": tmp_path}
    result = subprocess.run([sys.executable, "-c", LIBRARY_CALLS], env=environment(), **options)
    assert (result.returncode, result.stdout) == (0, "[]\n"), result.stderr


def test_importing_prints_nothing_and_needs_no_display():
    code = (
        "import sys, rfa; assert 'jax' not in sys.modules; import rfa.physics.mjx_engine; rfa.train"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, env=environment())
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
