"""The connectors' targets: python benchmarks/connectors.py [races|added|rtsp|core]... [--minutes N]

The other side of each is the tests' fake, except for RTSP: that is GStreamer's server and x264.
With no names it runs all four, in under two minutes. --minutes sets how long the stream runs.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np
import simplejpeg

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, fly
from holeshot.connectors.cameras.camera_clients import LiveCameraSource
from holeshot.connectors.cameras.capture import CameraCapture
from holeshot.protocol import Control, Reply
from holeshot.simulators.tracks import write_track
from tests.support import harnesses
from tests.support.commands import has_logged, start_holeshot
from tests.support.fakes import aigp, betaflight, streams
from tests.support.fakes.airsim import FakeAirSim
from tests.support.fakes.autopilot import FakeMavlinkAutopilot
from tests.support.fakes.fake_ports import FakeSerialPort, FakeUdpPort
from tests.support.fakes.servers import FakeHttpCamera, find_free_udp_port
from tests.support.fakes.unrealcv import FakeUnrealCv, remove_tilt
from tests.support.fakes.world import (
    CAMERA,
    SPRINT,
    FakeWorld,
    run_in_thread,
)
from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[1]
RACES = ("airsim", "unrealcv", "aigp", "aigp round two", *harnesses.VEHICLES)


def measure_races(bridge, options):
    """Each command as a process, in real time, with `corners` and the default budget."""
    print("race in real time    finished  frames  late  median ms  handovers")
    for name in options.race or RACES:
        with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
            race = race_vehicle if name in harnesses.VEHICLES else race_simulator
            finished, result = race(name, stack, Path(directory) / "sprint.toml", bridge.url)
        counts = f"{result['frames']:8}{result['late_frames']:6}{result['latency_ms']['p50']:11.1f}"
        print(
            f"{name:20}{'yes' if finished else 'NO':>9}{counts}{result.get('handovers', ''):>11}",
            flush=True,
        )


def start_connector(stack, url, *arguments):
    options = "--bridge", url, "--policy=corners", "--speed=4", "--seconds=25", "--json"
    return stack.enter_context(start_holeshot("connect", *arguments, *options, echo=False))


def race_simulator(name, stack, track_file, url):
    if name == "airsim":
        fake = stack.enter_context(FakeAirSim(FakeWorld(SPRINT, test_pattern=False)))
        stack.enter_context(run_in_thread(fake))
        command = start_connector(stack, url, name, fake.address)
    elif name == "unrealcv":
        write_track(SPRINT, track_file)
        fake = stack.enter_context(
            FakeUnrealCv(FakeWorld(SPRINT, remove_tilt(CAMERA), test_pattern=False))
        )
        command = start_connector(
            stack, url, name, fake.address, "--track", track_file, "--tilt=15", "--real-time"
        )
    else:
        track = aigp.with_aigp_gates(SPRINT)
        ports = (find_free_udp_port(), find_free_udp_port())
        is_round_two = name != "aigp"
        write_track(with_survey_error(track), track_file)
        addresses = f"--listen=127.0.0.1:{ports[0]}", f"--video=127.0.0.1:{ports[1]}"
        command = start_connector(
            stack, url, "aigp", *addresses, *["--track", track_file] * is_round_two
        )
        fake = aigp.FakeAigp(
            FakeWorld(track, aigp.CAMERA, test_pattern=False), *ports, is_round_two
        )
        stack.callback(fake.close)
        wait_until(lambda: has_logged(command, "Waiting for the simulator"))
        stack.enter_context(run_in_thread(fake))
        wait_until(lambda: has_logged(command, "waiting for the start"))
        fake.start(0.2)
    result = json.loads(command.stdout.readline())
    return result["finished"] and fake.world.race.reason is None, result


def with_survey_error(track):
    return replace(track, gates=harnesses.create_offset_course(track).gates)


def race_vehicle(name, stack, track_file, url):
    write_track(with_survey_error(SPRINT), track_file)
    world = FakeWorld(SPRINT, test_pattern=False)
    port = find_free_udp_port()
    wire = stack.enter_context(
        contextlib.closing(FakeSerialPort() if name == "ardupilot" else FakeUdpPort(port))
    )
    if name in ("px4", "ardupilot"):
        fake = FakeMavlinkAutopilot(world, wire, name)
        link = ["mavlink", wire.device if name == "ardupilot" else f"udpin:127.0.0.1:{port}"]
    else:
        fake = betaflight.FakeBetaflight(world, relayed=name == "crsf", tracker=wire)
        stack.callback(fake.close)
        link = ["betaflight", fake.msp.device, f"--odometry=udpin:127.0.0.1:{port}"]
        link += [f"--hover-throttle={betaflight.HOVER}"]
        link += ["--crsf", fake.receiver.device, fake.rx.device] * (name == "crsf")
    camera = stack.enter_context(FakeHttpCamera(world.render_image))
    stack.enter_context(run_in_thread(fake))
    camera_options = "--source", camera.url, "--camera=100", "--tilt=15", "--track", track_file
    command = start_connector(stack, url, *link, *camera_options, "--camera-delay-ms=0")
    fake.armed = True
    handovers = 0
    while not world.race.is_over:  # after a failsafe, the pilot hands over again
        command.stderr_lines.clear()
        fake.hand_over(False)
        wait_until(lambda: has_logged(command, "PILOT, ready") or world.race.is_over)
        time.sleep(0.1)  # PX4 must have had a setpoint
        fake.hand_over()
        handovers += 1
        wait_until(lambda: world.race.is_over or not is_policy_active(command))
    fake.armed = False
    command.terminate()
    result = json.loads(command.stdout.readline())
    return world.race.timing.finished, result | {"handovers": handovers}


def is_policy_active(command):
    output = "".join(command.stderr_lines).rpartition("PILOT, ready")[2]
    return "HOVER" not in output and "SENDING NOTHING" not in output


def measure_overhead(bridge, options):
    """The connector's own CPU time from a 640x360 frame's bytes to its command's, without JPEG."""
    camera = CAMERA.stretch_to_size(640, 360)
    factories = {
        "airsim": lambda: harnesses.AirSimHarness("airsim", camera=camera),
        "unrealcv": lambda: harnesses.UnrealCvHarness(free=True, camera=camera),
        "aigp": harnesses.AigpHarness,
        **{
            factory: lambda factory=factory: harnesses.VehicleHarness(factory, camera=camera)
            for factory in harnesses.VEHICLES
        },
    }
    print(f"{'added at 640x360':20}{'median ms':>10}   target 0.5")
    for name, factory in factories.items():
        with factory() as harness:
            print(
                f"{name:20}{1000 * statistics.median(time_frames(harness.start_flight())):10.3f}",
                flush=True,
            )


def time_frames(harness):
    reply = Reply(0, Control.sticks(), "ok")
    spent_s = [0.0]

    def add_timing(function, sign=1):
        def run(*arguments, **keywords):
            start_s = time.thread_time()
            result = function(*arguments, **keywords)
            spent_s[0] += sign * (time.thread_time() - start_s)
            return result

        return run

    decode = simplejpeg.decode_jpeg
    simplejpeg.decode_jpeg = add_timing(decode, -1)
    if hasattr(harness, "capture_device"):
        harness.capture_device.take_image = add_timing(harness.capture_device.take_image, -1)
    for part, method in (
        ("connector", "_read_video"),
        ("connector", "_send_command"),
        ("relay", "_merge_override"),
    ):
        if function := getattr(getattr(harness, part, None), method, None):
            setattr(getattr(harness, part), method, add_timing(function))
    try:
        for _ in range(90):
            spent_s[0] = 0.0
            add_timing(harness.capture)()
            add_timing(harness.apply)(reply)
            harness.advance(1 / harnesses.FPS)
            yield spent_s[0]
    finally:
        simplejpeg.decode_jpeg = decode


def measure_rtsp(bridge, options):
    """From the time drawn into a frame, before x264, to its control from `sticks`."""
    print(
        f"{'RTSP, 640x360':20}{'median ms':>10}{'p99':>7}{'last tenth':>12}{'late':>6}   target 50"
    )
    for fps, seconds in [(60, 60 * options.minutes)] if options.minutes else [(60, 5), (30, 5)]:
        with (
            streams.rtsp_server(fps=fps) as server,
            contextlib.closing(CameraCapture(server.url, Counter())) as feed,
        ):
            view = TimestampedSource(feed, seconds)
            tally = fly(view, bridge.url, policy="sticks")
        ages = view.ages_ms
        last = view.ages_ms[-len(view.ages_ms) // 10 :]
        percentiles = (
            f"{np.median(ages):10.1f}{np.percentile(ages, 99):7.1f}{np.median(last):12.1f}"
        )
        print(f"{f'{fps} fps, {seconds:g} s':20}{percentiles}{tally.late_frames:6}", flush=True)


class TimestampedSource(LiveCameraSource):
    def __init__(self, feed, seconds):
        super().__init__(feed, None, Counter())
        self.ages_ms = []
        self._images = {}
        self._count = 0
        self._frames = seconds * feed.fps

    def capture(self):
        if frame := super().capture():
            self._count += 1
            self._images[self._count] = frame.image
            self._images.pop(self._count - 30, None)
            self.stopped = self._count >= self._frames
        return frame

    def apply(self, reply):
        if (image := self._images.pop(reply.frame_id, None)) is not None:
            self.ages_ms.append(streams.get_age_ms(image))


def measure_cpp_core(bridge, options):
    """`hover`, 640x360 RGB over loopback TCP at 60 fps; the two clients alternate."""
    if not shutil.which("cmake"):
        sys.exit("the C++ core needs cmake and a compiler")
    round_trips_us = {"C++ core": [], "Python Client": []}
    image = np.full((360, 640, 3), 128, np.uint8)
    with tempfile.TemporaryDirectory() as directory:
        configure = "-S", ROOT / "clients/unreal", "-B", directory, "-DCMAKE_BUILD_TYPE=Release"
        for arguments in (configure, ("--build", directory, "--parallel", "2")):
            subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
        for _ in range(3):
            command = [f"{directory}/round_trip", str(urlsplit(bridge.url).port), "60"]
            round_trips_us["C++ core"].append(float(subprocess.check_output(command)))
            with Client(bridge.url, "hover", encoding="raw") as client:
                round_trips_us["Python Client"].append(
                    statistics.median(measure_round_trips_us(client, image))
                )
    print(f"{'round trip':20}{'median us':>10}")
    for name, medians in round_trips_us.items():
        print(f"{name:20}{statistics.median(medians):10.0f}")


def measure_round_trips_us(client, image):
    for _ in range(60):
        time.sleep(1 / 60)
        start_s = time.perf_counter()
        client.step(image)
        yield 1e6 * (time.perf_counter() - start_s)


def main():
    parts = {
        "races": measure_races,
        "added": measure_overhead,
        "rtsp": measure_rtsp,
        "core": measure_cpp_core,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--race", action="append", choices=RACES, help="race only this")
    parser.add_argument("--minutes", type=float, help="stream for this long, at 60 fps")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    cv2.setNumThreads(1)
    with launch_bridge("--policy=corners", "--policy=sticks") as bridge:
        for name in options.parts or parts:
            parts[name](bridge, options)
            print()


if __name__ == "__main__":
    main()
