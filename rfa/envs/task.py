"""The rotation task's hand, object, axis and fault modes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rfa.errors import InputError, require_name
from rfa.faults.modes import MODES, Mode
from rfa.fingerprints import compute_fingerprint
from rfa.physics.fingerprints import compute_hand_fingerprint, compute_object_fingerprint
from rfa.physics.hand import LEAP, Hand
from rfa.physics.objects import CUBE, Object
from rfa.physics.parameters import PhysicsParams
from rfa.physics.scene import Scene, get_benchmark_scene
from rfa.physics.stability import find_stable_scene

_UP = (0.0, 0.0, 1.0)
# Of the parts that the committed records measured. Update one only if its behavior is unchanged.
_BUILT_IN_FINGERPRINTS = {
    "hand": "b6f08ade304be588",
    "object": "db35e97b5ec1a636",
    "lock": "6578b0d36bb9a366",
    "range": "c27399e544eeb0ab",
    "dropout": "54d5118b8b095302",
    "gain": "37a6b661b8752f8e",
    "delay": "bc6ff4de28901ff5",
    "bias": "c81536362d352caf",
    "torque": "3ff2f8d03d0c2844",
    "friction": "9f3f2b2d6bae002d",
    "backlash": "074f766c40fe281a",
    "encoder": "19130ab74dc93287",
}


@dataclass(frozen=True, eq=False)
class Task:
    """The rotation task. Its defaults are the paper's. Creating one loads and validates its model.

    Attributes:
        hand: The hand's model and joints.
        object: What it holds.
        axis: The rotation axis in the world frame, with the right-hand rule.
        modes: The fault modes.
    """

    hand: Hand = LEAP
    object: Object = CUBE
    axis: Sequence[float] = _UP
    modes: Sequence[Mode] = MODES

    def __post_init__(self) -> None:
        if np.shape(self.axis) != (3,) or not 0 < np.linalg.norm(self.axis) < np.inf:
            raise InputError(f"axis must be 3 finite numbers, not all zero; got {self.axis!r}")
        if not self.modes or not all(isinstance(mode, Mode) for mode in self.modes):
            raise InputError("modes must be a list of at least one Mode")
        names = [mode.name for mode in self.modes]
        for name in names:
            require_name("mode", name)
            if names.count(name) > 1:
                raise InputError(f"two modes are named {name!r}")
        for mode in self.modes:
            self._validate_damage(mode)
        unit = np.divide(self.axis, np.linalg.norm(self.axis))
        object.__setattr__(self, "axis", tuple(unit.tolist()))
        object.__setattr__(self, "modes", tuple(self.modes))
        if (self.hand, self.object) != (LEAP, CUBE):
            self.scene()

    def _validate_damage(self, mode: Mode) -> None:
        """Reject a mode that edits a part of the model that this task's scene does not have."""
        if mode.damage is None:
            return
        ones: Any = np.ones(len(self.hand.joints), np.float32)
        damaged = mode.damage(PhysicsParams(), ones, ones)
        if np.any(damaged.play) and not self.needs_play:
            raise InputError(f"mode {mode.name!r} sets play, which needs Mode(needs_play=True)")
        if np.any(damaged.size != 1) and self.object.vertices is not None:
            raise InputError(f"mode {mode.name!r} cannot resize a {self.object.shape}")

    @property
    def needs_play(self) -> bool:
        return any(mode.needs_play for mode in self.modes)

    def scene(self) -> Scene:
        return get_benchmark_scene(self.hand, self.object, self.needs_play)

    def training_scene(self, substeps: int, solver_iterations: int) -> Scene:
        reference = get_benchmark_scene(self.hand, self.object)
        return find_stable_scene(reference, self.needs_play, substeps, solver_iterations)

    def identity(self) -> dict[str, Any]:
        """Return JSON values that differ between tasks that can give different results.

        An unmodified built-in hand, object or axis is omitted, and a built-in mode is its name.
        """
        modes = []
        for mode in self.modes:
            fingerprint = compute_fingerprint(tuple(mode))
            is_built_in = fingerprint == _BUILT_IN_FINGERPRINTS.get(mode.name)
            modes.append(mode.name if is_built_in else f"{mode.name} {fingerprint}")
        parts = {
            "hand": compute_hand_fingerprint(self.hand),
            "object": compute_object_fingerprint(self.object),
            "axis": np.round(self.axis, 12).tolist(),
            "backlash_joints": self.needs_play,
        }
        defaults = _BUILT_IN_FINGERPRINTS | {"axis": list(_UP), "backlash_joints": False}
        return {"modes": modes} | {name: x for name, x in parts.items() if x != defaults[name]}


PAPER = Task()
