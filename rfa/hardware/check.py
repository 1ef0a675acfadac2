"""Bring-up test: move each joint alone, and verify that only that joint moves."""

from collections.abc import Callable

import numpy as np

from rfa.errors import HardwareError
from rfa.hardware.leap import HOME, JOINTS, MOTOR_OF_JOINT, SAFE_CURRENT, connect_hand

DISPLACEMENT = -0.25  # rad; opens a finger, away from the others
_TOLERANCE = 0.1  # rad


def check_joints(port: str, current: int = SAFE_CURRENT, log_fn: Callable = print) -> None:
    """Move each joint of an empty hand, and raise `HardwareError` if any does not follow.

    Args:
        port: The serial device, such as "/dev/ttyUSB0".
        current: Each motor's current limit in mA.
        log_fn: Called with each joint's name before it moves, so the user can verify the IDs.
    """
    failures = []
    with connect_hand(port, current) as hand:
        rest_position = hand.interpolate_to_pose(HOME, HOME)
        for index, (joint, motor) in enumerate(zip(JOINTS, MOTOR_OF_JOINT, strict=True)):
            log_fn(f"{joint} (motor {motor}) moves by {DISPLACEMENT} rad")
            expected = DISPLACEMENT * (np.arange(len(JOINTS)) == index)
            actual = hand.interpolate_to_pose(HOME, HOME + expected) - rest_position
            rest_position = hand.interpolate_to_pose(HOME + expected, HOME)
            if np.abs(actual - expected).max() > _TOLERANCE:
                others = np.abs(np.delete(actual, index)).max()
                failures.append(
                    f"{joint} moved {actual[index]:.2f} rad and others up to {others:.2f}"
                )
    if failures:
        raise HardwareError("; ".join(failures))
    log_fn(f"All {len(JOINTS)} joints follow their commands.")
