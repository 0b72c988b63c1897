"""Free space, file permissions and the choice of encoding."""

import os
import shutil
import socket
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.recording import recorder
from holeshot.bridge.recording.disk_space import DiskSpace, measure_disk_space
from holeshot.bridge.recording.reader import Recording
from holeshot.clients import Client, request
from holeshot.evaluation.remote_recording import RemoteRecording
from holeshot.protocol import RefusedError
from tests.bridge.recording.flights import make_noise_image
from tests.bridge.recording.test_slow_disk import harness  # noqa: F401
from tests.support.waiting import wait_until


def test_default_reserve_is_2_gb_or_a_tenth_of_the_disk(tmp_path):
    expected = min(2e9, shutil.disk_usage(tmp_path).total // 10)
    assert measure_disk_space(tmp_path / "absent", None).reserve_bytes == pytest.approx(expected)


async def test_recording_stops_at_the_reserve_and_keeps_its_frames(harness, monkeypatch):  # noqa: F811
    harness.resume_disk()
    for number in range(5):
        await harness.step(number)
    monkeypatch.setattr(recorder, "measure_disk_space", lambda *_: DiskSpace(10**9, 2 * 10**9))
    for number in range(5, 100_000):
        assert await harness.step(number) == "ok"
        if harness.notices:
            break
    assert "1.00 GB free and its reserve is 2.00 GB" in harness.notices[0]
    with Recording(await harness.finish()) as recording:
        assert recording.end_record.saved >= 5 and "reserve" in recording.end_record.problem


def test_bridge_below_the_reserve_flies_and_reports_it(tmp_path):
    arguments = "--policy=hover", f"--record={tmp_path}", "--reserve-gb=1000000"
    with launch_bridge(*arguments) as bridge, Client(bridge.url, lockstep=True) as client:
        wait_until(lambda: client.step(make_noise_image(0)).status == "ok" and client.notices)
        assert "--reserve-gb" in client.notices[0]
        with pytest.raises(RefusedError, match="--reserve-gb"):
            request(bridge.url, "record")
        with pytest.raises(urllib.error.HTTPError, match="503") as caught:
            urllib.request.urlopen(f"{bridge.page_url}healthz")
        assert b"--reserve-gb" in caught.value.read()
        metrics = urllib.request.urlopen(f"{bridge.page_url}metrics").read().decode()
    assert "holeshot_recording_reserve_bytes 1e+15" in metrics
    assert "holeshot_recording_failures_total 2.0" in metrics
    assert not list(tmp_path.iterdir())


def test_recordings_and_new_directories_are_private(tmp_path):
    directory = tmp_path / "new"
    with (
        launch_bridge("--policy=hover", f"--record={directory}") as bridge,
        Client(bridge.url) as client,
    ):
        remote = RemoteRecording(tmp_path / "copy.mcap", own_bridge=False)
        remote.start(bridge.url, client)
        remote.finish()
    [path] = directory.iterdir()
    modes = [each.stat().st_mode & 0o777 for each in (directory, path, tmp_path / "copy.mcap")]
    assert modes == [0o700, 0o600, 0o600]


def test_lossy_request_gets_its_own_file_beside_the_lossless_one(
    recording_bridge, recording_directory, tmp_path
):
    with Client(recording_bridge.url, lockstep=True) as client:
        lossless_name = request(recording_bridge.url, "record", flight=client.flight)[0]["file"]
        remote = RemoteRecording(tmp_path / "lap.mcap", lossy=True, own_bridge=False)
        remote.start(recording_bridge.url, client)
        for number in range(3):
            client.step(make_noise_image(number))
        remote.finish()
    with (
        Recording(tmp_path / "lap.mcap") as lossy,
        Recording(recording_directory / lossless_name) as lossless,
    ):
        assert (lossy.lossy, lossless.lossy) == (True, False)
        assert lossy.end_record.saved == lossless.end_record.saved == 3


def test_remote_recording_keeps_both_parts_when_the_flight_is_replaced(recording_bridge, tmp_path):
    remote = RemoteRecording(tmp_path / "lap.mcap", own_bridge=False)
    reconnecting = SimpleNamespace()
    for frame_count in 1, 2:
        with Client(recording_bridge.url, lockstep=True) as client:
            reconnecting.session = client.session
            reconnecting.flight = client.flight
            if frame_count == 1:
                remote.start(recording_bridge.url, reconnecting)
            remote.follow_flight().result()
            for number in range(frame_count):
                client.step(make_noise_image(number))
    message = remote.finish()
    for name, frame_count in ("lap.mcap", 1), ("lap-2.mcap", 2):
        with Recording(tmp_path / name) as recording:
            assert recording.end_record.saved == frame_count and name in message


def test_remote_recording_is_whole_after_a_dropped_connection(recording_bridge, tmp_path):
    remote = RemoteRecording(tmp_path / "lap.mcap", own_bridge=False)
    with Client(recording_bridge.url) as client:
        remote.start(recording_bridge.url, client)
        flight_id = client.flight
        client.step(make_noise_image(0))
        with socket.socket(fileno=os.dup(client.session.connection.fileno)) as connection:
            connection.shutdown(socket.SHUT_RDWR)
        wait_until(lambda: client.step(make_noise_image(1)).status == "ok")
        ok_count = 2 + sum(
            client.step(make_noise_image(number)).status == "ok" for number in range(5)
        )
        assert client.flight == flight_id
        remote.finish()
    with Recording(tmp_path / "lap.mcap") as recording:
        assert recording.end_record.saved >= ok_count == 7
