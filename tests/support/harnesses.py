"""Each connector and its fake, joined by real sockets or serial lines, on the fake's clock.

A harness is a `SteppedSource`, so a test can step it directly or fly it in lockstep.
"""

import contextlib
from collections import Counter, deque
from dataclasses import replace

import numpy as np

from holeshot.connectors import unrealcv
from holeshot.connectors.aigp import drone as aigp
from holeshot.connectors.airsim import drone as airsim
from holeshot.connectors.autopilots.betaflight import Betaflight
from holeshot.connectors.autopilots.crsf import CrsfRelay
from holeshot.connectors.autopilots.mavlink_autopilot import MavlinkAutopilot
from holeshot.connectors.autopilots.vehicle import RealVehicle, RealVehicleConfig
from holeshot.connectors.cameras.sources import CapturedImage
from holeshot.connectors.common.ports import open_port
from holeshot.connectors.common.thrust_curve import ThrustCurve
from holeshot.protocol import Control, Reply
from holeshot.simulators.race import Rules
from tests.support.fakes import aigp as fake_aigp
from tests.support.fakes import betaflight as fake_betaflight
from tests.support.fakes.airsim import FakeAirSim
from tests.support.fakes.autopilot import FakeMavlinkAutopilot
from tests.support.fakes.fake_ports import FakeSerialPort, FakeUdpPort
from tests.support.fakes.unrealcv import FakeUnrealCv, remove_tilt
from tests.support.fakes.world import CAMERA, OPEN_AIR, FakeWorld, run_in_thread

FPS = 30
TICKS_PER_FRAME = 4  # link polls
VEHICLES = ("px4", "ardupilot", "msp", "crsf")
FAILSAFE = Reply(0, Control.sticks(), "failsafe", cause="the policy failed")
FORWARD = Control.sticks(pitch=0.8)


class Harness(contextlib.ExitStack):
    def __init__(self, track, test_pattern, camera=CAMERA):
        super().__init__()
        self.world = FakeWorld(track, camera, test_pattern)
        self.skipped = Counter()
        self.quad = self.world.quad
        self.race = self.world.race

    def open_port(self, address):
        return self.enter_context(contextlib.closing(open_port(address, 115_200, self.skipped)))

    def open_udp_port(self):
        port = self.open_port("udpin:127.0.0.1:0")
        return port, int(port.name.rpartition(":")[2])

    def get_time_s(self):
        return self.world.time_s

    @property
    def done(self):
        return self.connector.done

    def hello(self):
        return self.connector.hello()

    def capture(self):
        return self.connector.capture()

    def apply(self, reply):
        self.connector.apply(reply)

    def advance(self, dt_s):
        self.connector.advance(dt_s)

    def fly(self, answer, seconds):
        """Answer each frame with a Control or Reply for `seconds`; None sends no reply."""
        reply = Reply(0, answer, "ok") if isinstance(answer, Control) else answer
        for _ in range(round(seconds * FPS)):
            self.capture()
            if reply:
                self.apply(reply)
            self.advance(1 / FPS)

    def start_flight(self):
        return self


class AirSimHarness(Harness):
    def __init__(
        self, dialect, track=OPEN_AIR, test_pattern=True, bgr=None, camera=CAMERA, **settings
    ):
        super().__init__(track, test_pattern, camera)
        self.fake = self.enter_context(FakeAirSim(self.world, dialect, bgr=bgr))
        settings = airsim.AirSimConfig(
            self.fake.address, fps=FPS, speed_mps=track.speed_mps, **settings
        )
        self.connector = airsim.SteppedDrone(settings, self.skipped)
        self.callback(self.connector.close)


class UnrealCvHarness(Harness):
    def __init__(self, track=OPEN_AIR, test_pattern=True, free=False, camera=CAMERA):
        super().__init__(track, test_pattern, remove_tilt(camera))
        self.fake = self.enter_context(FakeUnrealCv(self.world))
        link = self.enter_context(
            contextlib.closing(unrealcv.UnrealCvConnection(self.fake.address))
        )
        scene = unrealcv.UnrealCvEnvironment(
            link, unrealcv.CameraMount(tilt_rad=CAMERA.tilt_rad), self.skipped
        )
        if free:
            self.connector = unrealcv.FreeFlight(scene, FPS)
        else:
            self.connector = unrealcv.UnrealCvRace(scene, track, Rules(), FPS)
            self.race = self.connector.race
        self.quad = self.connector.quad


class AigpHarness(Harness):
    def __init__(
        self, track=OPEN_AIR, test_pattern=True, round_two=False, pad_pitch_deg=17.8, **settings
    ):
        super().__init__(fake_aigp.with_aigp_gates(track), test_pattern, fake_aigp.CAMERA)
        (control, control_port) = self.open_udp_port()
        (video, video_port) = self.open_udp_port()
        self.ports = control, video
        self.fake = fake_aigp.FakeAigp(
            self.world, control_port, video_port, round_two, pad_pitch_deg
        )
        self.callback(self.fake.close)
        settings = aigp.AigpConfig(speed_mps=track.speed_mps, track_wait_s=30, **settings)
        self.fake.video_delay_s = settings.camera_delay_s
        with run_in_thread(self.fake, speed_factor=0):
            self.connector = aigp.AigpDrone(control, video, settings, self.skipped, self.get_time_s)
        self.callback(self.connector.close)

    def advance(self, dt_s):
        for _ in range(TICKS_PER_FRAME):
            self.fake.step(dt_s / TICKS_PER_FRAME)
            self.connector.poll()

    def start_flight(self):
        self.fake.start(0.3)
        self.fly(None, 0.4)
        return self


class FakeCapture:
    """Replaces CameraCapture, on the fake's clock."""

    name = "fake camera"
    is_live = True
    has_ended = False
    fault_reason = None
    fps = FPS

    def __init__(self, world, delay_frames):
        self._world = world
        self.size = (world.camera.width, world.camera.height)
        self.frozen = False
        self._images = deque(maxlen=1 + delay_frames)

    def take_image(self):
        if not self.frozen:
            self._images.append(self._world.render_image())
        return CapturedImage(self._images[0], self._world.time_s, self._world.time_s)


class VehicleHarness(Harness):
    def __init__(
        self,
        firmware,
        track=OPEN_AIR,
        test_pattern=True,
        dry_run=False,
        course=None,
        delay_frames=0,
        knows_delay=True,
        camera=CAMERA,
        **settings,
    ):
        super().__init__(track, test_pattern, camera)
        self.relay = None
        self.alive = True
        self.capture_device = FakeCapture(self.world, delay_frames)
        delay_s = delay_frames / FPS if knows_delay else None
        self._config = RealVehicleConfig(camera, delay_s, course, dry_run=dry_run)
        self._create_fake = (
            self._create_mavlink_fake
            if firmware in ("px4", "ardupilot")
            else self._create_betaflight_fake
        )
        try:
            self._connect = self._create_fake(firmware, **settings)
            self.restart()
        except BaseException:
            self.close()
            raise

    def restart(self):
        """Create a new connector for the same fake vehicle."""
        with run_in_thread(self.fake, speed_factor=0):
            self.autopilot = self._connect()
        self.connector = RealVehicle(
            self.autopilot, self.capture_device, self._config, self.skipped, self.get_time_s
        )
        self.alive = True

    def _create_mavlink_fake(self, firmware, **settings):
        if firmware == "px4":
            port, port_number = self.open_udp_port()
            fake_port = FakeUdpPort(port_number)
        else:
            fake_port = FakeSerialPort()
            port = self.open_port(fake_port.device)
        self.callback(fake_port.close)
        self.fake = FakeMavlinkAutopilot(self.world, fake_port, firmware, **settings)
        return lambda: MavlinkAutopilot(
            port, self.skipped, self.get_time_s, timeout_s=30, settle_s=0.0
        )

    def _create_betaflight_fake(self, firmware, position=True, throttle=True, **settings):
        tracker, port_number = self.open_udp_port()
        port = (
            self.enter_context(contextlib.closing(FakeUdpPort(port_number))) if position else None
        )
        self.fake = fake_betaflight.FakeBetaflight(
            self.world, relayed=firmware == "crsf", tracker=port, **settings
        )
        self.callback(self.fake.close)
        if firmware == "crsf":
            lines = (self.open_port(line.device) for line in (self.fake.receiver, self.fake.rx))
            self.relay = CrsfRelay(*lines, 3, self.skipped, self.get_time_s)
        curve = ThrustCurve(fake_betaflight.HOVER, fake_betaflight.EXPONENT) if throttle else None
        msp = self.open_port(self.fake.msp.device)
        return lambda: Betaflight(
            msp, curve, self.skipped, self.relay, port and tracker, self.get_time_s
        )

    @property
    def done(self):
        return self.race.is_over

    @property
    def phase(self):
        return self.connector.handover.phase

    def advance(self, dt_s):
        for _ in range(TICKS_PER_FRAME):
            self.fake.step(dt_s / TICKS_PER_FRAME)
            if self.alive and self.relay:
                self.relay.poll()
            if self.alive:
                self.connector.poll()

    def set_switch(self, on, control=None):
        """Set the handover switch, and fly until the firmware has reported it."""
        self.fake.hand_over(on)
        is_px4 = getattr(self.fake, "px4", False)  # its heartbeat reports arming only at 1 Hz
        self.fly(control or Control.sticks(), 1.1 if is_px4 else 0.3)

    def start_flight(self):
        self.fake.armed = True
        self.set_switch(False)
        self.set_switch(True)
        assert self.phase == "policy", self.connector.get_status()
        return self


def create_offset_course(track, error_m=0.7):
    """Return a course with every gate offset, so that the policy must use the camera."""
    course = track.create_course(1, 3, error_m, track.speed_mps)
    assert np.linalg.norm(np.subtract(course.gates[0].position_m, track.gates[0].position_m)) > 0.3
    return replace(course, prior_error_m=1.0)
