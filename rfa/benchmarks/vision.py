"""Workloads of `rfa.vision`. A step is one scene, which is three images."""

import jax
import numpy as np

from rfa.benchmarks.timing import Workload
from rfa.dactyl.states import Pose, States
from rfa.envs.shadow.scene import build_visual_spec, get_shadow_hand, scene
from rfa.vision.cameras import NAMES, PIXELS
from rfa.vision.config import preset
from rfa.vision.data import render_shard
from rfa.vision.estimator import Estimator
from rfa.vision.renderer import MultiCameraRenderer
from rfa.vision.training import Trainer
from rfa.visualization.camera import Camera
from rfa.visualization.episodes import SHADOW_VIEW


def make_plain_rendering_workload(_: int) -> Workload:
    """The hand's full meshes at MuJoCo's default quality, with no randomization."""
    camera, (qpos,) = Camera(build_visual_spec(), SHADOW_VIEW, PIXELS), _make_home_state().qpos
    return Workload(lambda _: [camera.render_images(qpos).size for _ in NAMES], None, 1)


def make_rendering_workload(_: int) -> Workload:
    renderer, config = MultiCameraRenderer(), preset()
    return Workload(
        lambda _: render_shard(renderer, _make_home_state(), config, 0), None, config.shard
    )


def make_training_workload(_: int) -> Workload:
    """Iterations of the laptop preset, on one shard that is rendered in advance."""
    config, key = preset(), np.asarray(jax.random.PRNGKey(0))
    shard = render_shard(MultiCameraRenderer(), _make_home_state(), config, 0)
    trainer = Trainer(config, lambda _: shard)
    (learner,) = trainer.start([Estimator.create(config.network, config.width, key)], [key])
    return Workload(lambda x: trainer.run_iteration(x, key, 0, 0.0)[0], learner, config.shard)


def make_pose_workload(_: int) -> Workload:
    """The laptop preset's estimator, from NumPy images to a NumPy pose."""
    config = preset()
    estimator = Estimator.create(config.network, config.width, jax.random.PRNGKey(0))
    images = np.random.default_rng(0).integers(
        256, size=(len(NAMES), PIXELS, PIXELS, 3), dtype="u1"
    )
    return Workload(lambda _: estimator(images), None, 1, seconds=2.0)


def _make_home_state() -> States:
    joints = np.zeros((1, scene().object_qpos[0]))
    joints[:, scene().joint_qpos] = get_shadow_hand().home
    return States(joints, Pose(np.zeros((1, 3)), np.full((1, 4), 0.5)), np.ones(1))
