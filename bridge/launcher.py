"""Runs a bridge as a subprocess, on free ports, for the duration of a `with` block."""

import contextlib
import json
import logging
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import psutil

from holeshot.protocol import InputError

_STOP_TIMEOUT_S = 20.0  # to finish recordings
_LOG_POLL_INTERVAL_S = 0.5


@dataclass(frozen=True)
class BridgeUrls:
    url: str
    ws_url: str
    page_url: str
    udp_url: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class LocalBridge(BridgeUrls):
    process: subprocess.Popen[bytes]  # the supervisor

    def list_processes(self) -> list[psutil.Process]:
        """Return the supervisor, its workers and its policy processes."""
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children(recursive=True)]

    def send_signal(self, signal_number: int) -> None:
        """Signal every process of the bridge."""
        for process in self.list_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)


@contextlib.contextmanager
def launch_bridge(*arguments: object, log: int | None = None) -> Iterator[LocalBridge]:
    """Run `holeshot serve` with `arguments`. `log` is a file descriptor for its log.

    The bridge stops when its standard input closes, so it never outlives this process.
    """
    command = [sys.executable, "-m", "holeshot.cli.main", "serve", "--port=0", "--http-port=0"]
    command += ["--json", "--stop-with-stdin", *map(str, arguments)]
    pipe = subprocess.PIPE
    with (
        tempfile.NamedTemporaryFile(delete_on_close=False) as error_file,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log or error_file, start_new_session=True
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            if not (line := _wait_for_urls(process.stdout, error_file.name)):
                process.wait()
                error_file.seek(0)
                errors = error_file.read().decode(errors="replace").strip()
                _, prefix, message = f"\n{errors}".rpartition("\nholeshot: ")
                message = message if prefix else errors.rpartition("\n")[2]
                raise InputError(message or "the bridge did not start")
            urls = json.loads(line)
            yield LocalBridge(
                urls["url"], urls["ws_url"], urls["page_url"], process, udp_url=urls.get("udp_url")
            )
        finally:
            process.stdin.close()
            try:
                process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()


def _wait_for_urls(stdout: IO[bytes], log_path: str) -> bytes:
    """Return the bridge's first line. Meanwhile, repeat the compile progress from its log."""
    is_ready = threading.Event()

    def repeat_progress() -> None:
        with open(log_path, "rb") as log_file:
            while not is_ready.wait(_LOG_POLL_INTERVAL_S):
                for message in re.findall(rb'"event": "(compiling[^"]*)"', log_file.read()):
                    logging.getLogger("holeshot.compile").warning("%s", message.decode())

    thread = threading.Thread(target=repeat_progress)
    thread.start()
    try:
        return stdout.readline()
    finally:
        is_ready.set()
        thread.join()
