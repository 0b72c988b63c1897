"""Background threads, and a queue from them to the control loop."""

import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable, Sequence

from holeshot.connectors.common.ports import Port

Clock = Callable[[], float]
TICK_S = 0.01


class LatestValueQueue[T]:
    """Holds only the newest item. `fileno` is readable after `put` or `notify`."""

    def __init__(self) -> None:
        self._read_socket, self._write_socket = socket.socketpair()
        self._read_socket.setblocking(False)
        self._write_socket.setblocking(False)
        self._lock = threading.Lock()
        self._item: T | None = None

    def fileno(self) -> int:
        return self._read_socket.fileno()

    def put(self, item: T) -> None:
        with self._lock:
            self._item = item
            self.notify()

    def notify(self) -> None:
        with contextlib.suppress(OSError):  # the socket is full, and so already readable, or closed
            self._write_socket.send(b"!")

    def pop(self) -> T | None:
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                self._read_socket.recv(4096)
            item = self._item
            self._item = None
        return item

    def close(self) -> None:
        self._read_socket.close()
        self._write_socket.close()


class PollingThread:
    """Calls `poll_once` in a loop. `raise_if_failed` re-raises the thread's exception."""

    def __init__(self, poll_once: Callable[[], None]) -> None:
        self._poll_once = poll_once
        self.stop_event = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _run(self) -> None:
        try:
            while not self.stop_event.is_set():
                self._poll_once()
        except Exception as error:
            self._error = error

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def stop(self) -> None:
        self.stop_event.set()
        if self.is_running:
            self._thread.join(2.0)


class ThreadedImageSource[T]:
    """Hands the newest image from a producer thread, which runs `produce` in a loop."""

    def __init__(self, produce: Callable[[], None]) -> None:
        self._queue: LatestValueQueue[T] = LatestValueQueue()
        self._thread = PollingThread(produce)

    def fileno(self) -> int:
        return self._queue.fileno()

    def take_image(self) -> T | None:
        self._thread.raise_if_failed()
        return self._queue.pop()

    def close(self) -> None:
        self._thread.stop()
        self._queue.close()


def wait_for_ports(ports: Sequence[Port], timeout_s: float = TICK_S) -> None:
    """Block until a port may be readable, or for `timeout_s`."""
    if any(port.fileno() < 0 for port in ports):
        time.sleep(min(timeout_s, 0.001))
    else:
        select.select(ports, (), (), timeout_s)


def create_port_poller(ports: Sequence[Port], poll: Callable[[], None]) -> PollingThread:
    """Return an unstarted thread that calls `poll` when data arrives, and at least every TICK_S."""

    def poll_once() -> None:
        poll()
        wait_for_ports(ports)

    return PollingThread(poll_once)
