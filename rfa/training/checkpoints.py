"""The whole training state, saved by Orbax under its iteration's number."""

import asyncio
import contextlib
import errno
import json
import logging
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from etils.epath import gpath
from orbax.checkpoint._src.serialization import ocdbt_utils, tensorstore_utils

from rfa.errors import InputError
from rfa.training.devices import in_any_process, is_leader

# A version 1 Dactyl checkpoint lacks this leaf, which its training does not read.
_ADDED_LEAF = ".simulation.nominal_targets"
_METADATA_BYTES = 2**18  # an upper bound on a checkpoint's size beyond its arrays
_WRITER_TIMEOUT_SECONDS = 10
_SystemPath: Any = gpath.WindowsGPath if os.name == "nt" else gpath.PosixGPath


class _LiteralPath(_SystemPath):
    """Orbax's own path class reads `[`, `*` and `?` in a directory's name as a glob pattern."""

    def glob(self, pattern: str) -> Iterator[Self]:
        return map(type(self), Path(self).glob(pattern))


class Checkpoints:
    """The latest two are kept. A partially written one is never restored."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self.manager = ocp.CheckpointManager(_LiteralPath(self.directory), options=options)

    def save(self, iteration: int, state: Any) -> None:
        """A failure raises `OSError` with a one-line message, and keeps the earlier checkpoints."""
        contents = _contents(state)
        required = _METADATA_BYTES + sum(leaf.nbytes for leaf in contents["leaves"])
        try:
            # All processes must fail together, or the others would wait at Orbax's barrier.
            if in_any_process(shutil.disk_usage(self.directory).free < required)[0]:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with _disable_logging():
                self.manager.save(iteration, args=ocp.args.StandardSave(contents))
        except Exception as error:  # Orbax and TensorStore raise many kinds
            for temporary_path in self.directory.glob(f"{iteration}.*"):
                shutil.rmtree(temporary_path, ignore_errors=True)
            code = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(code[1])) if code else str(error).partition("\n")[0][:200]
            raise OSError(
                f"cannot write checkpoint {self.directory / str(iteration)}"
                f" ({required / 1e6:.1f} MB): {cause};"
                " the same command resumes from the previous checkpoint"
            ) from error

    def restore(self, like: Any) -> tuple[int, Any]:
        """The latest iteration and state, on the devices that `like` is on; else 0 and `like`."""
        iteration = self.manager.latest_step()
        if iteration is None:
            return 0, like
        paths, leaves = map(list, zip(*jax.tree.leaves_with_path(like), strict=True))
        indices, item = list(range(len(leaves))), self.directory / str(iteration) / "default"
        try:
            _merge_process_files(item)
            if _count_stored_leaves(item) < len(leaves):
                indices = [
                    i for i in indices if not jax.tree_util.keystr(paths[i]).endswith(_ADDED_LEAF)
                ]
            contents = _contents([leaves[index] for index in indices])
            template = jax.tree.map(ocp.utils.to_shape_dtype_struct, contents)
            stored = self.manager.restore(iteration, args=ocp.args.StandardRestore(template))
            if _checksum(stored["leaves"]) != stored["checksum"]:
                raise ValueError("wrong checksum")
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise InputError(
                f"checkpoint {self.directory / str(iteration)} is damaged;"
                " delete it to resume from the one before"
            ) from error
        for index, leaf in zip(indices, stored["leaves"], strict=True):
            leaves[index] = leaf
        return iteration, jax.tree.unflatten(jax.tree.structure(like), leaves)


def _count_stored_leaves(directory: Path) -> int:
    return (
        len(json.loads((directory / "_METADATA").read_bytes())["tree_metadata"]) - 1
    )  # a checksum


def _merge_process_files(directory: Path) -> None:
    """Complete a checkpoint that version 0.1.0 wrote under a path with glob characters."""
    if is_leader() and not (directory / "manifest.ocdbt").exists():
        context = tensorstore_utils.get_ts_context()
        merge = ocdbt_utils.merge_ocdbt_per_process_files(_LiteralPath(directory), context, False)
        with ThreadPoolExecutor(1) as executor:  # a notebook's thread has a running event loop
            executor.submit(asyncio.run, merge).result()
    in_any_process(True)


@contextlib.contextmanager
def _disable_logging() -> Iterator[None]:
    """Orbax and asyncio log a traceback for each array whose write fails."""
    previous_level, previous_threads = logging.root.manager.disable, threading.enumerate()
    logging.disable(logging.ERROR)
    try:
        yield
    except Exception:
        deadline = time.monotonic() + _WRITER_TIMEOUT_SECONDS
        for thread in set(threading.enumerate()) - set(previous_threads):  # writes in progress
            with contextlib.suppress(RuntimeError):  # a native thread cannot be joined
                thread.join(max(deadline - time.monotonic(), 0))
        raise
    finally:
        logging.disable(previous_level)


def _contents(state: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves(state)
    return {"leaves": leaves, "checksum": _checksum(leaves)}


@jax.jit
def _checksum(leaves: list[jax.Array]) -> jax.Array:
    """The wrapping sum of all words: storage does not notice every changed byte by itself."""
    words = (x.astype(jnp.uint32) if x.dtype == bool else x.view(jnp.uint32) for x in leaves)
    return sum((x.sum() for x in words), jnp.uint32(0))
