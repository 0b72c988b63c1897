"""Progress reports on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LOG_PERIOD_S = 20.0


@contextmanager
def report_progress(
    title: str, total: int | None, completed: int = 0
) -> Iterator[Callable[..., None]]:
    """Yield `advance(count=1, note="")`. Show a bar on a terminal, else periodic log lines."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # so that printed lines scroll above the bar
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, completed=completed, note="")
    logged_s = time.monotonic()

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal completed, logged_s
        completed += count
        bar.update(task, completed=completed, note=note)
        if not console.is_terminal and time.monotonic() - logged_s > _LOG_PERIOD_S:
            logged_s = time.monotonic()
            console.out(f"{title} {completed}/{total or '?'} {note}".rstrip(), highlight=False)

    with bar:
        yield advance
