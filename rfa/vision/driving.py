"""Dactyl's trial with the estimated pose in place of the tracked one."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from rfa.dactyl.states import States
from rfa.envs.shadow.sensors import Reading
from rfa.evaluation import trial
from rfa.evaluation.trial_scores import Trials
from rfa.policies.controller import Controller
from rfa.policies.reorientation_controller import load_block_policy
from rfa.vision.config import PRETRAINED
from rfa.vision.estimator import Estimator
from rfa.vision.renderer import MultiCameraRenderer
from rfa.vision.visual_params import sample_visual_params


def drive(
    policy: str | Path | Controller, model: str | Path | Estimator = PRETRAINED, **options: Any
) -> Trials:
    """Count a policy's consecutive goals when the block's pose comes from the cameras.

    Args:
        policy: A block policy: anything that `Controller.load` takes.
        model: Anything that `Estimator.load` takes.
        **options: The other arguments of `rfa.dactyl.evaluate`, except `sense`.
    """
    controller, estimator = load_block_policy(policy), Estimator.load(model)
    with contextlib.closing(MultiCameraRenderer()) as renderer:
        return trial.evaluate(
            controller, sense=functools.partial(estimate_readings, renderer, estimator), **options
        )


def estimate_readings(
    renderer: MultiCameraRenderer, estimator: Estimator, frame: trial.Frame, running: np.ndarray
) -> Reading:
    """Visual parameters are constant within a trial. Image noise is sampled at each step."""
    states, reading = States.from_frame(frame), frame.simulation.tracker.reading
    keys, steps = np.asarray(frame.episode_params.key), np.asarray(frame.simulation.injector.step)
    position, orientation = np.array(reading.position), np.array(reading.orientation)
    for row in np.flatnonzero(running):
        visual_params = sample_visual_params(np.random.default_rng(keys[row]))
        noise_key = keys[row, 0], steps[row]
        images = renderer.render_augmented(states.select(row), visual_params, keys[row], noise_key)
        position[row], orientation[row] = estimator(images)
    return reading._replace(position=jnp.array(position), orientation=jnp.array(orientation))
