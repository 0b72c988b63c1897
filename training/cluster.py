"""A joblib back end for Ray clusters.

Ray's own back end cannot stream results, and loses the tasks of a node that stops.
"""

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import joblib
import ray
from joblib.parallel import ParallelBackendBase

from holeshot.protocol import InputError, LinkError


@ray.remote(max_retries=5)  # a task whose node stops runs again on another
def _run_batch(batch: Callable[[], Any], marker: Path) -> tuple[Any, Exception | None]:
    try:
        if not marker.exists():
            raise InputError(f"{marker.parent} is missing on a node; use a shared directory")
        os.chdir(marker.parent)
        return batch(), None
    except Exception as error:  # Ray would wrap it in a traceback
        return None, error


class _RayBackend(ParallelBackendBase):
    supports_retrieve_callback = True

    def __init__(self, marker: Path) -> None:
        super().__init__()
        self._marker = marker

    def effective_n_jobs(self, n_jobs: int) -> int:
        return max(int(ray.cluster_resources().get("CPU", 0)), 2)  # joblib runs 1 job locally

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[Any]:
        future = _run_batch.remote(func, self._marker).future()
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        result, error = out.result()
        if error:
            raise error
        return result


@contextlib.contextmanager
def use_cluster(address: str) -> Iterator[None]:
    if ":" not in address:  # Ray starts a new cluster for an address such as "local"
        raise InputError(f"--cluster {address}: give the head node as HOST:PORT")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        raise LinkError(f"no Ray cluster at {address} ({error}); see `ray start`") from None
    try:
        with (
            tempfile.NamedTemporaryFile(dir=Path.cwd(), prefix=".holeshot-") as marker,
            joblib.parallel_config(_RayBackend(Path(marker.name))),
        ):
            yield
    finally:
        ray.shutdown()
