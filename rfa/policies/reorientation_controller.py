"""The Shadow Hand's controller: a reading and a goal in, an action for each servo out."""

from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from rfa.envs.hand_env import HandEnv
from rfa.envs.shadow import terms as shadow_terms
from rfa.envs.shadow.actuation import Commands
from rfa.envs.shadow.randomization import COUPLED_BACKLASH_SCALE
from rfa.envs.shadow.scene import CONTROL_DT, FINGERS, JOINTS, OBJECTS, SERVO_JOINTS
from rfa.envs.shadow.sensors import Reading
from rfa.errors import InputError, require_known
from rfa.policies.controller import Controller, convert_input
from rfa.policies.policy import Policy, PolicyCarry
from rfa.pytrees import select_tree

INPUT_SHAPES = {
    "fingertips": (len(FINGERS), 3),
    "position": (3,),
    "orientation": (4,),
    "joints": (JOINTS,),
    "goal": (4,),
}
_LIMITS = {
    "fingertips": ("meters from where the block rests", 0.75),
    "joints": ("radians", 2 * np.pi),
}


class ControllerState(NamedTuple):
    commands: Commands
    memory: PolicyCarry


class ReorientationController(Controller):
    """A `Controller` of the Shadow Hand, which is also `rfa.dactyl.Controller`.

    Attributes:
        object: "block" or "prism", as in its training.
        locked_wrist: Whether it was trained with the wrist's pitch fixed.
        backlash_scale: The factor on the coupled servos' backlash rates in its slack estimate.
    """

    object: str = struct.field(pytree_node=False)
    locked_wrist: bool = struct.field(pytree_node=False)
    backlash_scale: float = struct.field(pytree_node=False, default=COUPLED_BACKLASH_SCALE)

    FORMAT: ClassVar = "rfa dactyl policy"
    ACTOR_TERMS: ClassVar = shadow_terms.ACTOR_TERMS
    CRITIC_TERMS: ClassVar = shadow_terms.CRITIC_TERMS
    STEP_FIELDS: ClassVar = frozenset({"reading", "goal", "commands"})

    def reset(self) -> ControllerState:
        """Start an episode. The first `step` broadcasts this state to its batch of hands."""
        return ControllerState(Commands.create(), self.policy.initialize_carry(()))

    def step(
        self, state: ControllerState, reading: Reading, goal: ArrayLike, **terms: ArrayLike
    ) -> tuple[ControllerState, jax.Array]:
        """Return the next state and the most likely action in [-1, 1], of shape (..., 20).

        An input that is not finite raises `InputError`. Compiled code cannot raise, so there that
        hand's action is NaN for this step, and its state does not change.

        Args:
            state: From `reset` or `step`.
            reading: The sensors' values, each with the same leading batch axes.
            goal: The goal orientation, a unit quaternion (w, x, y, z) of shape (..., 4).
            **terms: The value of each of `argument_terms`, shape (..., size).
        """
        batch_shape = np.shape(reading.position)[:-1]
        inputs = zip(INPUT_SHAPES, (*reading, goal), strict=True)
        *fields, goal = (_validate_input(name, value, batch_shape) for name, value in inputs)
        if (state_shape := state.commands.action.shape[:-1]) not in ((), batch_shape):
            raise InputError(f"the reading has batch shape {batch_shape}, the state {state_shape}")
        arguments = self._validate_arguments(terms, batch_shape)
        return _step(self, state, Reading(*fields), goal, arguments)

    def get_interface(self) -> dict[str, Any]:
        names = ("object", "locked_wrist", "backlash_scale")
        interface = {"joints": SERVO_JOINTS, "control_rate": 1 / CONTROL_DT}
        return interface | {name: getattr(self, name) for name in names}

    @classmethod
    def _from_header(cls, policy: Policy, header: dict[str, Any]) -> Self:
        require_known("object", header["object"], OBJECTS)
        backlash_scale = float(header.get("backlash_scale", 1))  # absent in version 1
        return cls(policy, header["object"], header["locked_wrist"], backlash_scale)

    @classmethod
    def _from_env(cls, policy: Policy, env: HandEnv) -> Self:
        settings: Any = env.config.settings
        backlash_scale = env.dynamics.calibration["backlash_scale"]
        return cls(policy, settings.object, settings.locked_wrist, backlash_scale)

    @classmethod
    def _get_default_term_sizes(cls, joint_count: int) -> dict[str, int]:
        return dict(zip(cls.ACTOR_TERMS, (22, 7, 39, 24, 20, 40, 9), strict=True))


def load_block_policy(source: str | Path | Controller) -> ReorientationController:
    controller = ReorientationController.load(source)
    if controller.object != "block":
        raise InputError(f"this needs a policy for the block, not for the {controller.object}")
    return controller


def _validate_input(name: str, value: ArrayLike, batch_shape: tuple[int, ...]) -> Any:
    array, shape = convert_input(name, value), batch_shape + INPUT_SHAPES[name]
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    if isinstance(array, np.ndarray):
        if shape[-1] == 4 and np.any(np.abs(np.linalg.norm(array, axis=-1) - 1) > 0.01):
            raise InputError(f"{name} must be a unit quaternion, not {array}")
        unit, limit = _LIMITS.get(name, ("", np.inf))
        if (largest := np.abs(array).max(initial=0)) > limit:
            raise InputError(f"{name} holds {largest:g}, but must be in {unit}")
    return array


@jax.jit
def _step(
    controller: ReorientationController,
    state: ControllerState,
    reading: Reading,
    goal: jax.Array,
    arguments: dict,
) -> tuple[ControllerState, jax.Array]:
    batch_shape = goal.shape[:-1]
    if state.commands.action.shape[:-1] != batch_shape:
        state = jax.tree.map(lambda x: jnp.broadcast_to(x, batch_shape + x.shape), state)
    fields = {"reading": reading, "goal": goal, "commands": state.commands}
    terms = controller._compute_terms(fields, arguments, len(batch_shape))
    with jax.default_matmul_precision("highest"):  # the same actions on every device
        carry, mean, _ = controller.policy.step(state.memory, terms)
    action = controller.policy.get_mode(mean)
    following = ControllerState(state.commands.update(action, controller.backlash_scale), carry)
    valid = jnp.all(jnp.abs(jnp.concatenate([*terms.values(), mean], axis=-1)) < jnp.inf, axis=-1)
    return select_tree(valid, following, state), jnp.where(valid[..., None], action, jnp.nan)
