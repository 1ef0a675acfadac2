"""The construction of environments by name."""

import dataclasses
from typing import Any

from rfa import config as rotation_config
from rfa import shadow_config
from rfa.envs import rotation_terms
from rfa.envs.config import EnvConfig
from rfa.envs.hand_env import HandEnv
from rfa.envs.rotation import RotationDynamics
from rfa.envs.shadow import terms as shadow_terms
from rfa.envs.shadow.reorientation import ReorientationDynamics
from rfa.envs.task import PAPER, Task
from rfa.errors import InputError, require_known
from rfa.physics.engines import resolve_backend
from rfa.settings import override_settings, select_settings

ROTATION, REORIENTATION = "leap-rotation", "shadow-reorientation"
_DYNAMICS: dict[str, Any] = {ROTATION: RotationDynamics, REORIENTATION: ReorientationDynamics}
# The module of each environment's settings, and the changes that turn its curriculum off.
_SETTINGS: dict[str, tuple[Any, dict[str, Any]]] = {
    ROTATION: (
        rotation_config,
        {"episode_warm_up": 0, "randomization_warm_up": 0, "hard_starts": False},
    ),
    REORIENTATION: (shadow_config, {"randomization_warm_up": 0}),
}


def make_env_config(
    name: str = ROTATION, task: Task = PAPER, backend: str = "auto", **settings: Any
) -> EnvConfig:
    """Return an environment's configuration, with its built-in terms.

    Args:
        name: "leap-rotation" or "shadow-reorientation".
        task: The hand, object, axis and fault modes. The Shadow Hand takes other modes only.
        backend: The physics engine: "cpu", "mjx", or "auto" for the faster on JAX's device.
        **settings: Simulation, reward and fault settings, such as `fault_probability=0`. Defaults
            are the `laptop` preset's, without its warm-ups and hard starts.
    """
    require_known("environment", name, _SETTINGS)
    module, without_curriculum = _SETTINGS[name]
    fields = dataclasses.fields(module.EnvSettings) + dataclasses.fields(module.Rewards)
    for setting in settings:
        require_known("environment setting", setting, (field.name for field in fields))
    overrides = without_curriculum | settings | {"backend": backend}
    return convert_run_config(override_settings(module.PRESETS, "laptop", overrides), task)


def convert_run_config(
    config: rotation_config.Config | shadow_config.Config, task: Task = PAPER
) -> EnvConfig:
    """Return the environment of a preset, whose other settings are the learner's."""
    if isinstance(config, shadow_config.Config):
        settings: Any = select_settings(shadow_config.EnvSettings, config)
        terms = shadow_terms.make_terms(config)
        return EnvConfig(REORIENTATION, settings, task, config.backend, *terms)
    settings = select_settings(rotation_config.EnvSettings, config)
    return EnvConfig(ROTATION, settings, task, config.backend, *rotation_terms.make_terms(config))


def make_env(
    config: str | EnvConfig = ROTATION, backend: str | None = None, **options: Any
) -> HandEnv:
    """Build an environment.

    Args:
        config: "leap-rotation", "shadow-reorientation" or an `EnvConfig`.
        backend: The physics engine, in place of the configuration's.
        **options: With a name, the other arguments of `make_env_config`.
    """
    if isinstance(config, str):
        config = make_env_config(config, **options)
    elif not isinstance(config, EnvConfig):
        raise InputError(f"config must be a name or an EnvConfig, not a {type(config).__name__}")
    elif options:
        raise InputError(f"pass {', '.join(options)} to make_env_config, not with an EnvConfig")
    config = dataclasses.replace(config, backend=resolve_backend(backend or config.backend))
    return HandEnv(config, _DYNAMICS[config.name](config.settings, config.task, config.backend))
