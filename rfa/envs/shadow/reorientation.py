"""The reorientation task's dynamics: episode sampling, termination and curriculum."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfa.config import Faults
from rfa.envs.environment import Transition
from rfa.envs.shadow import randomization
from rfa.envs.shadow.actuation import Commands
from rfa.envs.shadow.scene import CONTROL_DT, training_scene
from rfa.envs.shadow.simulator import (
    MAX_GOALS,
    EpisodeParams,
    SimulationState,
    Simulator,
    get_command_modes,
)
from rfa.envs.shadow.terms import ACTOR_TERMS, ReorientationState
from rfa.envs.task import Task
from rfa.faults.injector import validate_modes
from rfa.faults.sampler import Sampler
from rfa.physics.parameters import PhysicsParams
from rfa.physics.starts import settle_starts
from rfa.shadow_config import EnvSettings

_START_COUNT = 1024
_SEED = 2**31  # above any trial's seed
_INITIAL_DROP_PENALTY_SCALE = 0.1  # at 1.0, an untrained policy converges to zero action


class Episode(NamedTuple):
    episode_params: EpisodeParams
    simulation: SimulationState
    commands: Commands
    drop_penalty_scale: jax.Array


class ReorientationDynamics:
    """The curriculum is the training's progress, from 0 to 1."""

    METRICS = ("approach", "goals_per_minute", "drops_per_minute", "stalls_per_minute")
    CONTROLLER_TERMS: ClassVar = ACTOR_TERMS
    SENSOR_FIELDS = ReorientationState.SENSOR_FIELDS

    def __init__(self, settings: EnvSettings, task: Task, backend: str) -> None:
        self.settings, modes = settings, get_command_modes(task)
        self.calibration = {"backlash_scale": randomization.COUPLED_BACKLASH_SCALE}
        solver = settings.solver if backend == "cpu" else "newton"  # MJX has no PGS
        scene = training_scene(settings.object, settings.locked_wrist, settings.substeps, solver)
        faults = Faults(fault_probability=settings.fault_probability, sampling="stationary")
        validate_modes(modes, scene.low, scene.high, (faults.min_severity, faults.max_severity))
        self.scene, self.simulator = scene, Simulator(scene, backend, modes)
        self.sampler = Sampler(faults, len(modes), scene.hand.finger_of)
        rngs = np.random.default_rng(_SEED).spawn(_START_COUNT)
        self.starts = settle_starts(scene, rngs, PhysicsParams(), flat=False)

    def reset(self, progress: jax.Array, key: jax.Array) -> Episode:
        settings, keys = self.settings, jax.random.split(key, 4)
        index = jax.random.randint(keys[0], (), 0, _START_COUNT)
        strength = _warm_up(progress, settings.randomization_hold, settings.randomization_warm_up)
        params = EpisodeParams(
            start=jax.tree.map(lambda field: jnp.asarray(field)[index], self.starts),
            conditions=randomization.sample(self.scene, settings.groups, strength, keys[1]),
            fault=self.sampler.sample(self.sampler.init(), keys[2])[0],
            key=keys[3],
        )
        scale = _INITIAL_DROP_PENALTY_SCALE ** (1 - _warm_up(progress, 0, settings.drop_warm_up))
        return Episode(params, self.simulator.reset(params), Commands.create(), scale)

    def step(self, episode: Episode, action: jax.Array) -> tuple[Episode, Transition]:
        simulation = self.simulator.step(episode.episode_params, episode.simulation, action)
        backlash_scale = self.calibration["backlash_scale"]
        commands = episode.commands.update(jnp.clip(action, -1, 1), backlash_scale)
        episode = episode._replace(simulation=simulation, commands=commands)
        stalled = simulation.steps_since_goal >= self.settings.goal_timeout_steps
        events = self.get_state(episode).goal_reached, simulation.dropped, stalled
        metrics = jnp.degrees(simulation.progress), *(60 * event for event in events)
        return episode, Transition(
            reward=jnp.zeros(()),
            terminated=simulation.dropped,
            truncated=stalled | (simulation.goals >= MAX_GOALS),
            diverged=simulation.diverged,
            metrics={name: x / CONTROL_DT for name, x in zip(self.METRICS, metrics, strict=True)},
        )

    def get_state(self, episode: Episode) -> ReorientationState:
        return ReorientationState(self.simulator, episode)

    def get_reference_kl_mask(self, state: ReorientationState) -> jax.Array:
        return jnp.ones((), bool)

    def init_curriculum(self, progress: jax.Array) -> jax.Array:
        return progress

    def count_outcomes(self, reports: tuple) -> tuple:
        return ()

    def update_curriculum(
        self, curriculum: jax.Array, counts: tuple, step_count: int, progress: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        return progress, {}

    @staticmethod
    def format_metrics(row: dict[str, float]) -> str:
        return f"{row['goals_per_minute']:.1f} goals, {row['drops_per_minute']:.1f} drops a minute"


def _warm_up(progress: jax.Array, start: float, end: float) -> jax.Array:
    """Grow linearly from 0 to 1, while `progress` goes from `start` to `end`."""
    return jnp.clip((progress - end) / max(end - start, 1e-6) + 1, 0, 1)
