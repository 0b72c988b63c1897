"""Remote procedure calls between the supervisor and a worker. Arguments may include sockets."""

import asyncio
import inspect
import itertools
import logging
import os
import socket
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from holeshot.bridge.channel import AsyncChannel
from holeshot.bridge.json_logging import log_event
from holeshot.protocol import HoleshotError, InputError, PolicyError, RefusedError
from holeshot.protocol.codec import to_builtins

_SOCKET_EXTENSION = 1


class NoMatchError(RefusedError):
    """A request found nothing to act on. It succeeds overall if another worker did."""


class PeerLostError(RefusedError):
    """The other process ended before it responded."""


def describe_missing_flight(flight_id: int | None) -> str:
    subject = "no flight" if flight_id is None else f"no flight {flight_id}"
    return f"{subject} is in the air; `holeshot status` lists them"


_ERROR_TYPES = {
    each.__name__: each for each in (InputError, PolicyError, NoMatchError, PeerLostError)
}


class _Call(msgspec.Struct, tag=True, array_like=True):
    id: int  # 0 expects no response
    method: str
    arguments: msgspec.Raw


class _Response(msgspec.Struct, tag=True, array_like=True):
    id: int
    value: msgspec.Raw
    error_type: str | None = None  # `value` is then the message


class RpcPeer:
    """Serves `handlers`, whose arguments are converted to their annotations, and calls the peer.

    Sending a socket moves it: it is closed in this process.
    """

    def __init__(
        self,
        connection: socket.socket,
        peer_pid: int,
        handlers: Mapping[str, Callable[..., Any]],
        on_close: Callable[[], None],
    ) -> None:
        self._peer_pid = peer_pid
        self._handlers = handlers
        self._on_close = on_close
        self._channel = AsyncChannel(connection, _Call | _Response, self._on_message, self.close)
        self._decode = msgspec.msgpack.Decoder(ext_hook=self._receive_socket).decode
        self._call_ids = itertools.count(1)
        self._pending_calls: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._argument_types: dict[str, Any] = {}
        self.is_closed = False

    async def call(self, method: str, *arguments: object) -> Any:
        """Return the peer's result as built-in types. Raises the HoleshotError that it raised."""
        if self.is_closed:
            raise PeerLostError("a process of the bridge has ended; try again")
        call_id = next(self._call_ids)
        encoded, descriptors = self._encode(arguments)
        self._channel.send(_Call(call_id, method, encoded), descriptors)
        future = self._pending_calls[call_id] = asyncio.get_running_loop().create_future()
        return await future

    def notify(self, method: str, *arguments: object) -> None:
        """Call `method` without waiting for it."""
        encoded, descriptors = self._encode(arguments)
        self._channel.send(_Call(0, method, encoded), descriptors)

    def _encode(self, value: object) -> tuple[msgspec.Raw, list[int]]:
        descriptors = []

        def encode_other(item: object) -> object:
            if isinstance(item, socket.socket):
                if sys.platform == "win32":
                    with item:
                        return msgspec.msgpack.Ext(_SOCKET_EXTENSION, item.share(self._peer_pid))
                descriptors.append(item.detach())
                return msgspec.msgpack.Ext(_SOCKET_EXTENSION, b"")
            return os.fspath(item) if isinstance(item, Path) else to_builtins(item)

        return msgspec.Raw(msgspec.msgpack.encode(value, enc_hook=encode_other)), descriptors

    def _receive_socket(self, code: int, data: memoryview) -> socket.socket:
        if sys.platform == "win32":
            return socket.fromshare(bytes(data))
        if not self._channel.descriptors:  # the kernel drops a descriptor that it cannot deliver
            raise RefusedError("the bridge has run out of file descriptors")
        return socket.socket(fileno=self._channel.descriptors.popleft())

    def _on_message(self, message: _Call | _Response) -> None:
        if isinstance(message, _Call):
            # An eager start keeps calls, and the descriptors that they carry, in order.
            loop = asyncio.get_running_loop()
            task = asyncio.Task(self._serve(message), loop=loop, eager_start=True)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return
        future = self._pending_calls.pop(message.id)
        try:
            value = self._decode(message.value)
            if message.error_type:
                raise _ERROR_TYPES.get(message.error_type, RefusedError)(value)
        except HoleshotError as error:
            if not future.done():
                future.set_exception(error)
        else:
            if not future.done():
                future.set_result(value)

    async def _serve(self, call: _Call) -> None:
        error_type = None
        try:
            result = self._handlers[call.method](*self._decode_arguments(call))
            encoded, descriptors = self._encode(
                await result if inspect.isawaitable(result) else result
            )
        except Exception as error:
            is_expected = isinstance(error, HoleshotError | OSError)
            if not is_expected or not call.id:
                log_event("call failed", logging.ERROR, method=call.method, cause=repr(error))
            error_type = type(error).__name__
            encoded, descriptors = self._encode(str(error) if is_expected else repr(error))
        if call.id:
            self._channel.send(_Response(call.id, encoded, error_type), descriptors)

    def _decode_arguments(self, call: _Call) -> list[Any]:
        if call.method not in self._argument_types:
            parameters = inspect.signature(self._handlers[call.method]).parameters.values()
            self._argument_types[call.method] = [each.annotation for each in parameters]
        return [
            msgspec.convert(value, annotation, dec_hook=_convert_other)
            for value, annotation in zip(
                self._decode(call.arguments), self._argument_types[call.method], strict=True
            )
        ]

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self._channel.close()
        for future in self._pending_calls.values():
            if not future.done():
                future.set_exception(PeerLostError("a process of the bridge has ended; try again"))
        self._pending_calls.clear()
        self._on_close()


def _convert_other(annotation: type, value: Any) -> Any:
    return Path(value) if annotation is Path else value
