"""The web UI's routes: its HTML, and a WebSocket for requests and responses."""

import asyncio
import base64
import contextlib
import json
import struct
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request as HttpRequest
from websockets.http11 import Response

from holeshot.bridge.flights.manager import FlightManager
from holeshot.bridge.recording.manager import RecordingManager, find_recording, is_recording_file
from holeshot.bridge.transports.http import HttpServer, create_response
from holeshot.bridge.web_ui.drafts import DraftStore
from holeshot.bridge.web_ui.html_bundle import build_html
from holeshot.bridge.web_ui.job_process import JobProcess
from holeshot.bridge.web_ui.live_flights import LIST_ACTION, POLL_ACTION, LiveFlights
from holeshot.bridge.web_ui.serializers import pack_message
from holeshot.protocol import HoleshotError, InputError, RefusedError
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.headers import Request
from holeshot.protocol.units import require_finite

SOCKET_PATH = "/page"
MAX_REQUEST_CHARS = 1 << 18
MAX_LISTED_RECORDINGS = 500
_MAX_PENDING_REQUESTS = 16  # per viewer; beyond this its socket is not read
_POLL_PERIOD_S = 1 / 30
_BRIDGE_ACTIONS = ("swap", "shadow", "record", "load")


@dataclass(frozen=True)
class UiRequest:
    id: int
    method: str
    flight: int | None = None
    policy: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    cursor: dict[str, Any] = field(default_factory=dict)
    name: str = ""  # of a recording, track or draft; or a flight's key
    text: str = ""
    time: float = 0.0
    frames: int = 0
    draft: dict[str, Any] = field(default_factory=dict)
    gate: int = -1

    def __post_init__(self) -> None:
        require_finite("time", self.time)
        if not all(type(count) is int for count in self.cursor.values()):
            raise InputError("cursor must hold integers")

    @property
    def bridge_id(self) -> str | None:
        """From a flight's key. A restarted bridge reuses flight numbers, but has a new identity."""
        return self.name.partition("-")[0] or None


class WebUi:
    def __init__(
        self,
        flight_manager: FlightManager,
        http_server: HttpServer,
        recording_manager: RecordingManager,
        state_directory: Path,
    ) -> None:
        self._flight_manager = flight_manager
        self._recording_directory = recording_manager.output_directory
        self._live_flights = LiveFlights(flight_manager)
        self._drafts = DraftStore(state_directory / "drafts")
        self._jobs = JobProcess()
        run_job = self._jobs.run_job
        self._handlers: dict[str, Callable[[UiRequest], Awaitable[bytes]]] = {
            **dict.fromkeys(_BRIDGE_ACTIONS, self._run_bridge_action),
            "upload": self._upload_chunk,
            "flights": self._list_flights,
            "poll": self._poll_flight,
            "recordings": lambda _: asyncio.to_thread(self._list_recordings),
            "timeline": lambda request: self._run_playback_job("get_timeline", request.name),
            "frame_info": lambda request: self._run_playback_job(
                "get_frame", request.name, request.time, request.frames
            ),
            "track_names": lambda _: run_job("editor:list_tracks"),
            "builtin_track": lambda request: run_job("editor:load_builtin_track", request.name),
            "parse_track": lambda request: run_job(
                "editor:parse_track_file", request.name, request.text
            ),
            "validate": lambda request: run_job("editor:validate_draft", request.draft),
            "preview": lambda request: run_job(
                "editor:render_preview", request.draft, request.gate
            ),
            "drafts": self._list_drafts,
            "load_draft": self._load_draft,
            "store_draft": self._store_draft,
        }
        http_server.page_routes["/"] = self._serve_html
        http_server.websocket_routes[SOCKET_PATH] = self._serve_socket

    async def close(self) -> None:
        await self._live_flights.wait_for_viewers()
        self._jobs.close()

    async def _serve_html(self, request: HttpRequest) -> Response:
        html, policy = await asyncio.to_thread(build_html)
        response = create_response(html, "text/html; charset=utf-8")
        response.headers["Content-Security-Policy"] = policy
        return response

    async def _serve_socket(self, connection: ServerConnection) -> None:
        slots = asyncio.Semaphore(_MAX_PENDING_REQUESTS)
        poll_lock = asyncio.Lock()
        tasks = set()
        async for text in connection:
            try:
                request = _parse_request(text)
            except InputError as error:
                await connection.close(1008, ascii(str(error))[:120])
                return
            await slots.acquire()
            task = asyncio.create_task(self._send_response(connection, request, poll_lock))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            task.add_done_callback(lambda _: slots.release())

    async def _send_response(
        self, connection: ServerConnection, request: UiRequest, poll_lock: asyncio.Lock
    ) -> None:
        try:
            if request.method not in self._handlers:
                raise InputError(f"there is no method {request.method[:40]!r}")
            if request.method == "poll":  # limits each viewer's poll rate
                await poll_lock.acquire()
                asyncio.get_running_loop().call_later(_POLL_PERIOD_S, poll_lock.release)
            response = await self._handlers[request.method](request)
        except Exception as error:
            cause = str(error) if isinstance(error, HoleshotError | OSError) else repr(error)
            response = pack_message({"error": cause})
        with contextlib.suppress(ConnectionClosed):
            await connection.send(struct.pack("<I", request.id & 0xFFFFFFFF) + response)

    async def _run_bridge_action(self, request: UiRequest) -> bytes:
        action = Request(
            request.method, request.flight, request.policy, request.options, request.bridge_id
        )
        return pack_message({"result": await self._flight_manager.handle_request(action)})

    async def _upload_chunk(self, request: UiRequest) -> bytes:
        options = request.options | {"data": base64.b64decode(request.text)}
        return await self._run_bridge_action(replace(request, options=options))

    async def _list_flights(self, request: UiRequest) -> bytes:
        manager = self._flight_manager
        flights = await manager.handle_request(Request(LIST_ACTION))
        flights.sort(key=lambda flight: flight["opened_s"])
        for flight in flights:
            flight["key"] = f"{manager.bridge_id}-{flight['flight']}"
        return pack_message({"flights": flights, "policies": list(manager.registry.list_specs())})

    async def _poll_flight(self, request: UiRequest) -> bytes:
        manager = self._flight_manager
        options = {"flight": request.flight, "cursor": request.cursor}
        if request.bridge_id not in (None, manager.bridge_id):
            return pack_message({"is_complete": True})
        try:
            updates = await manager.handle_request(
                Request(POLL_ACTION, request.flight, options=options)
            )
        except RefusedError:  # only a flight in the air can be routed to its worker
            updates = await manager.handle_request(Request(POLL_ACTION, options=options))
        return updates[0] if updates else pack_message({"is_complete": True})

    def _list_recordings(self) -> bytes:
        directory = self._recording_directory
        files: list[dict[str, Any]] = []
        for path in filter(is_recording_file, directory.iterdir() if directory.is_dir() else ()):
            with contextlib.suppress(OSError):  # deleted meanwhile
                stat = path.stat()
                files.append({"name": path.name, "bytes": stat.st_size, "modified": stat.st_mtime})
        files.sort(key=lambda file: file["modified"], reverse=True)
        return pack_message(
            {"directory": str(directory.absolute()), "files": files[:MAX_LISTED_RECORDINGS]}
        )

    async def _run_playback_job(self, function: str, name: str, *arguments: object) -> bytes:
        path = await asyncio.to_thread(find_recording, self._recording_directory, name)
        return await self._jobs.run_job(f"playback:{function}", path, *arguments)

    async def _list_drafts(self, request: UiRequest) -> bytes:
        return pack_message({"drafts": await asyncio.to_thread(self._drafts.list_drafts)})

    async def _load_draft(self, request: UiRequest) -> bytes:
        return pack_message(
            {"draft": await asyncio.to_thread(self._drafts.load_draft, request.name)}
        )

    async def _store_draft(self, request: UiRequest) -> bytes:
        stored_id = await asyncio.to_thread(self._drafts.store_draft, request.draft, request.name)
        drafts = await asyncio.to_thread(self._drafts.list_drafts)
        return pack_message({"stored_id": stored_id, "drafts": drafts})


def _parse_request(text: str | bytes) -> UiRequest:
    if len(text) > MAX_REQUEST_CHARS:
        raise InputError(f"a request has at most {MAX_REQUEST_CHARS} characters")
    try:
        return parse_dataclass(UiRequest, json.loads(text), "a request")
    except (ValueError, RecursionError) as error:
        raise InputError(str(error)) from None
