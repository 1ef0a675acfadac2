"""MuJoCo's batched C engine, called from inside a jitted, vmapped loop."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.flatten_util import ravel_pytree
from mujoco.batch import Batch, SimulationError

from rfa.physics.scene import Scene
from rfa.physics.state import Edit, State, replace_diverged_state

_Slot = tuple[str, np.ndarray]  # a model field, and flat indices into it
_NET_FORCE = 3  # a contact sensor's reduction


def create_batch(model: mujoco.MjModel, count: int) -> Batch:
    """A `Batch` on the cores that this process may use. Left to itself it counts the machine's."""
    cores = os.process_cpu_count() or 0
    return Batch(model, count, cores)


class CpuEngine:
    """An `Engine`. Each call loads all state and edits afresh, so that it is a pure function."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.model = scene, scene.model
        self._lock = threading.Lock()  # a Batch takes one caller at a time
        # Edits outlive a call, so calls that edit other slots must not share a Batch.
        self._get_batch = functools.lru_cache(6)(lambda model, count, _: create_batch(model, count))

    def __call__(
        self, state: State, ctrl: jax.Array, force: jax.Array, edits: list[Edit]
    ) -> tuple[State, jax.Array]:
        inputs, template = (state[:3], ctrl, force), (state, jnp.zeros(()))
        state, failed = self._call(self._step, self.model, inputs, edits, template)
        return replace_diverged_state(state, failed > 0, self.model.qpos0)

    def compute_fingertip_forces(
        self, state: State, ctrl: jax.Array, edits: list[Edit]
    ) -> jax.Array:
        inputs = state[:3], ctrl, jnp.zeros(self.model.nv)
        template = jnp.zeros((len(self.scene.fingertip_bodies), 3))
        return self._call(self._read_forces, self._sensor_model, inputs, edits, template)

    @functools.cached_property
    def _sensor_model(self) -> mujoco.MjModel:
        """The model with a contact sensor on each fingertip, which would slow every step."""
        spec = self.scene.spec.copy()
        for body in (spec.bodies[index] for index in self.scene.fingertip_bodies):
            body.name = body.name or f"fingertip/{len(spec.sensors)}"
            spec.add_sensor(
                type=mujoco.mjtSensor.mjSENS_CONTACT,
                reftype=mujoco.mjtObj.mjOBJ_BODY,
                refname=body.name,
                intprm=[1 << mujoco.mjtConDataField.mjCONDATA_FORCE.value, _NET_FORCE, 1],
            )
        return spec.compile()

    def _call(
        self, run: Callable, model: mujoco.MjModel, inputs: tuple, edits: list[Edit], template: Any
    ) -> Any:
        """Return `run(batch, rows to simulate)` in the shape of `template`, from traced code."""
        # One array each way: the callback's cost is mostly per argument.
        packed, _ = ravel_pytree((inputs, [edit.value for edit in edits]))
        flat, unpack = ravel_pytree(template)
        slots = [self._get_slot(edit) for edit in edits]
        slots_key = tuple((field, index.tobytes()) for field, index in slots)

        def call(packed: np.ndarray) -> np.ndarray:
            rows = packed.reshape(-1, packed.shape[-1])
            with self._lock:
                batch = self._get_batch(model, len(rows), slots_key)
                _load_rows(batch, rows, slots)
                # MuJoCo would print a warning and write a log file for an input that is not finite.
                result = run(batch, np.isfinite(rows).all(axis=1))
                return result.astype(rows.dtype, copy=False).reshape(*packed.shape[:-1], -1)

        return unpack(_on_host(call, packed, jax.ShapeDtypeStruct(flat.shape, flat.dtype)))

    def _get_slot(self, edit: Edit) -> _Slot:
        field = np.asarray(attrgetter(edit.field)(self.model))
        return edit.field, np.arange(field.size).reshape(field.shape)[edit.at].ravel()

    def _step(self, batch: Batch, finite: np.ndarray) -> np.ndarray:
        positions, count = batch.geom_xpos, len(finite)
        batch.warning[:] = 0
        with contextlib.suppress(SimulationError):  # `status` marks the failed simulations
            batch.step(np.flatnonzero(finite), nstep=self.scene.substeps)
        # MuJoCo resets a diverged simulation by itself, and only its warning shows that.
        failed = batch.warning.reshape(count, -1).any(axis=1) | (batch.status != 0) | ~finite
        tips = positions[:, self.scene.tip_geoms].reshape(count, -1)
        fields = batch.qpos, batch.qvel, batch.qacc_warmstart, tips, failed[:, None]
        return np.concatenate(fields, axis=1, dtype=np.float32)

    def _read_forces(self, batch: Batch, finite: np.ndarray) -> np.ndarray:
        values = batch.sensordata
        with contextlib.suppress(SimulationError):
            batch.forward(np.flatnonzero(finite))
        return np.where(finite[:, None], values[:, -3 * len(self.scene.fingertip_bodies) :], 0)


def _load_rows(batch: Batch, rows: np.ndarray, slots: list[_Slot]) -> None:
    column = 0
    for view in (batch.qpos, batch.qvel, batch.qacc_warmstart, batch.ctrl, batch.qfrc_applied):
        view[:] = rows[:, column : (column := column + view.shape[1])]
    for field, index in slots:
        values = rows[:, column : (column := column + len(index))]
        batch.expand(field).reshape(len(rows), -1)[:, index] = values


def _on_host(function: Callable, x: jax.Array, result: jax.ShapeDtypeStruct) -> jax.Array:
    """Call a NumPy function from traced code, once for a whole vmapped batch."""
    if jax.default_backend() != "cpu":
        return jax.pure_callback(
            lambda x: function(np.asarray(x)), result, x, vmap_method="broadcast_all"
        )

    # On a CPU, pure_callback copies its argument on the thread pool that is running it, and
    # deadlocks once every thread is in a callback. This reads XLA's own buffer instead.
    def in_place(_context: Any, out: Any, x: Any) -> None:
        np.asarray(out)[...] = function(np.asarray(x))

    return buffer_callback(in_place, result, vmap_method="broadcast_all")(x)
