"""A run directory's manifest and lock."""

import contextlib
import json
import platform
import shutil
from collections.abc import Collection, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
from filelock import FileLock, Timeout

from rfa.envs.task import Task
from rfa.errors import InputError
from rfa.files import write_text
from rfa.training.devices import in_any_process, is_leader
from rfa.training.migration import migrate_config

FORMAT_VERSION = 2
MANIFEST = "run.json"
_LOCK = ".lock"
# What a start that was killed at once, or a file manager, can leave in an empty directory.
_IGNORED_FILES = {_LOCK, f".draft-{MANIFEST}", ".DS_Store", "Thumbs.db"}
_PACKAGES = ("rfa", "jax", "mujoco", "mujoco-mjx", "flax", "optax", "orbax-checkpoint")


class RunIdentity(NamedTuple):
    """What determines a run's result.

    Attributes:
        config: The JSON values that the manifest stores.
        unused: The names in `config` that the run does not read, and that may therefore differ.
        task: The task that `config` describes, for the migration of a version 1 manifest.
    """

    config: dict[str, Any]
    unused: Collection[str] = ()
    task: Task | None = None


@contextlib.contextmanager
def lock_run_directory(directory: Path, identity: RunIdentity) -> Iterator[None]:
    """Hold `directory` for the run that `identity` describes. It is new, or this run's own."""
    with contextlib.ExitStack() as stack:
        rejection: Exception | None = None
        is_new = False
        if is_leader():
            try:
                check(directory, identity)  # before the lock, which would leave a file behind
                stack.enter_context(_lock(directory))
                manifest = check(directory, identity)
                is_new = manifest is None
                if manifest is None or manifest != read_manifest(directory):
                    write_manifest(directory, manifest or _create_manifest(identity.config))
            except (InputError, OSError) as error:
                rejection = error
        if in_any_process(rejection is not None)[0]:
            raise rejection or InputError(f"process 0 rejected {directory}")
        try:
            yield
        except InputError:
            # A rejected run that stored nothing must not reserve the directory for its settings.
            if is_new and all(
                x.name in (_LOCK, MANIFEST) or x.is_dir() for x in directory.rglob("*")
            ):
                (directory / MANIFEST).unlink()
                for child in filter(Path.is_dir, directory.iterdir()):
                    shutil.rmtree(child)
            raise


def _lock(directory: Path) -> Any:
    directory.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(directory / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{directory} is in use by another live run") from None


def check(directory: Path, identity: RunIdentity) -> dict[str, Any] | None:
    """Return this run's migrated manifest, or None if `directory` is absent or empty.

    Any other directory raises `InputError`.
    """
    if not directory.exists():
        return None
    if not directory.is_dir():
        raise InputError(f"{directory} is a file, not a directory")
    if not (directory / MANIFEST).exists():
        if any(entry.name not in _IGNORED_FILES for entry in directory.iterdir()):
            raise InputError(
                f"{directory} holds files that are not a run's; choose an empty directory"
            )
        return None
    manifest, config = read_manifest(directory), identity.config
    if manifest["rfa_run_version"] == 1:
        manifest["config"] = migrate_config(manifest["config"], identity.task)
        manifest |= {"rfa_run_version": FORMAT_VERSION, "migrated_from": 1}
    stored = manifest["config"]
    changes = [
        f"{name} is {stored.get(name, 'the default')} there"
        f" and {config.get(name, 'the default')} here"
        for name in stored | config
        if name not in identity.unused and stored.get(name) != config.get(name)
    ]
    if changes:
        more = f" (and {len(changes) - 3} more)" if len(changes) > 3 else ""
        raise InputError(f"{directory} holds another configuration: {'; '.join(changes[:3])}{more}")
    return manifest


def read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        written, manifest["config"] = manifest["rfa_run_version"], dict(manifest["config"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not an rfa run's") from error
    if written not in (1, FORMAT_VERSION):
        raise InputError(f"{path} has format version {written}: upgrade rfa")
    return manifest


def write_manifest(directory: Path, manifest: dict[str, Any]) -> None:
    write_text(directory / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def is_from_version_1(directory: Path) -> bool:
    manifest = read_manifest(directory) if (directory / MANIFEST).is_file() else {}
    return manifest.get("migrated_from", manifest.get("rfa_run_version")) == 1


def _create_manifest(config: dict[str, Any]) -> dict[str, Any]:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return {
        "rfa_run_version": FORMAT_VERSION,
        "config": config,
        "versions": versions,
        "devices": devices,
    }
