"""What the traces of both tasks have in common: any term's values at every step."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np

from rfa.envs.factory import make_env_config
from rfa.envs.hand_env import compute_rewards

MAX_SECONDS = 120


class BaseTrace:
    """These arrays have one row per row of `qpos`, and are computed on first use.

    Attributes:
        reward_terms: Each weighted term of the task's default reward, by name.
        rewards: Their sum.
        actuator_forces: (rows, actuators) N m.
        fingertip_forces: (rows, fingers, 3) N, the net contact force on each fingertip's link.
    """

    ENV_NAME: str

    def compute(self, term: Callable[[Any], Any]) -> Any:
        """Return `term(state)` at every row, for a function `term` of the `SimulatorState`."""

        def compute_row(episode: Any) -> Any:
            return term(self._get_state(episode))

        return jax.device_get(jax.jit(jax.vmap(compute_row))(self._episodes))

    @cached_property
    def reward_terms(self) -> dict[str, np.ndarray]:
        terms = make_env_config(self.ENV_NAME).reward_terms
        return self.compute(lambda state: compute_rewards(terms, state))

    @cached_property
    def rewards(self) -> np.ndarray:
        return np.sum(list(self.reward_terms.values()), axis=0)

    @cached_property
    def actuator_forces(self) -> np.ndarray:
        return self.compute(lambda state: state.actuator_forces)

    @cached_property
    def fingertip_forces(self) -> np.ndarray:
        return self.compute(lambda state: state.fingertip_forces)

    @property
    def _episodes(self) -> Any:
        raise NotImplementedError

    def _get_state(self, episode: Any) -> Any:
        raise NotImplementedError
