"""`rfa deploy`, through ROBOTIS's own SDK, against emulated servos."""

import copy
import dataclasses
import os
import signal
import struct
import types

import numpy as np
import pytest
from conftest import KEY
from dynamixel_sdk import port_handler
from scipy.spatial.transform import Rotation
from servos import NAMES, TICK, Servos

import rfa
from rfa.cli import main
from rfa.hardware import leap, trial
from rfa.hardware.check import check_joints
from rfa.hardware.log import read_log


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in sleep, so that a busy machine misses no deadline."""
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    for module in (leap, trial):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(port_handler, "LATENCY_TIMER", 100)
    return clock


@pytest.fixture
def servos(clock):
    servos = Servos(clock.monotonic)
    yield servos
    servos.close()


def run_deploy(servos, log, *flags):
    main(["deploy", "rfa", "--port", servos.port, "--out", str(log), "--wait", "1", *flags])


def test_deploy_and_report_end_to_end(servos, tmp_path, capsys):
    fault = "--mode bias --joint mf_rot --side -1 --severity 0.4 --onset 4 --duration 4"
    run_deploy(servos, tmp_path / "trial.csv", "--seconds", "12", *fault.split())
    log = read_log(tmp_path / "trial.csv")
    assert not servos.powered and "fault-active" in capsys.readouterr().out
    assert (
        log.interval.tolist() == ["pre-fault"] * 120 + ["fault-active"] * 120 + ["recovery"] * 120
    )
    np.testing.assert_allclose(np.diff(log.seconds), 1 / 30, atol=2e-4)
    np.testing.assert_allclose(servos.goals[-360:], log.delivered, atol=TICK / 2 + 1e-5)
    expected = log.nominal.copy()
    expected[120:240, 5] = np.maximum(expected[120:240, 5] - 0.4 * 1.047, -1.047)
    np.testing.assert_allclose(log.delivered, expected, atol=2e-5)
    assert -300 <= log.current.min() < -100

    # The simulator's loop, given the robot's readings, computes the robot's targets.
    controller = rfa.Controller.load("rfa")
    state = controller.reset(log.measured[0])
    for q, nominal in zip(log.measured[:60], log.nominal, strict=False):
        state, target = controller.step(state, q)
        np.testing.assert_allclose(target, nominal, atol=2e-3)
        state = state._replace(history=state.history._replace(nominal=np.float32(nominal)))

    poses = np.array(servos.poses[-361:])
    assert np.linalg.norm(poses[:, :3] - (0.11, 0.01, 0.025), axis=1).max() < 0.07
    rotations = Rotation.from_quat(poses[:, 3:], scalar_first=True)
    angle = np.cumsum([0, *(rotations[1:] * rotations[:-1].inv()).as_rotvec(degrees=True)[:, 2]])
    angle_rows = np.column_stack([5 + np.arange(361) / 30, angle % 360])
    np.savetxt(tmp_path / "angles.csv", angle_rows, delimiter=",")
    table = rfa.report(tmp_path / "trial.csv", tmp_path / "angles.csv", offset=5)
    rates = [float(row[-1]) for row in table.rows]
    np.testing.assert_allclose(rates, np.diff(angle[::120]) / 4, atol=1.5)
    assert min(rates) > 30


def test_motors_are_configured_before_torque_on(servos):
    servos.tables[2][64] = 1  # left on by another program, which locks the EEPROM
    with leap.connect_hand(servos.port, current=350):
        assert len(servos.powered) == 16
    assert not servos.powered
    for motor, table in servos.at_torque_on.items():
        gain_scale = 0.75 if motor in (0, 4, 8) else 1
        assert (table[9], table[11], table[98] > 0) == (0, 5, True)
        assert struct.unpack_from("<HHH", table, 80) == (200 * gain_scale, 0, 600 * gain_scale)
        assert struct.unpack_from("<h", table, 102) == (350,)
        assert table[116:120] == table[132:136]


def delay_every_step(servos, clock):
    """Applied in the controller's thread: the servos' thread may lag and leave a step on time."""
    sleep = clock.sleep
    clock.sleep = lambda seconds: sleep(seconds + 0.05)


STOP_CONDITIONS = {
    "no valid reply": lambda servos, clock: setattr(servos, "lost_reads", 3),
    "(overload)": lambda servos, clock: servos.tables[4].__setitem__(70, 32),
    "mf_mcp (motor 5) is at 68 °C": lambda servos, clock: servos.tables[5].__setitem__(146, 68),
    "(motor 9) reads -": lambda servos, clock: servos.offsets.__setitem__(9, -2 * np.pi),
    "missed their deadline": delay_every_step,
    "(motor 3) turned its torque off": lambda servos, clock: servos.tables[3].__setitem__(64, 0),
    "ignored the goal position": lambda servos, clock: setattr(servos, "lost_writes", 3),
    "interrupted": lambda *_: [os.kill(os.getpid(), signal.SIGINT) for _ in range(2)],
    "[7] did not confirm torque off": lambda servos, clock: servos.absent.add(7),
}


@pytest.mark.parametrize("message", STOP_CONDITIONS)
def test_stop_condition_disables_torque_and_keeps_log(servos, clock, message, tmp_path, capsys):
    servos.events[60] = lambda: STOP_CONDITIONS[message](servos, clock)
    with pytest.raises(SystemExit) as stop:
        run_deploy(servos, tmp_path / "trial.csv")
    errors = capsys.readouterr().err
    assert stop.value.code and message in errors and errors.count("\n") == 1
    assert set(servos.powered) == servos.absent
    log = read_log(tmp_path / "trial.csv")
    assert 5 < len(log.seconds) < 30
    # These conditions prevent the confirmation of the last write, so it is not logged.
    is_unconfirmed = "torque off" in message or message == "no valid reply"
    goals = servos.goals[:-1] if is_unconfirmed else servos.goals
    np.testing.assert_allclose(goals[-len(log.seconds) :], log.delivered, atol=TICK)


@pytest.mark.parametrize("counter", ["lost_reads", "lost_writes"])
def test_lost_packet_is_retried(servos, counter, tmp_path):
    servos.events[60] = lambda: setattr(servos, counter, 2)
    run_deploy(servos, tmp_path / "trial.csv", "--seconds", "1.5")
    log = read_log(tmp_path / "trial.csv")
    assert getattr(servos, counter) == 0 and len(np.unique(log.measured, axis=0)) == 45
    np.testing.assert_allclose(servos.goals[-45:], log.delivered, atol=TICK)


class ScriptedPolicy:
    """Moves slowly from the home pose. On step `step_index`, `transform` edits the targets."""

    def __init__(self, step_index, transform):
        self.step_index, self.transform = step_index, transform

    def reset(self, q):
        return 0

    def step(self, step, q):
        targets = leap.HOME[None] - 0.01 * step
        return step + 1, self.transform(targets) if step == self.step_index else targets


def make_stalling_policy(clock, step_index, seconds):
    return ScriptedPolicy(step_index, lambda targets: clock.sleep(seconds) or targets)


@pytest.mark.parametrize("step_index", [5, 14])  # 14 is the last step
def test_tripped_watchdog_stops_trial_and_logs_no_ignored_write(
    servos, clock, step_index, tmp_path
):
    policy = make_stalling_policy(clock, step_index, 0.7)
    with pytest.raises(rfa.HardwareError, match="bus watchdog"):
        rfa.deploy(policy, servos.port, tmp_path / "trial.csv", seconds=0.5, wait=0)
    assert not servos.powered and servos.get_register(0, 98, "b") == -1
    delivered = read_log(tmp_path / "trial.csv").delivered
    assert len(delivered) == step_index
    np.testing.assert_allclose(servos.goals[-step_index:], delivered, atol=TICK)

    # The next start-up clears the watchdog, and a stall below its timeout is tolerated.
    policy = make_stalling_policy(clock, step_index, 0.4)
    rfa.deploy(policy, servos.port, tmp_path / "second.csv", seconds=0.5, wait=0)
    delivered = read_log(tmp_path / "second.csv").delivered
    np.testing.assert_allclose(servos.goals[-15:], delivered, atol=TICK)


def test_tripped_watchdog_stops_joint_check(servos, clock):
    with pytest.raises(rfa.HardwareError, match="bus watchdog"):
        check_joints(servos.port, log_fn=lambda _: clock.sleep(0.7))
    assert not servos.powered


@pytest.mark.parametrize(("joint", "angle"), [("th_mcp", -1.2), ("th_axl", 2.6)])
def test_limp_thumb_ramps_home_without_jump(servos, joint, angle):
    servos.data.joint(joint).qpos = angle
    with leap.connect_hand(servos.port):
        pass
    goals = np.array(servos.goal_history)[:, NAMES.index(joint)]
    np.testing.assert_allclose(goals[[0, -1]], [angle, 0.8], atol=TICK)
    assert np.abs(np.diff(goals)).max() < 0.6 / 30 + 2 * TICK


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda targets: np.where(np.arange(16) == 2, np.inf, targets), "if_pip.* not finite"),
        (lambda targets: np.where(np.arange(16) == 0, np.nan, targets), "if_mcp.* not finite"),
        (np.degrees, "if_mcp.* not degrees"),
        (np.ravel, r"targets \(16,\)"),
    ],
)
def test_invalid_target_is_never_sent(servos, transform, message, tmp_path):
    path, lock = tmp_path / "trial.csv", rfa.Failure("lock", "if_mcp", onset=0)
    with pytest.raises(rfa.InputError, match=message):
        rfa.deploy(ScriptedPolicy(0, transform), servos.port, path, lock, wait=0)
    assert not servos.at_torque_on
    with pytest.raises(rfa.HardwareError, match=message):
        rfa.deploy(ScriptedPolicy(5, transform), servos.port, path, lock, wait=0)
    delivered = read_log(path).delivered
    assert not servos.powered and len(delivered) == 5
    np.testing.assert_allclose(servos.goals[-5:], delivered, atol=TICK)


def test_deploy_rejects_policy_with_argument_terms(servos, tmp_path):
    config = rfa.make_env_config(backend="cpu")
    terms = config.actor_observations | {"torque": lambda state: state.actuator_forces}
    env = rfa.make_env(dataclasses.replace(config, actor_observations=terms))
    controller = rfa.create_controller(env, rfa.make_ppo_agent(env, KEY))
    with pytest.raises(rfa.InputError, match="reads the terms torque"):
        rfa.deploy(controller, servos.port, tmp_path / "trial.csv")
    assert not servos.at_torque_on and not list(tmp_path.iterdir())


def test_deploy_compares_hands_by_value(servos, tmp_path):
    policy, path = ScriptedPolicy(None, None), tmp_path / "trial.csv"
    other_hand = dataclasses.replace(rfa.LEAP, home=0.9 * leap.HOME)
    with pytest.raises(rfa.InputError, match="only the LEAP Hand"):
        rfa.deploy(policy, servos.port, path, task=rfa.Task(other_hand))
    rfa.deploy(policy, servos.port, path, seconds=0.2, wait=0, task=copy.deepcopy(rfa.Task()))
    assert len(read_log(path).seconds) == 6


def test_custom_mode_in_degrees_is_never_sent(servos, tmp_path):
    task = rfa.Task(modes=[rfa.Mode("degrees", rfa.stateless(lambda target, _: 57.3 * target))])
    path, failure = tmp_path / "trial.csv", rfa.Failure("degrees", "mf_pip", onset=0.1)
    with pytest.raises(rfa.HardwareError, match=r"delivered target .* mf_pip"):
        rfa.deploy(ScriptedPolicy(None, None), servos.port, path, failure, wait=0, task=task)
    assert not servos.powered and np.max(servos.goal_history) < 0.81


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda servos: servos.absent.add(11), r"motors \[11\] do not reply"),
        (lambda servos: servos.offsets.__setitem__(3, np.pi), "if_dip .* horn"),
        (lambda servos: servos.offsets.__setitem__(14, -np.pi), "th_mcp .* horn"),
        (lambda servos: servos.tables[0].__setitem__(70, 1), "input voltage"),
    ],
)
def test_start_up_error_leaves_torque_off(servos, fault, message, tmp_path):
    fault(servos)
    with pytest.raises(rfa.HardwareError, match=message):
        rfa.deploy("rfa", servos.port, tmp_path / "trial.csv")
    assert not servos.at_torque_on and not list(tmp_path.iterdir())


def test_joint_check_names_stuck_joint(servos, capsys):
    servos.poses.append(None)  # with no cube
    servos.data.qpos[18] = -1
    servos.events[40] = lambda: servos.stuck.add(6)
    with pytest.raises(SystemExit):
        main(["deploy", "--check", "--port", servos.port])
    printed = capsys.readouterr()
    assert printed.out.count("moves by") == 16 and not servos.powered
    assert printed.err.startswith("rfa: mf_pip moved") and ";" not in printed.err
