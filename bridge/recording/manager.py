"""Manages a bridge's recorders and their directory. Clients never choose a path."""

import asyncio
import importlib
import logging
import os
import re
import time
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prometheus_client import Gauge

from holeshot.bridge.flights.manager import FlightManager
from holeshot.bridge.flights.session import FlightSession
from holeshot.bridge.guest_access import GUEST_USER_KEY, get_file_prefix
from holeshot.bridge.json_logging import log_event
from holeshot.bridge.recording.disk_space import measure_disk_space
from holeshot.bridge.recording.recorder import Recorder
from holeshot.bridge.recording.records import SUFFIX, RaceResultRecord, TruthRecord
from holeshot.bridge.rpc import NoMatchError
from holeshot.protocol import InputError, RefusedError
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.headers import Request

DEFAULT_OUTPUT_DIRECTORY = Path("recordings")
FETCH_CHUNK_BYTES = 250 << 10  # fits in a message's header
_RECORDER_TIMEOUT_S = 15.0
_FREE_BYTES = Gauge("holeshot_recording_free_bytes", "Free space on the recordings' disk")
_RESERVE_BYTES = Gauge("holeshot_recording_reserve_bytes", "Free space at which recording stops")


@dataclass(frozen=True)
class RecordOptions:
    stop: bool = False
    lossy: bool | None = None  # None takes the running recording's, or the bridge's own
    result: RaceResultRecord | None = None


@dataclass(frozen=True)
class FetchOptions:
    file: str
    offset: int = 0


def require_new_path(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already, and is never overwritten; choose another name")


class RecordingManager:
    """`target` is a directory or a FILE.mcap. If it is given, every flight is recorded."""

    def __init__(
        self,
        flight_manager: FlightManager,
        target: Path | None,
        lossy: bool = False,
        reserve_bytes: int | None = None,
        *,
        validate_target: bool = True,  # False in later workers: the first may have created it
    ) -> None:
        self._flight_manager = flight_manager
        self._lossy = lossy
        self._reserve_bytes = reserve_bytes
        self._records_every_flight = target is not None
        self._output_file = target if target and target.suffix.lower() == SUFFIX else None
        directory = self._output_file.parent if self._output_file else target
        self.output_directory = directory or DEFAULT_OUTPUT_DIRECTORY
        self._recorders: dict[tuple[int, bool], Recorder] = {}  # the latest by flight and lossy
        self._open_recorders: set[Recorder] = set()
        flight_manager.actions |= {
            "record": self._handle_record,
            "result": self._handle_result,
            "truth": self._handle_truth,
            "finish_file": self._handle_finish_file,
        }
        flight_manager.local_actions |= {"fetch": self._handle_fetch}
        if target:
            if validate_target:
                self._require_writable(target)
            importlib.import_module(f"{__package__}.writer")  # so no flight waits for it
            flight_manager.on_flight_opened.append(self._on_flight_opened)

    def _require_writable(self, target: Path) -> None:
        if self._output_file:
            require_new_path(self._output_file)
        try:
            self.output_directory.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            cause = (
                "a file of that name exists"
                if isinstance(error, FileExistsError)
                else error.strerror
            )
            raise InputError(f"cannot record to {target}: {cause}") from None
        if not os.access(self.output_directory, os.W_OK):
            raise InputError(f"cannot record to {target}: {self.output_directory} is read-only")

    async def check_disk_space(self) -> str | None:
        """Update the gauges. Return the problem if `--record` was given and cannot be met."""
        try:
            space = await asyncio.to_thread(
                measure_disk_space, self.output_directory, self._reserve_bytes
            )
        except OSError as error:
            problem = error.strerror
        else:
            _FREE_BYTES.set(space.free_bytes)
            _RESERVE_BYTES.set(space.reserve_bytes)
            problem = space.problem
        return (
            f"the bridge cannot record: {problem}"
            if problem and self._records_every_flight
            else None
        )

    def _on_flight_opened(self, flight: FlightSession) -> None:
        self._start_recorder(flight, self._lossy)

    def _start_recorder(self, flight: FlightSession, lossy: bool) -> Recorder:
        if (recorder := self._recorders.get((flight.id, lossy))) and recorder.is_running:
            return recorder
        name_parts = re.findall(r"[A-Za-z0-9]+", f"flight{flight.id} {flight.hello.name}")
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{'-'.join(name_parts)}"[:80]
        if get_guest_user := flight.status_providers.get(GUEST_USER_KEY):
            stem = get_file_prefix(get_guest_user()) + stem
        path = self._output_file or self.output_directory / (stem + SUFFIX)
        recorder = Recorder(flight, path, lossy, self._reserve_bytes)
        flight.status_providers["recording"] = recorder.get_status
        active_flights = self._flight_manager.flights
        self._recorders = {
            key: other for key, other in self._recorders.items() if key[0] in active_flights
        }
        self._recorders[flight.id, lossy] = recorder
        self._open_recorders = {
            other for other in self._open_recorders if not other.closed.done()
        } | {recorder}
        return recorder

    async def _handle_record(self, request: Request) -> list[dict[str, Any]]:
        options = parse_dataclass(RecordOptions, request.options, "record", refuse="unknown")
        flights = self._flight_manager.select_flights(request.flight)
        if options.stop:
            recorders = [
                recorder for flight in flights for recorder in self._select_recorders(flight)
            ]
            if not recorders:
                raise NoMatchError("nothing is being recorded; start with `holeshot record`")
            if options.result:
                for flight in flights:
                    self._add_result(flight, options.result)
            for recorder in recorders:
                recorder.stop()
            await _wait_for_futures(recorder.closed for recorder in recorders)
        else:
            recorders = [
                self._start_recorder(flight, self._choose_lossy(flight, options.lossy))
                for flight in flights
            ]
            await _wait_for_futures(recorder.opened for recorder in recorders)
            if problem := next(
                (recorder.problem for recorder in recorders if recorder.problem), None
            ):
                raise RefusedError(
                    f"cannot record to {self.output_directory.absolute()}: {problem}"
                )
        return [
            recorder.get_status() | {"path": str(recorder.path.absolute())}
            for recorder in recorders
        ]

    async def _handle_result(self, request: Request) -> list[dict[str, Any]]:
        result = parse_dataclass(RaceResultRecord, request.options, "result", refuse="unknown")
        flight = self._get_named_flight(request)
        self._add_result(flight, result)
        is_recording = any(recorder.is_running for recorder in self._select_recorders(flight))
        return [{"flight": flight.id, "recording": is_recording}]

    async def _handle_truth(self, request: Request) -> list[int]:
        truth = parse_dataclass(TruthRecord, request.options, "truth", refuse="unknown")
        flight = self._get_named_flight(request)
        self._add_record(flight, truth)
        return [flight.id]

    def _get_named_flight(self, request: Request) -> FlightSession:
        if request.flight is None:
            raise RefusedError(f"{request.action} needs the number of its flight")
        return self._flight_manager.select_flights(request.flight)[0]

    def _add_result(self, flight: FlightSession, result: RaceResultRecord) -> None:
        flight.history.set_result(result)
        self._add_record(flight, result)

    def _add_record(self, flight: FlightSession, record: RaceResultRecord | TruthRecord) -> None:
        for recorder in self._select_recorders(flight):
            if recorder.is_running:
                recorder.add_record(record)

    def _select_recorders(self, flight: FlightSession) -> list[Recorder]:
        """Return the flight's running recorders, or if there are none, those that stopped."""
        recorders = [recorder for key, recorder in self._recorders.items() if key[0] == flight.id]
        return [recorder for recorder in recorders if recorder.is_running] or recorders

    def _choose_lossy(self, flight: FlightSession, requested: bool | None) -> bool:
        """An explicit choice that differs from the running recording gets a second file."""
        if requested is not None:
            return requested
        running = (
            recorder.lossy for recorder in self._select_recorders(flight) if recorder.is_running
        )
        return next(running, self._lossy)

    async def _handle_fetch(self, request: Request) -> bytes:
        options = parse_dataclass(FetchOptions, request.options, "fetch", refuse="unknown")

        if options.offset <= 0:  # the file's recorder may be in another worker
            await self._flight_manager.handle_request(
                Request("finish_file", options=request.options)
            )

        def read_chunk() -> bytes:
            with find_recording(self.output_directory, options.file).open("rb") as file:
                file.seek(max(options.offset, 0))
                return file.read(FETCH_CHUNK_BYTES)

        return await asyncio.to_thread(read_chunk)

    async def _handle_finish_file(self, request: Request) -> list[None]:
        """Wait until a stopped recorder has finished writing the file."""
        await _wait_for_futures(
            recorder.closed
            for recorder in self._open_recorders
            if recorder.path.name == request.options.get("file") and not recorder.is_running
        )
        return []

    async def close(self) -> None:
        for recorder in self._open_recorders:
            recorder.stop()
        await _wait_for_futures(recorder.closed for recorder in self._open_recorders)
        for recorder in self._open_recorders:
            if not recorder.closed.done():
                log_event(
                    "recording truncated", logging.ERROR, file=recorder.path, cause="a slow disk"
                )


def is_recording_file(path: Path) -> bool:
    """Symbolic links are excluded, because they can point outside the directory."""
    return path.suffix.lower() == SUFFIX and not path.is_symlink() and path.is_file()


def find_recording(directory: Path, name: str) -> Path:
    """Return the path of the directory entry `name`. Raises RefusedError if there is none."""
    if directory.is_dir() and name in os.listdir(directory) and is_recording_file(directory / name):
        return directory / name
    raise RefusedError(f"the bridge's recording directory has no recording named {name[:200]!r}")


async def _wait_for_futures(futures: Iterable[Future[None]]) -> None:
    if pending := [asyncio.wrap_future(future) for future in futures]:
        await asyncio.wait(pending, timeout=_RECORDER_TIMEOUT_S)
