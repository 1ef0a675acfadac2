"""The interface between the learner and an environment. Every method is pure and unbatched."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax
from jax.typing import ArrayLike

type Calibration = tuple[tuple[str, float], ...]  # constants that belong to a trained policy


class Observation(NamedTuple):
    terms: dict[str, jax.Array]  # flat arrays, by name
    critic: jax.Array
    reference_kl_mask: jax.Array  # whether the KL to a reference policy applies to this sample


class Transition(NamedTuple):
    reward: jax.Array
    terminated: jax.Array  # the episode ended, and its remaining value is 0
    truncated: jax.Array  # the episode reached a time limit, and its value is bootstrapped
    diverged: jax.Array
    metrics: dict[str, jax.Array]  # averaged into the log
    report: Any = ()  # the input of `count_outcomes`


class Environment(Protocol):
    """Episodes, and the curriculum that they are sampled from: any pytree, shared by the batch.

    `progress` is the completed fraction of the training, from 0 to 1.
    """

    def reset_episode(self, curriculum: Any, key: jax.Array) -> Any: ...

    def step_episode(self, episode: Any, action: jax.Array) -> tuple[Any, Transition]: ...

    def observe(self, episode: Any, term_names: Sequence[str]) -> Observation: ...

    def calibrate(self, calibration: Calibration) -> Self:
        """Return this environment with the constants that a pretrained network requires."""
        return self

    def init_curriculum(self, progress: ArrayLike) -> Any:
        return ()

    def count_outcomes(self, reports: Any) -> Any:
        """Reduce a rollout's reports to counts, which the learner sums across devices."""
        return ()

    def update_curriculum(
        self, curriculum: Any, counts: Any, step_count: int, progress: jax.Array
    ) -> tuple[Any, dict[str, jax.Array]]:
        """Return the curriculum after `step_count` more control steps, and its metrics."""
        return curriculum, {}
