"""Clients of a bridge. This package needs only numpy, msgpack and, for ws://, websockets."""

from holeshot.clients.async_client import AsyncClient
from holeshot.clients.client import Client
from holeshot.clients.control_loop import Tally, fly
from holeshot.clients.handshake import request

__all__ = ["AsyncClient", "Client", "Tally", "fly", "request"]
