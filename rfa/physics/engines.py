"""The choice between the two engines."""

import functools

import jax

from rfa.config import BACKENDS
from rfa.errors import require_known
from rfa.physics.cpu_engine import CpuEngine
from rfa.physics.scene import Scene
from rfa.physics.state import Engine


def resolve_backend(backend: str) -> str:
    """Turn "auto" into the engine that is faster on this machine's JAX device."""
    require_known("backend", backend, BACKENDS)
    if backend != "auto":
        return backend
    return "cpu" if jax.default_backend() == "cpu" else "mjx"


@functools.cache
def make_engine(scene: Scene, backend: str) -> Engine:
    if resolve_backend(backend) == "cpu":
        return CpuEngine(scene)
    from rfa.physics.mjx_engine import MjxEngine  # slow to import, and a laptop never needs it

    return MjxEngine(scene)
