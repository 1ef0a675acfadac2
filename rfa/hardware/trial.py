"""The paper's robot protocol: run a policy, and inject a command fault for an interval."""

import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from rfa.config import MAX_SEED
from rfa.envs.failure import MAX_SECONDS, Failure, build_fault, count_steps
from rfa.envs.task import PAPER, Task
from rfa.errors import HardwareError, InputError
from rfa.evaluation.simulation import Actor, load_actor, validate_targets
from rfa.faults.injector import Injector, InjectorState
from rfa.faults.modes import MODES
from rfa.hardware.leap import HOME, SAFE_CURRENT, connect_hand
from rfa.hardware.log import open_log_writer
from rfa.policies.controller import Controller
from rfa.settings import require_number

_DETERMINISTIC_MODES = [mode for mode in MODES if mode.name != "dropout"]


def deploy(
    policy: str | Path | Actor,
    port: str,
    out: str | Path,
    failure: Failure | None = None,
    seconds: float = 30.0,
    wait: float = 10.0,
    current: int = SAFE_CURRENT,
    seed: int | None = None,
    task: Task = PAPER,
    log_fn: Callable = print,
) -> None:
    """Run one trial on the real hand. A stop raises `HardwareError`, with torque off.

    Args:
        policy: Anything that `Controller.load` takes, or an object with its `reset` and `step`.
            A policy with `argument_terms` is rejected.
        port: The serial device, such as "/dev/ttyUSB0".
        out: Path of the log. It must not exist.
        failure: The fault to inject, or None for a healthy trial.
        seconds: Length of the trial.
        wait: Seconds to hold the home pose before the trial, for placing the cube.
        current: Each motor's current limit in mA.
        seed: Random seed of a stochastic mode such as dropout (default: 0).
        task: Supplies custom fault modes.
        log_fn: Called with each status message.
    """
    require_number("seconds", seconds, float, 0.1, MAX_SECONDS)
    require_number("wait", wait, float, 0, MAX_SECONDS)
    if "hand" in task.identity() or any(mode.damage for mode in task.modes):
        raise InputError("only the LEAP Hand can be driven, and only its commands can be faulted")
    fault = build_fault(failure, task, seconds)
    if seed is not None:
        require_number("seed", seed, int, 0, MAX_SEED)
        if failure is None or failure.get_mode(task) in _DETERMINISTIC_MODES:
            raise InputError("seed has no effect without a stochastic mode such as dropout")
    if (out := Path(out).expanduser()).exists():
        raise InputError(f"{out} exists already; remove it or choose another name")
    actor, scene = load_actor(policy, task), task.scene()
    if isinstance(actor, Controller) and actor.argument_terms:
        raise InputError(
            f"the policy reads the terms {', '.join(actor.argument_terms)},"
            " but deploy supplies joint positions only"
        )
    injector, key = Injector(task.modes, scene.low, scene.high), jax.random.PRNGKey(seed or 0)

    @jax.jit
    def inject_fault(state: InjectorState, nominal: jax.Array, measured: jax.Array) -> tuple:
        active = injector.is_active(fault, state.step)
        step_key = jax.random.fold_in(key, state.step)
        return injector.apply(state, nominal, measured, fault, step_key), active.any()

    def init_states(q: np.ndarray) -> tuple:
        return actor.reset(q[None]), injector.init(jax.numpy.asarray(q))

    def compute_targets(states: tuple, q: np.ndarray) -> tuple[tuple, np.ndarray, bool]:
        actor_state, targets = actor.step(states[0], q[None])
        targets = np.asarray(targets, np.float32)
        if targets.shape != (1, len(q)):
            raise InputError(f"the policy gave targets {targets.shape}, not {(1, len(q))}")
        validate_targets(targets, scene)
        nominal = np.clip(targets[0], scene.low, scene.high)
        injector_state, is_active = inject_fault(states[1], nominal, q)
        validate_targets(injector_state.delivered, scene, "the fault's delivered target")
        return (actor_state, injector_state), nominal, bool(is_active)

    home = HOME.astype(np.float32)
    # Compile before torque is on, so that no control step stalls.
    compute_targets(compute_targets(init_states(home), home)[0], home)
    out.parent.mkdir(parents=True, exist_ok=True)
    with connect_hand(port, current) as hand:
        log_fn(f"Place the cube on the palm. The trial starts in {wait:g} s; Ctrl-C stops it.")
        hand.interpolate_to_pose(HOME, HOME, wait)
        with open_log_writer(out, failure) as write_row:
            log_fn("Running.")
            interval = "pre-fault" if failure else "healthy"
            for step in range(count_steps(seconds)):
                reading = hand.read_sensors()
                q = reading.position.astype(np.float32)
                if step == 0:
                    states, start_time = init_states(q), time.monotonic()
                elapsed = time.monotonic() - start_time
                try:
                    states, nominal, is_active = compute_targets(states, q)
                except InputError as error:
                    raise HardwareError(f"stopped at {elapsed:.2f} s: {error}") from error
                if is_active or interval == "fault-active":
                    interval = "fault-active" if is_active else "recovery"
                delivered = hand.send_targets(states[1].delivered)
                write_row(elapsed, interval, nominal, delivered, q, reading.current)
