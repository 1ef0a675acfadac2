"""OpenAI's Shadow Hand and its object, from gymnasium-robotics, as scenes for both engines."""

import functools
import importlib.util
from pathlib import Path

import mujoco
import numpy as np

from rfa.errors import require_extra
from rfa.physics.hand import Hand
from rfa.physics.objects import Object
from rfa.physics.scene import OBJECT, Scene, configure_large_timestep, limit_contacts
from rfa.shadow_config import TRIAL_SUBSTEPS

CONTROL_DT = 0.08
DENSITY = 421  # kg/m³
OBJECTS = {"block": Object(width=0.057), "prism": Object("prism", width=0.065, height=0.057)}
# The 20 joints with a servo. A tendon couples each long finger's J0 to its J1.
SERVOS = {
    "wrist": ("WRJ1", "WRJ0"),
    "index": ("FFJ3", "FFJ2", "FFJ1"),
    "middle": ("MFJ3", "MFJ2", "MFJ1"),
    "ring": ("RFJ3", "RFJ2", "RFJ1"),
    "little": ("LFJ4", "LFJ3", "LFJ2", "LFJ1"),
    "thumb": ("THJ4", "THJ3", "THJ2", "THJ1", "THJ0"),
}
SERVO_JOINTS = tuple(joint for joints in SERVOS.values() for joint in joints)
_FINGER = (0.349, 0.7855, 0.7855)
# Of each servo, in rad. A controller needs them, and runs without the model.
HALF_RANGES = np.array(
    [0.3145, 0.5935, *_FINGER * 3, 0.3925, *_FINGER, 1.047, 0.611, 0.209, 0.524, 0.7855]
)
JOINTS = 24  # the first entries of qpos and qvel
FINGERS = {"index": "ff", "middle": "mf", "ring": "rf", "little": "lf", "thumb": "th"}
# The engines report these points of each finger: the roots of its last two links, and two more.
POINTS = ("middle", "distal", "tip", "nail")
NAIL_RADIUS = 0.003
_SEAT = (1.0, 0.885, 0.155)
_RIGID = 1e4  # kg m², the armature of a locked wrist
# The median of the `dactyl` policy, which needs the fingers to slope down to turn the block.
_LOCKED_PITCH = -0.28  # rad


@functools.cache
def get_shadow_hand() -> Hand:
    require_extra("dactyl", "gymnasium_robotics")
    # Importing that package would print, and register its environments.
    package = importlib.util.find_spec("gymnasium_robotics")
    assert package and package.origin
    bent = (0.0, 0.2, 0.3)
    return Hand(
        mjcf=Path(package.origin).parent / "envs/assets/hand/manipulate_block.xml",
        fingers=SERVOS,
        home=(0, 0, *bent * 3, 0.1, *bent, 0, 0.3, 0, 0, -0.2),
        seat=_SEAT,
        fingertips=[f"{finger}_{point}" for point in POINTS for finger in FINGERS.values()],
    )


def build_spec(held: str = "block", locked_wrist: bool = False) -> mujoco.MjSpec:
    """The trial's model, drawn-only geoms included."""
    spec = mujoco.MjSpec.from_file(str(get_shadow_hand().mjcf))
    spare_tendons = [tendon for tendon in spec.tendons if not tendon.name.endswith("J1c")]
    for part in (*spec.sensors, *spare_tendons, spec.geom("robot0:C_forearm")):
        spec.delete(part)
    for part in (
        spec.body("target"),
        spec.body("floor0"),
        *map(spec.geom, ("floor0", "object_hidden")),
    ):
        spec.delete(part)
    for geom in spec.geoms:
        geom.margin = 0  # MJX has none between boxes
        if ":V_" in geom.name:
            geom.contype = geom.conaffinity = 0
    _name_joints(spec)
    _mark_fingers(spec)
    _replace_object(spec, OBJECTS[held])
    if locked_wrist:
        spec.joint("WRJ0").armature, spec.joint("WRJ0").damping[0] = _RIGID, 10 * _RIGID
        spec.actuator("robot0:A_WRJ0").ctrlrange = (_LOCKED_PITCH, _LOCKED_PITCH + 1e-6)
    spec.option.timestep = CONTROL_DT / TRIAL_SUBSTEPS
    return spec


def build_visual_spec(held: str = "block") -> mujoco.MjSpec:
    """The same, without the marks, the lights and the sky."""
    spec, sky = build_spec(held), mujoco.mjtTexture.mjTEXTURE_SKYBOX
    for part in (*spec.sites, *spec.lights, *(t for t in spec.textures if t.type == sky)):
        spec.delete(part)
    return spec


@functools.cache
def scene(held: str = "block", locked_wrist: bool = False) -> Scene:
    """The trial's scene."""
    return _compile(build_spec(held, locked_wrist), held)


@functools.cache
def training_scene(held: str, locked_wrist: bool, substeps: int, solver: str) -> Scene:
    """The same or, with fewer `substeps`, a cheaper one."""
    if substeps == TRIAL_SUBSTEPS:
        return scene(held, locked_wrist)
    spec = build_spec(held, locked_wrist)
    _lengthen_steps(spec, CONTROL_DT / substeps)
    if solver == "pgs":
        spec.option.solver, spec.option.iterations = mujoco.mjtSolver.mjSOL_PGS, 6
    return _compile(spec, held)


@functools.cache
def get_held_out_scene(held: str = "block", locked_wrist: bool = False) -> Scene:
    """A finer time step, and contacts and friction that no training has seen."""
    spec = build_spec(held, locked_wrist)
    spec.option.timestep /= 2
    for geom in spec.geoms:
        geom.solref[0], geom.solimp[:2] = 0.012, (0.93, 0.97)
        geom.friction[:2] *= (0.85, 0.5)
    for joint in spec.joints:
        joint.frictionloss *= 4
    return _compile(spec, held)


def _name_joints(spec: mujoco.MjSpec) -> None:
    """Drop the prefix that the model gives every joint."""
    couplings = [(t, [(wrap.target.name, wrap.coef) for wrap in t.path]) for t in spec.tendons]
    for joint in spec.joints:
        joint.name = joint.name.removeprefix("robot0:")
    for servo in spec.actuators:
        servo.target = servo.target.removeprefix("robot0:")
    for old, path in couplings:
        new = spec.add_tendon(limited=True, range=old.range)
        for joint, coefficient in path:
            new.wrap_joint(joint.removeprefix("robot0:"), coefficient)
        spec.delete(old)


def _mark_fingers(spec: mujoco.MjSpec) -> None:
    for finger in FINGERS.values():
        middle, distal = (spec.body(f"robot0:{finger}{link}") for link in ("middle", "distal"))
        tip = spec.site(f"robot0:S_{finger}tip").pos
        back = np.array([1, 0, 0] if finger == "th" else [0, 1, 0])
        nail = tip + back * (spec.geom(f"robot0:C_{finger}distal").size[0] + 0.001)
        places = (middle, np.zeros(3)), (distal, np.zeros(3)), (distal, tip), (distal, nail)
        for point, (body, pos) in zip(POINTS, places, strict=True):
            unseen = {"contype": 0, "conaffinity": 0, "group": 5, "mass": 0}
            body.add_geom(name=f"{finger}_{point}", pos=pos, size=[NAIL_RADIUS, 0, 0], **unseen)


def _replace_object(spec: mujoco.MjSpec, held: Object) -> None:
    body, geom, joint = spec.body("object"), spec.geom("object"), spec.joint("object:joint")
    body.name = geom.name = joint.name = OBJECT
    body.pos = np.add(_SEAT, (0, 0, 2 * held.depth))  # clear of the palm, however it is turned
    geom.size, geom.density = [held.width / 2] * 3, DENSITY
    joint.damping[0] = 0  # the model's would stop a spinning block in mid-air
    if held.vertices is not None:
        spec.add_mesh(name=OBJECT, uservert=held.vertices.ravel())
        geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, OBJECT


def _lengthen_steps(spec: mujoco.MjSpec, timestep: float) -> None:
    spec.option.timestep = timestep
    configure_large_timestep(spec, solver_iterations=5)
    # MuJoCo softens constraints by the square of this. Undoing all of that would overdo impacts.
    softening = max(2 * timestep / spec.geom(OBJECT).solref[0], 1)
    impedances = [part.solimp for part in (*spec.geoms, *spec.pairs)]
    impedances += [part.solimp_limit for part in (*spec.joints, *spec.tendons)]
    for impedance in impedances:
        impedance[:2] = 1 / (1 + (1 / impedance[:2] - 1) / softening)
    for joint in spec.joints:
        joint.frictionloss = 0  # a thousandth of a servo's strength, but a third of the constraints


def _compile(spec: mujoco.MjSpec, held: str) -> Scene:
    for geom in spec.geoms:
        if ":V_" in geom.name:
            spec.delete(geom)
    for part in (*spec.sites, *(mesh for mesh in spec.meshes if mesh.name != OBJECT)):
        spec.delete(part)
    for part in (*spec.materials, *spec.textures):
        spec.delete(part)
    for geom in spec.geoms:
        geom.material = ""
    limit_contacts(spec, max_pairs=12, max_contacts=16)
    first_tip = POINTS.index("tip") * len(FINGERS)
    tip_rows = slice(first_tip, first_tip + len(FINGERS))
    return Scene(get_shadow_hand(), OBJECTS[held], spec, CONTROL_DT, tip_rows)
