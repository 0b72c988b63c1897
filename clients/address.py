"""Parsing and validation of a bridge URL."""

import ipaddress
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

from holeshot.protocol import InputError

_DEFAULT_PORTS = {"tcp": 7460, "tls": 7460, "udp": 7460, "shm": 7460, "ws": 7461, "wss": 7461}


@dataclass(frozen=True, slots=True)
class Address:
    scheme: str
    host: str
    port: int
    token: str | None = field(default=None, repr=False)
    fingerprint: str | None = None  # SHA-256 of the bridge's certificate

    @classmethod
    def parse(cls, url: str) -> "Address":
        redacted_url = url.partition("?")[0]
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError as error:
            raise InputError(f"{redacted_url} is not a bridge's URL: {error}") from None
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise InputError(
                f"{redacted_url} is not a bridge's URL; write tcp://127.0.0.1:7460, or start it "
                "with ws://, tls://, udp://, wss:// or shm://"
            )
        query = {key: values[0] for key, values in parse_qs(parts.query).items()}
        if unknown_keys := query.keys() - {"token", "fingerprint"}:
            raise InputError(
                f"{redacted_url} has {min(unknown_keys)}=; only token and fingerprint are known"
            )
        address = cls(parts.scheme, parts.hostname, port or _DEFAULT_PORTS[parts.scheme], **query)
        if query and not address.is_secure and (address.fingerprint or not address.is_loopback):
            raise InputError(
                f"{redacted_url} would send its token unencrypted; use tls:// or wss://"
            )
        return address

    @property
    def is_secure(self) -> bool:
        return self.scheme in ("tls", "udp", "wss")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        """Return the URL without its token, for messages and logs."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"
