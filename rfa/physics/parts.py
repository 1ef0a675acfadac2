"""The lookup and validation of a hand's joints, servos and fingertips in its compiled model."""

import mujoco
import numpy as np

from rfa.errors import InputError, require_known
from rfa.physics.hand import Hand


def find_element_id(model: mujoco.MjModel, kind: str, name: str) -> int:
    """The id of the "joint" or "geom" with this name."""
    element, count = getattr(model, kind), {"joint": model.njnt, "geom": model.ngeom}[kind]
    require_known(kind, name, filter(None, (element(i).name for i in range(count))))
    return element(name).id


def find_servos(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    """For each joint, the one actuator that drives it."""
    for actuator in map(model.actuator, range(model.nu)):
        if not _is_position_servo(actuator):
            raise InputError(f"actuator {actuator.name or actuator.id!r} is no position servo")
    on_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    found = [np.flatnonzero(on_joint & (model.actuator_trnid[:, 0] == joint)) for joint in joints]
    for joint, drivers in zip(map(model.joint, joints), found, strict=True):
        if len(drivers) != 1:
            raise InputError(f"joint {joint.name!r} needs one servo of its own, not {len(drivers)}")
        if joint.type[0] != mujoco.mjtJoint.mjJNT_HINGE or not joint.limited[0]:
            raise InputError(f"joint {joint.name!r} must be a hinge with a range")
    return np.concatenate(found)


def _is_position_servo(actuator: mujoco._structs._MjModelActuatorViews) -> bool:
    """Whether its force is kp (target - position), less any damping."""
    kp = actuator.gainprm[0]
    return bool(
        actuator.dyntype[0] == mujoco.mjtDyn.mjDYN_NONE
        and actuator.gaintype[0] == mujoco.mjtGain.mjGAIN_FIXED
        and actuator.biastype[0] == mujoco.mjtBias.mjBIAS_AFFINE
        and kp > 0
        and actuator.biasprm[:2].tolist() == [0, -kp]
        and actuator.gear[0] == 1
    )


def get_target_range(model: mujoco.MjModel, joints: np.ndarray, servos: np.ndarray) -> np.ndarray:
    """The lowest and the highest targets: what both the joint and its servo allow."""
    reach = model.jnt_range[joints]
    limited = model.actuator_ctrllimited[servos, None]
    allowed = np.where(limited, model.actuator_ctrlrange[servos], reach)
    return np.clip(allowed.T, *reach.T)


def find_fingertips(model: mujoco.MjModel, hand: Hand) -> np.ndarray:
    if hand.fingertips:
        return np.array([find_element_id(model, "geom", name) for name in hand.fingertips])
    solid, tips = (model.geom_contype | model.geom_conaffinity) > 0, []
    for finger, joints in hand.fingers.items():
        bodies = {model.joint(name).bodyid[0] for name in joints}
        for body in range(min(bodies), model.nbody):  # parents come before their children
            if model.body_parentid[body] in bodies:
                bodies.add(body)
        geoms = np.flatnonzero(solid & np.isin(model.geom_bodyid, list(bodies)))
        if not geoms.size:
            raise InputError(f"finger {finger!r} has no geom that can touch the object")
        tips.append(geoms[-1])
    return np.unique(tips)
