"""The training of any method, over several seeds."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

from rfa.config import MAX_SEED, PPOConfig
from rfa.envs.hand_env import HandEnv
from rfa.errors import InputError
from rfa.fingerprints import compute_fingerprint
from rfa.methods.agents import Method
from rfa.policies import serialization
from rfa.policies.controller import Controller
from rfa.settings import require_number, select_settings
from rfa.training.agent import Agent
from rfa.training.devices import make_mesh
from rfa.training.job import train_if_missing
from rfa.training.run_directory import RunIdentity
from rfa.training.runner import MetricsCallback, Run
from rfa.training.train import count_iterations

MAX_SEED_COUNT = 1024


def train_policies(
    env: HandEnv,
    make_agent: Method,
    ppo_config: PPOConfig | None = None,
    *,
    seeds: Iterable[int] = (0,),
    step_count: int,
    output_directory: str | Path,
    on_metrics: MetricsCallback | None = None,
    progress: bool = True,
) -> list[Controller]:
    """Train one policy per seed, all together. The same call resumes them, or loads them.

    Args:
        env: From `make_env`.
        make_agent: A method, `(env, key) -> Agent`.
        ppo_config: Default: `PPOConfig()`.
        seeds: Each trains in `output_directory/seed-N`. A later call can add seeds.
        step_count: Control steps per seed, rounded up to whole iterations.
        output_directory: A directory that holds another experiment is rejected.
        on_metrics: `on_metrics(name, row)` is called for each iteration, with "seed-N" as `name`.
        progress: Whether to show a progress bar.
    """
    config = select_settings(PPOConfig, ppo_config or PPOConfig())
    seeds, directory = validate_seeds(seeds), Path(output_directory).expanduser()
    step_count = count_iterations(config, step_count) * config.envs * config.horizon
    make_mesh(config)
    runs = []
    for seed in seeds:
        agent_key, run_key = np.asarray(jax.random.split(jax.random.PRNGKey(seed)))
        if not isinstance(agent := make_agent(env, agent_key), Agent):
            raise InputError(f"make_agent must return an Agent, not a {type(agent).__name__}")
        identity = {"stage": env.config.name, "seed": seed, "step_count": step_count}
        identity |= dataclasses.asdict(config) | _describe_experiment(env, agent)
        run = Run(f"seed-{seed}", directory / f"seed-{seed}", agent, run_key)
        runs.append((run, RunIdentity(identity)))
    return train_if_missing(env, config, runs, step_count, on_metrics, progress)


def validate_seeds(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        raise InputError(f"seeds must be a list or a range, not {seeds!r}")
    seeds = list(seeds)
    require_number("the number of seeds", len(seeds), int, 1, MAX_SEED_COUNT)
    for seed in seeds:
        require_number("a seed", seed, int, 0, MAX_SEED)
        if seeds.count(seed) > 1:
            raise InputError(f"seeds lists {seed} more than once")
    return list(map(int, seeds))


def _describe_experiment(env: HandEnv, agent: Agent) -> dict[str, object]:
    config, policy = env.config, agent.policy
    pretrained = policy.teacher, agent.reference, policy.actor.normalizer, agent.critic.normalizer
    # Random initial weights differ in their last bits between devices, so only their scale counts.
    scales = [f"{np.sqrt(np.mean(np.square(x))):.2e}" for x in jax.tree.leaves(agent.trainable)]
    parts = {
        **{f"reward/{name}": term for name, term in config.reward_terms.items()},
        "actor_observations": {name: env.observation_terms[name] for name in agent.term_names},
        "critic_observations": config.critic_observations,
        "agent": [jax.tree.map(np.shape, agent), scales],
    }
    return {
        "backend": config.backend,
        **dataclasses.asdict(config.settings),
        **config.task.identity(),
        **{name: compute_fingerprint(part) for name, part in parts.items()},
        "parents": serialization.compute_weights_fingerprint(pretrained),
    }
