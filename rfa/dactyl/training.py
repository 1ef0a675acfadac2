"""The training of a Dactyl policy from its preset, from scratch or from an earlier policy."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rfa.envs.factory import convert_run_config, make_env
from rfa.envs.hand_env import HandEnv
from rfa.envs.task import PAPER, Task
from rfa.errors import InputError
from rfa.methods.agents import PolicySource, make_ppo_agent, make_residual_agent
from rfa.policies import serialization
from rfa.policies.model import Model
from rfa.policies.networks import Network
from rfa.policies.reorientation_controller import ReorientationController
from rfa.shadow_config import Config, preset
from rfa.training.agent import Agent
from rfa.training.job import load_critic, resolve_config, train_if_missing
from rfa.training.run_directory import RunIdentity, is_from_version_1
from rfa.training.runner import MetricsCallback, Run

BINS = 11


class PretrainedModels(NamedTuple):
    start: ReorientationController | None = None
    critic: Model | None = None
    reference: ReorientationController | None = None


def train(
    config: str | Config = "laptop",
    *,
    out: str | Path,
    start: PolicySource | None = None,
    reference: PolicySource | None = None,
    task: Task = PAPER,
    on_metrics: MetricsCallback | None = None,
    progress: bool = True,
    **overrides: Any,
) -> ReorientationController:
    """Train a Shadow Hand policy. The same call resumes it, or loads it.

    Args:
        config: A preset's name or a `rfa.dactyl.Config`.
        out: The run's directory.
        start: A policy to train further or, with `residual=True`, the frozen teacher.
        reference: A policy to imitate by a KL term, which transfers its skill to another network.
            It requires `reference_weight` above 0.
        task: For fault modes of your own, `Task(modes=...)`.
        on_metrics: `on_metrics("dactyl", row)` is called for each iteration.
        progress: Whether to show a progress bar.
        **overrides: Settings that replace the preset's.
    """
    config, directory = resolve_config(preset(config, **overrides)), Path(out).expanduser()
    # Version 1 accepted this combination, and its runs must still resume.
    if reference is not None and not config.reference_weight and not is_from_version_1(directory):
        raise InputError("reference would have no effect with reference_weight=0")
    pretrained = load_pretrained_models(config, start, reference)
    env = make_env(convert_run_config(config, task))
    agent_key, run_key = np.asarray(jax.random.split(jax.random.PRNGKey(config.seed)))
    agent = make_preset_agent(env, agent_key, config, pretrained)
    runs = [(Run("dactyl", directory, agent, run_key), get_run_identity(config, pretrained, task))]
    (controller,) = train_if_missing(env, config, runs, config.steps, on_metrics, progress)
    return ReorientationController.load(controller)


def get_run_identity(
    config: Config, pretrained: PretrainedModels, task: Task = PAPER
) -> RunIdentity:
    """Return everything that determines what a training learns."""
    unused = set()
    if not pretrained.reference:
        unused |= {"reference_weight", "reference_fade"}
    if not config.reference_weight:
        unused.add("reference_fade")
    values = {"stage": "dactyl", **dataclasses.asdict(config)}
    if config.fault_probability and task.identity() != PAPER.identity():
        values |= task.identity()
    return RunIdentity(
        values | {"parents": serialization.compute_weights_fingerprint(pretrained)}, unused
    )


def load_pretrained_models(
    config: Config, start: PolicySource | None, reference: PolicySource | None
) -> PretrainedModels:
    if config.residual and start is None:
        raise InputError("a residual needs a policy to start from")
    start_policy, reference_policy = (
        None if source is None else ReorientationController.load(source)
        for source in (start, reference)
    )
    return PretrainedModels(start_policy, load_critic(start or reference), reference_policy)


def make_preset_agent(
    env: HandEnv, key: Any, config: Config, pretrained: PretrainedModels
) -> Agent:
    options: dict[str, Any] = {
        "actor_network": Network(width=config.width, memory=config.memory, mixer=config.mixer),
        "observations": ["tracked_pose"] if config.inputs == "paper" else None,
        "bins": 0 if config.actions == "gaussian" else BINS,
        "critic_network": Network(
            width=config.critic_width, memory=config.critic_memory, mixer=config.mixer
        ),
        "initial_critic": pretrained.critic,
        "reference": pretrained.reference,
        "reference_weight": config.reference_weight,
        "reference_fade": config.reference_fade,
        "auxiliary_weight": config.auxiliary_weight,
    }
    start = pretrained.start
    if config.residual and start and not start.policy.teacher:
        return make_residual_agent(env, key, start, **options)
    return make_ppo_agent(env, key, start=start, logits=config.actions == "bins", **options)
