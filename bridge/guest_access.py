"""Limits the requests of a guest to its own flights and their recordings."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from holeshot.bridge.auth import GUEST_TOKEN_HINT
from holeshot.protocol import RefusedError
from holeshot.protocol.headers import Request

GUEST_USER_KEY = "guest_user"  # in the status of a guest's flight
FLIGHT_ACTIONS = ("swap", "shadow", "record", "result", "truth")


def get_file_prefix(user_id: int | None) -> str:
    """Return the start of a guest's recording names. All other names start with a date."""
    return f"guest{'' if user_id is None else user_id}-"


async def handle_guest_request(
    handle_request: Callable[[Request], Awaitable[Any]], request: Request, user_id: int | None
) -> Any:
    """Pass on `request` if it concerns only `user_id`'s flights. An unknown user owns none."""
    status = await handle_request(Request("list", bridge=request.bridge))
    flights = [
        flight
        for flight in status["flights"]
        if user_id is not None and flight.get(GUEST_USER_KEY) == user_id
    ]
    flight_ids = [flight["flight"] for flight in flights]
    if request.action == "list":
        return status | {"flights": flights}
    if request.action in FLIGHT_ACTIONS:
        if request.flight is None and len(flight_ids) == 1:
            request = replace(request, flight=flight_ids[0])
        if request.flight in flight_ids:
            return await handle_request(request)
    if request.action == "fetch" and user_id is not None:
        name = request.options.get("file")
        if isinstance(name, str) and name.startswith(get_file_prefix(user_id)):
            return await handle_request(request)
    raise RefusedError(
        f"{request.action[:40]} needs the token, except on a flight of your own: {GUEST_TOKEN_HINT}"
    )
