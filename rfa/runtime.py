"""Process-wide JAX settings, and the handling of stop signals."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

_CACHE_BYTES = 2**31
_CPU_DEVICE_COUNT = 2
_is_cpu_split = False
_STUCK_SECONDS = 10
_STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
    _STOP_SIGNALS.append(signal.SIGHUP)  # a closed terminal, unless under nohup


def configure_runtime() -> None:
    """Change JAX's process-wide settings for speed. Call it before any other use of JAX.

    It caches compiled programs in `~/.cache/rfa`, up to 2 GiB, and splits the CPU into two devices,
    so that one half of a batch runs its networks while the other runs its physics. A cache or a
    device count that is set already stays as it is. No other library call changes a JAX setting.
    """
    global _is_cpu_split
    cache_compilations()
    is_set = jax.config.values["jax_num_cpu_devices"] > 0 or jax.distributed.is_initialized()
    if not is_set and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # JAX has started
            jax.config.update("jax_num_cpu_devices", _CPU_DEVICE_COUNT)
            _is_cpu_split = True


def is_cpu_split() -> bool:
    return _is_cpu_split and jax.default_backend() == "cpu"


def cache_compilations() -> None:
    """Keep compiled programs under the user's cache directory, unless JAX was given another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "rfa"))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        # JAX reads through the whole cache at each write, so small programs are best left out.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
        compilation_cache.reset_cache()  # JAX decides at its first compilation whether to cache


@contextlib.contextmanager
def handle_stop_signals(insistent: bool = True) -> Iterator[threading.Event]:
    """Turn Ctrl-C and other stop signals into an event that a loop checks between steps.

    Raised at once, it could land inside the physics callback, where XLA reports it as a crash.
    If `insistent`, one that comes long after the first is raised all the same: the loop is stuck.
    """
    requested, times = threading.Event(), []

    def request(*_: object) -> None:
        times.append(time.monotonic())
        if insistent and times[-1] - times[0] > _STUCK_SECONDS:
            raise KeyboardInterrupt
        requested.set()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = _STOP_SIGNALS if on_main_thread else []
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if requested.is_set():
        raise KeyboardInterrupt
