"""Reject a training whose compiled programs do not fit in the device's memory."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from rfa.config import PPOConfig
from rfa.errors import InputError
from rfa.training.devices import in_any_process

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def validate_memory(program: Any, devices: list[Any], config: PPOConfig) -> None:
    """Raise `InputError` if the compiled `program`'s buffers exceed the memory of a device."""
    limit, sizes = get_memory_limit(devices), program.memory_analysis()
    required = sum(getattr(sizes, f"{x}_size_in_bytes", 0) for x in ("argument", "output", "temp"))
    if in_any_process(required > limit)[0]:
        raise InputError(
            f"envs={config.envs} and horizon={config.horizon} need {required / 1e9:.1f} GB on each"
            f" of {len(devices)} devices, which have {limit / 1e9:.1f} GB available; reduce envs,"
            " horizon or the network sizes, or increase minibatches"
        )


def get_memory_limit(devices: list[Any]) -> float:
    """Return the bytes that each of `devices` can use. CPU devices share the host's memory."""
    if statistics := devices[0].memory_stats():
        return statistics.get("bytes_limit", np.inf)
    limits = [np.inf]
    with contextlib.suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError):
        available = re.findall(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text())
        limits += [1024 * int(kibibytes) for kibibytes in available]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits) / len(devices)
