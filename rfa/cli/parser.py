"""The subcommands' arguments and help texts."""

import argparse
import contextlib
import dataclasses
import functools
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rfa import shadow_config as dactyl_config
from rfa.cli import commands
from rfa.command import Parser
from rfa.config import BACKENDS, PRESETS
from rfa.settings import Settings
from rfa.vision import config as vision_config

_POLICY_HELP = (
    "a pretrained policy's name (healthy, fidr, rfa), a stage's directory or an exported file"
)
_DACTYL_HELP = (
    f"{', '.join(dactyl_config.PRETRAINED)}, a Dactyl training's directory or its policy's file"
)
_EITHER_HELP = f"{_POLICY_HELP}; or {_DACTYL_HELP}"
_MODEL_HELP = (
    f"a vision training's directory or its model's file (default: {vision_config.PRETRAINED})"
)


class _PrintVersion(argparse.Action):
    """Reads the package metadata only on request, unlike argparse's own version action."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(parser.prog, importlib.metadata.version("rfa"))
        parser.exit()


class _StoreOnce(argparse.Action):
    """Rejects a second value, which argparse would let replace the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: Any,
        value: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest, value) != value:
            parser.error(f"{option_string} is given twice, but only one fault can be injected")
        setattr(namespace, self.dest, value)


def make_parser() -> Parser:
    parser = Parser(prog="rfa", description="Dexterous hands that keep working when a joint fails.")
    parser.add_argument(
        "--version",
        action=_PrintVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="print the version and exit",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    add_command = functools.partial(_add_command, subparsers)

    train = add_command(commands.train, "train the three stages, score them and print the table")
    _add_training(train, PRESETS)
    _add_cluster(train)

    evaluate = add_command(commands.evaluate, "score a policy on the benchmark")
    evaluate.add_argument("policy", help=_POLICY_HELP)
    _add_option(evaluate, "suite", "paper", "name of the evaluation suite")
    _add_option(evaluate, "repeats", 16, "episodes per cell")
    _add_option(evaluate, "seed", 0, "random seed of the evaluation episodes")
    _add_scoring(evaluate)

    bench = add_command(commands.bench, "benchmark the library and its baselines")
    bench.add_argument("names", nargs="*", metavar="NAME", help="such as train-rfa (default: all)")
    bench.add_argument(
        "--envs",
        type=int,
        nargs="+",
        action="extend",
        default=[],
        help="numbers of environments (default: 64 512 4096)",
    )
    bench.add_argument("--json", dest="as_json", action="store_true", help="print JSON")

    export = add_command(commands.export, "write a policy as one file")
    export.add_argument("policy", help=_EITHER_HELP)
    export.add_argument("--out", type=parse_path, required=True, metavar="FILE.npz|FILE.onnx")

    render = add_command(commands.render, "render policies side by side on one episode")
    render.add_argument("policies", nargs="+", metavar="policy", help=_EITHER_HELP)
    render.add_argument("--out", type=parse_path, required=True, metavar="FILE.mp4|FILE.gif")
    _add_option(render, "seconds", 13.0, "episode length in seconds")
    _add_option(render, "seed", 0, "random seed of the episode")
    _add_option(render, "size", 320, "side of each panel in pixels")
    render.add_argument(
        "--randomization",
        choices=dactyl_config.WORLDS,
        default="none",
        help="for Dactyl policies (default: none)",
    )
    _add_fault(
        render,
        commands.RENDER_FAULT,
        "For Dactyl policies the defaults are --mode none and --joint THJ3.",
    )

    deploy = add_command(commands.deploy, "run a policy on a real LEAP Hand")
    deploy.add_argument("policy", nargs="?", help=_POLICY_HELP)
    deploy.add_argument("--port", required=True, help="such as /dev/ttyUSB0")
    deploy.add_argument("--check", action="store_true", help="only move each joint in turn")
    deploy.add_argument(
        "--out", type=parse_path, metavar="CSV", help="(default: trial-DATE-TIME.csv)"
    )
    _add_optional(deploy, "seconds", float, "length of the trial (default: 30)")
    _add_optional(deploy, "wait", float, "seconds in which to place the cube (default: 10)")
    _add_option(deploy, "current", 300, "each motor's limit in mA, at most 550")
    _add_optional(deploy, "seed", int, "random seed of --mode dropout (default: 0)")
    _add_fault(deploy, commands.DEPLOY_FAULT)

    report = add_command(commands.report, "summarize a trial on the real hand")
    report.add_argument("log", type=parse_path, help="the CSV that deploy wrote")
    report.add_argument(
        "--angles", type=parse_path, metavar="CSV", help="the cube's angle over time"
    )
    angles = report.add_argument_group("The angles file (default: read from the file)")
    for name, value_type, doc in (
        ("offset", str, "the time in it at which the trial began (default: 0)"),
        ("time-column", str, "a heading, or a column number from 1"),
        ("angle-column", str, "a heading, or a column number from 1"),
        ("time-unit", str, "s, ms, us, ns, min, h, days, or a frame rate such as 30fps"),
        ("angle-unit", str, "deg, rad, mrad or turns"),
        ("wrap-period", float, "degrees at which the angles wrap, or 0 if they are cumulative"),
        ("decimal", str, "the decimal mark: . or ,"),
    ):
        _add_optional(angles, name, value_type, doc)

    _add_dactyl(_add_command_group(subparsers, "dactyl", "block reorientation on the Shadow Hand"))
    _add_vision(_add_command_group(subparsers, "vision", "the block's pose from three cameras"))
    return parser


def _add_dactyl(subparsers: Any) -> None:
    train = _add_command(subparsers, commands.dactyl_train, "train a policy")
    train.add_argument("--start", metavar="POLICY", help=f"initial policy: {_DACTYL_HELP}")
    train.add_argument("--reference", metavar="POLICY", help="policy to imitate by a KL term")
    _add_training(train, dactyl_config.PRESETS)
    _add_cluster(train)

    evaluate = _add_command(
        subparsers, commands.dactyl_evaluate, "count a policy's consecutive goals"
    )
    evaluate.add_argument("policy", help=_DACTYL_HELP)
    evaluate.add_argument(
        "--randomization", choices=dactyl_config.WORLDS, default="full", help="(default: full)"
    )
    _add_option(evaluate, "trials", 100, "number of trials")
    _add_option(evaluate, "seed", 0, "random seed of the trials")
    evaluate.add_argument("--faulted", action="store_true", help="a servo fails in each trial")
    evaluate.add_argument(
        "--vision",
        nargs="?",
        const=vision_config.PRETRAINED,
        metavar="MODEL",
        help=f"take the block's pose from cameras, with {_MODEL_HELP}",
    )
    _add_scoring(evaluate)


def _add_vision(subparsers: Any) -> None:
    policy = f"policy whose trials supply the states: {_DACTYL_HELP} (default: dactyl)"
    train = _add_command(subparsers, commands.vision_train, "train a model on randomized renders")
    train.add_argument("--policy", default="dactyl", help=policy)
    _add_training(train, vision_config.PRESETS)

    evaluate = _add_command(subparsers, commands.vision_evaluate, "measure a model's errors")
    evaluate.add_argument("model", nargs="?", default=vision_config.PRETRAINED, help=_MODEL_HELP)
    evaluate.add_argument("--policy", default="dactyl", help=policy)
    _add_option(evaluate, "scenes", vision_config.TEST_SCENES, "number of test scenes")
    _add_option(evaluate, "seed", 0, "random seed of the test scenes")
    evaluate.add_argument(
        "--picture", type=parse_path, metavar="PNG", help="write estimated and true poses"
    )
    evaluate.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


def _add_command_group(subparsers: Any, name: str, doc: str) -> Any:
    parser = subparsers.add_parser(name, help=doc, description=doc)
    return parser.add_subparsers(required=True, metavar="COMMAND")


def _add_command(subparsers: Any, function: Any, doc: str) -> argparse.ArgumentParser:
    name = function.__name__.split("_")[-1]
    parser = subparsers.add_parser(name, help=doc, description=doc, allow_abbrev=False)
    parser.set_defaults(command=function)
    return parser


def _add_training(parser: argparse.ArgumentParser, presets: Mapping[str, Settings]) -> None:
    parser.add_argument("preset", nargs="?", default="laptop", help=", ".join(presets))
    parser.add_argument(
        "--out", type=parse_path, required=True, help="the run's directory, new or to resume"
    )
    parser.add_argument("--tensorboard", action="store_true", help="also log to OUT/tensorboard")
    _add_settings(parser, presets["laptop"])


def _add_cluster(parser: argparse.ArgumentParser) -> None:
    cluster = parser.add_argument_group("Several processes")
    cluster.add_argument(
        "--distributed", action="store_true", help="detect the cluster from Slurm or the TPU pod"
    )
    cluster.add_argument("--coordinator", help="HOST:PORT of process 0")
    cluster.add_argument("--processes", type=int, help="number of processes")
    cluster.add_argument("--process-id", type=int, help="index of this process")


def _add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=BACKENDS, default="auto", help="physics engine (default: auto)"
    )
    parser.add_argument("--records", type=parse_path, metavar="CSV", help="write a row per episode")
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


def _add_option(parser: Any, name: str, default: Any, doc: str) -> None:
    text = f"{doc} (default: {default})"
    parser.add_argument(f"--{name}", type=type(default), default=default, help=text)


def _add_optional(parser: Any, name: str, value_type: type, doc: str, **options: Any) -> None:
    """Add a flag that is passed on only when given, so that a command can reject it."""
    parser.add_argument(
        f"--{name}", type=value_type, default=argparse.SUPPRESS, help=doc, **options
    )


def _add_fault(
    parser: argparse.ArgumentParser, defaults: Mapping[str, Any], note: str | None = None
) -> None:
    fault = parser.add_argument_group("Fault", note)
    for name, value_type, doc in (
        ("mode", str, "lock, range, dropout, gain, delay, bias or none"),
        ("joint", str, "the joint that fails"),
        ("severity", float, "severity from 0 to 1"),
        ("side", int, "1 or -1, for range and bias"),
        ("onset", float, "seconds until the fault starts"),
        ("duration", float, "seconds until the fault ends"),
    ):
        suffix = f" (default: {defaults[name]})" if name in defaults else ""
        _add_optional(fault, name, value_type, doc + suffix, action=_StoreOnce)


def _add_settings(parser: argparse.ArgumentParser, laptop: Settings) -> None:
    """Add a flag for each setting. An omitted flag keeps the preset's value."""
    parts = [part for part in type(laptop).__mro__ if Settings in part.__mro__[1:]]
    groups = {part: parser.add_argument_group(part.__doc__) for part in parts}
    for field in dataclasses.fields(laptop):
        part = next(part for part in reversed(parts) if hasattr(part, field.name))
        kind, default = type(field.default), getattr(laptop, field.name)
        choices = ", ".join(field.metadata["allowed"]) + "; " if kind is str else ""
        groups[part].add_argument(
            "--" + field.name.replace("_", "-"),
            type={int: parse_count, bool: parse_bool}.get(kind, kind),
            default=argparse.SUPPRESS,
            metavar={int: "N", float: "X", bool: "true|false", str: "NAME"}[kind],
            help=f"{field.metadata['doc']} ({choices}laptop: {str(default).lower()})",
        )


def parse_path(text: str) -> Path:
    return Path(text).expanduser()


def parse_count(text: str) -> int:
    """Accept scientific notation, such as 2e6."""
    with contextlib.suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")


def parse_bool(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() == "true"
