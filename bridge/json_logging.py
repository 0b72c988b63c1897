"""Structured logs: one JSON object a line, so that text from a client is always escaped."""

import contextlib
import json
import logging
import logging.handlers
import queue
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime

_logger = logging.getLogger("holeshot.bridge")
_MAX_QUEUED_LINES = 10_000


def log_event(event: str, level: int = logging.INFO, **fields: object) -> None:
    _logger.log(level, event, extra={"fields": fields})


class _JsonQueueHandler(logging.handlers.QueueHandler):
    """Queues lines for a thread, since a full pipe on stderr must not stall the event loop."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = logging.Formatter().formatException(record.exc_info)
        return json.dumps(line, default=str)

    def handleError(self, record: logging.LogRecord) -> None:
        """Drop the line: the queue is full, so stderr is not being read."""


@contextlib.contextmanager
def configure_json_logging(level: str) -> Iterator[None]:
    lines: queue.Queue[logging.LogRecord] = queue.Queue(_MAX_QUEUED_LINES)
    logging.basicConfig(level=logging.WARNING, handlers=[_JsonQueueHandler(lines)], force=True)
    _logger.setLevel(level.upper())
    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # it would quote request lines
    listener = logging.handlers.QueueListener(lines, logging.StreamHandler(sys.stderr))
    listener.start()
    try:
        yield
    finally:
        deadline_s = time.perf_counter() + 1  # the listener's stop() would block on a full pipe
        while lines.unfinished_tasks and time.perf_counter() < deadline_s:
            time.sleep(0.005)
