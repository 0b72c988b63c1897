"""The fakes' ends of a UDP link and of a serial line, which is a pseudo-terminal."""

import contextlib
import os
import socket

from pymavlink.dialects.v20 import common as mavlink


class FakeUdpPort:
    def __init__(self, port):
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.connect(("127.0.0.1", port))
        self._socket.setblocking(False)

    def read(self):
        data = b""
        with contextlib.suppress(OSError):
            while True:
                data += self._socket.recv(65536)
        return data

    def write(self, data):
        with contextlib.suppress(OSError):
            self._socket.send(data)

    def close(self):
        self._socket.close()


class FakeSerialPort:
    def __init__(self):
        import tty

        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.device = os.ttyname(self._slave)

    def read(self):
        data = b""
        with contextlib.suppress(OSError):
            while True:
                data += os.read(self._master, 4096)
        return data

    def write(self, data):
        with contextlib.suppress(OSError):
            os.write(self._master, data)

    def close(self):
        ends = (self._master, self._slave)
        self._master = -1
        self._slave = -1
        for end in ends:
            with contextlib.suppress(OSError):
                os.close(end)


def send_odometry(mav, world, origin_ned=(0, 0, 0)):
    """Send ODOMETRY with the velocity in body axes, as PX4 does."""
    position, _, attitude, rates = world.get_ned_state()
    x, y, z = world.rotation.inv().apply(world.quad.get_true_state().velocity_mps)
    position = [value - origin for value, origin in zip(position, origin_ned, strict=True)]
    frames = (mavlink.MAV_FRAME_LOCAL_NED, mavlink.MAV_FRAME_BODY_FRD)
    unknown = [0.0] * 21
    stamp = round(world.time_s * 1e6)
    mav.odometry_send(stamp, *frames, *position, attitude, x, -y, -z, *rates, unknown, unknown)


def send_imu(mav, time_s, gyro, accel):
    (p, q, r) = gyro
    (x, y, z) = accel
    mav.highres_imu_send(round(time_s * 1e6), x, -y, -z, p, -q, -r, *[0] * 7, 63)
