"""The choice of a training scene whose time step is stable for a given hand and object."""

import copy
import functools

import numpy as np
from mujoco.batch import Batch

from rfa.errors import InputError
from rfa.physics.parameters import PhysicsParams
from rfa.physics.scene import CONTROL_DT, Scene, training_scene
from rfa.physics.starts import settle_starts
from rfa.physics.state import State

MAX_SUBSTEPS = 32
_START_COUNT = 16
_HOLD_STEPS = round(2 / CONTROL_DT)
_GAIN_MARGIN = 1.75  # the largest randomized ratio of a servo's gain to its damping
_MAX_JOINT_SPEED = 0.5  # rad/s, at the end of the hold
_DIVERGING_SPEED = 200.0  # rad/s; stopping here precedes MuJoCo's warnings and its reset
_MAX_OBJECT_DRIFT = 0.07  # m
_MAX_EXTRA_DROPS = 2  # of the starts, beyond those in the benchmark's scene


@functools.cache
def find_stable_scene(
    reference: Scene, backlash: bool, min_substeps: int, solver_iterations: int
) -> Scene:
    """Double `min_substeps` until the hand holds the object still, as it does in `reference`.

    Long steps make an explicitly integrated servo oscillate if its joint has little damping.
    """
    hand, held = reference.hand, reference.object
    starts = settle_starts(reference, np.random.default_rng(0).spawn(_START_COUNT), PhysicsParams())
    max_drop_count = _hold_still(reference, starts, 1.0)[0] + _MAX_EXTRA_DROPS
    substeps = min_substeps
    while True:
        scene = training_scene(hand, held, False, substeps, solver_iterations)
        drop_count, joint_speed = _hold_still(scene, starts, _GAIN_MARGIN)
        if drop_count <= max_drop_count and joint_speed < _MAX_JOINT_SPEED:
            return (
                training_scene(hand, held, True, substeps, solver_iterations) if backlash else scene
            )
        if substeps == MAX_SUBSTEPS:
            raise InputError(
                f"{hand.mjcf} is unstable at substeps={substeps}: with constant targets, its joints"
                f" move at {joint_speed:.1f} rad/s and it drops {drop_count} of {_START_COUNT}"
                " objects; raise the joints' damping or armature, or lower the servos' kp"
            )
        substeps = min(2 * substeps, MAX_SUBSTEPS)


def _hold_still(scene: Scene, starts: State, gain_factor: float) -> tuple[int, float]:
    """Return the number of drops, and the median over starts of the fastest joint's speed."""
    model = copy.copy(scene.model)
    model.actuator_gainprm[:, 0] *= gain_factor
    model.actuator_biasprm[:, 1] *= gain_factor
    batch = Batch(model, _START_COUNT, 1)  # too little work for a second thread
    batch.qpos[:], batch.qvel[:], batch.qacc_warmstart[:] = starts[:3]
    batch.ctrl[:, scene.servo_ids] = starts.qpos[:, scene.joint_qpos]
    for _ in range(_HOLD_STEPS * scene.substeps):
        batch.step()
        speeds = np.abs(batch.qvel[:, scene.joint_dofs]).max(axis=1)
        if speeds.max() > _DIVERGING_SPEED:
            return _START_COUNT, speeds.max()
    drift = np.linalg.norm(batch.qpos[:, scene.object_qpos[:3]] - scene.object_rest, axis=1)
    return int(np.sum(drift > _MAX_OBJECT_DRIFT)), float(np.median(speeds))
