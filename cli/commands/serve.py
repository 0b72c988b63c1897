"""`holeshot serve`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from holeshot.cli.options import Json

if TYPE_CHECKING:
    from holeshot.bridge.launcher import BridgeUrls

app = typer.Typer()

_DEFAULT_MAX_WORKERS = 16


class LogLevel(StrEnum):
    info = "info"
    warning = "warning"


@app.command()
def serve(
    host: Annotated[str, Option(help="Off loopback, TLS and a token are on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="For tcp://, tls:// and shm://.")] = 7460,
    http_port: Annotated[int, Option(min=0, max=65535, help="For ws:// and the page.")] = 7461,
    budget_ms: Annotated[
        float | None,
        Option(min=1, max=60_000, help="Default: a frame period plus the round trip, at most 50."),
    ] = None,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
    policy: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=FILE]",
            help="file.py:Class, .onnx, .pt2 or .toml. The first is the default.",
        ),
    ] = None,
    policy_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Serve the policy files here, also later ones.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Reload a changed plug-in or model.")] = False,
    record: Annotated[Path | None, Option(metavar="DIR", help="Record each flight here.")] = None,
    lossy: Annotated[
        bool, Option("--lossy", help="Record frames as JPEG: smaller, but replays will differ.")
    ] = False,
    reserve_gb: Annotated[
        float | None,
        Option(
            min=0,
            max=1e6,
            help="Stop recording at this much free disk. Default: 2, or a tenth of a small disk.",
        ),
    ] = None,
    max_flights: Annotated[int, Option(min=1, max=256, help="Refuse further flights.")] = 64,
    workers: Annotated[
        int | None,
        Option(min=1, max=256, help="The most worker processes. Default: one per core, up to 16."),
    ] = None,
    policy_memory_mb: Annotated[
        float, Option(min=1, help="Restart a plug-in that grows by more after its warm-up.")
    ] = 1024,
    tls: Annotated[bool, Option("--tls", help="TLS and a token on loopback too.")] = False,
    certificate: Annotated[Path | None, Option(help="A TLS certificate, as PEM.")] = None,
    key: Annotated[Path | None, Option(help="The key of --certificate.")] = None,
    state: Annotated[
        Path | None,
        Option(metavar="DIR", help="For certificate and token. Default: ~/.config/holeshot."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="Allow web pages from this origin.")
    ] = None,
    log_level: Annotated[LogLevel, Option(help="Logs go to standard error.")] = LogLevel.info,
    quiet: Annotated[
        bool, Option("--quiet", help="For services: put URLs with a token in --state, not the log.")
    ] = False,
    as_json: Json = False,
    stop_with_stdin: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Run a bridge.

    Example: holeshot serve --policy mine=examples/forward.py:Forward --watch
    """
    from holeshot.bridge.admission import get_core_count
    from holeshot.bridge.config import ServerConfig
    from holeshot.bridge.json_logging import configure_json_logging
    from holeshot.bridge.server import run_bridge

    def print_urls(urls: BridgeUrls) -> None:
        url_by_key = {"url": urls.url, "ws_url": urls.ws_url, "page_url": urls.page_url}
        message = f"Fly at {urls.url}\nWatch at {urls.page_url}"
        if urls.udp_url:
            url_by_key["udp_url"] = urls.udp_url
            message += f"\nOver Wi-Fi, fly at {urls.udp_url}"
        if quiet and "token=" in message:
            from holeshot.bridge.token_file import write_private_file

            write_private_file(config.state / "urls", f"{message}\n".encode())
            message = f"The URLs are in {config.state / 'urls'}"
        print(json.dumps(url_by_key) if as_json else message, flush=True)

    config = ServerConfig(
        host=host,
        port=port,
        http_port=http_port,
        policies=tuple(policy or ()),
        policy_directory=policy_dir,
        budget_s=budget_ms and budget_ms / 1000,
        device=device,
        watch=watch,
        record=record,
        lossy=lossy,
        reserve_bytes=None if reserve_gb is None else round(reserve_gb * 1e9),
        max_flights=max_flights,
        max_workers=workers or min(get_core_count(), _DEFAULT_MAX_WORKERS),
        log_level=log_level.value,
        policy_memory_mb=policy_memory_mb,
        tls=tls,
        certificate=certificate,
        key=key,
        state=state or Path(typer.get_app_dir("holeshot")),
        origins=tuple(allow_origin or ()),
        stop_with_stdin=stop_with_stdin,
    )
    with configure_json_logging(log_level):
        run_bridge(config, print_urls)
