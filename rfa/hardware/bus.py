"""A Dynamixel bus, accessed through ROBOTIS's SDK."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rfa.errors import HardwareError, require_extra

BAUD_RATE = 4_000_000
MAX_ATTEMPTS = 3
_ALERT_BIT = 0x80  # in a reply's error byte: the motor has a hardware error flag set


class Register(NamedTuple):
    """An entry of the XC330's control table."""

    address: int
    dtype: str

    @property
    def size(self) -> int:
        return np.dtype(self.dtype).itemsize


RETURN_DELAY = Register(9, "u1")
OPERATING_MODE = Register(11, "u1")
TORQUE = Register(64, "u1")
ERROR_FLAGS = Register(70, "u1")
D_GAIN, I_GAIN, P_GAIN = (Register(address, "<u2") for address in (80, 82, 84))
WATCHDOG = Register(98, "i1")
GOAL_CURRENT = Register(102, "<i2")
GOAL_POSITION = Register(116, "<i4")
CURRENT = Register(126, "<i2")
POSITION = Register(132, "<i4")
TEMPERATURE = Register(146, "u1")


class Bus:
    """The motors `ids` on the serial device `port`. Arrays have one value per ID, in that order."""

    def __init__(self, port: str, ids: Sequence[int]) -> None:
        require_extra("hardware", "dynamixel_sdk")
        import dynamixel_sdk as sdk

        self.ids, self.has_alert = list(ids), False
        self.port, self.protocol = sdk.PortHandler(port), sdk.PacketHandler(2.0)
        self.success = sdk.COMM_SUCCESS
        try:
            self.port.setBaudRate(BAUD_RATE)  # opens the port
            self.port.ser.exclusive = True
        except OSError as error:
            raise HardwareError(f"cannot open {port}: {error}") from error
        # On Linux this sets a U2D2's latency timer to 1 ms. Elsewhere the user must set it.
        with contextlib.suppress(AttributeError, ValueError, NotImplementedError):
            self.port.ser.set_low_latency_mode(True)

    def close(self) -> None:
        self.port.closePort()

    def find_missing_motors(self) -> list[int]:
        """Return the IDs that do not reply to a ping."""

        def ping_motor(motor: int) -> bool:
            return self.protocol.ping(self.port, motor)[1] == self.success

        return [
            motor for motor in self.ids if not any(ping_motor(motor) for _ in range(MAX_ATTEMPTS))
        ]

    def read(self, *registers: Register) -> list[np.ndarray]:
        """Read `registers`, given in address order, in one sync read. Values are never cached."""
        first = registers[0].address
        length = registers[-1].address + registers[-1].size - first
        for remaining_attempts in reversed(range(MAX_ATTEMPTS)):
            try:
                table = self._sync_read(first, length)
                break
            except HardwareError:
                if not remaining_attempts:
                    raise
        columns = [table[:, r.address - first :][:, : r.size].copy() for r in registers]
        return [column.view(r.dtype)[:, 0] for column, r in zip(columns, registers, strict=True)]

    def _sync_read(self, address: int, length: int) -> np.ndarray:
        self.protocol.syncReadTx(self.port, address, length, self.ids, len(self.ids), False)
        rows = []
        for motor in self.ids:
            data, result, error = self.protocol.readRx(self.port, motor, length)
            if result != self.success or error & ~_ALERT_BIT or len(data) != length:
                raise HardwareError(
                    f"motor {motor} gave no valid reply to {MAX_ATTEMPTS} consecutive reads"
                )
            self.has_alert |= bool(error & _ALERT_BIT)
            rows.append(data)
        return np.array(rows, np.uint8)

    def write(self, register: Register, values: ArrayLike) -> None:
        """Write a scalar, or one value per motor, in one sync write. Motors do not reply."""
        data = np.broadcast_to(values, len(self.ids)).astype(register.dtype)
        rows = np.column_stack([self.ids, data[:, None].view(np.uint8)]).ravel().tolist()
        result = self.protocol.syncWriteTxOnly(
            self.port, register.address, register.size, rows, len(rows)
        )
        if result != self.success:
            raise HardwareError(f"cannot write to the bus: {self.protocol.getTxRxResult(result)}")

    def write_verified(self, register: Register, values: ArrayLike) -> None:
        """Write `values`, and raise `HardwareError` unless they read back."""
        for _ in range(MAX_ATTEMPTS):
            self.write(register, values)
            if not (mismatch := self.read(register)[0] != values).any():
                return
        motors = np.array(self.ids)[mismatch].tolist()
        raise HardwareError(f"motors {motors} ignored a write to address {register.address}")

    def disable_torque(self) -> list[int]:
        """Turn torque off, in any state of the bus. Return the IDs that did not confirm it."""
        pending = self.ids
        for _ in range(MAX_ATTEMPTS):
            self.port.is_using = False  # a packet may have been interrupted
            with contextlib.suppress(Exception):  # a disconnected port raises several types
                self.write(TORQUE, 0)
                pending = [motor for motor in pending if not self._is_torque_off(motor)]
            if not pending:
                break
        return pending

    def _is_torque_off(self, motor: int) -> bool:
        data, result, _ = self.protocol.readTxRx(self.port, motor, TORQUE.address, TORQUE.size)
        return result == self.success and data == [0]
