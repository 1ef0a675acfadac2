"""Every setting of a vision training, and the presets. Nothing here imports JAX."""

from dataclasses import dataclass
from typing import Any

from rfa.config import MAX_SEED
from rfa.errors import InputError
from rfa.settings import Settings, override_settings, setting

TEST_SCENES = 2000
PRETRAINED = "dactyl-vision"


@dataclass(frozen=True)
class Data(Settings):
    """Data"""

    states: int = setting(20_000, "states to collect from the policy's trials", (1, 10**7))
    scenes: int = setting(32_000, "scenes to render, each of three images", (1, 10**9))
    shard: int = setting(64, "scenes per iteration and per cache file", (1, 1024))
    cache_gb: float = setting(4.0, "GB of disk for renders; others are rendered again", (0, 10**4))
    randomize: bool = setting(True, "apply visual randomization", paper=True)


@dataclass(frozen=True)
class Config(Data):
    """Learning"""

    seed: int = setting(0, "random seed of the training", (0, MAX_SEED))
    steps: int = setting(256_000, "scenes to train on, with repeats", (1, 10**12))
    network: str = setting(
        "points", "architecture: dense surface points, or the paper's", ("points", "paper")
    )
    width: int = setting(64, "channels of the backbone's last stage", (8, 1024))
    batch: int = setting(16, "scenes in each gradient step", (1, 1024))
    optimiser: str = setting("muon", "optimizer, with decoupled weight decay", ("muon", "adam"))
    learning_rate: float = setting(5e-3, "initial learning rate", (1e-6, 0.1))
    halvings: int = setting(0, "evenly spaced learning rate halvings; 0 is linear decay", (0, 100))
    weight_decay: float = setting(0.02, "weight decay, multiplied by the learning rate", (0, 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shard % self.batch:
            raise InputError(f"batch ({self.batch}) must divide shard ({self.shard})")


PRESETS = {
    "laptop": Config(),
    "accelerator": Config(scenes=51_200, steps=640_000, batch=64),
    "smoke": Config(states=8, scenes=8, shard=4, steps=16, width=8, batch=2),
    "paper": Config(
        states=1_000_000,
        scenes=25_600_000,
        cache_gb=0,
        steps=25_600_000,
        network="paper",
        batch=64,
        optimiser="adam",
        learning_rate=5e-4,
        halvings=20,
        weight_decay=0.001,
    ),
}


def preset(base: str | Config = "laptop", **overrides: Any) -> Config:
    """Return a vision configuration, as in `preset("laptop", seed=1)`.

    Args:
        base: "laptop", "accelerator", "smoke", "paper" or a `Config`.
        **overrides: Settings that replace those of `base`.
    """
    return override_settings(PRESETS, base, overrides)
