"""The baselines: MuJoCo's raw stepping, and MuJoCo Playground's LEAP task."""

import contextlib
import io
import re
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from rfa.benchmarks.timing import Workload, make_random_action_workload
from rfa.envs.shadow import scene as dactyl
from rfa.physics.cpu_engine import create_batch
from rfa.physics.parameters import PhysicsParams
from rfa.physics.scene import Scene, get_benchmark_scene
from rfa.physics.starts import settle_starts

_TETRAHEDRON = b"v 0 0 0\nv .01 0 0\nv 0 .01 0\nv 0 0 .01\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def make_raw_workload(env_count: int) -> Workload:
    """The benchmark scene at 3 substeps on the C engine, under random targets, without JAX."""
    return _make_stepping_workload(get_benchmark_scene(substeps=3), env_count)


def make_dactyl_raw_workload(env_count: int) -> Workload:
    """The scene of Dactyl's trial at its 10 substeps, likewise without JAX."""
    return _make_stepping_workload(dactyl.scene(), env_count)


def _make_stepping_workload(scene: Scene, env_count: int) -> Workload:
    rng = np.random.default_rng(0)
    start = settle_starts(scene, rng.spawn(env_count), PhysicsParams())
    batch = create_batch(scene.model, env_count)
    batch.qpos[:], batch.qvel[:] = start.qpos, start.qvel

    def advance(_: None) -> None:
        batch.ctrl[:] = scene.hand.home + rng.uniform(-0.3, 0.3, batch.ctrl.shape)
        batch.step(nstep=scene.substeps)

    return Workload(advance, None, env_count)


def make_playground_workload(env_count: int) -> Workload:
    """Playground's LeapCubeRotateZAxis unmodified, on MJX, with no learner."""
    with contextlib.redirect_stdout(io.StringIO()):
        from mujoco_playground._src.manipulation.leap_hand import base, rotate_z

    # Playground would clone its hand's meshes. They are visual only, so a stub replaces them.
    directory = Path(base.__file__).with_name("xmls")
    assets = {path.name: path.read_bytes() for path in directory.rglob("*.*")}
    for name in re.findall(r"assets/(\w+\.obj)", assets["leap_rh_mjx.xml"].decode()):
        assets[name] = _TETRAHEDRON
    with mock.patch.object(base, "get_assets", lambda: assets):
        env = rotate_z.CubeRotateZAxis(config_overrides={"impl": "jax"})
    states = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(0), env_count))
    return make_random_action_workload(env.step, states, env_count, env.action_size)
