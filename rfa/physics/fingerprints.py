"""Fingerprints of the physical content of a hand or an object, independent of file paths."""

import dataclasses
import re
from pathlib import Path

import mujoco
import numpy as np

from rfa.errors import InputError
from rfa.fingerprints import compute_fingerprint
from rfa.physics.hand import Hand
from rfa.physics.objects import Object

_PHYSICAL_FIELD = re.compile(
    r"(body|jnt|dof|geom|site|pair|exclude|eq|tendon|wrap|actuator|hfield|flex|plugin)_.*"
    r"|qpos0|qpos_spring|mesh_(vert|face|vertnum|facenum)"
)
_NONPHYSICAL_FIELD = re.compile(r".*_(rgba|matid|group|user|pathadr|bvhadr|bvhnum)")
_OVERRIDDEN_OPTIONS = ("timestep", "integrator", "iterations", "ls_iterations")
_RESOLUTION = 2.0**-36  # far above the compiler's rounding error, which depends on the platform


def compute_hand_fingerprint(hand: Hand) -> str:
    """Hash the compiled MJCF model, with its includes and meshes, and the other fields."""
    model = _load_model(hand.mjcf)
    joints = [(name, model.joint(name).id) for name in hand.joints]
    fingertips = [model.geom(name).id for name in hand.fingertips]
    fields = {
        field.name: np.asarray(value, float)
        for field in dataclasses.fields(hand)
        if field.name not in ("mjcf", "fingers", "fingertips")
        and (value := getattr(hand, field.name)) is not field.default
    }
    return compute_fingerprint([_get_arrays(model), joints, hand.finger_of, fingertips, fields])


def compute_mjcf_fingerprint(mjcf: str | Path) -> str:
    return compute_fingerprint(_get_arrays(_load_model(mjcf)))


def _load_model(mjcf: str | Path) -> mujoco.MjModel:
    try:
        return _compile_model(mujoco.MjSpec.from_file(str(Path(mjcf).expanduser())))
    except ValueError as error:
        raise InputError(f"{mjcf}: {' '.join(str(error).split())}") from error


def compute_object_fingerprint(held: Object) -> str:
    return compute_fingerprint(_get_arrays(_compile_model(held.spec())))


def _compile_model(spec: mujoco.MjSpec) -> mujoco.MjModel:
    spec.compiler.discardvisual = True
    return spec.compile()


def _get_arrays(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    fields = {
        name: getattr(model, name)
        for name in dir(model)
        if _PHYSICAL_FIELD.fullmatch(name) and not _NONPHYSICAL_FIELD.fullmatch(name)
    }
    for name in dir(model.opt):
        if not name.startswith("_") and name not in _OVERRIDDEN_OPTIONS:
            fields[f"opt.{name}"] = getattr(model.opt, name)
    return {
        name: np.round(np.asarray(value, float) / _RESOLUTION) + 0.0  # -0.0 becomes 0.0
        for name, value in fields.items()
        if np.size(value)
    }
