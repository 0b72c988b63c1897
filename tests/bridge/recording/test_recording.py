"""Recording through a real bridge."""

import json
import math
import signal
import sys
import time

import numpy as np
import psutil
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import PolicyResultRecord
from holeshot.clients import Client, request
from holeshot.evaluation.remote_recording import RemoteRecording
from holeshot.protocol import Camera, HoleshotError, ImuSample, InputError, Odometry
from tests.bridge.recording.flights import (
    ECHO_OPTION,
    FORMAT_1_RECORDING,
    HOSTILE_TEXT,
    make_noise_image,
    run_command,
    run_replay,
)
from tests.bridge.recording.test_format import check_with_official_readers
from tests.support.bridge import PLUGINS_PATH
from tests.support.waiting import wait_until


def stop_recording(bridge, client):
    return request(bridge.url, "record", flight=client.flight, stop=True)[0]


@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_recorded_frames_match_policy_input(recording_bridge, recording_directory, encoding):
    lost = Odometry((math.nan, 0.0, math.inf), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0))
    camera = Camera.from_fov(16, 12, 90)
    with Client(
        recording_bridge.url, "echo", encoding=encoding, camera=camera, name=HOSTILE_TEXT
    ) as client:
        replies = [client.step(make_noise_image(n, 12 + n % 2), odometry=lost) for n in range(20)]
        path = recording_directory / stop_recording(recording_bridge, client)["file"]
    assert path.name.endswith("-1-1-img-src-x-onerror-document-title-1-a.mcap")
    with Recording(path) as recording:
        steps = list(recording.steps())
        assert [step.reply.control for step in steps] == [reply.control for reply in replies]
        assert repr(steps[3].header.odometry) == repr(lost) and recording.hello.name == HOSTILE_TEXT
        if encoding == "raw":
            assert (recording.frame(steps[3]).image == make_noise_image(3, 13)).all()
    assert len(check_with_official_readers(path)["/flight/reply"]) == 20
    summary = run_replay(path, ECHO_OPTION)
    assert (summary["frames"], summary["differing"], summary["exit"]) == (20, 0, 0)


def test_replay_follows_swaps_faults_and_a_promoted_shadow(recording_bridge, recording_directory):
    def get_shadow_frame_count():
        flights = request(recording_bridge.url, "list")["flights"]
        return next(f for f in flights if f["flight"] == client.flight)["shadow"]["frames"]

    with Client(recording_bridge.url, "faulty", lockstep=True) as client:
        for pixel in 0, 1, 0:
            client.step(np.full((4, 4, 3), pixel, np.uint8))
        client.swap("hover")
        client.shadow("echo")
        for number in range(5):
            client.step(make_noise_image(number))
        wait_until(get_shadow_frame_count)
        client.swap("echo")
        counts = [client.step(make_noise_image(number)).control.values[0] for number in range(5)]
        assert counts[0] > 0.001  # its count includes the frames it saw as a shadow
        path = recording_directory / stop_recording(recording_bridge, client)["file"]
    summary = run_replay(path, ECHO_OPTION, f"--policy=faulty={PLUGINS_PATH}:Faulty")
    assert summary["recorded"] == ["faulty", "hover", "echo"]
    assert (summary["frames"], summary["differing"]) == (12, 0)


def test_superseded_frames_are_recorded_but_not_replayed(recording_bridge, recording_directory):
    with Client(recording_bridge.url, "slow") as client:
        for number in range(12):
            image = np.full((4, 4, 3), 30 if number == 0 else 0, np.uint8)
            last = client.send(image, imu=(ImuSample(number, (0, 0, 0), (0, 0, 9.81)),))
            time.sleep(0.01)
        while client.receive().frame_id != last:
            pass
        path = recording_directory / stop_recording(recording_bridge, client)["file"]
    with Recording(path) as recording:
        assert sum(recording.frame(step) is not None for step in recording.steps()) == 12
        turns = [turn for _, turn in recording.read_records(PolicyResultRecord)]
    assert len(turns) < 12 and sum(len(turn.header.imu) for turn in turns) == 12
    summary = run_replay(path, f"--policy=slow={PLUGINS_PATH}:Slow")
    assert (summary["frames"], summary["differing"]) == (len(turns), 0)


def test_lossy_recording_started_in_flight_warns_on_replay(recording_bridge, recording_directory):
    smooth = np.broadcast_to(np.arange(160, dtype=np.uint8)[None, :, None], (120, 160, 3)).copy()
    with Client(recording_bridge.url, "echo", lockstep=True) as client:
        arguments = "record", f"--bridge={recording_bridge.url}", f"--flight={client.flight}"
        client.step(smooth)
        assert "Recorded 1 frames" in run_command(*arguments, "--stop").stdout
        client.step(smooth)
        [started] = map(
            json.loads, run_command(*arguments, "--lossy", "--json").stdout.splitlines()
        )
        for _ in range(3):
            client.step(smooth)
        assert stop_recording(recording_bridge, client)["saved"] == 3
    with Recording(recording_directory / started["file"]) as recording:
        assert recording.lossy and recording.start_record.in_flight
        assert [step.header.id for step in recording.steps()] == [3, 4, 5]
        image = recording.frame(recording.get_step_at(0)).image
        assert np.abs(image.astype(int) - smooth).max() <= 3
    summary = run_replay(recording_directory / started["file"], ECHO_OPTION)
    assert (summary["differing"], summary["exit"], len(summary["warnings"])) == (3, 0, 2)


def test_remote_recording_downloads_file(recording_bridge, tmp_path):
    remote_recording = RemoteRecording(tmp_path / "lap.mcap", own_bridge=False)
    for name in "lap.mcap", "lap-2.mcap":
        with Client(recording_bridge.url, lockstep=True) as client:
            remote_recording.start(recording_bridge.url, client)
            for number in range(4):
                client.step(make_noise_image(number, 240, 320))
            assert name in remote_recording.finish()
        assert run_replay(tmp_path / name)["frames"] == 4
    with pytest.raises(InputError, match="never overwritten"):
        RemoteRecording(tmp_path / "lap.mcap")


def test_client_cannot_choose_path(recording_bridge, recording_directory):
    (recording_directory / "link.mcap").symlink_to(FORMAT_1_RECORDING)
    (recording_directory / "notes.txt").write_text("private")
    for name in (
        str(FORMAT_1_RECORDING),
        f"../{recording_directory.name}/link.mcap",
        "link.mcap",
        "notes.txt",
        "",
        "a\0.mcap",
    ):
        with pytest.raises(HoleshotError, match="no recording named"):
            request(recording_bridge.url, "fetch", file=name)
    with (
        Client(recording_bridge.url) as client,
        pytest.raises(HoleshotError, match="unknown key 'path'"),
    ):
        request(recording_bridge.url, "record", flight=client.flight, path="elsewhere.mcap")


def test_recording_on_request_is_closed_at_shutdown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with launch_bridge("--policy=hover") as bridge, Client(bridge.url, lockstep=True) as client:
        (tmp_path / "recordings").write_text("in the way")
        with pytest.raises(HoleshotError, match="cannot record to"):
            request(bridge.url, "record")
        (tmp_path / "recordings").unlink()
        request(bridge.url, "record")
        for number in range(5):
            client.step(make_noise_image(number))
        bridge.process.terminate()
        bridge.process.wait()
    [path] = (tmp_path / "recordings").iterdir()
    assert len(check_with_official_readers(path)["/camera/image"]) == 5
    with pytest.raises(InputError, match="never overwritten"), launch_bridge(f"--record={path}"):
        pass


def test_recording_of_killed_bridge_replays(tmp_path):
    path = tmp_path / "killed.mcap"
    with (
        launch_bridge(ECHO_OPTION, f"--record={path}") as bridge,
        Client(bridge.url, lockstep=True) as client,
    ):
        for number in range(200):
            client.step(make_noise_image(number))
        bridge.send_signal(signal.SIGSTOP)  # or a worker may outlive its supervisor and finish
        bridge.send_signal(signal.SIGKILL)
    summary = run_replay(path, ECHO_OPTION)
    assert summary["frames"] >= 200 - 60 and summary["differing"] == summary["exit"] == 0
    assert "cut off" in summary["warnings"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_write_error_stops_recording_but_not_flight(tmp_path):
    path = tmp_path / "full.mcap"
    with (
        launch_bridge("--policy=hover", f"--record={path}") as bridge,
        Client(bridge.url, lockstep=True) as client,
    ):
        for process in bridge.list_processes():
            process.rlimit(psutil.RLIMIT_FSIZE, (500_000, 500_000))
        assert {client.step(make_noise_image(number, 60, 60)).status for number in range(150)} == {
            "ok"
        }
        assert client.notices == ["the recording stopped: File too large; what was written is kept"]
        stopped = stop_recording(bridge, client)
    assert stopped["problem"] == "File too large" and stopped["saved"] > 20
    assert run_replay(path)["frames"] >= stopped["saved"] - 1
