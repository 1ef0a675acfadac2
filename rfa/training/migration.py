"""The migration of version 1 run manifests, whose task digests could miss a change."""

import hashlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rfa.envs.task import Task
from rfa.faults.injector import Fault, Injector
from rfa.faults.modes import Mode
from rfa.physics.parameters import PhysicsParams

# Settings that early version 1 manifests lack, with the values that those runs used.
_ROTATION_DEFAULTS: dict[str, Any] = {"later_hard_starts": False, "optimiser": "muon"}
_DACTYL_DEFAULTS = {"optimiser": "muon", "patience": 100, "solver": "pgs"}
_RENAMED_SETTINGS = {"patience": "goal_timeout_steps", "success_rate": "success_velocity_threshold"}
_DIGEST_FIELDS = {
    "hand": ("mjcf", "fingers", "home", "seat", "drop_from", "fingertips"),
    "object": ("mesh", "shape", "width", "height", "sides", "mass", "friction"),
}


def migrate_config(config: dict[str, Any], task: Task | None) -> dict[str, Any]:
    """Return a version 1 manifest's `config` in version 2.

    A digest that `task` reproduces is replaced by the fingerprint of that part of `task`. Any
    other digest is kept, so that the comparison with the requested run reports it.
    """
    if config.get("stage") == "dactyl":
        config = _DACTYL_DEFAULTS | config
    config = {_rename_setting(name): value for name, value in config.items()}
    if config.get("stage") in ("vision", "dactyl"):
        return config
    config = _ROTATION_DEFAULTS | config
    if task is None:
        return config
    identity = task.identity()
    for part, fields in _DIGEST_FIELDS.items():
        if part in config and config[part] == _compute_digest(getattr(task, part), *fields):
            config[part] = identity.get(part)
    if "axis" in config:
        config["axis"] = np.round(config["axis"], 12).tolist()
    modes = list(config.get("modes", ()))
    for index, (stored, mode) in enumerate(zip(modes, task.modes, strict=False)):
        if stored.rpartition(" ")[0] == mode.name and stored == _format_response(mode):
            modes[index] = identity["modes"][index]
    config["modes"] = modes
    config["backlash_joints"] = identity.get("backlash_joints")  # version 1 implied it by `modes`
    return {name: value for name, value in config.items() if value is not None}


def _rename_setting(name: str) -> str:
    return _RENAMED_SETTINGS.get(name, name).replace("randomis", "randomiz")


def _compute_digest(part: Any, file_field: str, *field_names: str) -> str:
    file = getattr(part, file_field)
    contents = Path(file).expanduser().read_bytes() if file else b""
    fields = {name: getattr(part, name) for name in field_names}
    values = jax.tree.map(lambda x: np.asarray(x).tolist(), fields)
    return hashlib.sha256(repr(values).encode() + contents).hexdigest()[:16]


def _format_response(mode: Mode) -> str:
    """Return the mode's name and its mean squared effect on 4 joints over 60 steps."""
    severity, side = np.tile([0.3, 0.8], 2), np.repeat([1, -1], 2)
    fault = Fault.on(np.ones(4, bool), 0, severity, side, onset=5)
    injector = Injector([mode], np.full(4, -1.0, np.float32), np.full(4, 2.0, np.float32))

    def step(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        nominal = 0.5 + 1.5 * jnp.sin(state.step / 7 + jnp.arange(4))
        model = injector.apply_damage(PhysicsParams(), fault, state.step)
        state = injector.apply(state, nominal, 0.9 * state.delivered, fault, key)
        return state, jnp.sum((state.delivered - nominal + sum(model)) ** 2)

    keys = jax.random.split(jax.random.PRNGKey(0), 60)
    try:
        response = jax.lax.scan(step, injector.init(jnp.zeros(4)), keys)[1].mean()
    except TypeError, ValueError:  # a mode with per-joint arrays, which version 1 could not train
        return mode.name
    return f"{mode.name} {float(response):.2f}"
