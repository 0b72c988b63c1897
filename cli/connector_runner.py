"""Run `camera` or a connector: find a bridge, fly, and print status and results."""

import contextlib
import gc
import json
import math
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Protocol

import typer

from holeshot.cli import options
from holeshot.cli.options import race as race_options
from holeshot.protocol import Hello, LinkError, Reply
from holeshot.protocol.interfaces import FrameSource

if TYPE_CHECKING:
    from holeshot.clients import Client, Tally
    from holeshot.connectors.common.rate_command import RaceProgress

IMAGE_ONLY_POLICY = "sticks"
_GATE_POLICIES = ("corners", "pencilnet")
_VALUE_NAMES = {
    "sticks": ("throttle", "roll", "pitch", "yaw"),
    "rates": ("thrust", "x", "y", "z"),
    "attitude": ("thrust", "roll", "pitch", "yaw"),
    "velocity": ("forward", "left", "up", "yaw_rate"),
}


class ConnectorSource(FrameSource, Protocol):
    """A frame source that can be stopped, and that reports its status and skipped input."""

    stopped: bool
    skipped: Counter[str]

    def get_status(self) -> str: ...


def print_status(text: str) -> None:
    """Print to stderr without control characters, since `text` may come from a peer."""
    with contextlib.suppress(OSError):  # a closed terminal must not end a flight
        clear = "\r\x1b[K" if sys.stderr.isatty() else ""
        print(clear + strip_control_characters(text), file=sys.stderr)


def strip_control_characters(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


@contextlib.contextmanager
def connect_or_start_bridge(
    url: str | None, policy: str | None, *default_policies: str
) -> Iterator[str]:
    """Yield `url`, else the default address, else that of a new bridge with these policies."""
    from holeshot.clients import request

    if not url and "=" not in (policy or ""):
        with contextlib.suppress(LinkError):
            request(options.DEFAULT_BRIDGE, "list")
            url = options.DEFAULT_BRIDGE
    elif url:
        request(url, "list")  # a wrong address fails before anything takes off
    with race_options.open_bridge(url, [policy] if policy else default_policies) as bridge_url:
        yield bridge_url


def select_policy(url: str, policy: str | None, hello: Hello) -> str | None:
    """Return `policy`, else None for the bridge's default, unless that needs a missing course."""
    from holeshot.clients import request

    if policy or hello.course:
        return policy
    if (default := request(url, "list")["default"]) not in _GATE_POLICIES:
        return None
    print_status(
        f"{default} needs a course, so {IMAGE_ONLY_POLICY} flies; choose another with --policy."
    )
    return IMAGE_ONLY_POLICY


class SignalHandler:
    """Once `target` is set, SIGINT, SIGTERM and SIGHUP only set `target.stopped`."""

    def __init__(self) -> None:
        self.target: Any = None

    def __enter__(self) -> SignalHandler:
        signal_numbers = [
            getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)
        ]
        self._previous_handlers = {
            number: signal.signal(number, self._handle_signal) for number in signal_numbers
        }
        return self

    def _handle_signal(self, *_: object) -> None:
        if self.target is None:
            raise KeyboardInterrupt
        self.target.stopped = True

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)


def format_reply(reply: Reply) -> str:
    if reply.status == "failsafe":
        return f"failsafe: {reply.cause}"
    values = zip(_VALUE_NAMES[reply.control.kind], reply.control.values, strict=True)
    message = " ".join(f"{name} {value:+.2f}" for name, value in values)
    cause = f"  ({reply.cause})" if reply.cause else ""
    return f"{reply.status:4} {message} {1000 * reply.latency_s:5.1f} ms{cause}"


class _StatusLine:
    """Redrawn in place on a terminal; otherwise printed once a second."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._due_s = 0.0

    def show(self, source: ConnectorSource, reply: Reply) -> None:
        if (now_s := time.perf_counter()) < self._due_s:
            return
        self._due_s = now_s + (0.1 if self._is_terminal else 1.0)
        text = " | ".join(filter(None, [source.get_status(), format_reply(reply)]))
        if not self._is_terminal:
            print_status(text)
            return
        with contextlib.suppress(OSError):
            width = shutil.get_terminal_size().columns - 1
            line = strip_control_characters(text).replace("\n", " ")[:width]
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class ConnectorRunConfig:
    url: str
    policy: str | None
    budget_ms: float | None = None
    seconds: float | None = None
    lockstep: bool = False


def run_connector(
    source: ConnectorSource,
    config: ConnectorRunConfig,
    signal_handler: SignalHandler,
    on_reply: Callable[[Reply], None] | None = None,
    status_line: bool = True,
) -> Tally:
    from holeshot.clients import fly

    line = _StatusLine()
    deadline_s = math.inf

    def handle_connect(client: Client) -> None:
        nonlocal deadline_s
        deadline_s = time.perf_counter() + (config.seconds or math.inf)
        timing = "in lockstep" if config.lockstep else f"within {1000 * client.budget_s:.0f} ms"
        print_status(
            f"Flight {client.flight}: {client.policy} answers {client.hello.fps:g} fps {timing}."
        )
        signal_handler.target = source
        gc.freeze()  # a full collection over the imported modules takes 100 ms: a failsafe

    def handle_reply(reply: Reply) -> None:
        if on_reply:
            on_reply(reply)
        if status_line:
            line.show(source, reply)
        if time.perf_counter() > deadline_s:
            source.stopped = True

    loop_source: Any = source  # also a SteppedSource or a RealTimeSource
    tally = fly(
        loop_source,
        config.url,
        policy=config.policy and config.policy.partition("=")[0],
        lockstep=config.lockstep,
        budget_s=config.budget_ms and config.budget_ms / 1000,
        on_connect=handle_connect,
        on_reply=handle_reply,
    )
    source.skipped["invalid images"] += tally.skipped_frames
    return tally


def format_summary(tally: Tally, skipped: Counter[str]) -> str:
    latency = tally.latency_ms()
    message = (
        f"{tally.frames} frames, {tally.late_frames} late; capture to control: "
        f"median {latency['p50']:.1f} ms, p99 {latency['p99']:.1f} ms."
    )
    counts = ", ".join(f"{count} {name}" for name, count in (+skipped).items())
    return f"{message} Skipped: {counts}." if counts else message


def print_result_and_exit(
    tally: Tally, skipped: Counter[str], progress: RaceProgress | None, as_json: bool
) -> None:
    """Print the result. The exit status is 1 if there was a race and it was not finished."""
    result: dict[str, Any] = {}
    message = ""
    if progress and progress.gates_total:
        reason = None if progress.finished else progress.reason or "stopped"
        result = asdict(progress) | {"reason": reason}
        message = (
            f"Did not finish: {reason}. " if reason else f"Finished in {progress.time_s:.2f} s. "
        )
        message += f"{progress.gates_passed} of {progress.gates_total} gates. "
    result |= {
        "frames": tally.frames,
        "late_frames": tally.late_frames,
        "latency_ms": tally.latency_ms(),
        "skipped": dict(+skipped),
    }
    if sys.stderr.isatty():
        print_status("")
    print(json.dumps(result) if as_json else message + format_summary(tally, skipped))
    raise typer.Exit(1 if result.get("reason") else 0)
