"""Chunks of iterations, compiled with the environments sharded over a mesh of devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from rfa.config import PPOConfig
from rfa.envs.environment import Environment
from rfa.training.agent import Agent
from rfa.training.devices import AXIS, make_mesh
from rfa.training.memory import validate_memory
from rfa.training.train import TrainState, create_train_state, run_iteration

_REPLICATED: Any = PartitionSpec()
_STATE_SPECS = TrainState(_REPLICATED, _REPLICATED, PartitionSpec(AXIS), None, None, None)  # type: ignore[arg-type]


class Trainer:
    """A `runner.Trainer` for PPO. The host supplies the key and the counters of each `TrainState`.

    Args:
        env: The environment.
        config: The learner's settings.
        devices: Default: all of JAX's.
        vectorize: Whether several trainings run as one `vmap`, the default on an accelerator. One
            training saturates a CPU, so there they take turns in one compiled program, and each
            is the same to the bit as when it runs alone.
    """

    max_chunk_size = 64

    def __init__(
        self,
        env: Environment,
        config: PPOConfig,
        devices: list | None = None,
        vectorize: bool | None = None,
    ) -> None:
        self.env, self.config, self.batch = env, config, config.envs * config.horizon
        self.mesh = make_mesh(config, devices)
        self.vectorize = jax.default_backend() != "cpu" if vectorize is None else vectorize
        self._start = self._compile(self._create_state, _REPLICATED, _STATE_SPECS)
        self._programs: dict[Any, Any] = {}

    def start(self, agents: list[Agent], keys: list[np.ndarray]) -> list[TrainState]:
        """Raise `InputError` before any allocation if the training does not fit in memory."""
        count = len(agents) if self.vectorize else 1
        shapes = [self._start.eval_shape(agent, keys[0]) for agent in agents[:count]]
        self._get_program(shapes, self._pack_arguments(keys[:count], 0, 1, 1))
        return [self._start(agent, key) for agent, key in zip(agents, keys, strict=True)]

    def run_chunk(
        self, states: list[TrainState], keys: list[np.ndarray], first: int, count: int, limit: int
    ) -> tuple[list[TrainState], list[dict[str, jax.Array]]]:
        size, new_states, metrics = len(states) if self.vectorize else 1, [], []
        for index in range(0, len(states), size):
            arguments = self._pack_arguments(keys[index : index + size], first, count, limit)
            group = states[index : index + size]
            outputs = self._get_program(group, arguments)(group, arguments)
            new_states += outputs[0]
            metrics += outputs[1]
        return new_states, metrics

    def get_model(self, state: TrainState) -> Agent:
        return state.agent

    def _pack_arguments(self, keys: list[np.ndarray], first: int, count: int, limit: int) -> tuple:
        return np.stack(keys), np.uint32(first), np.int32(count), np.float32(limit)

    def _get_program(self, states: list[TrainState], arguments: tuple) -> Any:
        """Compile ahead of time, so that `start`'s shapes and real states share one program."""
        if (structure := jax.tree.structure(states)) not in self._programs:
            specs = [_STATE_SPECS] * len(states)
            jitted = self._compile(self._run_chunk, specs, (specs, _REPLICATED))
            program = jitted.lower(states, arguments).compile()
            validate_memory(program, self.mesh.local_devices, self.config)
            self._programs[structure] = program
        return self._programs[structure]

    def _compile(self, function: Callable, first_input: Any, outputs: Any) -> Any:
        """`function` has two arguments, of which the second is replicated."""

        def to_shardings(specs: Any) -> Any:
            return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)

        inputs = first_input, _REPLICATED
        # check_vma rejects the C engine's callback.
        sharded = jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )
        return jax.jit(
            sharded, in_shardings=to_shardings(inputs), out_shardings=to_shardings(outputs)
        )

    def _create_state(self, agent: Agent, key: jax.Array) -> TrainState:
        state = create_train_state(self.env, self.config, agent, key, jnp.ones(()), AXIS)
        return state._replace(key=None, iteration=None, iteration_limit=None)

    def _run_chunk(self, states: list[TrainState], arguments: tuple) -> tuple[list, list]:
        """The iteration count is dynamic, so that chunks of every size share this program."""
        keys, first, count, limit = arguments
        members = [
            state._replace(key=key, iteration=first, iteration_limit=limit)
            for state, key in zip(states, keys, strict=True)
        ]
        # A method can create equal loss terms that compare unequal, so leaves are stacked as lists.
        leaves, structures = zip(*map(jax.tree.flatten, members), strict=True)
        batch = structures[0].unflatten(map(jnp.stack, zip(*leaves, strict=True)))

        @jax.jit
        def iterate(batch: TrainState) -> tuple[TrainState, dict[str, jax.Array]]:
            def run(state: TrainState) -> tuple[TrainState, dict[str, jax.Array]]:
                return run_iteration(self.env, self.config, state, AXIS)

            if len(states) > 1:
                return jax.vmap(run)(batch)
            return jax.tree.map(lambda x: x[None], run(jax.tree.map(lambda x: x[0], batch)))

        def step(index: jax.Array, carry: tuple) -> tuple:
            batch, metrics = iterate(carry[0])
            return batch, jax.tree.map(lambda log, x: log.at[:, index].set(x), carry[1], metrics)

        log = jax.tree.map(
            lambda x: jnp.zeros((len(states), self.max_chunk_size), x.dtype),
            iterate.eval_shape(batch)[1],
        )
        batch, log = jax.lax.fori_loop(0, count, step, (batch, log))
        members = [
            structure.unflatten(leaf[index] for leaf in jax.tree.leaves(batch))
            for index, structure in enumerate(structures)
        ]
        return (
            [x._replace(key=None, iteration=None, iteration_limit=None) for x in members],
            [{name: x[index] for name, x in log.items()} for index in range(len(states))],
        )
