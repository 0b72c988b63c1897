"""`--watch`: reload a plug-in or model when one of its files changes."""

import asyncio
import os
from typing import TYPE_CHECKING

from holeshot.policies.registry import PolicySpec
from holeshot.protocol import HoleshotError

if TYPE_CHECKING:
    from holeshot.bridge.flights.manager import FlightManager

_POLL_INTERVAL_S = 0.25
PolicyVersion = tuple[tuple[int, int], ...] | None  # mtimes and sizes; None if a file is missing


class ChangeDebouncer:
    """Reports a change once the files have been stable for `STABLE_POLL_COUNT` polls."""

    STABLE_POLL_COUNT = 2

    def __init__(self, version: PolicyVersion) -> None:
        self._loaded_version = self._latest_version = version
        self._stable_count = 0

    def should_reload(self, version: PolicyVersion) -> bool:
        self._stable_count = self._stable_count + 1 if version == self._latest_version else 0
        self._latest_version = version
        if (
            version is None
            or version == self._loaded_version
            or self._stable_count < self.STABLE_POLL_COUNT
        ):
            return False
        self._loaded_version = version
        return True


async def read_policy_version(spec: PolicySpec) -> PolicyVersion:
    """Return the versions of the policy's file and of the files that it refers to."""
    return await asyncio.to_thread(_read_policy_version, spec) if spec.file else ()


def _read_policy_version(spec: PolicySpec) -> PolicyVersion:
    try:
        return tuple((stat.st_mtime_ns, stat.st_size) for stat in map(os.stat, spec.list_files()))
    except OSError:
        return None


async def watch_files(manager: FlightManager) -> None:
    """Reload changed policies. If one fails to load or warm up, the old one stays active."""
    debouncers: dict[str, ChangeDebouncer] = {}
    while True:
        for name, spec in manager.registry.list_specs().items():
            version = await read_policy_version(spec)
            if debouncers.setdefault(name, ChangeDebouncer(version)).should_reload(version):
                await _reload_policy(manager, name)
        await asyncio.sleep(_POLL_INTERVAL_S)


async def _reload_policy(manager: FlightManager, name: str) -> None:
    for flight in list(manager.flights.values()):
        try:
            if flight.policy_name == name:
                await manager.policy_changer.swap(flight, name, reload=True)
            if flight.shadow and flight.shadow.name == name:
                await manager.policy_changer.set_shadow(flight, name)
        except HoleshotError as error:
            flight.notify(f"{name} changed but was not reloaded: {error}")
