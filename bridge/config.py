"""The options of `holeshot serve`, shared by the supervisor and its workers."""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

from holeshot.bridge.auth import AccessPolicy, is_loopback
from holeshot.bridge.token_file import load_token


@dataclass(frozen=True)
class ServerConfig:
    host: str
    port: int
    http_port: int
    policies: tuple[str, ...]
    policy_directory: Path | None
    budget_s: float | None
    device: str
    watch: bool
    record: Path | None
    lossy: bool
    reserve_bytes: int | None
    max_flights: int
    max_workers: int
    policy_memory_mb: float
    tls: bool
    certificate: Path | None
    key: Path | None
    state: Path
    origins: tuple[str, ...]
    log_level: str
    stop_with_stdin: bool

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.certificate or self.key or not is_loopback(self.host))


def create_access_policy(config: ServerConfig) -> AccessPolicy:
    if config.uses_tls:
        from holeshot.bridge.credentials import create_tls_access_policy

        return create_tls_access_policy(
            config.state, config.certificate, config.key, config.origins
        )
    try:
        token = load_token(config.state)
    except OSError:  # a read-only home directory: other OS users can then only fly
        token = None
    return AccessPolicy(token, origins=config.origins)


def create_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.SelectorEventLoop()
    import uvloop

    return uvloop.new_event_loop()
