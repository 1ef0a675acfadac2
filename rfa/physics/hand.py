"""What the library must know of a hand beyond its MJCF file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rfa.errors import InputError, require_name
from rfa.files import ASSETS


def validate_joint_angles(
    name: str,
    angles: ArrayLike,
    joints: Sequence[str],
    low: ArrayLike,
    high: ArrayLike,
    tolerance: float = np.pi,
) -> None:
    """Raise `InputError` for an angle that is not finite, or too far out of range to be in rad.

    Args:
        name: What the message calls `angles`.
        angles: Joint angles in rad, shape (..., joints).
        joints: The joints' names.
        low: Each joint's lower limit in rad.
        high: Each joint's upper limit in rad.
        tolerance: Largest valid distance from the range, in rad.
    """
    angles, low, high = np.asarray(angles), np.asarray(low), np.asarray(high)
    valid = (angles >= low - tolerance) & (angles <= high + tolerance)
    if not valid.all():
        index = tuple(np.argwhere(~valid)[0].tolist())
        cause = "far outside its range; angles are in radians, not degrees"
        raise InputError(
            f"{name} is {angles[index]:g} for joint {joints[index[-1]]}, which is"
            f" {cause if np.isfinite(angles[index]) else 'not finite'}"
        )


@dataclass(frozen=True, eq=False)
class Hand:
    """A hand that is fixed palm up. Points are in the world frame, in meters.

    Attributes:
        mjcf: The model's file.
        fingers: Each finger's actuated joints, in the order of a policy's arrays.
        home: Each of those joints' angle in rad, in the pose that holds the object.
        seat: Approximately where the center of the object's underside rests.
        drop_from: Where that point is released. Default: 2 cm above `seat`.
        fingertips: Geom names. Default: each finger's last geom that can collide.
    """

    mjcf: str | Path
    fingers: Mapping[str, Sequence[str]]
    home: Sequence[float]
    seat: Sequence[float]
    drop_from: Sequence[float] | None = None
    fingertips: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.fingers or any(isinstance(f, str) or not f for f in self.fingers.values()):
            raise InputError("fingers must map each finger's name to a list of its joints")
        for name in (*self.fingers, *self.joints):
            require_name("finger or joint", name)
        if twice := sorted({name for name in self.joints if self.joints.count(name) > 1}):
            raise InputError(f"fingers lists {', '.join(twice)} more than once")
        for name, length in (("home", len(self.joints)), ("seat", 3), ("drop_from", 3)):
            value = getattr(self, name)
            if value is not None and (np.shape(value) != (length,) or not np.isfinite(value).all()):
                raise InputError(f"{name} must be {length} finite numbers, not {value!r}")
        validate_joint_angles("home", self.home, self.joints, -np.pi, np.pi)

    @property
    def joints(self) -> tuple[str, ...]:
        return tuple(joint for joints in self.fingers.values() for joint in joints)

    @property
    def finger_of(self) -> tuple[int, ...]:
        """For each joint, the index of its finger."""
        return tuple(i for i, joints in enumerate(self.fingers.values()) for _ in joints)


LEAP = Hand(
    mjcf=ASSETS / "leap_hand.xml",
    fingers={
        "index": ("if_mcp", "if_rot", "if_pip", "if_dip"),
        "middle": ("mf_mcp", "mf_rot", "mf_pip", "mf_dip"),
        "ring": ("rf_mcp", "rf_rot", "rf_pip", "rf_dip"),
        "thumb": ("th_cmc", "th_axl", "th_mcp", "th_ipl"),
    },
    home=(0.8, 0.0, 0.8, 0.8) * 3 + (0.8, 0.8, 0.8, 0.0),
    seat=(0.11, 0.01, -0.01),
    drop_from=(0.1, 0.0, 0.025),
    fingertips=("if_tip", "mf_tip", "rf_tip", "th_tip"),
)
