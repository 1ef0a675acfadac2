"""Every setting of a Dactyl training, and the presets. Nothing here imports JAX."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from rfa.config import BACKENDS, MAX_SEED, Losses, PPOConfig
from rfa.errors import InputError
from rfa.settings import Settings, override_settings, setting

TRIAL_SUBSTEPS = 10
TRIAL_VERSION = 2  # incremented by any change to the simulation that changes scores
GROUPS = ("physics", "observation_noise", "unmodelled")
# What a trial can be simulated in, and the groups that each randomizes.
WORLDS = {"full": GROUPS, "none": (), "held-out": GROUPS} | {group: (group,) for group in GROUPS}
PRETRAINED = ("dactyl", "dactyl-nominal")


@dataclass(frozen=True)
class Networks(Settings):
    """Agent"""

    width: int = setting(256, "units in each dense layer of the actor", (1, 4096))
    memory: int = setting(64, "its LSTM's units; 0 makes it feed-forward", (0, 4096))
    critic_width: int = setting(192, "units in each dense layer of the critic", (1, 4096))
    critic_memory: int = setting(32, "its LSTM's units; 0 makes it feed-forward", (0, 4096))
    mixer: bool = setting(True, "a second dense layer reads the first and the LSTM")
    actions: str = setting(
        "ordered-bins", "action distribution", ("ordered-bins", "bins", "gaussian")
    )
    inputs: str = setting(
        "all", "the actor reads all sensors, or the paper's 22 values", ("all", "paper")
    )
    residual: bool = setting(False, "freeze the policy to start from, and train a residual on it")


@dataclass(frozen=True)
class Rewards(Settings):
    """Reward"""

    goal_bonus: float = setting(1.0, "reward for each goal", (0, 1000))
    drop_penalty: float = setting(20.0, "cost of a drop", (0, 1000), paper=True)
    drift_weight: float = setting(
        2.0, "cost per meter of the object's displacement beyond 2 cm", (0, 1000)
    )


@dataclass(frozen=True)
class EnvSettings(Settings):
    """Task"""

    object: str = setting("block", "object that the hand holds", ("block", "prism"), paper=True)
    locked_wrist: bool = setting(False, "the wrist's pitch is fixed", paper=True)
    substeps: int = setting(
        5, "physics steps per control step; 10 is the trial's scene", (2, TRIAL_SUBSTEPS)
    )
    solver: str = setting("newton", "C engine's solver, below 10 substeps", ("newton", "pgs"))
    physics: bool = setting(True, "randomize the physics", paper=True)
    observation_noise: bool = setting(True, "add noise to the actor's readings", paper=True)
    unmodelled: bool = setting(True, "add the unmodelled effects", paper=True)
    randomization_hold: float = setting(
        0.25, "fraction of the training without randomization", (0, 1)
    )
    randomization_warm_up: float = setting(
        0.6, "fraction of it until randomization is full", (0, 1)
    )
    goal_timeout_steps: int = setting(
        100, "steps without a goal that end an episode", (1, 1000), paper=True
    )
    drop_warm_up: float = setting(0.8, "fraction until drop_penalty has grown from a tenth", (0, 1))
    fault_probability: float = setting(
        0.0, "fraction of episodes with a command fault", (0, 1), paper=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.randomization_hold > self.randomization_warm_up:
            raise InputError("randomization_hold must not exceed randomization_warm_up")

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(group for group in GROUPS if getattr(self, group))


@dataclass(frozen=True)
class Config(EnvSettings, Rewards, Networks, Losses, PPOConfig):
    """Run"""

    seed: int = setting(0, "seed of the training", (0, MAX_SEED))
    backend: str = setting("auto", "physics engine; auto is mjx on a GPU or TPU", BACKENDS)
    steps: int = setting(200_000_000, "control steps to train for", (1, 10**12))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.residual and self.actions == "bins":
            raise InputError("a residual corrects a mean action, which actions=bins lacks")


_LAPTOP = Config(
    envs=1024,
    horizon=16,
    discount=0.99,
    gae_lambda=0.9,
    entropy_weight=0.0,
    initial_std=0.45,
    final_std=0.25,
    learning_rate=1e-3,
    auxiliary_weight=0.5,
    reference_weight=1.0,
    reference_fade=0.3,
    steps=100_000_000,
    # Early in training, a randomized hand stalls more often than it drops the block. A long goal
    # timeout and a small drop penalty let it learn to recover from a stall.
    goal_timeout_steps=400,
    drop_penalty=3.0,
    drop_warm_up=0.0,
    drift_weight=1.0,
    randomization_hold=0.0,
    randomization_warm_up=0.4,
)
# A little faster, but a held block creeps, which frees a stuck hand as the trial's scene would not.
COARSE = {"substeps": 3, "solver": "pgs"}
# Without randomization there is no hidden state to infer, and goals take few steps.
NOMINAL: dict[str, Any] = {
    **COARSE,
    **dict.fromkeys(GROUPS, False),
    "memory": 0,
    "critic_memory": 0,
    "discount": 0.96,
    "initial_std": 0.5,
    "goal_timeout_steps": 100,
    "drop_penalty": 20.0,
    "drop_warm_up": 0.8,
    "drift_weight": 2.0,
    "randomization_hold": 0.25,
    "randomization_warm_up": 0.6,
}
PRESETS = {
    "laptop": _LAPTOP,
    "nominal": dataclasses.replace(_LAPTOP, envs=512, steps=24_000_000, **NOMINAL),
    "accelerator": dataclasses.replace(_LAPTOP, envs=8192, epochs=3, minibatches=8),
    "smoke": dataclasses.replace(_LAPTOP, envs=16, minibatches=2, steps=768, width=32, memory=16),
    "paper": Config(
        envs=61_440,
        horizon=10,
        minibatches=24,
        discount=0.998,
        entropy_weight=0.01,
        learning_rate=3e-4,
        target_kl=0.0,
        optimiser="adam",
        auxiliary_weight=0.0,
        width=1024,
        memory=512,
        critic_width=1024,
        critic_memory=512,
        mixer=False,
        actions="bins",
        inputs="paper",
        steps=39_000_000_000,
        substeps=TRIAL_SUBSTEPS,
        randomization_hold=0.0,
        randomization_warm_up=0.0,
        goal_bonus=5.0,
        drop_warm_up=0.0,
        drift_weight=0.0,
    ),
}


def preset(base: str | Config = "laptop", **overrides: Any) -> Config:
    """Return a named configuration with some settings changed.

    Args:
        base: A preset's name, or a configuration.
        **overrides: Settings that replace its own, such as `seed=1`.
    """
    return override_settings(PRESETS, base, overrides)
