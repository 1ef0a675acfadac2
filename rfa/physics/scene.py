"""A hand and its object as one compiled model: the benchmark's, or a cheaper one to train in."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import mujoco
import numpy as np

from rfa.errors import InputError
from rfa.physics import parts
from rfa.physics.fingerprints import compute_mjcf_fingerprint
from rfa.physics.hand import LEAP, Hand, validate_joint_angles
from rfa.physics.objects import CUBE, Object

CONTROL_DT = 1 / 30
OBJECT = "held/object"  # the name of its body, geom and free joint
# MJX creates friction constraints only for joints with a frictionloss, and locks one of exactly 0.
MIN_FRICTIONLOSS = 1e-9  # N m
_MAX_LINK_FRICTION = 0.35  # as a fraction of the object's: below any randomized value of it
_PLAY = "/play"  # ends the name of the hinge that gives a joint backlash


class Scene:
    """A compiled model, and where the hand's joints and the object lie in its arrays."""

    def __init__(
        self,
        hand: Hand,
        held: Object,
        spec: mujoco.MjSpec,
        control_dt: float = CONTROL_DT,
        fingertip_rows: slice = slice(None),
    ) -> None:
        """`fingertip_rows` selects the fingertips among `hand.fingertips`, which can mark more."""
        model = spec.compile()
        self.hand, self.object, self.spec, self.model = hand, held, spec, model
        self.substeps = round(control_dt / model.opt.timestep)
        self.joint_ids = np.array(
            [parts.find_element_id(model, "joint", name) for name in hand.joints]
        )
        self.servo_ids = parts.find_servos(model, self.joint_ids)
        self.tip_geoms = parts.find_fingertips(model, hand)
        self.fingertip_rows = fingertip_rows
        self.fingertip_bodies = model.geom_bodyid[self.tip_geoms[fingertip_rows]]
        self.joint_qpos = model.jnt_qposadr[self.joint_ids]
        self.joint_dofs = model.jnt_dofadr[self.joint_ids]
        limits = parts.get_target_range(model, self.joint_ids, self.servo_ids)
        self.low, self.high = limits.astype(np.float32)
        validate_joint_angles("home", hand.home, hand.joints, self.low, self.high, tolerance=1.0)
        play = [mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, j + _PLAY) for j in hand.joints]
        self.play_ids = np.array([joint for joint in play if joint >= 0], int)

        self.object_body, self.object_geom = model.body(OBJECT).id, model.geom(OBJECT).id
        self.object_qpos = model.joint(OBJECT).qposadr[0] + np.arange(7)
        self.object_dofs = model.joint(OBJECT).dofadr[0] + np.arange(6)
        self.object_start = model.body(OBJECT).pos
        self.object_rest = _get_center(held, hand.seat)
        # MJX bakes a mesh's vertices into its program.
        self.resizable = held.vertices is None
        # After `configure_large_timestep`, a joint's armature must change with its damping.
        self.damps_by_armature = bool(
            model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_EULERDAMP
        )


def build_spec(
    hand: Hand, held: Object = CUBE, play: bool = False, substeps: int = 4
) -> mujoco.MjSpec:
    """The hand and the object under the benchmark's solver settings, drawn-only geoms included.

    With `play`, each joint has a second hinge in series, for backlash. A `PhysicsParams` frees it.
    """
    with _loading(hand):
        spec = mujoco.MjSpec.from_file(str(Path(hand.mjcf).expanduser()))
        _configure_friction(spec, hand, held)
    thing, drop_from = held.spec(), hand.drop_from
    start = np.add(hand.seat, (0, 0, 0.02)) if drop_from is None else drop_from
    thing.body("object").pos = _get_center(held, start)
    spec.attach(thing, prefix="held/", frame=spec.worldbody.add_frame())
    for joint in spec.joints if play else ():
        if joint.name in hand.joints:
            joint.parent.add_joint(
                name=joint.name + _PLAY,
                pos=joint.pos,
                axis=joint.axis,
                range=(-1, 1),
                armature=1e-3,
                damping=0.01,
            )
    spec.option.timestep = CONTROL_DT / substeps
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.iterations, spec.option.ls_iterations = 5, 8
    return spec


def _configure_friction(spec: mujoco.MjSpec, hand: Hand, held: Object) -> None:
    """Make the object's friction apply on the links, and each fingertip's on that fingertip.

    MuJoCo takes the friction of the geom with the higher priority, or else the larger of the two.
    """
    fingertips = parts.find_fingertips(spec.compile(), hand)
    spec.option.fricmix = mujoco.mjtFricMix.mjFRICMIX_MAX
    for geom in spec.geoms:
        geom.priority = 0
        if geom.id in fingertips:
            geom.friction[0] = max(geom.friction[0], held.friction)
        else:
            geom.friction[0] = min(geom.friction[0], _MAX_LINK_FRICTION * held.friction)
    for joint in spec.joints:
        if joint.name in hand.joints:
            joint.frictionloss = max(joint.frictionloss, MIN_FRICTIONLOSS)


def get_benchmark_scene(
    hand: Hand = LEAP, held: Object = CUBE, play: bool = False, substeps: int = 4
) -> Scene:
    """The scene that every score is measured in. It is cached until the hand's files change."""
    return _build_benchmark_scene(hand, held, play, substeps, compute_mjcf_fingerprint(hand.mjcf))


@functools.cache
def _build_benchmark_scene(
    hand: Hand, held: Object, play: bool, substeps: int, fingerprint: str
) -> Scene:
    spec = build_spec(hand, held, play, substeps)
    # The benchmark's settings suit the LEAP Hand's damping. Lighter fingers jitter under them.
    if fingerprint != compute_mjcf_fingerprint(LEAP.mjcf):
        spec.option.timestep /= 2
        spec.option.iterations = spec.option.ls_iterations = 50
    return _compile(hand, held, spec, max_pairs=20, max_contacts=24)


def training_scene(
    hand: Hand, held: Object, play: bool, substeps: int, solver_iterations: int
) -> Scene:
    """The same shapes, stepped more cheaply."""
    spec = build_spec(hand, held, play, substeps)
    with _loading(hand):
        configure_large_timestep(spec, solver_iterations)
    return _compile(hand, held, spec, max_pairs=10, max_contacts=14)


def configure_large_timestep(spec: mujoco.MjSpec, solver_iterations: int) -> None:
    """Fit a model for long steps.

    Implicit damping solves (M + h B) a = f. Adding h B to the armature gives that same update
    under plain Euler, saves a factorization, and lets the contact solver see the inertia that the
    integrator uses. That last point is what keeps long steps close to the benchmark's short ones.
    """
    # Compiling resolves a servo's `dampratio` to kv, which the added armature must not change.
    for servo, bias in zip(spec.actuators, spec.compile().actuator_biasprm, strict=True):
        servo.biasprm[2] = bias[2]
    servo_damping = {servo.target: -servo.biasprm[2] for servo in spec.actuators}
    for joint in spec.joints:
        damping = joint.damping[0] + max(servo_damping.get(joint.name, 0), 0)
        joint.armature += spec.option.timestep * damping
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
    spec.option.iterations, spec.option.ls_iterations = solver_iterations, solver_iterations + 1
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND


def limit_contacts(spec: mujoco.MjSpec, max_pairs: int, max_contacts: int) -> None:
    """MJX's arrays have fixed sizes, which these set. The C engine ignores them."""
    for name, size in (("max_geom_pairs", max_pairs), ("max_contact_points", max_contacts)):
        (spec.numeric(name) or spec.add_numeric(name=name, size=1)).data = [size]


def _compile(
    hand: Hand, held: Object, spec: mujoco.MjSpec, max_pairs: int, max_contacts: int
) -> Scene:
    spec.compiler.discardvisual = True
    limit_contacts(spec, max_pairs, max_contacts)
    with _loading(hand):
        return Scene(hand, held, spec)


def _get_center(held: Object, underside: object) -> np.ndarray:
    return np.round(np.add(np.asarray(underside), (0, 0, held.depth)), 9)


@contextlib.contextmanager
def _loading(hand: Hand) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # MuJoCo's own messages name the file, mesh or element
        raise InputError(f"{hand.mjcf}: {' '.join(str(error).split())}") from error
