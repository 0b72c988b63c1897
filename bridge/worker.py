"""A worker process: one event loop that owns its connections, flights and timers."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2

from holeshot.bridge import metrics
from holeshot.bridge.config import ServerConfig, create_access_policy, create_event_loop
from holeshot.bridge.execution.factory import ExecutorFactory
from holeshot.bridge.execution.file_watcher import watch_files
from holeshot.bridge.flights.manager import FlightManager
from holeshot.bridge.json_logging import configure_json_logging
from holeshot.bridge.recording.manager import RecordingManager
from holeshot.bridge.rpc import RpcPeer
from holeshot.bridge.transports import openpi
from holeshot.bridge.transports.http import HttpServer
from holeshot.bridge.transports.message_handler import HELLO_TIMEOUT_S, MovedHello, ServerContext
from holeshot.bridge.transports.tcp import TcpConnection
from holeshot.bridge.transports.websocket import WebSocketConnection
from holeshot.bridge.web_ui.routes import WebUi
from holeshot.bridge.worker_pool import HEARTBEAT_INTERVAL_S
from holeshot.policies.registry import PolicySpec, Registry
from holeshot.protocol.headers import Request

_SWITCH_INTERVAL_S = 0.0005  # the longest that a loading or recording thread holds the GIL


class Worker:
    """The supervisor calls `start` first, and `stop` last."""

    def __init__(self, connection: socket.socket) -> None:
        self.disconnected = asyncio.Event()
        self._exit_stack = contextlib.AsyncExitStack()
        handlers: dict[str, Callable[..., Any]] = {
            "start": self._start,
            "stop": self._exit_stack.aclose,
            "accept_connection": self._accept_connection,
            "adopt_connection": self._adopt_connection,
            "enable_datagrams": self._enable_datagrams,
            "run_action": self._run_action,
            "add_policy": self._add_policy,
            "list_flights": self._list_flights,
            "collect_metrics": self._collect_metrics,
        }
        self._supervisor = RpcPeer(connection, os.getppid(), handlers, self.disconnected.set)

    async def _start(
        self, config: ServerConfig, index: int, bridge_id: str, token: str | None, is_first: bool
    ) -> None:
        stack = self._exit_stack  # unwinds from the bottom up
        stack.enter_context(configure_json_logging(config.log_level))
        _select_device(config.device)
        factory = ExecutorFactory(
            Registry(config.policies, config.policy_directory),
            self._supervisor,
            config.policy_memory_mb,
        )
        manager = FlightManager(factory, self._supervisor, config.budget_s, index, bridge_id)
        self._context = ServerContext(manager, replace(create_access_policy(config), token=token))
        self._http_server = HttpServer(self._context)
        openpi.register_route(self._http_server, manager)
        recordings = RecordingManager(
            manager, config.record, config.lossy, config.reserve_bytes, validate_target=is_first
        )
        self._http_server.health_checks.append(recordings.check_disk_space)
        stack.push_async_callback(recordings.close)
        stack.push_async_callback(WebUi(manager, self._http_server, recordings, config.state).close)
        stack.callback(manager.close_all_flights)
        factory.preload()
        if config.watch:
            stack.callback(asyncio.create_task(watch_files(manager)).cancel)
        stack.callback(asyncio.create_task(self._send_heartbeats()).cancel)
        gc.collect()
        gc.freeze()  # later collections skip the libraries, and so take well under a frame

    async def _send_heartbeats(self) -> None:
        while True:
            self._context.manager.send_heartbeat()
            await asyncio.sleep(HEARTBEAT_INTERVAL_S)

    async def _accept_connection(self, connection: socket.socket, is_http: bool) -> None:
        tls = self._context.access.tls
        with contextlib.suppress(OSError):  # the TLS handshake failed, or the client has gone
            await asyncio.get_running_loop().connect_accepted_socket(
                self._http_server.create_connection
                if is_http
                else lambda: TcpConnection(self._context),
                connection,
                ssl=tls,
                ssl_handshake_timeout=HELLO_TIMEOUT_S if tls else None,
            )

    async def _adopt_connection(self, connection: socket.socket, moved: MovedHello) -> None:
        connection_type = WebSocketConnection if moved.is_websocket else TcpConnection
        with contextlib.suppress(OSError):
            _, protocol = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection_type(self._context, moved.caller), connection
            )
            protocol.handler.continue_hello(moved)

    def _enable_datagrams(self, udp_socket: socket.socket) -> None:
        from holeshot.bridge.transports.datagram import DatagramEndpoint  # needs Linux

        self._context.datagrams = DatagramEndpoint(udp_socket, self._context.manager.worker_index)

    async def _run_action(self, request: Request) -> Any:
        return await self._context.manager.actions[request.action](request)

    def _add_policy(self, spec: PolicySpec) -> None:
        self._context.manager.registry.specs[spec.name] = spec

    def _list_flights(self) -> list[dict[str, Any]]:
        manager = self._context.manager
        return [
            flight.get_summary() | {"worker": manager.worker_index}
            for flight in manager.flights.values()
        ]

    async def _collect_metrics(self) -> list[metrics.MetricFamily]:
        await self._http_server.run_health_checks()  # they update their gauges
        return metrics.collect_families()


def _select_device(device: str) -> None:
    if device != "cpu":
        from holeshot.policies.inference.onnx_model import find_provider

        find_provider(device)


def run_worker(connection: socket.socket) -> None:
    async def serve() -> None:
        await Worker(connection).disconnected.wait()
        os._exit(0)  # the supervisor has ended; a loading thread must not keep this process alive

    # A service manager signals every process; the supervisor then stops this one in order.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    cv2.setNumThreads(1)
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    asyncio.run(serve(), loop_factory=create_event_loop)
