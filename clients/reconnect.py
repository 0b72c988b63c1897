"""Reconnects on a background thread, while the watchdog supplies controls."""

import threading

from holeshot.clients.address import Address
from holeshot.clients.handshake import HandshakeResult, open_flight
from holeshot.protocol import Hello, HoleshotError, RefusedError

_TIMEOUT_S = 1.0
_RETRY_DELAY_S = 0.1
_RETRY_DELAY_AFTER_REFUSAL_S = 1.0


class Reconnector:
    def __init__(self, address: Address, hello: Hello, cause: str) -> None:
        self.cause = cause
        self._results: list[HandshakeResult] = []
        self._closed = threading.Event()
        threading.Thread(target=self._reconnect, args=(address, hello), daemon=True).start()

    def _reconnect(self, address: Address, hello: Hello) -> None:
        disconnect_cause = self.cause
        delay_s = 0.0
        while not self._closed.wait(delay_s):
            try:
                self._results.append(open_flight(address, hello, _TIMEOUT_S))
                break
            except RefusedError as error:
                self.cause = f"{disconnect_cause}; then {error}"
                delay_s = _RETRY_DELAY_AFTER_REFUSAL_S
            except (HoleshotError, OSError):
                delay_s = _RETRY_DELAY_S
        if self._closed.is_set():
            self.close()

    def take_result(self) -> HandshakeResult | None:
        try:
            return self._results.pop()
        except IndexError:
            return None

    def close(self) -> None:
        self._closed.set()
        if handshake := self.take_result():
            if handshake.welcome.resume_token:
                handshake.connection.send_goodbye()
            handshake.connection.close()
