"""Authentication. Over TLS every caller needs the token; on plain loopback, other OS users do."""

import asyncio
import hmac
import ipaddress
import ssl
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from holeshot.bridge.peer_identity import OWN_USER_ID, find_peer_user_id
from holeshot.protocol import RefusedError

GUEST_TOKEN_HINT = (
    "another OS user runs this bridge; ask that user for the file `token` in the bridge's --state "
    "directory, and add ?token=TOKEN to the URL"
)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Caller:
    """Who is connected. A guest is another OS user on loopback who gave no token."""

    is_guest: bool = False
    user_id: int | None = None  # a guest's OS user, where the system reports it


@dataclass(frozen=True)
class AccessPolicy:
    token: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    fingerprint: str | None = None
    origins: tuple[str, ...] = ()  # pages, besides the bridge's own, that may connect

    async def authenticate(self, transport: asyncio.BaseTransport, token: object) -> Caller:
        """Identify the caller on `transport`. Raises RefusedError for a missing or wrong token."""
        given_token = str(token).encode(errors="replace")
        if self.token and hmac.compare_digest(given_token, self.token.encode()):
            return Caller()
        if self.tls:
            raise RefusedError(
                "the token is missing or wrong; use the whole URL that `holeshot serve` printed"
            )
        peer = transport.get_extra_info("peername")
        local = transport.get_extra_info("sockname")
        user_id = await asyncio.to_thread(find_peer_user_id, peer, local) if peer else None
        return Caller() if user_id == OWN_USER_ID else Caller(is_guest=True, user_id=user_id)

    def check_origin(self, host: str, origin: str | None) -> None:
        """Refuse cross-origin requests and DNS rebinding."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        if not self.tls and not is_loopback(name):
            raise RefusedError("on loopback the bridge answers only to localhost and its address")
        own_origin = f"{'https' if self.tls else 'http'}://{host}"
        if origin is not None and origin != own_origin and origin not in self.origins:
            raise RefusedError("a page on another origin may not connect; see --allow-origin")
