"""Records one flight. Its observer only queues references; a thread writes them."""

import base64
import contextlib
import itertools
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from prometheus_client import Counter

from holeshot.bridge.flights.events import (
    Event,
    FlightEnded,
    FrameReceived,
    PolicyResult,
    PolicySwapped,
)
from holeshot.bridge.flights.session import FlightSession
from holeshot.bridge.json_logging import log_event
from holeshot.bridge.recording.disk_space import measure_disk_space
from holeshot.bridge.recording.records import (
    EndRecord,
    PolicyResultRecord,
    RaceResultRecord,
    StartRecord,
    SwapRecord,
    TruthRecord,
)
from holeshot.protocol import Hello, Reply

if TYPE_CHECKING:
    from holeshot.bridge.recording.writer import FlightWriter

MAX_BACKLOG_BYTES = 128 << 20  # beyond it, pixels are dropped and counted
MAX_LAG_S = 5.0  # a disk this far behind ends the recording
FLUSH_S = 0.25  # bound what SIGKILL can lose
FLUSH_FRAME_COUNT = 15
_LOCKSTEP_BACKLOG = 90  # queue items, three for each frame
_REPLY_GRACE_S = 0.002  # lets the client read a reply before the writer takes the GIL
_SYNC_S = 1.0
_NO_PIXELS = memoryview(b"")
_FAILURES = Counter("holeshot_recording_failures", "Recordings that stopped early or did not start")


def _generate_numbered_paths(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def create_recording_file(path: Path) -> tuple[Path, IO[bytes]]:
    """Create the first of NAME, NAME-2, ... that does not exist, with mode 600."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    names = _generate_numbered_paths(path)
    while True:
        with contextlib.suppress(FileExistsError):
            return (path := next(names)), open(path, "xb", opener=_open_private)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def get_delay_until_idle_s(hello: Hello, replied_s: float) -> float:
    """Return the delay until just after the next expected reply, when the GIL is free."""
    if hello.lockstep:
        return _REPLY_GRACE_S
    return min((replied_s + _REPLY_GRACE_S - time.perf_counter()) % (1 / hello.fps), 0.1)


class Recorder:
    def __init__(
        self, flight: FlightSession, path: Path, lossy: bool, reserve_bytes: int | None = None
    ) -> None:
        self.path = path
        self.lossy = lossy
        self._reserve_bytes = reserve_bytes
        self.problem: str | None = None
        self.is_running = True
        self.opened: Future[None] = Future()  # both futures complete even after an error
        self.closed: Future[None] = Future()
        self._flight = flight
        self._start_record = StartRecord(
            hello=flight.hello,
            flight=flight.id,
            budget_s=flight.budget_s,
            policy=flight.policy_name,
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            model=flight.model,
            lossy=lossy,
            in_flight=flight.statistics.frame_count > 0,
        )
        self._queue: deque[Any] = deque()
        self._frame_count = self._saved_count = self._dropped_count = 0
        self._queued_bytes = self._written_bytes = self._file_bytes = 0  # one thread sets each
        self._replied_s = 0.0
        self._behind_since_s: float | None = None
        self.opened.set_running_or_notify_cancel()
        self.closed.set_running_or_notify_cancel()
        flight.add_observer(self._on_event)
        flight.backpressure_checks.append(self._has_backlog)
        threading.Thread(target=self._run, name=f"recorder {flight.id}", daemon=True).start()

    def _on_event(self, event: Event) -> None:
        if isinstance(event, FrameReceived):
            self._on_frame(event)
        elif isinstance(event, PolicyResult):  # the event would keep dropped pixels alive
            output = event.output
            extras = (output.insight, output.scalars) if output else (None, None)
            self._queue.append((_build_result_record(event), *extras))
        elif isinstance(event, FlightEnded):
            self.is_running = False
        elif isinstance(event, PolicySwapped):
            self._queue.append(SwapRecord(event.policy, event.model))
        else:
            self._replied_s = time.perf_counter()
            self._queue.append(event)

    def _on_frame(self, received: FrameReceived) -> None:
        if self._stop_if_lagging(received.arrived_s):
            return
        self._frame_count += 1
        if self._queued_bytes - self._written_bytes < MAX_BACKLOG_BYTES:
            self._queued_bytes += len(received.payload)
            self._queue.append(received)
            return
        self._queue.append(
            FrameReceived(received.id, received.header, _NO_PIXELS, received.arrived_s)
        )
        self._dropped_count += 1
        if self._dropped_count == 1:
            self._flight.notify("the recording is dropping frames: the disk does not keep up")

    def _stop_if_lagging(self, now_s: float) -> bool:
        since_s = self._behind_since_s
        if is_lagging := since_s is not None and now_s - since_s > MAX_LAG_S:
            self._fail(f"the disk is over {MAX_LAG_S:g} s behind")
        return is_lagging

    def _has_backlog(self) -> bool:
        """A lockstep flight has no deadline, so it waits rather than lose frames."""
        self._stop_if_lagging(time.perf_counter())
        return self.is_running and (
            len(self._queue) > _LOCKSTEP_BACKLOG
            or self._queued_bytes - self._written_bytes > MAX_BACKLOG_BYTES / 2
        )

    def add_record(self, record: RaceResultRecord | TruthRecord) -> None:
        self._queue.append(record)

    def stop(self) -> None:
        """Stop observing. Queued items are still written, and then `closed` completes."""
        self._flight.remove_observer(self._on_event)
        with contextlib.suppress(ValueError):  # stopped already
            self._flight.backpressure_checks.remove(self._has_backlog)
        self.is_running = False

    def _fail(self, problem: str) -> None:
        self.stop()
        if self.problem is None:
            self.problem = problem
            _FAILURES.inc()
            log_event("recording failed", logging.ERROR, file=self.path, cause=problem)
            self._flight.notify(f"the recording stopped: {problem}; what was written is kept")

    def get_status(self) -> dict[str, Any]:
        return {
            "flight": self._flight.id,
            "file": self.path.name,
            "running": self.is_running,
            "lossy": self._start_record.lossy,
            "frames": self._frame_count,
            "saved": self._saved_count,
            "dropped": self._dropped_count,
            "bytes": self._file_bytes,
            "problem": self.problem,
        }

    def _run(self) -> None:
        self._behind_since_s = time.perf_counter()
        try:
            from holeshot.bridge.recording.writer import FlightWriter  # slow to import

            if not self._check_disk_space():
                return
            self.path, file = create_recording_file(self.path)
            with file, self._sync_periodically(file):
                writer = FlightWriter(file, self._start_record)
                log_event("recording", flight=self._flight.id, file=self.path)
                self.opened.set_result(None)
                self._write_queue(writer, file)
                writer.finish(
                    EndRecord(
                        self._frame_count, self._saved_count, self._dropped_count, self.problem
                    )
                )
                self._file_bytes = file.tell()
            log_event(
                "recording saved",
                file=self.path,
                saved=self._saved_count,
                dropped=self._dropped_count,
            )
        except Exception as error:
            self._fail(getattr(error, "strerror", None) or repr(error))
        finally:
            self._queue.clear()
            if not self.opened.done():
                self.opened.set_result(None)
            self.closed.set_result(None)

    def _write_queue(self, writer: FlightWriter, file: IO[bytes]) -> None:
        due_s = time.perf_counter() + FLUSH_S
        unflushed_count = 0
        saved_count = 0
        while self.is_running or self._queue:
            item = self._queue.popleft() if self._queue else None
            if isinstance(item, FrameReceived):
                self._behind_since_s = item.arrived_s
                writer.write_frame(item, has_pixels := item.payload is not _NO_PIXELS)
                self._written_bytes += len(item.payload)
                unflushed_count += 1
                saved_count += has_pixels
            elif isinstance(item, tuple):
                writer.write_policy_result(*item)
            elif isinstance(item, Reply):
                writer.write_reply(item)
            elif item:
                writer.write_event(item)
            else:
                self._sleep_until_idle()
            if unflushed_count > FLUSH_FRAME_COUNT or time.perf_counter() > due_s:
                writer.flush()
                self._saved_count = saved_count
                self._file_bytes = file.tell()
                due_s = time.perf_counter() + FLUSH_S
                unflushed_count = 0
                self._check_disk_space()
        writer.flush()
        self._saved_count = saved_count

    def _check_disk_space(self) -> bool:
        """Stop the recording and return False once the disk is down to its reserve."""
        if problem := measure_disk_space(self.path.parent, self._reserve_bytes).problem:
            self._fail(problem)
        return not problem

    def _sleep_until_idle(self) -> None:
        self._behind_since_s = None
        time.sleep(max(get_delay_until_idle_s(self._flight.hello, self._replied_s), 0.001))
        self._behind_since_s = time.perf_counter()

    @contextlib.contextmanager
    def _sync_periodically(self, file: IO[bytes]) -> Iterator[None]:
        """Call fsync every `_SYNC_S`, because a drone can lose power with unwritten pages."""
        done = threading.Event()
        descriptor = os.dup(file.fileno())

        def sync() -> None:
            try:
                while not done.wait(_SYNC_S):
                    os.fsync(descriptor)
            except OSError as error:
                self._fail(error.strerror or repr(error))
            finally:
                os.close(descriptor)

        threading.Thread(target=sync, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def _build_result_record(result: PolicyResult) -> PolicyResultRecord:
    record = PolicyResultRecord(
        result.frame.header, result.policy, result.instance_id, result.model, result.shadow
    )
    record.fault = result.fault
    record.stages_s = result.stages_s
    record.previous_instance_id = result.previous_instance_id
    record.airborne = result.airborne
    if result.previous_instance_id:
        record.imported_state = base64.b64encode(result.imported_state or b"").decode()
    if output := result.output:
        record.failsafe_cause = output.failsafe_cause
        record.control = output.control
        record.chunk = output.chunk or None
        record.next_gate = output.next_gate
        record.notice = output.notice
    return record
