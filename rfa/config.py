"""Every setting of a training run, and the presets. A default is ours unless marked `paper`."""

from dataclasses import dataclass
from typing import Any

from rfa.errors import InputError
from rfa.settings import Settings, override_settings, setting

BACKENDS = ("auto", "mjx", "cpu")
SAMPLINGS = ("stationary", "adaptive", "cells")
STAGES = ("healthy", "fidr", "rfa")
MAX_SEED = 2**31 - 1
MAX_REPEATS = 1024
MAX_BATCH = 2**22
_STEPS = (1, 10**12)


@dataclass(frozen=True)
class PPOConfig(Settings):
    """PPO"""

    envs: int = setting(512, "parallel environments, over all devices", (1, 65_536))
    horizon: int = setting(16, "control steps per rollout, and the length of BPTT", (1, 500))
    epochs: int = setting(2, "passes over each rollout", (1, 64))
    minibatches: int = setting(4, "gradient steps per pass", (1, 256))
    discount: float = setting(0.985, "γ", (0, 1))
    gae_lambda: float = setting(0.95, "GAE's λ", (0, 1))
    clip: float = setting(0.2, "PPO's clip on the probability ratio", (0.001, 1))
    entropy_weight: float = setting(0.002, "weight of the entropy bonus", (0, 1))
    initial_std: float = setting(0.6, "exploration noise at the start", (0.01, 5))
    final_std: float = setting(
        0.25, "upper bound on that noise at the end of a training", (0.01, 5)
    )
    learning_rate: float = setting(
        2e-3, "critic's learning rate, and the actor's initial one", (1e-6, 0.1)
    )
    target_kl: float = setting(
        0.025, "KL per update that the actor's rate adapts to; 0 fixes it", (0, 1)
    )
    optimiser: str = setting("muon", "optimizer of both networks", ("muon", "adam"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.envs % self.minibatches:
            raise InputError(f"minibatches ({self.minibatches}) must divide envs ({self.envs})")
        if self.envs * self.horizon > MAX_BATCH:
            raise InputError(f"envs x horizon must be at most {MAX_BATCH:,}")


@dataclass(frozen=True)
class Losses(Settings):
    """Loss terms"""

    reference_weight: float = setting(0.005, "weight of the KL to a reference", (0, 10), paper=True)
    reference_fade: float = setting(
        0.0, "fraction of a training over which it falls to 0", (0, 1), paper=True
    )
    auxiliary_weight: float = setting(2.0, "weight of predicting the critic's input", (0, 100))


@dataclass(frozen=True)
class Networks(Settings):
    """Networks"""

    width: int = setting(96, "units in each dense layer of an actor", (1, 4096))
    memory: int = setting(64, "LSTM units of an actor", (1, 4096))
    critic_width: int = setting(128, "units in each dense layer of the critic", (1, 4096))
    restart_std: float = setting(
        0.45, "exploration noise at the start of stages II, III", (0.01, 5)
    )
    residual_scale: float = setting(1.0, "fraction of the headroom for the residual", (0.001, 1))
    recurrent_residual: bool = setting(True, "the residual has an LSTM", paper=True)
    command_response: bool = setting(True, "the residual reads e, Δe and Δq", paper=True)
    teacher_action: bool = setting(False, "the residual reads the teacher's action", paper=True)
    warm_residual: bool = setting(
        False, "initialize its hidden layers from Direct FIDR", paper=True
    )


@dataclass(frozen=True)
class Simulation(Settings):
    """Training simulation"""

    substeps: int = setting(
        1, "fewest physics steps per control step; doubled until stable", (1, 32)
    )
    solver_iterations: int = setting(5, "Newton iterations per physics step", (1, 100))
    action_scale: float = setting(0.17, "rad that an action of 1 moves a target", (0.001, 1))
    min_episode_seconds: float = setting(20.0, "the shortest episode", (0.1, 3600), paper=True)
    max_episode_seconds: float = setting(120.0, "the longest episode", (0.1, 3600), paper=True)
    randomization: float = setting(1.0, "scales every randomization; 0 is none", (0, 2))
    episode_warm_up: float = setting(
        0.95, "fraction of a stage until episodes are full length", (0, 1)
    )
    episode_hold: float = setting(0.7, "fraction of stage I before episodes lengthen", (0, 1))
    hard_starts: bool = setting(True, "stage I oversamples starts that jam the object")
    randomization_warm_up: float = setting(
        0.9, "fraction of stage I until randomization is full", (0, 1)
    )


@dataclass(frozen=True)
class Rewards(Settings):
    """Reward"""

    max_rate: float = setting(1.5, "rad/s at which the rotation reward saturates", (0.01, 20))
    drop_penalty: float = setting(
        20.0, "cost of a drop, in steps of full rotation reward", (0, 1000)
    )
    drift_weight: float = setting(15.0, "cost per meter of the object's displacement", (0, 1000))
    leeway: float = setting(0.025, "meters of displacement without that cost", (0, 1))
    lift_bonus: float = setting(0.15, "reward for rotating the object above the palm", (0, 10))
    pose_weight: float = setting(0.035, "cost of targets far from the home pose", (0, 10))
    fault_pose_weight: float = setting(0.005, "pose_weight while a fault acts", (0, 10))
    unstuck_bonus: float = setting(0.4, "extra reward for the first 35 deg/s", (0, 10))


@dataclass(frozen=True)
class Faults(Settings):
    """Training faults"""

    fault_probability: float = setting(0.85, "fraction of episodes with a fault", (0, 1))
    second_fault_probability: float = setting(
        0.0, "fraction of faulted episodes with two faults", (0, 1), paper=True
    )
    min_severity: float = setting(0.1, "the lowest sampled severity", (0, 1))
    max_severity: float = setting(0.9, "the highest sampled severity", (0, 1))
    sampling: str = setting("adaptive", "how stage III samples faults", SAMPLINGS, paper=True)
    success_velocity_threshold: float = setting(
        5.0, "deg/s from which the sampler counts a success", (0, 360), paper=True
    )


@dataclass(frozen=True)
class EnvSettings(Faults, Simulation):
    """The settings of the "leap-rotation" environment."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("severity", "episode_seconds"):
            if getattr(self, f"min_{name}") > getattr(self, f"max_{name}"):
                raise InputError(f"min_{name} must not exceed max_{name}")


@dataclass(frozen=True)
class Config(EnvSettings, Rewards, Networks, Losses, PPOConfig):
    """Run"""

    seed: int = setting(0, "seed of the training", (0, MAX_SEED))
    backend: str = setting("auto", "physics engine; auto is mjx on a GPU or TPU", BACKENDS)
    healthy_steps: int = setting(7_500_000, "control steps of stage I", _STEPS)
    fidr_steps: int = setting(5_000_000, "control steps of stage II", _STEPS)
    rfa_steps: int = setting(5_000_000, "control steps of stage III", _STEPS)
    later_hard_starts: bool = setting(False, "stages II and III use hard_starts too")
    fidr_sampling: str = setting("stationary", "how stage II samples faults", SAMPLINGS, paper=True)
    suite: str = setting("paper", "suite of the final table", ("paper", "smoke"))
    repeats: int = setting(2, "episodes per cell of that table", (1, MAX_REPEATS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warm_residual and not (self.recurrent_residual and self.command_response):
            raise InputError("warm_residual needs recurrent_residual and command_response")


def _budget(healthy: int, adapted: int) -> dict[str, Any]:
    return {"healthy_steps": healthy, "fidr_steps": adapted, "rfa_steps": adapted}


PRESETS = {
    "laptop": Config(),
    "smoke": Config(envs=16, minibatches=2, suite="smoke", repeats=1, **_budget(1024, 1024)),
    "full": Config(
        auxiliary_weight=0.0, unstuck_bonus=0.0, repeats=16, **_budget(16_000_000, 12_000_000)
    ),
    "accelerator": Config(
        envs=4096,
        minibatches=8,
        target_kl=0.02,
        initial_std=0.9,
        final_std=0.35,
        solver_iterations=3,
        action_scale=0.25,
        max_rate=2.0,
        drop_penalty=10.0,
        discount=0.98,
        episode_hold=0.0,
        hard_starts=False,
        drift_weight=5.0,
        leeway=0.015,
        lift_bonus=0.0,
        pose_weight=0.02,
        unstuck_bonus=0.0,
        restart_std=0.5,
        width=256,
        memory=128,
        critic_width=512,
        repeats=16,
        **_budget(50_000_000, 100_000_000),
    ),
}


def preset(base: str | Config = "laptop", **overrides: Any) -> Config:
    """Return a named configuration with some settings changed.

    Args:
        base: A preset's name, or a configuration.
        **overrides: Settings that replace its own, such as `seed=1`.
    """
    return override_settings(PRESETS, base, overrides)
