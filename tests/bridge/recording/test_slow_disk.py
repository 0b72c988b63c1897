"""An in-process flight, recorded to a file whose writes block until released."""

import asyncio
import io
import threading
import time
from types import SimpleNamespace

import pytest

from holeshot.bridge.recording import recorder
from holeshot.bridge.recording.reader import Recording
from holeshot.protocol import Hello
from holeshot.protocol.headers import FrameHeader
from tests.bridge.recording.flights import make_noise_image, run_replay
from tests.support.flight_manager import create_flight_manager


@pytest.fixture
async def harness(tmp_path, monkeypatch):
    disk_ready = threading.Event()
    loop = asyncio.get_running_loop()
    replies = asyncio.Queue()
    notices = []

    class StallingFile(io.FileIO):
        def write(self, data):
            disk_ready.wait()
            return super().write(data)

    async def step(number, arrived_s=None):
        payload = make_noise_image(number).reshape(-1).data
        flight.receive(FrameHeader(number, 16, 12), payload, arrived_s or time.perf_counter(), 0)
        return (await replies.get()).status

    monkeypatch.setattr(
        recorder,
        "create_recording_file",
        lambda path: (path, io.BufferedWriter(StallingFile(path, "x"))),
    )
    flight_manager = create_flight_manager(30.0)
    peer = SimpleNamespace(
        send_reply=lambda reply: loop.call_soon_threadsafe(replies.put_nowait, reply),
        send_notice=notices.append,
    )
    flight = await flight_manager.open_flight(1, Hello(), peer)
    flight_recorder = recorder.Recorder(flight, tmp_path / "slow.mcap", lossy=False)

    async def finish():
        flight_manager.close_flight(flight)
        disk_ready.set()
        await asyncio.wrap_future(flight_recorder.closed)
        return flight_recorder.path

    yield SimpleNamespace(step=step, notices=notices, finish=finish, resume_disk=disk_ready.set)
    await finish()


async def test_saved_and_dropped_counts_sum_to_frames_sent(harness, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BACKLOG_BYTES", 10 * 16 * 12 * 3)
    monkeypatch.setattr(recorder, "MAX_LAG_S", 1000)
    assert {await harness.step(number) for number in range(30)} == {"ok"}
    assert harness.notices == ["the recording is dropping frames: the disk does not keep up"]
    with Recording(path := await harness.finish()) as recording:
        end_record = recording.end_record
        steps = list(recording.steps())
        assert (end_record.frames, end_record.saved, end_record.dropped) == (30, 10, 20)
        assert [step.saved for step in steps] == [True] * 10 + [False] * 20
        assert all(step.reply for step in steps)
    summary = run_replay(path)
    assert (summary["frames"], summary["lost"]) == (10, 20)
    assert "20 of 30 frames were dropped" in summary["warnings"][0]


async def test_disk_lag_over_limit_stops_recording(harness, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_LAG_S", 1000)
    for number in range(5):
        await harness.step(number)
    assert await harness.step(5, time.perf_counter() + 1001) == await harness.step(6) == "ok"
    assert len(harness.notices) == 1 and "the recording stopped" in harness.notices[0]
    with Recording(await harness.finish()) as recording:
        assert recording.end_record.saved == 5 and "s behind" in recording.problems[0]
