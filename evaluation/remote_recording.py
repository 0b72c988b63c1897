"""`--record FILE` for commands: record on the command's own bridge, or download from another."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from holeshot.bridge.recording.manager import require_new_path
from holeshot.bridge.recording.recorder import create_recording_file
from holeshot.bridge.recording.records import SUFFIX
from holeshot.clients import Client, request
from holeshot.protocol import HoleshotError, InputError, LinkError, RefusedError
from holeshot.protocol.messages import RESUME_TIMEOUT_S

FlightKey = tuple[str, int]  # the bridge's identity and the flight's number


class RemoteRecording:
    """The first flight goes to `path`, later ones to NAME-2.mcap and so on."""

    def __init__(self, path: Path, lossy: bool = False, own_bridge: bool = True) -> None:
        if path.suffix.lower() != SUFFIX:
            raise InputError(f"--record {path}: name a file that ends in {SUFFIX}")
        require_new_path(path)
        self._path = path
        self._lossy = lossy
        self._is_own_bridge = own_bridge
        self.serve_arguments = [f"--record={path}", *["--lossy"] * lossy]
        self._parts: dict[FlightKey, Future[str]] = {}  # each flight of this run, to its file name
        self._executor = ThreadPoolExecutor(1, "remote recording")

    def start(self, url: str, client: Client) -> None:
        """Start recording a run, before its first frame. Returns once the file is open."""
        self._url = url
        self._client = client
        self._parts = {}
        self.follow_flight().result()

    def follow_flight(self) -> Future[str]:
        """Record the client's flight too if a reconnect has replaced it. This never blocks."""
        key = self._client.session.bridge, self._client.flight
        if key not in self._parts:
            self._parts[key] = self._executor.submit(self._start_part, key)
        return self._parts[key]

    def _start_part(self, key: FlightKey) -> str:
        return self._request_recording(key, lossy=self._lossy)[0]["file"]

    def _request_recording(self, key: FlightKey, **options: Any) -> list[dict[str, Any]]:
        return _request_with_retries(self._url, "record", bridge=key[0], flight=key[1], **options)

    def finish(self) -> str:
        """Stop after the last reply and copy every part. Returns the message for the user."""
        self.follow_flight()
        lines = []
        for key, part in self._parts.items():
            try:
                lines.append(self._finish_part(key, part.result()))
            except (HoleshotError, OSError) as error:
                lines.append(f"The recording may be incomplete: {error}")
        return "\n".join(lines)

    def _finish_part(self, key: FlightKey, name: str) -> str:
        try:
            stopped = self._request_recording(key, stop=True)
        except RefusedError:  # the flight has ended, which closed its file
            stopped = []
        path = (
            self._path.with_name(name) if self._is_own_bridge else self._download(self._url, name)
        )
        for summary in stopped:
            if summary["file"] == name:
                return describe_recording(summary | {"path": path})
        return f"Recorded in {path} until the connection was lost."

    def _download(self, url: str, name: str) -> Path:
        chunk = _request_with_retries(url, "fetch", file=name)
        path, file = create_recording_file(self._path)
        with file:
            while chunk:
                file.write(chunk)
                chunk = _request_with_retries(url, "fetch", file=name, offset=file.tell())
        return path


def _request_with_retries(url: str, action: str, **options: Any) -> Any:
    """Repeat an idempotent request through an outage as long as a flight can survive."""
    deadline_s = time.monotonic() + RESUME_TIMEOUT_S
    while True:
        try:
            return request(url, action, **options)
        except LinkError:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(0.2)


def describe_recording(recording: dict[str, Any]) -> str:
    dropped = f", dropped {recording['dropped']}" if recording["dropped"] else ""
    problem = f" It stopped early: {recording['problem']}." if recording["problem"] else ""
    size = f"{recording['bytes'] / 1e6:.1f} MB"
    return (
        f"Recorded {recording['saved']} frames{dropped} in {recording['path']} ({size}).{problem}"
    )
