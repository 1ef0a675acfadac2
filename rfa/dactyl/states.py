"""States sampled from a policy's trials."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from rfa.config import MAX_SEED
from rfa.envs.shadow.scene import JOINTS, scene
from rfa.evaluation.trial import Frame, TrialRunner
from rfa.policies.controller import Controller
from rfa.progress import progress_bar

_TRIAL_COUNT_RANGE = 8, 256  # minimum and maximum trials per batch
_MAX_STEPS = 200  # per trial
_STEP_STRIDE = 5  # control steps between sampled states


class Pose(NamedTuple):
    """The block's pose.

    Attributes:
        position: (..., 3) m from the rest position, in the world frame.
        orientation: (..., 4) unit quaternion, in the order w, x, y, z.
    """

    position: Any
    orientation: Any


class States(NamedTuple):
    """One state, or a batch of states."""

    joints: Any  # (..., 24) rad
    pose: Pose
    size: Any  # the object's scale factor

    @classmethod
    def from_frame(cls, frame: Frame) -> States:
        joints, position, orientation = np.split(
            np.asarray(frame.simulation.physics.qpos), [JOINTS, JOINTS + 3], axis=1
        )
        pose = Pose(position - np.float32(scene().object_rest), orientation)
        return cls(joints, pose, np.asarray(frame.episode_params.conditions.physics.size))

    @property
    def qpos(self) -> np.ndarray:
        position = scene().object_rest + self.pose.position
        return np.concatenate([self.joints, position, self.pose.orientation], axis=-1)

    def select(self, rows: Any) -> States:
        return jax.tree.map(itemgetter(rows), self)


def collect_states(
    controller: Controller,
    count: int,
    rng: np.random.Generator,
    training: bool = False,
    backend: str = "auto",
    progress: bool = True,
) -> States:
    """Return `count` shuffled states from fully randomized trials, each before any drop.

    Seeds are odd if `training` and even otherwise, so training and test states are disjoint.
    """
    runner, trial_count = (
        TrialRunner(controller, "full", backend),
        -(-count * _STEP_STRIDE // _MAX_STEPS),
    )
    parts, collected_count = [], 0
    with progress_bar("states", count, shown=progress) as advance:
        while collected_count < count:
            seed = 2 * int(rng.integers(MAX_SEED // 2)) + training
            episode_params = runner.plan(int(np.clip(trial_count, *_TRIAL_COUNT_RANGE)), seed)
            for step, (frame, not_dropped) in enumerate(
                runner.run_until_dropped(episode_params, _MAX_STEPS)
            ):
                if step % _STEP_STRIDE == 0:
                    parts.append(States.from_frame(frame).select(not_dropped))
                    advance(collected_count := collected_count + not_dropped.sum())
    states = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
    return states.select(rng.permutation(collected_count)[:count])
