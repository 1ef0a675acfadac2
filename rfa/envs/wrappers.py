"""Environment wrappers."""

from typing import Any

import jax
from jax.typing import ArrayLike

from rfa.envs.hand_env import EnvState, HandEnv


class AutoResetWrapper:
    """Samples a new episode on the step that ends one.

    That step's state has the ended episode's `reward`, `terminated`, `truncated`, `metrics` and
    `final_obs`, and the new episode's `obs`.

    Args:
        env: From `make_env`.
    """

    def __init__(self, env: HandEnv) -> None:
        self.unwrapped = env

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "unwrapped"), name)

    def step(self, state: EnvState, action: ArrayLike, curriculum: Any = None) -> EnvState:
        """`HandEnv.step`. A new episode is sampled from `curriculum`, as in `HandEnv.reset`."""
        state = self.unwrapped.step(state, action)

        def reset() -> EnvState:
            new = self.unwrapped.reset(state.key, curriculum)
            return state._replace(obs=new.obs, episode=new.episode, key=new.key)

        return jax.lax.cond(state.terminated | state.truncated, reset, lambda: state)
