"""Loads policies in a temporary subprocess, so that a broken one fails before any flight."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterable
from pathlib import Path

import msgspec

from holeshot.bridge.channel import (
    AsyncChannel,
    Channel,
    kill_process,
    spawn_process,
    wait_for_exit,
)
from holeshot.policies.registry import PolicySpec
from holeshot.policies.upload_validation import validate_uploaded_files
from holeshot.protocol import HoleshotError, PolicyError

_PROBE_TIMEOUT_S = 120.0


class _ProbeRequest(msgspec.Struct):
    spec: PolicySpec
    is_uploaded: bool


class _ProbeResponse(msgspec.Struct):
    model: str | None = None
    error: str | None = None


async def probe_policies(specs: Iterable[PolicySpec]) -> None:
    """Raise PolicyError for the first of `specs` that fails `PolicyInstance.probe`."""
    # Files in different directories may import different modules of the same name.
    by_directory: dict[Path | None, list[_ProbeRequest]] = {}
    for spec in dict.fromkeys(specs):
        directory = spec.file and spec.file.parent
        by_directory.setdefault(directory, []).append(_ProbeRequest(spec, False))
    for requests in by_directory.values():
        await _run_probes(requests)


async def probe_upload(spec: PolicySpec) -> str | None:
    """Validate and probe uploaded files, and return their model label."""
    return await _run_probes([_ProbeRequest(spec, True)])


async def _run_probes(requests: list[_ProbeRequest]) -> str | None:
    responses: asyncio.Queue[_ProbeResponse | None] = asyncio.Queue()
    process, connection = spawn_process(f"{__name__}:serve_probes")
    channel = AsyncChannel(
        connection, _ProbeResponse, responses.put_nowait, lambda: responses.put_nowait(None)
    )
    model = None
    try:
        for request in requests:
            channel.send(request)
            failure = f"{request.spec.name} failed to load"
            try:
                async with asyncio.timeout(_PROBE_TIMEOUT_S):
                    response = await responses.get()
                    if response is None:
                        exit_status = await wait_for_exit(process)
                        raise PolicyError(f"{failure}: it ended its process with {exit_status}")
            except TimeoutError:
                raise PolicyError(f"{failure} within {_PROBE_TIMEOUT_S:g} s") from None
            if response.error is not None:
                raise PolicyError(response.error)
            model = response.model
    finally:
        channel.close()
        kill_process(process)
        await wait_for_exit(process)
    return model


def serve_probes(connection: socket.socket) -> None:
    channel = Channel(connection, _ProbeRequest)
    with contextlib.suppress(EOFError, OSError):
        while True:
            for request in channel.receive():
                channel.send(_probe(request))


def _probe(request: _ProbeRequest) -> _ProbeResponse:
    if request.is_uploaded and hasattr(os, "nice"):
        os.nice(10)  # flights may be running
    from holeshot.bridge.execution.policy_instance import PROBE_HELLO, PolicyInstance

    try:
        if request.is_uploaded:
            validate_uploaded_files(Path(request.spec.target))
        return _ProbeResponse(PolicyInstance(request.spec, PROBE_HELLO).probe())
    except HoleshotError as error:
        return _ProbeResponse(error=str(error))
