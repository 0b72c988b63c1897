"""The HTTP port: health, metrics, pages and WebSockets, behind one check of token and origin."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from urllib.parse import parse_qs

from prometheus_client import CONTENT_TYPE_LATEST
from websockets.asyncio.server import ServerConnection
from websockets.datastructures import Headers, MultipleValuesError
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from holeshot.bridge.auth import GUEST_TOKEN_HINT, Caller
from holeshot.bridge.descriptors import check_descriptors
from holeshot.bridge.json_logging import log_event
from holeshot.bridge.transports.message_handler import HELLO_TIMEOUT_S, ServerContext
from holeshot.bridge.transports.tcp import MAX_CONNECTIONS, set_socket_options
from holeshot.bridge.transports.websocket import WebSocketConnection
from holeshot.protocol import HoleshotError, RefusedError
from holeshot.protocol.framing import MAX_MESSAGE_BYTES
from holeshot.protocol.headers import WEBSOCKET_PATH

PageHandler = Callable[[Request], Awaitable[Response]]
WebSocketHandler = Callable[[ServerConnection], Awaitable[None]]
HealthCheck = Callable[[], Awaitable[str | None]]  # returns the problem, if there is one
_GUEST_WEBSOCKET_PATHS = (WEBSOCKET_PATH, "/")  # flights, on our wire and on openpi's


def create_response(
    body: bytes | str,
    content_type: str = "text/plain; charset=utf-8",
    status: HTTPStatus = HTTPStatus.OK,
) -> Response:
    data = body.encode() if isinstance(body, str) else body
    headers = {
        "Content-Type": content_type,
        "Content-Length": str(len(data)),
        "Connection": "close",
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",  # the page's address may hold the token
        "X-Content-Type-Options": "nosniff",
        "X-Frame-Options": "DENY",
    }
    return Response(status.value, status.phrase, Headers(headers), data)


def parse_query(request: Request) -> dict[str, str]:
    return {key: values[0] for key, values in parse_qs(request.path.partition("?")[2]).items()}


def _get_path(request: Request | None) -> str:
    return request.path.partition("?")[0] if request else ""


class HttpServer:
    """Add a handler to `page_routes` (plain GET) or `websocket_routes`, by its exact path.

    The supervisor accepts the sockets, so this class also stands in for the `websockets` Server,
    whose connections use `handler`, `handler_tasks` and `is_serving`.
    """

    def __init__(self, context: ServerContext) -> None:
        self.page_routes: dict[str, PageHandler] = {"/metrics": self._get_metrics}
        self.websocket_routes: dict[str, WebSocketHandler] = {WEBSOCKET_PATH: self._serve_flight}
        self.health_checks: list[HealthCheck] = []
        self.handler_tasks: set[asyncio.Task[None]] = set()
        self._context = context
        self._callers = weakref.WeakKeyDictionary[ServerConnection, Caller]()
        self._websocket_count = 0

    def create_connection(self) -> ServerConnection:
        return ServerConnection(
            ServerProtocol(max_size=MAX_MESSAGE_BYTES),
            self,  # type: ignore[arg-type]
            ping_interval=None,  # a paused client answers no ping; TCP detects a dead one
            close_timeout=1,
            max_queue=2,
        )

    def is_serving(self) -> bool:
        return True

    async def handler(self, connection: ServerConnection) -> None:
        try:
            async with asyncio.timeout(HELLO_TIMEOUT_S):
                await connection.handshake(self._route_request, server_header=None)
            if connection.state is State.OPEN:
                await self._serve_websocket(connection)
        except ConnectionClosed, TimeoutError:
            pass
        except Exception as error:
            log_event("request failed", logging.ERROR, cause=repr(error))
        finally:
            connection.transport.abort()
            self.handler_tasks.discard(asyncio.current_task())

    async def _serve_websocket(self, connection: ServerConnection) -> None:
        set_socket_options(connection.transport.get_extra_info("socket"))
        self._websocket_count += 1
        try:
            async with connection:
                with contextlib.suppress(ConnectionClosed):
                    await self.websocket_routes[_get_path(connection.request)](connection)
        finally:
            self._websocket_count -= 1

    async def _route_request(
        self, connection: ServerConnection, request: Request
    ) -> Response | None:
        """Return the response, or None to accept a WebSocket."""
        path = _get_path(request)
        if path == "/healthz":
            return await self._get_health()
        access = self._context.access
        headers = request.headers
        is_websocket = "Upgrade" in headers and path in self.websocket_routes
        error_status = HTTPStatus.FORBIDDEN
        try:
            access.check_origin(headers.get("Host", ""), headers.get("Origin"))
            error_status = HTTPStatus.UNAUTHORIZED
            header_token = headers.get("Authorization", "").partition(" ")[2]  # Bearer or Api-Key
            token = header_token or parse_query(request).get("token")
            caller = await access.authenticate(connection.transport, token)
            if caller.is_guest and not (is_websocket and path in _GUEST_WEBSOCKET_PATHS):
                raise RefusedError(f"this needs the token: {GUEST_TOKEN_HINT}")
            if is_websocket:
                error_status = HTTPStatus.SERVICE_UNAVAILABLE
                self._prepare_websocket(connection, path, caller)
                return None
            error_status = HTTPStatus.BAD_REQUEST
            if path in self.page_routes:
                return await self.page_routes[path](request)
        except (HoleshotError, MultipleValuesError) as error:
            return create_response(f"{error}\n", status=error_status)
        message = f"there is no such path; flights go to {WEBSOCKET_PATH}\n"
        return create_response(message, status=HTTPStatus.NOT_FOUND)

    def _prepare_websocket(self, connection: ServerConnection, path: str, caller: Caller) -> None:
        if self._websocket_count >= MAX_CONNECTIONS:
            raise RefusedError(f"the bridge is full: it takes {MAX_CONNECTIONS} connections")
        self._callers[connection] = caller
        if path == WEBSOCKET_PATH:  # the library must not read the first message
            connection.transport.pause_reading()

    async def run_health_checks(self) -> str | None:
        problems = [await check() for check in self.health_checks]
        return "; ".join(filter(None, problems)) or None

    async def _get_health(self) -> Response:
        problem = (
            check_descriptors()
            or await self._context.manager.supervisor.call("check_health")
            or await self.run_health_checks()
        )
        if problem:
            return create_response(f"{problem}\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
        return create_response("OK\n")

    async def _get_metrics(self, request: Request) -> Response:
        text = await self._context.manager.supervisor.call("collect_metrics")
        return create_response(text, CONTENT_TYPE_LATEST)

    async def _serve_flight(self, connection: ServerConnection) -> None:
        flight_connection = WebSocketConnection(self._context, self._callers[connection])
        flight_connection.take_transport(connection.transport)
        await connection.wait_closed()
