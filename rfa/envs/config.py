"""An environment's configuration: plain dictionaries of functions, and its settings."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
from jax.typing import ArrayLike

from rfa.envs.task import Task
from rfa.errors import InputError, require_name
from rfa.settings import Settings, require_number

type ObservationTerm = Callable[[Any], ArrayLike]  # of a `SimulatorState`; the result is flattened


@dataclass(frozen=True)
class RewardTerm:
    """One summand of the reward, `weight * function(state)`, which is logged as `reward/NAME`.

    Attributes:
        function: Maps the `SimulatorState` after a step to a scalar.
        weight: Its factor. A cost has a negative weight.
    """

    function: Callable[[Any], jax.Array]
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"a RewardTerm's function must be callable, not {self.function!r}")
        require_number("weight", self.weight, float, -1e9, 1e9)


@dataclass(frozen=True, eq=False)
class EnvConfig:
    """What `make_env` builds. Change that of `make_env_config` with `dataclasses.replace`.

    Attributes:
        name: "leap-rotation" or "shadow-reorientation".
        settings: The simulation's, the faults' and the curriculum's settings.
        task: The hand, the object, the axis and the fault modes.
        backend: The physics engine: "cpu", "mjx" or "auto".
        reward_terms: The reward is their sum.
        actor_observations: Their values, concatenated in this order, are `obs["actor"]`.
        critic_observations: Likewise for `obs["critic"]`. An actor can read these by name too.
    """

    name: str
    settings: Settings
    task: Task
    backend: str
    reward_terms: dict[str, RewardTerm]
    actor_observations: dict[str, ObservationTerm]
    critic_observations: dict[str, ObservationTerm]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self)[-3:]:
            terms = getattr(self, field.name)
            if not isinstance(terms, Mapping) or not terms:
                raise InputError(f"{field.name} must be a dict with at least one term")
            for name, term in terms.items():
                require_name("term", name)
                if field.name == "reward_terms" and not isinstance(term, RewardTerm):
                    raise InputError(f"reward term {name!r} must be a RewardTerm(function, weight)")
                if field.name != "reward_terms" and not callable(term):
                    raise InputError(f"observation term {name!r} must be a function of the state")
        for name in self.actor_observations.keys() & self.critic_observations.keys():
            if self.actor_observations[name] is not self.critic_observations[name]:
                raise InputError(f"the actor's and the critic's terms named {name!r} differ")
