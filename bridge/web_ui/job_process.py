"""A subprocess for web UI jobs that would hold the bridge's GIL for many frames."""

import asyncio
import contextlib
import multiprocessing
import os
import pkgutil
import signal
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from holeshot.protocol import HoleshotError, RefusedError


class JobProcess:
    """Starts on the first job and runs one job at a time."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "web UI jobs")
        self._process: BaseProcess | None = None

    async def run_job(self, job: str, *arguments: object) -> bytes:
        """Run `job`, a `module:function` of this package. It must never come from a client."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, self._call_process, job, arguments)

    def _call_process(self, job: str, arguments: tuple[object, ...]) -> bytes:
        if self._process is None or not self._process.is_alive():
            context = multiprocessing.get_context("spawn")
            self._pipe, child_pipe = context.Pipe()
            process = context.Process(target=_serve_jobs, args=(child_pipe,), daemon=True)
            with child_pipe:
                process.start()
            self._process = process
        try:
            self._pipe.send((job, arguments))
            if problem := self._pipe.recv():
                raise RefusedError(problem)
            return self._pipe.recv_bytes()
        except EOFError, OSError:
            self._process.join(1)
            raise RefusedError("the web UI's job process ended; try again") from None

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        if self._process:
            self._process.kill()
            self._process.join()


def _serve_jobs(pipe: Connection) -> None:
    import cv2

    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the bridge
    if hasattr(os, "nice"):
        os.nice(5)
    with contextlib.suppress(EOFError, OSError):
        while True:
            job, arguments = pipe.recv()
            try:
                result = pkgutil.resolve_name(f"{__package__}.{job}")(*arguments)
            except Exception as error:
                pipe.send(str(error) if isinstance(error, HoleshotError | OSError) else repr(error))
            else:
                pipe.send(None)
                pipe.send_bytes(result)
