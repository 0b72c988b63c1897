"""Writes the golden recording. A new format version gets a new file; old files stay."""

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client
from holeshot.evaluation.race_reporter import RaceReporter
from holeshot.evaluation.remote_recording import RemoteRecording
from holeshot.protocol import Camera
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.tracks import load_track
from tests.bridge.recording.flights import ECHO_OPTION, FORMAT_1_RECORDING

if __name__ == "__main__":
    remote_recording = RemoteRecording(FORMAT_1_RECORDING)
    simulator = Simulator(load_track("circle"), camera=Camera.from_fov(8, 6, 120, "fisheye"))
    with (
        launch_bridge("--policy=hover", ECHO_OPTION, *remote_recording.serve_arguments) as bridge,
        Client(bridge.url, hello=simulator.hello(), lockstep=True) as client,
    ):
        remote_recording.start(bridge.url, client)
        for number in range(40):
            if number == 20:
                client.swap("echo")
            simulator.apply(client.step(simulator.capture()))
            simulator.advance(1 / 60)
        RaceReporter(simulator, bridge.url).send_report(client)
        print(remote_recording.finish())
