"""The deployed policy of either hand: its observation terms, and its file."""

from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from rfa.config import STAGES
from rfa.envs.config import ObservationTerm
from rfa.envs.hand_env import HandEnv, compute_terms
from rfa.errors import InputError
from rfa.policies import serialization
from rfa.policies.policy import Policy
from rfa.pytrees import vmap_leading_axes
from rfa.shadow_config import PRETRAINED

POLICY_FILE = "policy.npz"
_FORMAT_VERSION = 2


class ExtraTerm(NamedTuple):
    """An observation term that is not one of the task's default actor terms."""

    name: str
    function: ObservationTerm
    is_argument: bool  # it reads more than `step` is given, so its value is passed by name
    is_privileged: bool


class Controller(struct.PyTreeNode):
    """A trained policy with its observation history, for one hand or a batch of hands.

    `reset` and `step` are those of `RotationController` or `ReorientationController`.

    Attributes:
        policy: The networks and their weights.
        extra_terms: The terms that it reads beyond the task's default actor terms.
    """

    policy: Policy
    extra_terms: tuple[ExtraTerm, ...] = struct.field(pytree_node=False, default=(), kw_only=True)

    FORMAT: ClassVar[str]
    ACTOR_TERMS: ClassVar[dict[str, ObservationTerm]]
    CRITIC_TERMS: ClassVar[dict[str, ObservationTerm]]
    STEP_FIELDS: ClassVar[frozenset[str]]  # the state's fields that follow from `step`'s arguments

    @property
    def privileged(self) -> bool:
        """Whether the policy reads a value that no real hand can measure, such as the fault."""
        return any(term.is_privileged for term in self.extra_terms)

    @property
    def argument_terms(self) -> dict[str, ObservationTerm]:
        """The terms whose values `step` takes as keyword arguments."""
        return {term.name: term.function for term in self.extra_terms if term.is_argument}

    def get_interface(self) -> dict[str, Any]:
        """Return the JSON values that a robot needs to run this policy."""
        raise NotImplementedError

    def require_joints(self, joints: tuple[str, ...]) -> None:
        """Raise `InputError` if the policy was trained on a hand with other `joints`."""
        if joints != (own_joints := self.get_interface()["joints"]):
            own, other = (f"{len(x)} joints ({x[0]} to {x[-1]})" for x in (own_joints, joints))
            raise InputError(f"the policy drives {own}, but this hand has {other}")

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write one .npz file. It holds no code, so custom networks and terms are only named.

        Args:
            path: The file.
            overwrite: Whether to replace a file with other content, instead of raising.
        """
        terms = [
            term._asdict() | {"function": self._is_built_in(term)} for term in self.extra_terms
        ]
        header = self.get_interface() | serialization.describe_policy(self.policy)
        header |= {"version": _FORMAT_VERSION, "extra_terms": terms}
        serialization.write(Path(path), self.FORMAT, header, self.policy, overwrite=overwrite)

    @classmethod
    def load(
        cls,
        source: str | Path | Controller,
        actor_network: nn.Module | None = None,
        teacher_network: nn.Module | None = None,
        terms: Mapping[str, ObservationTerm] | None = None,
    ) -> Self:
        """Load a policy of either hand.

        Args:
            source: A pretrained policy's name, a training's directory, a file or a `Controller`.
            actor_network: The custom network that the policy was trained with, if any.
            teacher_network: The custom network of its frozen teacher, if any.
            terms: Its custom observation terms by name, such as `config.actor_observations`.
        """
        classes = {each.FORMAT: each for each in _list_classes() if issubclass(each, cls)}
        if isinstance(source, Controller):
            if not isinstance(source, cls):
                raise InputError(f"this needs an {cls.FORMAT}, not an {source.FORMAT}")
            return source
        path = locate_policy(source)
        with serialization.open_archive(path, *classes, max_version=_FORMAT_VERSION) as (
            header,
            arrays,
        ):
            subclass = classes[header["format"]]
            if header["version"] == 1:
                sizes = subclass._get_default_term_sizes(len(header["joints"]))
                header = serialization.migrate_policy_header(header, sizes)
            networks = {"actor": actor_network, "teacher": teacher_network}
            extra_terms = subclass._resolve_terms(path, header, networks, terms or {})
            policy = serialization.read_policy(header, arrays, networks)
            return subclass._from_header(policy, header).replace(extra_terms=extra_terms)

    @classmethod
    def _from_header(cls, policy: Policy, header: dict[str, Any]) -> Self:
        raise NotImplementedError

    @classmethod
    def _from_env(cls, policy: Policy, env: HandEnv) -> Self:
        raise NotImplementedError

    @classmethod
    def _get_default_term_sizes(cls, joint_count: int) -> dict[str, int]:
        raise NotImplementedError

    @classmethod
    def _resolve_terms(
        cls, path: Path, header: dict, networks: dict, terms: Mapping[str, ObservationTerm]
    ) -> tuple[ExtraTerm, ...]:
        """Return the header's terms with their functions, or name all the code that is missing."""
        missing = [
            f"{role}_network={header[role]['custom']}(...)"
            for role, network in networks.items()
            if header[role] and "custom" in header[role] and network is None
        ]
        resolved = []
        for entry in header["extra_terms"]:
            function = (cls.CRITIC_TERMS if entry["function"] else terms).get(entry["name"])
            missing += [f"terms={{{entry['name']!r}: ...}}"] * (function is None)
            resolved.append(ExtraTerm(**entry | {"function": function}))
        if missing:
            raise InputError(
                f"{path} was trained with custom code; pass {', '.join(missing)} to Controller.load"
            )
        return tuple(resolved)

    def _is_built_in(self, term: ExtraTerm) -> bool:
        return self.CRITIC_TERMS.get(term.name) is term.function

    def _validate_arguments(
        self, values: Mapping[str, ArrayLike], batch_shape: tuple[int, ...]
    ) -> dict[str, Any]:
        """Return the terms that `step` was given, each flattened to (*batch_shape, size)."""
        if not values and not self.extra_terms:
            return {}
        allowed = [term.name for term in self.extra_terms]
        if unknown := [name for name in values if name not in allowed]:
            raise InputError(f"the policy has no term named {unknown[0]!r} to pass to step")
        if missing := [name for name in self.argument_terms if name not in values]:
            raise InputError(f"this policy's step also needs the terms {', '.join(missing)}")
        arrays = {name: convert_input(name, value) for name, value in values.items()}
        for name, array in arrays.items():
            shape = (*batch_shape, self.policy.term_sizes[name])
            if array.shape[: len(batch_shape)] != batch_shape or array.size != np.prod(shape):
                raise InputError(f"{name} must have shape {shape}, not {array.shape}")
            arrays[name] = array.reshape(shape)
        return arrays

    def _compute_terms(
        self, fields: dict[str, Any], arguments: dict[str, jax.Array], batch_axis_count: int
    ) -> dict[str, jax.Array]:
        """Return all of the policy's terms, from the state's `fields` and `arguments`."""
        functions = self.ACTOR_TERMS | {term.name: term.function for term in self.extra_terms}
        required = {x: functions[x] for x in self.policy.term_sizes if x not in arguments}

        def compute(fields: dict[str, Any]) -> dict[str, jax.Array]:
            return compute_terms(required, SimpleNamespace(**fields))

        return vmap_leading_axes(compute, batch_axis_count)(fields) | arguments


def create_controller(env: HandEnv, agent: Any) -> Controller:
    """Return the deployable policy of an agent.

    Args:
        env: The environment that it was trained in.
        agent: An `Agent`, such as `train_state.agent`.
    """
    env = env.calibrate(agent.calibration)
    (cls,) = (each for each in _list_classes() if each.ACTOR_TERMS is env.dynamics.CONTROLLER_TERMS)
    extra_terms = []
    for name in agent.policy.term_sizes:
        function, fields = env.observation_terms[name], env.term_fields[name]
        if function is not cls.ACTOR_TERMS.get(name):
            is_privileged = not fields <= env.dynamics.SENSOR_FIELDS
            is_argument = not fields <= cls.STEP_FIELDS
            extra_terms.append(ExtraTerm(name, function, is_argument, is_privileged))
    return cls._from_env(agent.policy, env).replace(extra_terms=tuple(extra_terms))


def convert_input(name: str, value: ArrayLike) -> Any:
    """Return `value` as float32. Outside compiled code, reject a value that is not finite."""
    if isinstance(value, jax.core.Tracer):
        return jnp.asarray(value, float)
    array = np.asarray(value, np.float32)
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds a value that is not finite")
    return array


def locate_policy(source: str | Path) -> Path:
    return serialization.locate(source, (*STAGES, *PRETRAINED), "policy")


def _list_classes() -> tuple[Any, ...]:
    from rfa.policies.reorientation_controller import ReorientationController
    from rfa.policies.rotation_controller import RotationController

    return RotationController, ReorientationController
