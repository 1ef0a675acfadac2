"""The rotation task's dynamics: episode sampling, action mapping, termination and curriculum."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from rfa.config import EnvSettings
from rfa.envs import start_pool
from rfa.envs.environment import Transition
from rfa.envs.history import History
from rfa.envs.randomization import sample_episode_params
from rfa.envs.rotation_terms import ACTOR_TERMS, RotationState, project_on_axis
from rfa.envs.simulator import EpisodeParams, SimulationState, Simulator
from rfa.envs.task import Task
from rfa.faults.injector import validate_modes
from rfa.faults.sampler import Sampler, SamplerState
from rfa.physics.scene import CONTROL_DT

_TRIAL_STEPS = 150  # fault-active steps in each outcome that the sampler counts
_FILTER_SECONDS = 1.5  # time constant of `filtered_rotation_rate`
_START_STEPS = 120  # after which a start counts as stuck or not
_STUCK_RATE = 0.2  # rad/s
_INITIAL_SCALE = 0.08  # of the episode length and the randomization, during a warm-up


class Curriculum(NamedTuple):
    sampler: SamplerState
    start_difficulty: jax.Array  # of each start in the pool
    progress: jax.Array


class FaultTrial(NamedTuple):
    """The fault-active steps whose outcome the sampler counts next."""

    cell: jax.Array
    step_count: jax.Array
    angle: jax.Array


class Episode(NamedTuple):
    """An evaluation has no `start_index`, `length` or `trial`."""

    episode_params: EpisodeParams
    start_index: jax.Array | None
    length: jax.Array | None
    simulation: SimulationState
    history: History
    filtered_rotation_rate: jax.Array
    trial: FaultTrial | None


def start_episode(params: EpisodeParams, simulation: SimulationState) -> Episode:
    history = History.start(simulation.measured)
    return Episode(params, None, None, simulation, history, jnp.zeros(()), None)


def record_step(
    episode: Episode, nominal: jax.Array, simulation: SimulationState, task: Task
) -> Episode:
    """Return `episode` after the step that followed the targets `nominal` to `simulation`."""
    rate = project_on_axis(simulation.rotation_vector, task) / CONTROL_DT
    filtered = episode.filtered_rotation_rate
    return episode._replace(
        simulation=simulation,
        history=episode.history._replace(nominal=nominal).record(simulation.measured),
        filtered_rotation_rate=filtered + (rate - filtered) * CONTROL_DT / _FILTER_SECONDS,
    )


class RotationDynamics:
    METRICS = ("rate", "drops_per_minute", "fault_active")
    CONTROLLER_TERMS: ClassVar = ACTOR_TERMS
    SENSOR_FIELDS = RotationState.SENSOR_FIELDS

    def __init__(self, settings: EnvSettings, task: Task, backend: str) -> None:
        self.settings, self.task = settings, task
        self.calibration = {"action_scale": settings.action_scale}
        self.scene = task.training_scene(settings.substeps, settings.solver_iterations)
        severities = settings.min_severity, settings.max_severity
        validate_modes(task.modes, self.scene.low, self.scene.high, severities)
        self.simulator = Simulator(self.scene, backend, task.modes)
        self.sampler = Sampler(settings, len(task.modes), task.hand.finger_of)
        self.starts = start_pool.get_starts(task.scene())

    def reset(self, curriculum: Curriculum, key: jax.Array) -> Episode:
        settings, progress = self.settings, curriculum.progress
        fault_key, start_key, params_key, length_key = jax.random.split(key, 4)
        fault, cell = self.sampler.sample(curriculum.sampler, fault_key)
        strength = settings.randomization * _warm_up(progress, 0, settings.randomization_warm_up)
        index = start_pool.sample(settings.hard_starts * curriculum.start_difficulty, start_key)
        start = jax.tree.map(lambda field: jnp.asarray(field)[index], self.starts)
        params = sample_episode_params(self.scene, strength, start, fault, params_key)
        seconds = jax.random.uniform(
            length_key, minval=settings.min_episode_seconds, maxval=settings.max_episode_seconds
        )
        # An untrained policy jams the cube early, and the rest of a long episode teaches it little.
        seconds *= _warm_up(progress, settings.episode_hold, settings.episode_warm_up)
        return start_episode(params, self.simulator.reset(params))._replace(
            start_index=index,
            length=jnp.round(seconds / CONTROL_DT).astype(int),
            trial=FaultTrial(cell, jnp.zeros(()), jnp.zeros(())),
        )

    def step(self, episode: Episode, action: jax.Array) -> tuple[Episode, Transition]:
        scale, scene = self.calibration["action_scale"], self.scene
        nominal = episode.history.command(action, scale, scene.low, scene.high).nominal
        simulation = self.simulator.step(episode.episode_params, episode.simulation, nominal)
        episode = record_step(episode, nominal, simulation, self.task)
        state = self.get_state(episode)
        assert episode.trial and episode.length is not None
        trial, trial_report = self._update_trial(episode.trial, state)
        is_start_decided = (state.step_count == _START_STEPS) | state.dropped
        is_start_decided &= state.step_count <= _START_STEPS
        is_stuck = state.dropped | (state.filtered_rotation_rate < _STUCK_RATE)
        metrics = (
            jnp.degrees(state.rotation_rate),
            state.dropped * 60 / CONTROL_DT,
            state.fault_acted,
        )
        return episode._replace(trial=trial), Transition(
            reward=jnp.zeros(()),
            terminated=state.dropped,
            truncated=state.step_count >= episode.length,
            diverged=simulation.diverged,
            metrics=dict(zip(self.METRICS, metrics, strict=True)),
            report=(trial_report, (episode.start_index, is_start_decided, is_stuck)),
        )

    def get_state(self, episode: Episode) -> RotationState:
        return RotationState(self.simulator, episode, self.task)

    def get_reference_kl_mask(self, state: RotationState) -> jax.Array:
        return state.fault_active.any()

    def init_curriculum(self, progress: jax.Array) -> Curriculum:
        return Curriculum(self.sampler.init(), jnp.zeros(start_pool.SIZE), progress)

    def count_outcomes(self, reports: tuple) -> tuple[jax.Array, jax.Array]:
        return self.sampler.count(*reports[0]), start_pool.count(*reports[1])

    def update_curriculum(
        self, curriculum: Curriculum, counts: tuple, step_count: int, progress: jax.Array
    ) -> tuple[Curriculum, dict[str, jax.Array]]:
        fault_counts, start_counts = counts
        sampler = self.sampler.update(curriculum.sampler, fault_counts, step_count)
        difficulty = start_pool.update(curriculum.start_difficulty, start_counts)
        weights = zip(self.task.modes, self.sampler.get_mode_weights(sampler), strict=True)
        metrics = {f"weight_{mode.name}": weight for mode, weight in weights}
        metrics |= {"trials": fault_counts[:, 0].sum(), "successes": fault_counts[:, 1].sum()}
        metrics["stuck_starts"] = difficulty.mean()
        return Curriculum(sampler, difficulty, progress), metrics

    @staticmethod
    def format_metrics(row: dict[str, float]) -> str:
        return f"{row['rate']:z.0f} deg/s"

    def _update_trial(self, trial: FaultTrial, state: RotationState) -> tuple[FaultTrial, tuple]:
        """A trial ends after `_TRIAL_STEPS`, at a drop, or with its fault."""
        step_count = trial.step_count + state.fault_acted
        angle = trial.angle + state.fault_acted * project_on_axis(state.rotation_vector, self.task)
        ended = (step_count >= _TRIAL_STEPS) | state.dropped | ~state.fault_active.any()
        min_degrees = self.settings.success_velocity_threshold * step_count * CONTROL_DT
        succeeded = (jnp.degrees(angle) >= min_degrees) & ~state.dropped
        trial = FaultTrial(trial.cell, jnp.where(ended, 0, step_count), jnp.where(ended, 0, angle))
        return trial, (trial.cell, state.fault_acted & ended, succeeded)


def _warm_up(progress: jax.Array, start: float, end: float) -> jax.Array | float:
    """Grow geometrically from `_INITIAL_SCALE` to 1, between the progress `start` and `end`."""
    if not end:
        return 1.0
    return _INITIAL_SCALE ** jnp.clip((end - progress) / max(end - start, 1e-6), 0, 1)
