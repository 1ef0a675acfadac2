"""Where episodes start: the object dropped on a perturbed home pose and left to settle."""

from collections.abc import Sequence

import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import ArrayLike

from rfa.errors import InputError
from rfa.physics.cpu_engine import create_batch
from rfa.physics.parameters import PhysicsParams, compute_model_edits
from rfa.physics.scene import Scene
from rfa.physics.state import State

_POSE_NOISE = 0.1  # rad
_DROP_JITTER = 0.01  # m
_SETTLED_WITHIN = 0.035  # m from the scene's `object_rest`
_TRIES = 100


def settle_starts(
    scene: Scene,
    rngs: Sequence[np.random.Generator],
    physics_params: PhysicsParams,
    flat: bool = True,
) -> State:
    """One start per generator, as NumPy arrays, each depending on its own generator alone.

    The object is released `flat` at any yaw, or else in a uniformly random orientation.
    This always runs on the C engine, so that both engines meet the same starts.
    """
    batch = create_batch(scene.model, len(rngs))
    for field, index, value in compute_model_edits(scene, physics_params):
        np.moveaxis(batch.expand(field), 0, -1)[index] = np.asarray(value)[..., None]
    positions, pending = batch.geom_xpos, np.arange(len(rngs))
    for _ in range(_TRIES):
        batch.reset(pending, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        for i in pending.tolist():
            _drop(scene, rngs[i], batch.qpos[i], batch.ctrl[i], flat)
        batch.step(pending, nstep=round(1 / scene.model.opt.timestep))
        offset = batch.qpos[:, scene.object_qpos[:3]] - scene.object_rest
        pending = np.flatnonzero(np.linalg.norm(offset, axis=1) > _SETTLED_WITHIN)
        if not pending.size:
            fields = batch.qpos, batch.qvel, batch.qacc_warmstart, positions[:, scene.tip_geoms]
            return State(*(field.astype(np.float32) for field in fields))
    raise InputError(
        f"in {_TRIES} tries the object never came to rest within {_SETTLED_WITHIN} m of its seat;"
        " check that the palm faces up, and the hand's seat and home"
    )


def resize_start(scene: Scene, start: State, size: ArrayLike) -> State:
    """A start that settled at the nominal size, with a resized object's underside where it was."""
    lift = (size - 1) * scene.object.depth
    return start._replace(qpos=jnp.asarray(start.qpos).at[scene.object_qpos[2]].add(lift))


def _drop(
    scene: Scene, rng: np.random.Generator, qpos: np.ndarray, ctrl: np.ndarray, flat: bool
) -> None:
    pose = np.clip(rng.normal(scene.hand.home, _POSE_NOISE), scene.low, scene.high)
    qpos[scene.joint_qpos] = ctrl[scene.servo_ids] = pose
    jitter = np.append(rng.uniform(-_DROP_JITTER, _DROP_JITTER, 2), 0)
    half_yaw = rng.uniform(0, np.pi)
    turn = np.array([np.cos(half_yaw), 0, 0, np.sin(half_yaw)]) if flat else rng.normal(size=4)
    qpos[scene.object_qpos] = np.append(scene.object_start + jitter, turn / np.linalg.norm(turn))
