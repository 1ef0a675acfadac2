"""The paper's three stages, each as a choice of a preset's environment and method."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rfa.config import STAGES, Config, Faults
from rfa.envs.factory import convert_run_config, make_env
from rfa.envs.hand_env import HandEnv
from rfa.envs.task import PAPER, Task
from rfa.errors import InputError, require_known
from rfa.faults.modes import MODES
from rfa.faults.physical import PHYSICAL_MODES
from rfa.methods.agents import PolicySource, make_ppo_agent, make_residual_agent
from rfa.policies import serialization
from rfa.policies.controller import POLICY_FILE, Controller
from rfa.policies.model import Model
from rfa.policies.networks import Network
from rfa.policies.policy import TEACHER_ACTION
from rfa.training.agent import Agent
from rfa.training.job import load_critic, resolve_config, train_if_missing
from rfa.training.run_directory import RunIdentity, is_from_version_1
from rfa.training.runner import MetricsCallback, Run

_ACTOR_SIZES = {"width", "memory"}
_RESIDUAL_SETTINGS = {
    "residual_scale",
    "recurrent_residual",
    "command_response",
    "teacher_action",
    "warm_residual",
}


class PretrainedModels(NamedTuple):
    """What a stage takes from the earlier ones."""

    critic: Model | None = None
    teacher: Controller | None = None
    reference: Controller | None = None


def train_stage(
    stage: str,
    config: Config,
    out: str | Path,
    teacher: PolicySource | None = None,
    reference: PolicySource | None = None,
    task: Task = PAPER,
    on_metrics: MetricsCallback | None = None,
    progress: bool = True,
) -> Controller:
    """Train one of the paper's stages. The same call resumes it, or loads it.

    Args:
        stage: "healthy", "fidr" or "rfa".
        config: From `preset`.
        out: The stage's directory.
        teacher: Required by stages II and III. Stage I trains it further, as stage III does with a
            residual policy. A training's directory also supplies its critic.
        reference: The Direct FIDR policy, which stage III needs unless `reference_weight` is 0.
        task: The hand, object, axis and fault modes.
        on_metrics: `on_metrics(stage, row)` is called for each iteration.
        progress: Whether to show a progress bar.
    """
    require_known("stage", stage, STAGES)
    config, directory = resolve_config(config), Path(out).expanduser()
    pretrained = load_pretrained_models(stage, config, teacher, reference, task)
    identity = get_stage_identity(stage, config, pretrained, task)
    if stage == "healthy":
        if is_from_version_1(directory) and not (directory / POLICY_FILE).exists():
            # The shapes in a version 1 checkpoint depend on the modes and the sampling.
            identity = identity._replace(unused={*identity.unused} - {"modes", "sampling"})
        else:
            config, task = _remove_faults(config, task)
    config, step_count = get_stage_config(stage, config), getattr(config, f"{stage}_steps")
    env = make_env(convert_run_config(config, task))
    key = jax.random.fold_in(jax.random.PRNGKey(config.seed), STAGES.index(stage))
    agent_key, run_key = np.asarray(jax.random.split(key))
    agent = make_stage_agent(env, agent_key, stage, config, pretrained)
    runs = [(Run(stage, directory, agent, run_key), identity)]
    return train_if_missing(env, config, runs, step_count, on_metrics, progress)[0]


def get_stage_config(stage: str, config: Config) -> Config:
    """Return the settings that a stage's environment and learner run under."""
    if stage == "healthy":
        return dataclasses.replace(config, fault_probability=0.0)
    return dataclasses.replace(
        config,
        sampling=config.fidr_sampling if stage == "fidr" else config.sampling,
        initial_std=config.restart_std,
        randomization_warm_up=0.0,
        episode_hold=0.0,
        hard_starts=config.later_hard_starts,
    )


def make_stage_agent(
    env: HandEnv, key: Any, stage: str, config: Config, pretrained: PretrainedModels
) -> Agent:
    critic, teacher, reference = pretrained
    if critic and critic.inputs > env.observation_size["critic"]:
        critic = None
    options: dict[str, Any] = {
        "critic_network": critic.network if critic else Network(width=config.critic_width),
        "initial_critic": critic,
        "reference": reference,
        "reference_weight": config.reference_weight,
        "reference_fade": config.reference_fade,
        "auxiliary_weight": config.auxiliary_weight,
    }
    if teacher is None:
        network = Network(width=config.width, memory=config.memory)
        return make_ppo_agent(env, key, network, ["history"], **options)
    if stage != "rfa" or teacher.policy.teacher:
        observations = None if stage == "fidr" else [name for name, _ in teacher.policy.actor.terms]
        return make_ppo_agent(env, key, observations=observations, start=teacher, **options)
    observations = ["history"] + ["command_response"] * config.command_response
    observations += [TEACHER_ACTION] * config.teacher_action
    if config.warm_residual:
        options["warm_start"] = reference
    else:
        memory = config.memory if config.recurrent_residual else 0
        options["actor_network"] = Network(width=config.width, memory=memory)
    return make_residual_agent(
        env,
        key,
        teacher,
        observations=observations,
        residual_scale=config.residual_scale,
        **options,
    )


def get_stage_identity(
    stage: str, config: Config, pretrained: PretrainedModels, task: Task
) -> RunIdentity:
    """Return everything that determines what a stage learns."""
    origin = {
        "stage": stage,
        **task.identity(),
        "parents": serialization.compute_weights_fingerprint(pretrained),
    }
    unused = list_unused_settings(stage, config)
    if pretrained.teacher and stage == "healthy":
        unused |= _ACTOR_SIZES
    if pretrained.teacher and pretrained.teacher.policy.teacher:  # the residual exists already
        unused |= _ACTOR_SIZES | _RESIDUAL_SETTINGS
    return RunIdentity(dataclasses.asdict(config) | origin, unused, task)


def list_unused_settings(stage: str, config: Config) -> set[str]:
    """Return the settings, and the parts of the task's identity, that `stage` does not read."""
    unused = {"suite", "repeats", *(f"{other}_steps" for other in STAGES if other != stage)}
    if stage != "rfa":
        unused |= _RESIDUAL_SETTINGS | {"sampling", "reference_weight", "reference_fade"}
    if stage == "healthy":
        later_settings = {"restart_std", "later_hard_starts", "fidr_sampling", "fault_pose_weight"}
        return unused | later_settings | {"modes", *dataclasses.asdict(Faults())}
    unused |= {"initial_std", "randomization_warm_up", "episode_hold", "hard_starts"}
    unused |= _ACTOR_SIZES if stage == "fidr" else {"fidr_sampling"}
    if get_stage_config(stage, config).sampling == "stationary":
        unused.add("success_velocity_threshold")
    if not config.reference_weight:
        unused.add("reference_fade")
    return unused


def load_pretrained_models(
    stage: str,
    config: Config,
    teacher: PolicySource | None,
    reference: PolicySource | None,
    task: Task,
) -> PretrainedModels:
    if teacher is None:
        if stage != "healthy":
            raise InputError(f"stage {stage} needs a teacher")
        return PretrainedModels()
    needs_reference = stage == "rfa" and (config.reference_weight > 0 or config.warm_residual)
    if needs_reference and reference is None:
        raise InputError("stage rfa needs a Direct FIDR reference, or reference_weight=0")
    controllers = []
    for source in (teacher, reference) if needs_reference and reference else (teacher,):
        controller = Controller.load(source)
        controller.require_joints(task.hand.joints)
        name = "the policy" if controller is source else source
        if controller.policy.teacher and stage != "rfa":
            raise InputError(f"{name} is a residual policy, which only stage rfa can continue")
        if (action_scale := controller.get_interface()["action_scale"]) != config.action_scale:
            raise InputError(f"{name} needs action_scale={action_scale}")
        controllers.append(controller)
    critic = load_critic(reference if config.warm_residual and needs_reference else teacher)
    return PretrainedModels(critic, *controllers)


def _remove_faults(config: Config, task: Task) -> tuple[Config, Task]:
    """Reset what stage I does not read, so that its checkpoints' shapes do not depend on it."""
    modes = PHYSICAL_MODES if task.needs_play else MODES
    config = dataclasses.replace(config, **dataclasses.asdict(Faults()))
    return config, dataclasses.replace(task, modes=modes)
