"""The policies that the tables compare. Each differs from the preset in what its row names."""

from typing import Any, NamedTuple

from rfa.config import Config, preset
from rfa.evaluation.report import METHODS
from rfa.methods.stages import get_stage_config


class Variant(NamedTuple):
    label: str
    stage: str
    changes: dict[str, Any]


def _make_residual_variant(label: str, **changes: Any) -> Variant:
    return Variant(label, "rfa", changes)


ABLATIONS = {
    "fidr": Variant(METHODS["fidr"], "fidr", {}),
    "stationary-no-kl": _make_residual_variant(
        "RFA, stationary sampling, no KL", sampling="stationary", reference_weight=0
    ),
    "adaptive-no-kl": _make_residual_variant("RFA, adaptive sampling, no KL", reference_weight=0),
    "stationary-kl": _make_residual_variant(
        "RFA, stationary sampling, with KL", sampling="stationary"
    ),
    "rfa": _make_residual_variant(METHODS["rfa"]),
    "no-command-response": _make_residual_variant(
        "RFA, no command-response block", command_response=False
    ),
    "feed-forward": _make_residual_variant("RFA, feed-forward residual", recurrent_residual=False),
}
# The pretrained policy's additions to the paper's method, one at a time.
OPTIONS = {
    "auxiliary": _make_residual_variant("RFA + auxiliary loss", auxiliary_weight=2),
    "unstuck": _make_residual_variant("RFA + unstuck bonus", unstuck_bonus=0.5),
    "cells": _make_residual_variant(
        "RFA + sampling by cell", sampling="cells", success_velocity_threshold=35
    ),
    "second-fault": _make_residual_variant("RFA + second faults", second_fault_probability=0.25),
    "teacher-action": _make_residual_variant(
        "RFA + teacher's action as input", teacher_action=True
    ),
    "hard-starts": _make_residual_variant("RFA + hard starts", later_hard_starts=True),
    "warm": _make_residual_variant(
        "RFA + warm start", warm_residual=True, reference_weight=0.1, reference_fade=0.15
    ),
}
# Stage III has the adaptive sampler, so Direct FIDR is tested with it too.
OPTIONS["fidr-adaptive"] = Variant(
    "Direct FIDR + adaptive sampling", "fidr", {"fidr_sampling": "adaptive"}
)
VARIANTS = {
    "healthy": Variant(METHODS["healthy"], "healthy", {}),
    "more-training": Variant("Healthy policy, trained on", "healthy", {}),
    **ABLATIONS,
    **OPTIONS,
}


def get_variant_config(name: str, base: Config, seed: int) -> Config:
    config = preset(base, seed=seed, **VARIANTS[name].changes)
    if name != "more-training":
        return config
    # Stage III's budget and schedules, with no faults.
    return preset(get_stage_config("rfa", config), healthy_steps=base.rfa_steps)
