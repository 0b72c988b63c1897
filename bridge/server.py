"""Starts and stops a bridge: the listening sockets, and the supervisor that they feed."""

import asyncio
import contextlib
import errno
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from urllib.parse import urlencode

from holeshot.bridge.auth import AccessPolicy
from holeshot.bridge.config import ServerConfig, create_access_policy, create_event_loop
from holeshot.bridge.descriptors import raise_descriptor_limit
from holeshot.bridge.json_logging import log_event
from holeshot.bridge.launcher import BridgeUrls
from holeshot.bridge.supervisor import Supervisor
from holeshot.protocol import InputError

_DEVICE_VARIABLE = "HOLESHOT_DEVICE"  # read by the model loaders, in every process of the bridge
_BACKLOG = 256
_ACCEPT_RETRY_S = 0.1


def run_bridge(config: ServerConfig, announce: Callable[[BridgeUrls], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. `announce` is called once the bridge is ready."""
    access = create_access_policy(config)
    if config.device != "cpu":
        os.environ[_DEVICE_VARIABLE] = config.device
    raise_descriptor_limit()
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_serve(config, access, announce), loop_factory=create_event_loop)


async def _serve(
    config: ServerConfig, access: AccessPolicy, announce: Callable[[BridgeUrls], None]
) -> None:
    _cancel_on_stop_signal(config.stop_with_stdin)
    supervisor = Supervisor(config, access.token)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(supervisor.stop)
        await supervisor.start()
        stack.callback(log_event, "stopping")
        tcp_listeners = _listen(stack, config.host, config.port, "--port")
        http_listeners = _listen(stack, config.host, config.http_port, "--http-port")
        port = tcp_listeners[0].getsockname()[1]
        http_port = http_listeners[0].getsockname()[1]
        log_event(
            "listening", host=config.host, port=port, http_port=http_port, tls=config.uses_tls
        )
        udp_sockets = _listen_for_datagrams(stack, tcp_listeners[0], config)
        await supervisor.enable_datagrams(udp_sockets)
        announce(_build_urls(config.host, port, http_port, access, has_udp=bool(udp_sockets)))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervisor.run())
            for listener in tcp_listeners + http_listeners:
                tasks.create_task(_accept(listener, supervisor, listener in http_listeners))


def _listen(
    stack: contextlib.AsyncExitStack, host: str, port: int, option: str
) -> list[socket.socket]:
    """Listen on every address of `host`, such as both of localhost's, on one port."""
    listeners: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        for family, address in sorted({(each[0], each[4]) for each in found}):
            try:
                listener = socket.create_server(
                    (address[0], port, *address[2:]), family=family, backlog=_BACKLOG
                )
            except OSError as error:
                if listeners and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue  # IPv6 is disabled
                raise
            listeners.append(stack.enter_context(listener))
            listener.setblocking(False)
            port = listener.getsockname()[1]
    except OSError as error:
        cause = (
            error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        )
        raise InputError(
            f"cannot listen on {host} port {port} ({cause}); if another bridge has it, choose "
            f"another {option}"
        ) from None
    return listeners


def _listen_for_datagrams(
    stack: contextlib.AsyncExitStack, listener: socket.socket, config: ServerConfig
) -> list[socket.socket]:
    """Return a UDP socket for each worker on the TLS port, or none if `udp://` is unavailable."""
    if not config.uses_tls:  # the keys need an encrypted connection
        return []
    try:
        from holeshot.bridge.transports.datagram import open_datagram_sockets

        sockets = open_datagram_sockets(listener.family, listener.getsockname(), config.max_workers)
    except (ImportError, OSError) as error:
        log_event("udp:// is unavailable", logging.WARNING, cause=str(error))
        return []
    return [stack.enter_context(udp_socket) for udp_socket in sockets]


async def _accept(listener: socket.socket, supervisor: Supervisor, is_http: bool) -> None:
    loop = asyncio.get_running_loop()
    while True:
        try:
            connection, _ = await loop.sock_accept(listener)
        except OSError as error:
            log_event("accept failed", logging.ERROR, cause=error.strerror)
            await asyncio.sleep(_ACCEPT_RETRY_S)
        else:
            await supervisor.assign_connection(connection, is_http)


def _cancel_on_stop_signal(with_stdin: bool) -> None:
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    assert task

    def stop(*_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: task.cancelling() or task.cancel())

    def stop_at_end_of_stdin() -> None:
        while os.read(0, 1024):
            pass
        stop()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, stop)
    if with_stdin:
        threading.Thread(target=stop_at_end_of_stdin, daemon=True).start()


def _build_urls(
    host: str, port: int, http_port: int, access: AccessPolicy, *, has_udp: bool
) -> BridgeUrls:
    if host in ("0.0.0.0", "::", ""):
        from holeshot.bridge.credentials import list_own_addresses

        host = "::1" if host == "::" else list_own_addresses()[0]
    host = f"[{host}]" if ":" in host else host
    if not access.tls:
        return BridgeUrls(
            f"tcp://{host}:{port}", f"ws://{host}:{http_port}", f"http://{host}:{http_port}/"
        )
    token = urlencode({"token": access.token})
    query = f"?{token}&fingerprint={access.fingerprint}"
    return BridgeUrls(
        f"tls://{host}:{port}{query}",
        f"wss://{host}:{http_port}{query}",
        f"https://{host}:{http_port}/?{token}",
        udp_url=f"udp://{host}:{port}{query}" if has_udp else None,
    )
