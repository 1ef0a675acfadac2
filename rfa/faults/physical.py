"""Faults of the hand itself. They change the simulator's model, and leave the commands alone."""

import jax

from rfa.faults.channel import stateless
from rfa.faults.modes import Mode
from rfa.physics.parameters import PhysicsParams

# At α = 1.
FRICTION_FACTOR = 11.0  # on the LEAP Hand, that takes all of a servo's torque
BACKLASH = 0.2  # rad, either way
ENCODER_OFFSET = 0.6  # rad


def _pass_through(target: jax.Array, _: object) -> jax.Array:
    return target


_INTACT = stateless(_pass_through)


def _lose_torque(model: PhysicsParams, severity: jax.Array, _: jax.Array) -> PhysicsParams:
    return model._replace(torque=(1 - severity) * model.torque)


def _add_friction(model: PhysicsParams, severity: jax.Array, _: jax.Array) -> PhysicsParams:
    factor = 1 + (FRICTION_FACTOR - 1) * severity
    return model._replace(joint_friction=factor * model.joint_friction)


def _loosen(model: PhysicsParams, severity: jax.Array, _: jax.Array) -> PhysicsParams:
    return model._replace(play=BACKLASH * severity + model.play)


def _shift_encoder(model: PhysicsParams, severity: jax.Array, side: jax.Array) -> PhysicsParams:
    return model._replace(encoder_offset=ENCODER_OFFSET * side * severity + model.encoder_offset)


PHYSICAL_MODES = (
    Mode("torque", _INTACT, damage=_lose_torque),
    Mode("friction", _INTACT, damage=_add_friction),
    Mode("backlash", _INTACT, damage=_loosen, needs_play=True),
    Mode("encoder", _INTACT, damage=_shift_encoder),
)
