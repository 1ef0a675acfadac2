"""An OpenGL context that needs no display."""

import functools
import importlib
import os
import subprocess
import sys
from typing import Any

import mujoco

from rfa.errors import InputError

_HEADLESS_BACKENDS = ("egl", "osmesa")


def create_gl_context(width: int, height: int) -> Any:
    if sys.platform != "linux":
        return mujoco.GLContext(width, height)
    return importlib.import_module(f"mujoco.{_find_backend()}").GLContext(width, height)


@functools.cache
def _find_backend() -> str:
    """Probe each backend in a subprocess, because a process can load only one."""
    requested = os.environ.get("MUJOCO_GL", "").lower()
    for backend in (
        [requested] if requested in (*_HEADLESS_BACKENDS, "glfw") else _HEADLESS_BACKENDS
    ):
        code = f"from mujoco.{backend} import GLContext; GLContext(1, 1).make_current()"
        if subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0:
            return backend
    raise InputError(
        "rendering needs EGL, which comes with a GPU's driver, or OSMesa:"
        " `sudo apt install libosmesa6` on Debian or Ubuntu"
        + f" (MUJOCO_GL={requested} is set)"
        * bool(requested)
    )
