"""The subcommands. Each imports its dependencies when it runs, so that --help imports no JAX."""

import dataclasses
import functools
import json
import shlex
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import rfa
from rfa.errors import InputError, require_known

_FAULT_DEFAULTS = {"joint": "if_mcp", "severity": 0.5, "side": 1}
RENDER_FAULT: dict[str, Any] = _FAULT_DEFAULTS | {"mode": "bias", "onset": 3.0}
DEPLOY_FAULT: dict[str, Any] = _FAULT_DEFAULTS | {"mode": "none", "onset": 10.0, "duration": 10.0}
_DACTYL_FAULT: dict[str, Any] = RENDER_FAULT | {"mode": "none", "joint": "THJ3"}
_MODES_WITH_SIDE = ("range", "bias", "encoder")


def train(out: Path, **flags: Any) -> None:
    config, on_metrics = _prepare_training(rfa.preset, out, **flags)
    from rfa.methods.pipeline import TABLE_FILE

    if rfa.train(config, out=out, on_metrics=on_metrics):
        print((out.expanduser() / TABLE_FILE).read_text(encoding="utf-8"), end="")


def evaluate(policy: str, suite: str, as_json: bool, records: Path | None, **options: Any) -> None:
    from rfa.evaluation.suites import SUITES

    rfa.configure_runtime()
    require_known("suite", suite, (*SUITES, "memory"))
    if isinstance(rfa.Controller.load(policy), rfa.dactyl.Controller):
        raise InputError(f"{policy} is a Dactyl policy; score it with rfa dactyl evaluate")
    if suite == "memory":
        if records:
            raise InputError("the memory suite has no records of episodes")
        probe = rfa.probe_memory(policy, progress=not as_json, **options)
        print(json.dumps(dataclasses.asdict(probe)) if as_json else probe.table().markdown())
        return
    if records:
        _require_new_path(records)
    scores = {policy: rfa.evaluate(policy, suite, progress=not as_json, **options)}
    if as_json:
        print(json.dumps(scores[policy].summary()))
    else:
        print(rfa.main_table(scores, SUITES[suite].caveat).markdown())
        print(rfa.mode_table(scores).markdown(), end="")
    if records:
        scores[policy].save(records)


def dactyl_train(out: Path, start: str | None, reference: str | None, **flags: Any) -> None:
    config, on_metrics = _prepare_training(rfa.dactyl.preset, out, **flags)
    rfa.dactyl.train(config, out=out, start=start, reference=reference, on_metrics=on_metrics)
    from rfa.training.devices import is_leader

    if is_leader():
        print(f"Trained. To score it: rfa dactyl evaluate {shlex.quote(str(out))}")


def dactyl_evaluate(
    policy: str, vision: str | None, as_json: bool, records: Path | None, **options: Any
) -> None:
    if records:
        _require_new_path(records)
    rfa.configure_runtime()
    run_trials = (
        rfa.dactyl.evaluate if vision is None else functools.partial(rfa.vision.drive, model=vision)
    )
    trials = run_trials(policy, progress=not as_json, **options)
    table = rfa.dactyl.trial_table({policy: trials})
    print(json.dumps(trials.summary()) if as_json else table.markdown().rstrip())
    if records:
        trials.save(records)


def vision_train(out: Path, policy: str, **flags: Any) -> None:
    config, on_metrics = _prepare_training(rfa.vision.preset, out, **flags)
    rfa.vision.train(config, policy=policy, out=out, on_metrics=on_metrics)
    command = "rfa", "vision", "evaluate", str(out), "--policy", policy
    print(f"Trained. To score it: {shlex.join(command)}")


def vision_evaluate(as_json: bool, picture: Path | None, **options: Any) -> None:
    if picture:
        require_known("file type", picture.suffix.lower(), (".png",))
        _require_new_path(picture)
    rfa.configure_runtime()
    errors = rfa.vision.evaluate(progress=not as_json, **options)
    print(json.dumps(errors.summary()) if as_json else errors.table().markdown().rstrip())
    if picture:
        errors.picture.save(picture)


def bench(names: list[str], envs: list[int], as_json: bool) -> None:
    from rfa.benchmarks import runner

    fixed_size_names = {name for name, each in runner.BENCHMARKS.items() if len(each.sizes) == 1}
    if envs and names and fixed_size_names.issuperset(names):
        _reject_flags(["envs"], f"on {', '.join(names)}")
    results = runner.run_benchmarks(names, envs, progress=not as_json)
    print(json.dumps(results) if as_json else runner.make_table(results).markdown().rstrip())


def export(policy: str, out: Path) -> None:
    require_known("file type", out.suffix.lower(), (".npz", ".onnx"))
    controller = rfa.Controller.load(policy)
    _require_new_path(out)
    (rfa.save_onnx if out.suffix.lower() == ".onnx" else rfa.Controller.save)(controller, out)


def render(
    policies: list[str],
    out: Path,
    seconds: float,
    seed: int,
    size: int,
    randomization: str,
    **fault_flags: Any,
) -> None:
    from rfa.visualization.video import validate_video

    validate_video(out, len(policies), size)
    for name in policies:
        if policies.count(name) > 1:
            raise InputError(f"policy {name!r} is given twice; each policy gets one panel")
    rfa.configure_runtime()
    controllers = {name: rfa.Controller.load(name) for name in policies}
    if len(controller_types := set(map(type, controllers.values()))) > 1:
        raise InputError("Dactyl policies cannot share a video with the others")
    play: Callable = rfa.play
    if rfa.dactyl.Controller in controller_types:
        failure = _build_failure(fault_flags, _DACTYL_FAULT, [mode.name for mode in rfa.MODES])
        play, options = rfa.dactyl.play, {"randomization": randomization, "failure": failure}
    elif randomization != "none":
        raise InputError("--randomization is for Dactyl policies")
    else:
        options = _build_rotation_options(fault_flags, seconds)
    traces = {
        name: play(controller, seconds=seconds, seed=seed, **options)
        for name, controller in controllers.items()
    }
    _require_new_path(out)
    rfa.render(traces, out, size)


def _build_rotation_options(fault_flags: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Return the `failure` and `task` arguments of `rfa.play`."""
    from rfa.faults.physical import PHYSICAL_MODES
    from rfa.physics.scene import CONTROL_DT

    modes = {mode.name: mode for mode in rfa.MODES + PHYSICAL_MODES}
    failure = _build_failure(fault_flags, RENDER_FAULT, modes)
    task = rfa.Task(modes=[modes[failure.mode]] if failure else rfa.MODES)
    if failure and not fault_flags and seconds < failure.onset + CONTROL_DT:
        failure = None  # the episode ends before the default fault, which was not requested
    return {"failure": failure, "task": task}


def deploy(
    policy: str | None, port: str, check: bool, out: Path | None, current: int, **flags: Any
) -> None:
    if check:
        if policy is not None:
            raise InputError(f"--check runs no policy, but {policy!r} is given")
        _reject_flags([*flags, *(["out"] if out else [])], "with --check")
        from rfa.hardware.check import check_joints

        return check_joints(port, current)
    if policy is None:
        raise InputError("name a policy, or give --check")
    from rfa.envs.failure import count_steps

    fault_flags = {name: flags.pop(name) for name in DEPLOY_FAULT if name in flags}
    failure = _build_failure(fault_flags, DEPLOY_FAULT, [mode.name for mode in rfa.MODES])
    if (
        failure
        and "duration" not in fault_flags
        and failure.get_max_steps(rfa.Task()) < count_steps(DEPLOY_FAULT["duration"])
    ):
        failure = dataclasses.replace(failure, duration=None)  # a lock ends by its severity
    out = out or Path(time.strftime("trial-%Y%m%d-%H%M%S.csv"))
    rfa.deploy(policy, port, out, failure, current=current, **flags)
    print(f"Logged to {out}")
    report(out)


def report(log: Path, **options: Any) -> None:
    print(rfa.report(log, **options).markdown(), end="")


def _prepare_training(
    get_preset: Callable,
    out: Path,
    preset: str,
    tensorboard: bool,
    distributed: bool = False,
    **settings: Any,
) -> tuple[Any, rfa.TensorBoard | None]:
    """Validate the settings before `join_cluster`, which blocks until all processes connect."""
    cluster = {
        name: settings.pop(name, None) for name in ("coordinator", "processes", "process_id")
    }
    config = get_preset(preset, **settings)
    on_metrics = rfa.TensorBoard(out / "tensorboard") if tensorboard else None
    if distributed or any(value is not None for value in cluster.values()):
        from rfa.training.devices import join_cluster

        join_cluster(**cluster)
    rfa.configure_runtime()
    return config, on_metrics


def _build_failure(
    flags: dict[str, Any], defaults: dict[str, Any], mode_names: Iterable[str]
) -> rfa.Failure | None:
    """Return the fault that the given `flags` describe. Reject a flag that its mode ignores."""
    mode = (defaults | flags)["mode"]
    require_known("mode", mode, [*mode_names, "none"])
    if mode == "none":
        context = "with --mode none" if "mode" in flags else "without --mode"
        _reject_flags([name for name in flags if name != "mode"], context)
        return None
    if "side" in flags and mode not in _MODES_WITH_SIDE:
        _reject_flags(["side"], f"with --mode {mode}")
    return rfa.Failure(**(defaults | flags))


def _reject_flags(names: Iterable[str], context: str) -> None:
    if flags := ", ".join(f"--{name}" for name in names):
        raise InputError(f"{flags} would have no effect {context}")


def _require_new_path(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already; remove it or choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
