"""Trainings in run directories: each is resumed, or skipped if it is finished."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rfa.config import PPOConfig
from rfa.envs.hand_env import HandEnv
from rfa.physics.engines import resolve_backend
from rfa.policies import serialization
from rfa.policies.controller import POLICY_FILE, Controller, create_controller, locate_policy
from rfa.policies.model import Model
from rfa.training.devices import in_any_process, is_leader, make_mesh
from rfa.training.run_directory import RunIdentity, lock_run_directory
from rfa.training.runner import MetricsCallback, Run, run_training
from rfa.training.trainer import Trainer

CRITIC_FILE = "critic.npz"


def resolve_config[AnyConfig: Any](config: AnyConfig) -> AnyConfig:
    """Resolve `backend="auto"`, and reject an `envs` that the devices cannot divide."""
    make_mesh(config)
    return dataclasses.replace(config, backend=resolve_backend(config.backend))


def train_if_missing(
    env: HandEnv,
    config: PPOConfig,
    runs: Sequence[tuple[Run, RunIdentity]],
    step_count: int,
    on_metrics: MetricsCallback | None,
    progress: bool,
) -> list[Controller]:
    """Train the unfinished runs together, and return every run's policy. Models are `Agent`s."""
    with contextlib.ExitStack() as stack:
        for run, identity in runs:
            stack.enter_context(lock_run_directory(run.directory, identity))
        finished = in_any_process(*((run.directory / POLICY_FILE).exists() for run, _ in runs))
        pending = [run for (run, _), skip in zip(runs, finished, strict=True) if not skip]
        if pending:
            trainer, format_metrics = Trainer(env, config), env.dynamics.format_metrics
            agents = run_training(
                trainer, pending, step_count, format_metrics, on_metrics, progress
            )
            for run, agent in zip(pending, agents, strict=True) if is_leader() else ():
                serialization.save_critic(run.directory / CRITIC_FILE, agent.critic)
                create_controller(env, agent).save(run.directory / POLICY_FILE)
            in_any_process(True)  # the other processes wait here until the files exist
    controllers = []
    for run, _ in runs:
        models = run.model.policy.actor, run.model.policy.teacher
        actor, teacher = (getattr(model and model.network, "module", None) for model in models)
        controllers.append(Controller.load(run.directory, actor, teacher, env.observation_terms))
    return controllers


def load_critic(policy: str | Path | Controller | None) -> Model | None:
    """Return the critic that a training's directory holds beside `policy`, if there is one."""
    if policy is None or isinstance(policy, Controller):
        return None
    path = locate_policy(policy)
    has_critic = path.name == POLICY_FILE and path.with_name(CRITIC_FILE).exists()
    return serialization.load_critic(path.with_name(CRITIC_FILE)) if has_critic else None
