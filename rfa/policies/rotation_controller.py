"""The rotation task's controller: measured joint positions in, nominal targets out."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from rfa.envs import rotation_terms
from rfa.envs.hand_env import HandEnv
from rfa.envs.history import FRAMES, History
from rfa.errors import InputError
from rfa.physics.hand import validate_joint_angles
from rfa.physics.scene import CONTROL_DT
from rfa.policies.controller import Controller
from rfa.policies.policy import Policy, PolicyCarry
from rfa.pytrees import select_tree

_INTERFACE = ("joints", "low", "high", "action_scale", "control_rate")


class ControllerState(NamedTuple):
    history: History
    memory: PolicyCarry


class RotationController(Controller):
    """A `Controller` of the LEAP Hand, or of another hand's rotation task.

    Attributes:
        joints: The joints' names, in the order of `q`.
        low: Each joint's lowest target in rad.
        high: Each joint's highest target in rad.
        action_scale: rad by which an action of 1 moves a target.
        control_rate: Hz at which `step` must be called.
    """

    joints: tuple[str, ...] = struct.field(pytree_node=False)
    low: tuple[float, ...] = struct.field(pytree_node=False)
    high: tuple[float, ...] = struct.field(pytree_node=False)
    action_scale: float = struct.field(pytree_node=False)
    control_rate: float = struct.field(pytree_node=False)

    FORMAT: ClassVar = "rfa policy"
    ACTOR_TERMS: ClassVar = rotation_terms.ACTOR_TERMS
    CRITIC_TERMS: ClassVar = rotation_terms.CRITIC_TERMS
    STEP_FIELDS: ClassVar = frozenset({"history", "joint_positions", "nominal_targets"})

    def reset(self, q: ArrayLike) -> ControllerState:
        """Start an episode, with the measured pose as the first nominal target.

        Args:
            q: Measured joint positions in rad, shape (..., joints).
        """
        return _reset(self, self._validate_positions(q))

    def step(
        self, state: ControllerState, q: ArrayLike, **terms: ArrayLike
    ) -> tuple[ControllerState, jax.Array]:
        """Return the next state and the nominal targets in rad, of the same shape as `q`.

        An input that is not finite, or a `q` in degrees, raises `InputError`. Compiled code cannot
        raise, so there that hand's targets are NaN for this step, and its state does not change.

        Args:
            state: From `reset` or `step`.
            q: Measured joint positions in rad, shape (..., joints).
            **terms: The value of each of `argument_terms`, shape (..., size).
        """
        q, expected = self._validate_positions(q), state.history.nominal.shape
        if q.shape != expected:
            raise InputError(f"q has shape {q.shape}, but this state was reset with {expected}")
        return _step(self, state, q, self._validate_arguments(terms, q.shape[:-1]))

    def get_interface(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _INTERFACE}

    def _validate_positions(self, q: ArrayLike) -> np.ndarray | jax.Array:
        traced = isinstance(q, jax.core.Tracer)
        q = jnp.asarray(q) if traced else np.asarray(q, np.float32)
        if q.shape[-1:] != (len(self.joints),):
            raise InputError(f"q must have shape (..., {len(self.joints)}), not {q.shape}")
        if not traced:
            validate_joint_angles("q", q, self.joints, self.low, self.high)
        return q

    @classmethod
    def _from_header(cls, policy: Policy, header: dict[str, Any]) -> Self:
        joints, low, high, action_scale, control_rate = (header[name] for name in _INTERFACE)
        return cls(policy, tuple(joints), tuple(low), tuple(high), action_scale, control_rate)

    @classmethod
    def _from_env(cls, policy: Policy, env: HandEnv) -> Self:
        scene, action_scale = env.dynamics.scene, env.dynamics.calibration["action_scale"]
        low, high = tuple(scene.low.tolist()), tuple(scene.high.tolist())
        return cls(policy, scene.hand.joints, low, high, action_scale, 1 / CONTROL_DT)

    @classmethod
    def _get_default_term_sizes(cls, joint_count: int) -> dict[str, int]:
        return {"history": 2 * FRAMES * joint_count, "command_response": 3 * joint_count}


@jax.jit
def _reset(controller: RotationController, q: jax.Array) -> ControllerState:
    return ControllerState(History.start(q), controller.policy.initialize_carry(q.shape[:-1]))


@jax.jit
def _step(
    controller: RotationController, state: ControllerState, q: jax.Array, arguments: dict
) -> tuple[ControllerState, jax.Array]:
    low, high = jnp.array(controller.low), jnp.array(controller.high)

    def is_valid(angles: jax.Array) -> jax.Array:
        return jnp.all((angles >= low - jnp.pi) & (angles <= high + jnp.pi), axis=-1)

    # Only a compiled `reset` with an invalid `q` leaves an invalid nominal target.
    history = select_tree(is_valid(state.history.nominal), state.history, History.start(q))
    history = history.record(q)
    fields = {"history": history, "joint_positions": q, "nominal_targets": history.nominal}
    terms = controller._compute_terms(fields, arguments, q.ndim - 1)
    with jax.default_matmul_precision("highest"):  # the same targets on every device
        carry, mean, _ = controller.policy.step(state.memory, terms)
    history = history.command(controller.policy.get_mode(mean), controller.action_scale, low, high)
    valid = is_valid(q) & is_valid(history.nominal)
    state = select_tree(valid, ControllerState(history, carry), state)
    return state, jnp.where(valid[..., None], history.nominal, jnp.nan)
