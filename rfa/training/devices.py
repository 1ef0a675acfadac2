"""Environments are split over all devices of all processes; everything else is replicated."""

import _thread
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from rfa import runtime
from rfa.config import PPOConfig
from rfa.errors import InputError
from rfa.runtime import handle_stop_signals

AXIS = "envs"
_POLL_SECONDS = 1.0


def join_cluster(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the job's other processes. What is not given comes from Slurm or the TPU pod."""
    try:
        jax.distributed.initialize(coordinator, processes, process_id)
    except (ValueError, TypeError) as error:
        flags = "--coordinator, --processes and --process-id"
        raise InputError(f"cannot join a cluster; check {flags}: {error}") from error


def make_mesh(config: PPOConfig, devices: list | None = None) -> Mesh:
    devices = devices or jax.devices()
    if runtime.is_cpu_split() and config.envs % (len(devices) * config.minibatches):
        devices = devices[:1]
    if config.envs % (len(devices) * config.minibatches):
        raise InputError(
            f"{len(devices)} devices x {config.minibatches} minibatches"
            f" must divide envs ({config.envs})"
        )
    return Mesh(np.array(devices), (AXIS,))


def is_leader() -> bool:
    """Whether this is the one process that writes logs and results."""
    return jax.process_index() == 0


def in_any_process(*flags: bool) -> np.ndarray:
    """For each flag, whether any process has it set. This also waits for all of them."""
    if jax.process_count() == 1:
        return np.array(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(axis=0)


def run_on_leader[Result](function: Callable[[], Result]) -> Result | None:
    """Return `function()` in process 0. The other processes wait for it and return None.

    They poll, because JAX's barriers and its shutdown have timeouts that `function` can exceed.
    """
    if jax.process_count() == 1:
        return function()
    finished, succeeded = threading.Event(), threading.Event()

    def wait_for_leader(stop_requested: threading.Event) -> bool:
        while True:
            flags = finished.wait(_POLL_SECONDS), succeeded.is_set(), stop_requested.is_set()
            has_finished, has_succeeded, should_stop = in_any_process(*flags)
            if has_finished:
                return bool(has_succeeded)
            if should_stop and is_leader() and not stop_requested.is_set():
                stop_requested.set()
                _thread.interrupt_main()

    if not is_leader():
        with handle_stop_signals() as stop_requested:
            if not wait_for_leader(stop_requested) and not stop_requested.is_set():
                raise InputError("process 0 stopped before it finished; see its output")
        return None
    with ThreadPoolExecutor(1) as executor:
        executor.submit(wait_for_leader, threading.Event())
        try:
            result = function()
            succeeded.set()
        finally:
            finished.set()
    return result
