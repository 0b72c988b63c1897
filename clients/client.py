"""The blocking client, and the base class that it shares with AsyncClient."""

import math
import os
import time
import weakref
from dataclasses import replace
from typing import Any, Self

import numpy as np

from holeshot.clients.connection import wait_for_sockets
from holeshot.clients.handshake import request
from holeshot.clients.image_encoder import EncodingMode
from holeshot.clients.session import Session
from holeshot.protocol import Frame, Hello, InputError, LinkError, Reply
from holeshot.protocol.link import LinkStatistics

DEFAULT_URL = "tcp://127.0.0.1:7460"


def _close_in_process(session: Session, process_id: int) -> None:
    if os.getpid() == process_id:  # a forked child shares the socket, but not the flight
        session.close()


class BaseClient:
    """The settings and state of one flight.

    Args:
        url: The URL that `holeshot serve` printed.
        policy: The policy's name. None selects the bridge's default.
        hello: The camera, vehicle, course and frame rate.
        encoding: "auto" adapts to the link; "raw" and "jpeg" are fixed.
        **fields: Fields of the Hello, which override those of `hello`.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        policy: str | None = None,
        *,
        hello: Hello | None = None,
        encoding: EncodingMode = "auto",
        **fields: Any,
    ) -> None:
        self._url = url
        self._encoding: EncodingMode = encoding
        hello = hello or Hello()
        self.hello = replace(hello, policy=policy or hello.policy, **fields)
        self._session: Session | None = None

    def _open_session(self) -> None:
        self._session = Session(self._url, self.hello, self._encoding)
        # Without a goodbye, the bridge would keep the flight of a client that is never closed.
        weakref.finalize(self, _close_in_process, self._session, os.getpid())

    @property
    def session(self) -> Session:
        if self._session is None:
            raise LinkError("the client is not connected; use `async with AsyncClient(...)`")
        return self._session

    @property
    def flight(self) -> int:
        """The flight's id on the bridge."""
        return self.session.flight

    @property
    def policy(self) -> str:
        return self.session.policy

    @property
    def budget_s(self) -> float:
        return self.session.budget_s

    @property
    def notices(self) -> list[str]:
        """The most recent notices, such as a policy fault, a slow stage or a reconnect."""
        return list(self.session.notices)

    @property
    def link(self) -> LinkStatistics | None:
        """The link's loss, jitter and bit rate over a recent second; None in the first second."""
        return self.session.link_monitor.statistics

    def send(self, image: np.ndarray | Frame, **fields: Any) -> int:
        """Send a frame without waiting for its reply.

        Args:
            image: RGB as uint8 (height, width, 3), or a Frame. It may be reused after the call.
            **fields: Fields of the Frame.

        Returns:
            The frame's id, which its reply has as `frame_id`.

        Raises:
            InputError: The image is invalid.
            LinkError: The flight has ended.
        """
        frame_id = self._submit_frame(image, fields)
        self.session.copy_pending_buffers()
        return frame_id

    def _submit_frame(self, image: np.ndarray | Frame, fields: dict[str, Any]) -> int:
        session = self.session
        if isinstance(image, Frame):
            return session.submit_frame(replace(image, **fields) if fields else image)
        if "captured_s" not in fields:
            lockstep = self.hello.lockstep
            fields["captured_s"] = (
                session.frame_count / self.hello.fps if lockstep else time.perf_counter()
            )
        return session.submit_frame(Frame(image, **fields))

    def _send_request(self, action: str, policy: str | None, everyone: bool = False) -> None:
        if action == "swap" and not policy:
            raise InputError("swap needs the name of a policy")
        flight = None if everyone else self.flight
        request(self._url, action, flight=flight, policy=policy, bridge=self.session.bridge)

    def _send_result(self, fields: dict[str, Any]) -> None:
        request(self._url, "result", flight=self.flight, bridge=self.session.bridge, **fields)


class Client(BaseClient):
    """Opens a flight, and returns once its policy has loaded and warmed up.

    Only `swap`, `shadow` and `report_result` may be called from another thread.

    Args:
        url: The URL that `holeshot serve` printed.
        policy: The policy's name. None selects the bridge's default.
        **settings: `hello`, `encoding` and fields of the Hello; see BaseClient.

    Raises:
        InputError: The URL or a setting is invalid.
        LinkError: No bridge answers at `url`.
        RefusedError: The bridge refused the token, the policy or the flight.
    """

    def __init__(self, url: str = DEFAULT_URL, policy: str | None = None, **settings: Any) -> None:
        super().__init__(url, policy, **settings)
        self._open_session()

    def step(self, image: np.ndarray | Frame, **fields: Any) -> Reply:
        """Send a frame, and return its reply by its deadline.

        Args:
            image: RGB as uint8 (height, width, 3), or a Frame. It may be reused after the call.
            **fields: Fields of the Frame, such as `captured_s`, `odometry`, `imu`, `images`,
                `depth_m` and `extras`.

        Returns:
            The policy's reply, or a `late` or `failsafe` reply if none arrived in time.

        Raises:
            InputError: The image is invalid.
            LinkError: The flight has ended, or the connection was lost in lockstep.
            ProtocolError: The bridge ended the flight with an error.
        """
        frame_id = self._submit_frame(image, fields)
        try:
            while True:
                reply = self.receive()
                if reply and reply.frame_id == frame_id:
                    return reply
        finally:
            self.session.copy_pending_buffers()

    def receive(self, until_s: float = math.inf, wake: int | None = None) -> Reply | None:
        """Wait for the next reply.

        Args:
            until_s: When to stop waiting, on the clock of `time.perf_counter()`.
            wake: A socket descriptor that ends the wait when it is readable.

        Returns:
            The reply, or None if the wait ended without one.
        """
        session = self.session
        while True:
            connection = session.connection
            descriptors = connection.descriptors if connection else []
            timeout_s = min(until_s, session.wake_s) - time.perf_counter()
            ready = wait_for_sockets(
                descriptors if wake is None else [*descriptors, wake],
                [connection.fileno] if connection and connection.unsent else (),
                timeout_s,
            )
            if reply := session.poll(bool(ready)):
                return reply
            if wake in ready or time.perf_counter() >= until_s:
                return None

    def swap(self, policy: str, *, everyone: bool = False) -> None:
        """Replace the active policy, and return once `policy` is active.

        Args:
            policy: The new policy's name.
            everyone: Swap the policy of every flight on the bridge.

        Raises:
            RefusedError: The policy cannot take over. The previous policy stays active.
        """
        self._send_request("swap", policy, everyone)

    def shadow(self, policy: str | None) -> None:
        """Run a second policy on this flight's frames without applying its controls.

        Args:
            policy: Its name. None stops the shadow.

        Raises:
            RefusedError: The policy cannot be loaded for this flight.
        """
        self._send_request("shadow", policy)

    def report_result(
        self, *, finished: bool, gates_passed: int, gates_total: int, **fields: Any
    ) -> None:
        """Give the race's result to the web UI and to any recording. Call it before `close`.

        Args:
            finished: Whether the vehicle completed the course.
            gates_passed: The gates that it passed, over all laps.
            gates_total: The gates of the whole race.
            **fields: Optional: `time_s`, `lap_times_s`, `gate_times_s`, `track` and `reason`.

        Raises:
            RefusedError: A value is invalid.
        """
        counts = {"gates_passed": gates_passed, "gates_total": gates_total}
        self._send_result({"finished": finished, **counts, **fields})

    def close(self) -> None:
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
