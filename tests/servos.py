"""Sixteen emulated XC330s on a pseudo-terminal: Protocol 2.0 in front, the simulator behind.

Written from the protocol and the control table, independently of `rfa.hardware`. The simulation
advances by one control step with each write of goal positions. The bus watchdog uses `get_time`.
"""

import os
import select
import struct
import threading
import tty

import mujoco
import numpy as np

from rfa.physics.hand import LEAP
from rfa.physics.scene import get_benchmark_scene

NAMES = [f"{f}_{j}" for f in ("if", "mf", "rf") for j in ("rot", "mcp", "pip", "dip")]
NAMES += ["th_cmc", "th_axl", "th_mcp", "th_ipl"]
HEADER, TICK = b"\xff\xff\xfd\x00", 2 * np.pi / 4096
PING, READ, SYNC_READ, SYNC_WRITE, STATUS = 0x01, 0x02, 0x82, 0x83, 0x55


def _compute_byte_crc(value):
    value <<= 8
    for _ in range(8):
        value = (value << 1 ^ 0x8005 * (value >> 15)) & 0xFFFF
    return value


CRC_TABLE = [_compute_byte_crc(byte) for byte in range(256)]


def compute_crc(data):
    value = 0
    for byte in data:
        value = (value << 8 ^ CRC_TABLE[value >> 8 ^ byte]) & 0xFFFF
    return struct.pack("<H", value)


class Servos:
    def __init__(self, get_time):
        self.get_time, self.last_packet_time = get_time, get_time()
        self.model = get_benchmark_scene().model
        self.data = mujoco.MjData(self.model)
        self.data.qpos[:16] = self.data.ctrl[:] = 0.8 * np.array(LEAP.home)
        self.tables = [bytearray(256) for _ in NAMES]
        for table in self.tables:
            table[9], table[11], table[146] = 250, 3, 30
        self.absent, self.stuck, self.offsets = set(), set(), np.zeros(16)
        self.lost_reads = 0  # number of upcoming sync reads that get no reply
        self.lost_writes = 0  # number of upcoming goal position writes that do not arrive
        self.events = {}  # steps since the cube was placed -> a callback for that step
        self.at_torque_on, self.goals, self.poses = {}, [], []
        self.goal_history = []  # rad by motor ID, from torque on
        self.master, self.slave = os.openpty()
        tty.setraw(self.slave)
        self.port, self.is_running = os.ttyname(self.slave), True
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def close(self):
        self.is_running = False
        self.thread.join()
        os.close(self.master)
        os.close(self.slave)

    def get_register(self, motor, address, format_code="B"):
        return struct.unpack_from("<" + format_code, self.tables[motor], address)[0]

    @property
    def powered(self):
        return [motor for motor in range(16) if self.get_register(motor, 64)]

    def serve(self):
        pending = b""
        while self.is_running:
            if select.select([self.master], [], [], 0.02)[0]:
                pending += os.read(self.master, 4096)
            while len(pending) > 7 and len(pending) >= (end := 7 + pending[5] + 256 * pending[6]):
                packet, pending = pending[:end], pending[end:]
                assert packet[:4] == HEADER and packet[-2:] == compute_crc(packet[:-2])
                body = packet[8:-2].replace(b"\xff\xff\xfd\xfd", b"\xff\xff\xfd")
                os.write(self.master, self.handle_packet(packet[4], packet[7], body))

    def handle_packet(self, motor, instruction, body):
        self.update_watchdogs()
        if instruction == PING:
            return self.build_reply(motor, b"\xd8\x04\x34")
        address, length = struct.unpack_from("<HH", body)
        if instruction == SYNC_WRITE:
            if address == 116 and self.lost_writes:
                self.lost_writes -= 1
                return b""
            accepted = []
            for start in range(4, len(body), length + 1):
                data = body[start + 1 : start + 1 + length]
                accepted.append(self.write(body[start], address, data))
            if address == 116 and self.powered and any(accepted):
                self.step()
            return b""
        assert instruction in (READ, SYNC_READ)
        if instruction == SYNC_READ and self.lost_reads:
            self.lost_reads -= 1
            return b""
        self.update_sensors()
        motors = [motor] if instruction == READ else body[4:]
        return b"".join(
            self.build_reply(m, self.tables[m][address : address + length]) for m in motors
        )

    def build_reply(self, motor, data):
        error = 0x80 * bool(self.get_register(motor, 70))
        body = bytes([STATUS, error, *data]).replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")
        packet = HEADER + struct.pack("<BH", motor, len(body) + 2) + body
        return b"" if motor in self.absent else packet + compute_crc(packet)

    def update_watchdogs(self):
        """With torque on, a packet interval above the timeout sets address 98 to -1."""
        interval, self.last_packet_time = self.get_time() - self.last_packet_time, self.get_time()
        for motor in self.powered:
            if 0 < 0.02 * self.get_register(motor, 98, "b") < interval:
                self.tables[motor][98] = 0xFF

    def write(self, motor, address, data):
        """Return whether the motor accepts the write."""
        table = self.tables[motor]
        if motor in self.absent or (address < 64 and table[64]):  # EEPROM is locked under torque
            return False
        # After the watchdog trips, the goal values are read-only until 0 is written to it.
        if table[98] == 0xFF and (100 <= address <= 116 or (address == 98 and any(data))):
            return False
        table[address : address + len(data)] = data
        if address == 11:
            struct.pack_into("<HHH", table, 80, 0, 0, 400)
            struct.pack_into("<h", table, 102, 2352)
        if address == 64 and table[64]:
            self.at_torque_on[motor] = bytes(table)
        return True

    def update_sensors(self):
        for motor, name in enumerate(NAMES):
            angle = self.data.joint(name).qpos[0] + np.pi + self.offsets[motor]
            current = 1364 * self.data.joint(name).qfrc_actuator[0]
            struct.pack_into(
                "<hii", self.tables[motor], 126, round(current), 0, round(angle / TICK)
            )

    def step(self):
        self.goal_history.append([self.get_register(m, 116, "i") * TICK - np.pi for m in range(16)])
        for motor, name in enumerate(NAMES):
            if motor not in self.stuck:
                self.data.actuator(name).ctrl = self.get_register(motor, 116, "i") * TICK - np.pi
        if not self.poses:  # the cube is out of the way until the hand is home
            home = np.abs(self.data.ctrl - LEAP.home).max() < TICK
            self.data.qpos[16:], self.data.qvel[16:] = self.model.qpos0[16:], 0
            self.data.qpos[18] += not home
        mujoco.mj_step(self.model, self.data, 4)
        if self.poses or home:
            self.goals.append(self.data.ctrl.copy())
            self.poses.append(self.data.qpos[16:].copy())
            self.events.get(len(self.poses), lambda: None)()
