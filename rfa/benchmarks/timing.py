"""A repeatable workload and its timing."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

type Measurements = dict[str, Any]


@dataclass
class Workload:
    """`state = advance(state)` makes `steps` steps."""

    advance: Callable[[Any], Any]
    state: Any
    steps: int
    seconds: float = 5.0  # minimum duration of the measurement
    setup_seconds: float = 0.0  # compilation before the first call

    def run(self) -> float:
        start_time = time.perf_counter()
        self.state = jax.block_until_ready(self.advance(self.state))
        return time.perf_counter() - start_time

    def measure(self) -> Measurements:
        """Return the steady-state rate, which excludes compilation and 3 warm-up calls."""
        first, *_ = [self.run() for _ in range(3)]
        times = [self.run()]
        while sum(times) < self.seconds:
            times.append(self.run())
        mean = sum(times) / len(times)
        rate, compile_seconds = self.steps / mean, self.setup_seconds + max(first - mean, 0)
        return {"steps_per_second": rate, "seconds": mean, "compile_seconds": compile_seconds}


def make_random_action_workload(
    step: Callable, states: Any, env_count: int, action_size: int
) -> Workload:
    """A batch of `step(state, action) -> state` under uniformly random actions."""
    # A CPU would take minutes over the longer call, which an accelerator needs to hide its launch.
    length = max(512 // env_count, 1) if jax.default_backend() == "cpu" else 16

    def step_batch(carry: tuple, _: None) -> tuple[tuple, None]:
        states, key = carry
        key, action_key = jax.random.split(key)
        actions = jax.random.uniform(action_key, (env_count, action_size), minval=-1)
        return (jax.vmap(step)(states, actions), key), None

    advance = jax.jit(lambda carry: jax.lax.scan(step_batch, carry, length=length)[0])
    return Workload(advance, (states, jax.random.PRNGKey(0)), env_count * length)
