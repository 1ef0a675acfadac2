"""Workloads of the library's components, each for a given number of environments."""

import itertools
import subprocess
import sys
import time

import jax
import numpy as np

from rfa import shadow_config
from rfa.benchmarks.timing import Measurements, Workload, make_random_action_workload
from rfa.config import STAGES, PPOConfig, preset
from rfa.dactyl import training as dactyl
from rfa.envs.factory import convert_run_config, make_env
from rfa.envs.hand_env import HandEnv
from rfa.evaluation.benchmark import evaluate
from rfa.evaluation.simulation import simulate
from rfa.evaluation.suites import SUITES, plan
from rfa.methods.stages import PretrainedModels, get_stage_config, make_stage_agent
from rfa.physics.cpu_engine import create_batch
from rfa.physics.hand import LEAP
from rfa.policies.controller import create_controller
from rfa.policies.rotation_controller import RotationController
from rfa.training.agent import Agent
from rfa.training.trainer import Trainer

_KEY = np.zeros(2, np.uint32)


def make_env_workload(backend: str, envs: int) -> Workload:
    """`env.step` of the rotation task, with its faults, randomization, reward and observations."""
    env = make_env(backend=backend)
    states = jax.jit(jax.vmap(env.reset))(jax.random.split(_KEY, envs))
    return make_random_action_workload(env.step, states, envs, env.action_size)


def make_training_workload(stage: str, envs: int, base: str = "laptop") -> Workload:
    """Whole iterations of a stage: the rollout and the update."""
    controllers: list = []
    for name in STAGES[: STAGES.index(stage) + 1]:
        config = get_stage_config(name, preset(base, envs=envs))
        env = make_env(convert_run_config(config))
        teacher, reference = (*controllers, None, None)[:2]
        agent = make_stage_agent(
            env, _KEY, name, config, PretrainedModels(None, teacher, reference)
        )
        controllers.append(create_controller(env, agent))
    return _make_iteration_workload(env, config, agent)


def make_dactyl_training_workload(envs: int, base: str = "laptop") -> Workload:
    """Whole iterations of Dactyl's training, with all randomization from the start."""
    config = shadow_config.preset(base, envs=envs, randomization_hold=0, randomization_warm_up=0)
    env = make_env(convert_run_config(config))
    agent = dactyl.make_preset_agent(env, _KEY, config, dactyl.PretrainedModels())
    return _make_iteration_workload(env, config, agent)


def _make_iteration_workload(env: HandEnv, config: PPOConfig, agent: Agent) -> Workload:
    """The schedules are at their end, after the first iteration."""
    trainer, iterations = Trainer(env, config), itertools.count(1)
    start_time = time.perf_counter()
    initial_states = jax.block_until_ready(trainer.start([agent], [_KEY]))
    return Workload(
        lambda states: trainer.run_chunk(states, [_KEY], next(iterations), 1, 1)[0],
        initial_states,
        trainer.batch,
        seconds=8.0,
        setup_seconds=time.perf_counter() - start_time,
    )


def measure_evaluation(envs: int) -> Measurements:
    """`evaluate("rfa")` over about `envs` episodes a condition, from loading to the scores.

    Its baseline is the C engine alone, replaying the targets of one repeat of those episodes.
    Both rates count every episode in full, though paired episodes simulate their prefix once.
    """
    suite, repeats = SUITES["paper"], max(round(envs / 288), 1)
    start_time = time.perf_counter()
    episodes = evaluate("rfa", suite, repeats, progress=False).episodes
    seconds = time.perf_counter() - start_time

    planned = plan(suite, 1, 0)
    frames = simulate(RotationController.load("rfa"), suite.task, planned.episode_params, "cpu")
    scene = suite.task.scene()
    batch, physics_seconds = create_batch(scene.model, len(planned.onset)), 0.0
    previous_state, length = planned.episode_params.start, int(planned.onset.mean()) + suite.window
    for *_, simulation in itertools.islice(frames, length):
        batch.qpos[:], batch.qvel[:], batch.qacc_warmstart[:] = previous_state[:3]
        batch.ctrl[:], previous_state = simulation.injector.delivered, simulation.physics
        start_time = time.perf_counter()
        batch.step(nstep=scene.substeps)
        physics_seconds += time.perf_counter() - start_time
    return {
        "steps_per_second": float(np.sum(episodes["onset"] + suite.window)) / seconds,
        "baselines": {"physics": batch.nsim * length / physics_seconds},
    }


def make_controller_workload(hand_count: int) -> Workload:
    """The pretrained `rfa` controller's step, from NumPy positions to NumPy targets."""
    controller, q = RotationController.load("rfa"), np.tile(LEAP.home, (hand_count, 1)).squeeze()

    def advance(carry: tuple) -> tuple:
        state, target = controller.step(*carry)
        return state, np.asarray(target)

    return Workload(advance, (controller.reset(q), q), hand_count, seconds=2.0)


def make_start_up_workload(_: int) -> Workload:
    """`rfa --help`, in a new process."""
    command = [sys.executable, "-m", "rfa", "--help"]
    return Workload(lambda _: subprocess.check_output(command), None, 1, seconds=1.0)
