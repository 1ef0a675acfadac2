"""The training task and its faults, for other RL libraries. Importing this registers it.

env = gymnasium.make("rfa.bridges.gymnasium:rfa/Rotation-v0")
envs = gymnasium.make_vec("rfa.bridges.gymnasium:rfa/Rotation-v0", num_envs=512)
"""

import dataclasses
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rfa.config import Config, EnvSettings, Rewards
from rfa.envs.environment import Transition
from rfa.envs.factory import ROTATION, make_env
from rfa.envs.rotation import Episode
from rfa.envs.task import PAPER, Task
from rfa.errors import InputError
from rfa.pytrees import select_tree
from rfa.settings import require_number

_OBSERVATION_BOUND = 8 * np.pi  # on any sum of a few joint angles
# These control a training's curriculum, which the environment does not have.
_CURRICULUM_SETTINGS = {
    "episode_warm_up",
    "episode_hold",
    "hard_starts",
    "randomization_warm_up",
    "sampling",
    "success_velocity_threshold",
}
_TRAINING_SETTINGS = {field.name for field in dataclasses.fields(Config)} - {
    "backend",
    *(field.name for group in (EnvSettings, Rewards) for field in dataclasses.fields(group)),
}


class RotationVectorEnv(VectorEnv):
    """One compiled step for the whole batch. An ended episode is reset on its next step.

    Episodes have their full length and randomization from the start, and faults are sampled
    uniformly.

    Args:
        num_envs: The number of environments, at most 65,536.
        task: The hand, object, axis and fault modes.
        render_mode: Must be None.
        **settings: `backend`, and the simulation, reward and fault settings of `rfa.preset`.
    """

    def __init__(
        self, num_envs: int = 1, task: Task = PAPER, render_mode: None = None, **settings: Any
    ) -> None:
        require_number("num_envs", num_envs, int, 1, 65_536)
        if render_mode is not None:
            raise InputError("render_mode must be None; use rfa.play and rfa.render for a video")
        if unused := sorted((_CURRICULUM_SETTINGS | _TRAINING_SETTINGS) & settings.keys()):
            hint = "; use reset(seed=...)" if "seed" in unused else ""
            raise InputError(f"{', '.join(unused)} would have no effect outside rfa.train{hint}")
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}
        self.env, self.num_envs = make_env(ROTATION, task=task, **settings), num_envs
        self.single_observation_space = Box(
            -_OBSERVATION_BOUND, _OBSERVATION_BOUND, (self.env.observation_size["actor"],)
        )
        self.single_action_space = Box(-1.0, 1.0, (self.env.action_size,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.episodes: Episode | None = None
        self._ended = np.zeros(num_envs, bool)
        curriculum = self.env.init_curriculum(1.0)
        self._reset_episodes = jax.jit(
            jax.vmap(lambda key: self.env.reset_episode(curriculum, key))
        )
        self._observe = jax.jit(jax.vmap(self.env.observe_groups))
        self._step_episodes = jax.jit(self._step_or_reset)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Reset all environments, or those where the boolean `options["reset_mask"]` is true."""
        _reject_unknown_options(options, "reset_mask")
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise InputError(f"reset_mask must be a boolean array of shape ({self.num_envs},)")
        if self.episodes is None and not mask.all():
            raise gymnasium.error.ResetNeeded("reset all environments before using reset_mask")
        super().reset(seed=seed)
        episodes = self._reset_episodes(self._sample_keys())
        self.episodes = (
            episodes if mask.all() else jax.jit(select_tree)(mask, episodes, self.episodes)
        )
        self._ended = self._ended & ~mask
        observation, info = self._get_observation_and_info({})
        return observation, info | {"_privileged": mask.copy()}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        if self.episodes is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        actions = np.asarray(actions, np.float32)
        if actions.shape != self.action_space.shape or not np.isfinite(actions).all():
            raise InputError(f"actions must be finite, of shape {self.action_space.shape}")
        self.episodes, transition = self._step_episodes(
            self.episodes, actions, self._ended, self._sample_keys()
        )
        transition = jax.tree.map(np.array, transition)
        self._ended = transition.terminated | transition.truncated
        observation, info = self._get_observation_and_info(
            transition.metrics | {"diverged": transition.diverged}
        )
        return observation, transition.reward, transition.terminated, transition.truncated, info

    def _step_or_reset(
        self, episodes: Episode, actions: jax.Array, ended: jax.Array, keys: jax.Array
    ) -> tuple[Episode, Transition]:
        episodes, transition = jax.vmap(self.env.step_episode)(episodes, actions)

        def reset_ended() -> Episode:
            return select_tree(ended, self._reset_episodes(keys), episodes)

        transition = select_tree(ended, jax.tree.map(jnp.zeros_like, transition), transition)
        return jax.lax.cond(ended.any(), reset_ended, lambda: episodes), transition._replace(
            report=()
        )

    def _sample_keys(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=(self.num_envs, 2), dtype=np.uint32)

    def _get_observation_and_info(self, info: dict[str, np.ndarray]) -> tuple[np.ndarray, dict]:
        observation = self._observe(self.episodes)
        info = info | {"privileged": np.array(observation["critic"])}
        present = {f"_{name}": np.ones(self.num_envs, bool) for name in info}
        return np.array(observation["actor"]), info | present


class RotationEnv(gymnasium.Env):
    """One environment. It takes the arguments of `RotationVectorEnv`, except `num_envs`."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}

    def __init__(self, task: Task = PAPER, render_mode: None = None, **settings: Any) -> None:
        self.batch = RotationVectorEnv(1, task, render_mode, **settings)
        self.observation_space = self.batch.single_observation_space
        self.action_space = self.batch.single_action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        _reject_unknown_options(options)
        super().reset(seed=seed)
        self.batch.np_random = self.np_random
        observation, info = self.batch.reset()
        return observation[0], _unbatch_info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.batch.step(np.asarray(action)[None])
        return (
            observation[0],
            float(reward[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            _unbatch_info(info),
        )


def _reject_unknown_options(options: dict | None, *supported: str) -> None:
    if unknown := [name for name in options or {} if name not in supported]:
        raise InputError(f"reset does not support the options {unknown}")


def _unbatch_info(info: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: values[0] for name, values in info.items() if not name.startswith("_")}


gymnasium.register(
    "rfa/Rotation-v0", f"{__name__}:RotationEnv", vector_entry_point=f"{__name__}:RotationVectorEnv"
)
