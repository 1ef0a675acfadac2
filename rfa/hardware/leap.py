"""The LEAP Hand's driver: joint order and units, the start-up sequence and the stop conditions."""

import contextlib
import time
from collections.abc import Iterator
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rfa.envs.task import PAPER
from rfa.errors import HardwareError
from rfa.hardware import bus
from rfa.physics.scene import CONTROL_DT
from rfa.runtime import handle_stop_signals
from rfa.settings import require_number

MOTOR_OF_JOINT = np.array([1, 0, 2, 3, 5, 4, 6, 7, 9, 8, 10, 11, 12, 13, 14, 15])
JOINTS = PAPER.hand.joints
HOME = np.array(PAPER.hand.home)
SAFE_CURRENT, MAX_CURRENT = 300, 550  # mA: for the Lite hand, and for the full one
MAX_TEMPERATURE = 65  # °C; a motor shuts down at 70
MAX_MISSED_DEADLINES = 5  # consecutive
_TICKS_PER_RAD = 4096 / (2 * np.pi)
_RANGE_TOLERANCE = 0.35  # rad by which a reading may exceed its joint's range
# In rad. The makers' API allows these joints more than the model does, so they may start there.
_START_UP_RANGES = {"th_axl": (-0.47, 2.443), "th_mcp": (-1.2, 1.9)}
_CURRENT_BASED_POSITION_MODE = 5
_GAIN_SCALE = np.where(np.isin(MOTOR_OF_JOINT, (0, 4, 8)), 0.75, 1)
_WATCHDOG_TIMEOUT = 0.5  # seconds without a packet, after which a motor ignores its goal position
_WATCHDOG_UNIT = 0.02  # seconds
_WATCHDOG_TRIPPED = -1
_RAMP_SPEED = 0.6  # rad/s
_ERROR_POLL_STEPS = 30
_ERROR_FLAG_NAMES = {
    1: "input voltage",
    4: "overheating",
    8: "encoder",
    16: "electrical shock",
    32: "overload",
}


class Reading(NamedTuple):
    """Sensor values of shape (16,), in the order of `JOINTS`."""

    position: np.ndarray  # rad
    current: np.ndarray  # mA


class RateLimiter:
    """Holds a loop at the control rate, and raises if it keeps missing deadlines."""

    def __init__(self) -> None:
        self.deadline, self.missed_count = time.monotonic(), 0

    def wait_for_deadline(self) -> None:
        self.deadline += CONTROL_DT
        remaining = self.deadline - time.monotonic()
        self.missed_count = 0 if remaining >= 0 else self.missed_count + 1
        if self.missed_count >= MAX_MISSED_DEADLINES:
            raise HardwareError(
                f"{self.missed_count} consecutive steps missed their deadline;"
                " is the USB latency timer 1 ms?"
            )
        self.deadline -= min(remaining, 0)  # later steps do not catch up
        time.sleep(max(remaining, 0))


class LeapHand:
    """Call `read_sensors` and `send_targets` once each per control step."""

    def __init__(self, motor_bus: bus.Bus, stop_event: Event) -> None:
        self.bus, self.stop_event = motor_bus, stop_event
        self.rate_limiter, self.read_count = RateLimiter(), 0
        scene = PAPER.scene()
        self.target_range = np.array([scene.low, scene.high])
        self.reading_range = self.target_range.copy()
        for joint, limits in _START_UP_RANGES.items():
            self.reading_range[:, JOINTS.index(joint)] = limits

    def read_sensors(self) -> Reading:
        """Wait for the next control step and read all motors. Raise on a stop condition."""
        self.rate_limiter.wait_for_deadline()
        if self.stop_event.is_set():
            raise KeyboardInterrupt
        current, ticks, temperature = self.bus.read(bus.CURRENT, bus.POSITION, bus.TEMPERATURE)
        if self.bus.has_alert or self.read_count % _ERROR_POLL_STEPS == 0:
            self._check_error_flags()
        self.read_count += 1
        _raise_for_joint(temperature > MAX_TEMPERATURE, "is at {} °C; let it cool", temperature)
        position = ticks / _TICKS_PER_RAD - np.pi
        out_of_range = np.abs(position - np.clip(position, *self.reading_range)) > _RANGE_TOLERANCE
        message = "reads {:.2f} rad, outside its range; is its horn mounted 90 or 180 degrees off?"
        _raise_for_joint(out_of_range, message, position)
        return Reading(position, current)

    def send_targets(self, targets: ArrayLike) -> np.ndarray:
        """Clip `targets` (rad, shape (16,)), send them, and return what the motors accepted.

        The clip is the only guard: this operating mode ignores the motors' position limits.
        """
        clipped = np.clip(np.asarray(targets), *self.target_range)
        self._write_goal_positions(clipped)
        return clipped

    def interpolate_to_pose(
        self, start: np.ndarray, end: np.ndarray, hold_seconds: float = 0.5
    ) -> np.ndarray:
        """Ramp from `start` to `end`, hold, and return the measured position (rad, shape (16,)).

        The path is not clipped, which would make a joint that starts out of range jump.
        """
        seconds = np.abs(end - start).max() / _RAMP_SPEED
        path = np.linspace(start, end, 2 + round(seconds / CONTROL_DT))
        for targets in [*path, *[end] * round(hold_seconds / CONTROL_DT)]:
            position = self.read_sensors().position
            self._write_goal_positions(targets)
        return position

    def enable_torque(self, current: int) -> None:
        """Configure the motors with a limit of `current` mA, and hold the present position."""
        if missing := self.bus.find_missing_motors():
            raise HardwareError(f"motors {sorted(missing)} do not reply; check power and cables")
        self.rate_limiter = RateLimiter()
        self.read_sensors()
        # The order matters: a mode change resets the gains and sets the current to its maximum.
        for register, value in (
            (bus.TORQUE, 0),
            (bus.WATCHDOG, 0),
            (bus.RETURN_DELAY, 0),
            (bus.OPERATING_MODE, _CURRENT_BASED_POSITION_MODE),
            (bus.P_GAIN, 600 * _GAIN_SCALE),
            (bus.I_GAIN, 0),
            (bus.D_GAIN, 200 * _GAIN_SCALE),
            (bus.GOAL_CURRENT, current),
        ):
            self.bus.write_verified(register, value)
        self.bus.write_verified(bus.GOAL_POSITION, _convert_to_ticks(self.read_sensors().position))
        self.bus.write_verified(bus.WATCHDOG, round(_WATCHDOG_TIMEOUT / _WATCHDOG_UNIT))
        self.bus.write_verified(bus.TORQUE, 1)
        self.rate_limiter = RateLimiter()

    def move_home(self) -> None:
        """Ramp to the home pose. Later readings must be within the model's joint ranges."""
        self.interpolate_to_pose(self.read_sensors().position, HOME)
        self.reading_range = self.target_range

    def _write_goal_positions(self, targets: np.ndarray) -> None:
        """A sync write has no reply, so read back whether each motor is following it."""
        _raise_for_joint(~np.isfinite(targets), "has the non-finite target {}", targets)
        ticks = _convert_to_ticks(targets)
        for _ in range(bus.MAX_ATTEMPTS):
            self.bus.write(bus.GOAL_POSITION, ticks)
            torque, watchdog, goals = self.bus.read(bus.TORQUE, bus.WATCHDOG, bus.GOAL_POSITION)
            if not torque.all():
                self._check_error_flags()
            _raise_for_joint(torque == 0, "turned its torque off; check the power supply", torque)
            message = f"tripped its bus watchdog: no packet arrived for {_WATCHDOG_TIMEOUT} s"
            _raise_for_joint(watchdog == _WATCHDOG_TRIPPED, message, watchdog)
            if (goals == ticks).all():
                return
        _raise_for_joint(goals != ticks, "ignored the goal position {:.2f} rad", targets)

    def _check_error_flags(self) -> None:
        (flags,) = self.bus.read(bus.ERROR_FLAGS)
        names = [
            ", ".join(name for bit, name in _ERROR_FLAG_NAMES.items() if bit & flag) or flag
            for flag in flags
        ]
        _raise_for_joint(flags != 0, "has an error flag set ({}); cycle its power", names)


@contextlib.contextmanager
def connect_hand(port: str, current: int = SAFE_CURRENT) -> Iterator[LeapHand]:
    """Yield the hand in its home pose with torque on. Torque is turned off on every exit path.

    Args:
        port: The serial device, such as "/dev/ttyUSB0".
        current: Each motor's current limit in mA.
    """
    require_number("current", current, int, 1, MAX_CURRENT)
    with (
        handle_stop_signals(insistent=False) as stop_event,
        contextlib.closing(bus.Bus(port, MOTOR_OF_JOINT.tolist())) as motor_bus,
    ):
        hand, is_powered, cause = LeapHand(motor_bus, stop_event), False, None
        try:
            hand.enable_torque(current)
            is_powered = True
            hand.move_home()
            yield hand
        except BaseException as error:
            cause = error
            raise
        finally:
            unconfirmed = motor_bus.disable_torque()
            if unconfirmed and (is_powered or len(unconfirmed) < len(JOINTS)):
                warning = f"motors {sorted(unconfirmed)} did not confirm torque off: cut the power"
                raise HardwareError("; ".join(filter(None, (str(cause or ""), warning))))


def _convert_to_ticks(position: np.ndarray) -> np.ndarray:
    return np.round((position + np.pi) * _TICKS_PER_RAD)


def _raise_for_joint(mask: np.ndarray, message: str, values: ArrayLike | list) -> None:
    """Raise for the first joint in `mask`, formatting `message` with its entry of `values`."""
    if mask.any():
        index = int(mask.argmax())
        detail = message.format(np.asarray(values)[index])
        raise HardwareError(f"{JOINTS[index]} (motor {MOTOR_OF_JOINT[index]}) {detail}")
