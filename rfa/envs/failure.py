"""One joint's fault, by name and in seconds, as a user gives it."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from rfa.envs.task import Task
from rfa.errors import InputError, require_known
from rfa.faults.injector import NEVER, Fault
from rfa.faults.modes import Mode
from rfa.physics.scene import CONTROL_DT
from rfa.settings import require_number

MAX_SECONDS = 3600


@dataclass(frozen=True)
class Failure:
    """A fault of one joint.

    Attributes:
        mode: The name of one of the task's modes.
        joint: The name of one of the hand's joints.
        severity: From 0 to 1.
        side: 1 or -1, the direction of a mode that has one.
        onset: Seconds from the start of the episode.
        duration: Seconds after which the fault ends. None lets it last as long as its mode does.
    """

    mode: str
    joint: str
    severity: float = 0.5
    side: int = 1
    onset: float = 3.0
    duration: float | None = None

    def __post_init__(self) -> None:
        require_number("severity", self.severity, float, 0, 1)
        require_number("onset", self.onset, float, 0, MAX_SECONDS)
        if self.duration is not None:
            require_number("duration", self.duration, float, 0, MAX_SECONDS)
            if count_steps(self.duration) == 0:
                raise InputError(f"duration ({self.duration:g} s) is shorter than a control step")
        if self.side not in (1, -1):
            raise InputError(f"side must be 1 or -1, not {self.side!r}")

    def __str__(self) -> str:
        return f"{self.mode} {self.side * self.severity:+g} on {self.joint}"

    def get_mode(self, task: Task) -> Mode:
        modes = {mode.name: mode for mode in task.modes}
        require_known("mode", self.mode, modes)
        return modes[self.mode]

    def get_max_steps(self, task: Task) -> int:
        """Return the control steps after which the mode ends by itself, or `NEVER`."""
        get_duration = self.get_mode(task).duration
        if get_duration is None:
            return NEVER
        return int(np.ceil(min(float(get_duration(jnp.asarray(self.severity, float))), NEVER)))


def build_fault(
    failure: Failure | None,
    task: Task,
    seconds: float,
    joints: Sequence[str] = (),
    control_dt: float = CONTROL_DT,
) -> Fault:
    """Convert `failure` for an episode of `seconds`. Reject one that would not act as given.

    `joints` and `control_dt` are for a hand other than the task's.
    """
    joints = joints or task.hand.joints
    if failure is None:
        return Fault.on(np.zeros(len(joints), bool), 0, 0)
    mode_index = task.modes.index(failure.get_mode(task))
    require_known("joint", failure.joint, joints)
    onset, end = count_steps(failure.onset, control_dt), NEVER
    if onset >= count_steps(seconds, control_dt):
        raise InputError(f"the fault's onset ({failure.onset:g} s) is not within {seconds:g} s")
    if failure.duration is not None:
        end, max_steps = (
            onset + max(count_steps(failure.duration, control_dt), 1),
            failure.get_max_steps(task),
        )
        if end - onset > max_steps:
            raise InputError(
                f"duration is {failure.duration:g} s, but {failure.mode} at severity"
                f" {failure.severity:g} ends after {max_steps * control_dt:.2f} s;"
                " omit duration or raise severity"
            )
    joint_mask = np.array(joints) == failure.joint
    return Fault.on(joint_mask, mode_index, failure.severity, failure.side, onset, end)


def count_steps(seconds: float, control_dt: float = CONTROL_DT) -> int:
    return round(seconds / control_dt)
