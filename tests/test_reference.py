"""Trajectories and PPO updates, against values recorded with the implementation of version 0.1.0.

The LEAP trajectory is the release's own. The rest has the corrected backlash and inverse weights.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import rfa
from rfa.training.runner import read_metrics

REFERENCE = json.loads((Path(__file__).parent / "data/reference.json").read_text())


def assert_first_update_matches(directory, expected):
    row = read_metrics(directory)[0]
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=0.02, abs=1e-4)


def test_leap_trajectory():
    trace = rfa.play("rfa", rfa.Failure("bias", "if_mcp", onset=0.1), seconds=0.4)
    np.testing.assert_allclose(trace.qpos[::3], REFERENCE["leap_qpos"], atol=1e-3)


def test_shadow_trajectory():
    trace = rfa.dactyl.play("dactyl-nominal", "full", seconds=0.32)
    np.testing.assert_allclose(trace.qpos, REFERENCE["shadow_qpos"], atol=1e-3)


def test_leap_update(config, tmp_path):
    config = rfa.preset(config, action_scale=0.25, rfa_steps=512, fault_probability=1)
    rfa.train_stage("rfa", config, tmp_path, "healthy", "fidr")
    assert_first_update_matches(tmp_path, REFERENCE["leap_metrics"][0])


def test_shadow_update(tmp_path):
    rfa.dactyl.train("smoke", out=tmp_path, fault_probability=0.5)
    assert_first_update_matches(tmp_path, REFERENCE["shadow_metrics"][0])
