"""The values that determine a benchmark score, now and in records that have no metadata."""

import dataclasses
from typing import Any

import numpy as np

from rfa import shadow_config
from rfa.envs import simulator
from rfa.envs.shadow import simulator as shadow_simulator
from rfa.evaluation import trial
from rfa.evaluation.records import Identity
from rfa.evaluation.suites import Suite
from rfa.physics.parameters import PhysicsParams

# The benchmark of version 0.1.0, which wrote no metadata. These values never change.
_LEGACY_PAPER = {
    "severities": [0.25, 0.5, 0.75],
    "onsets": [60, 120],
    "window": 300,
    "margin": 0,
    "joints_at_once": 1,
    "variation": {},
    "sensor_noise": 0.0,
    "stride": 1,
    "task": {"modes": ["lock", "range", "dropout", "gain", "delay", "bias"]},
    "drop_distance": 0.07,
    "solver": [1 / 120, 5, 8],
    "seed": 0,
    "weights": None,
}
_LEGACY_SHORTENED = {"onsets": [5, 10], "window": 30, "stride": 25}
_LEGACY_SUITES: dict[str, Identity] = {
    "other-severities": {"severities": [0.35, 0.65, 0.9]},
    "two-joints": {"joints_at_once": 2},
    "three-joints": {"joints_at_once": 3},
    "physical": {
        "task": {"modes": ["torque", "friction", "backlash", "encoder"], "backlash_joints": True}
    },
    "recovery": {"onsets": [210, 240], "margin": 150},
    "slippery": {"variation": {"friction": 2 / 3, "fingertip_friction": 0.75}},
    "sticky": {"variation": {"friction": 1.5, "fingertip_friction": 1.25}},
    "light": {"variation": {"mass": 0.6}},
    "heavy": {"variation": {"mass": 1.5}},
    "small": {"variation": {"size": 0.92}},
    "large": {"variation": {"size": 1.08}},
    "noisy": {"sensor_noise": 0.02},
    "smoke": _LEGACY_SHORTENED,
}


def get_score_identity(
    suite: Suite, repeats: int, seed: int, backend: str, weights: str | None
) -> Identity:
    """Describe `evaluate` with these arguments, for the policy whose fingerprint is `weights`."""
    identity = {
        field.name: np.asarray(getattr(suite, field.name)).tolist()
        for field in dataclasses.fields(suite)
        if field.name not in ("name", "caveat", "task", "physics_params")
    }
    options = suite.task.scene().model.opt
    return identity | {
        "variation": {
            name: np.asarray(value).tolist()
            for name, value in suite.physics_params._asdict().items()
            if np.any(np.not_equal(value, getattr(PhysicsParams(), name)))
        },
        "task": suite.task.identity(),
        "drop_distance": simulator.DROP_DISTANCE,
        "solver": [options.timestep, options.iterations, options.ls_iterations],
        "repeats": repeats,
        "seed": seed,
        "backend": backend,
        "weights": weights,
    }


def get_legacy_score_identity(
    suite_name: str, repeats: int, backend: str, shortened: bool = False
) -> Identity:
    identity: dict[str, Any] = _LEGACY_PAPER | _LEGACY_SUITES.get(suite_name, {})
    if shortened:
        identity |= _LEGACY_SHORTENED | {"margin": min(identity["margin"], 5)}
    return identity | {"repeats": repeats, "backend": backend}


def get_trial_identity(weights: str | None) -> Identity:
    """Describe Dactyl's trials of seed 0, for the policy whose fingerprint is `weights`."""
    return {
        "trial_version": shadow_config.TRIAL_VERSION,
        "drop_distance": shadow_simulator.DROP_DISTANCE,
        "goal_tolerance": shadow_simulator.TOLERANCE,
        "max_goals": shadow_simulator.MAX_GOALS,
        "goal_timeout_steps": trial.GOAL_TIMEOUT_STEPS,
        "seed": 0,
        "weights": weights,
    }
