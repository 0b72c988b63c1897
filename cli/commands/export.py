"""`holeshot export`."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from holeshot.protocol import InputError

if TYPE_CHECKING:
    from holeshot.bridge.recording.reader import Recording, Step

    type Exporter = Callable[[Recording, Iterable[Step], Path], None]

app = typer.Typer()


@app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording (.mcap).")],
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="A new .mp4, .mkv, .mov, .csv, .parquet or DIR/.")
    ],
    overlay: Annotated[
        bool, typer.Option(help="Draw gates, sticks and status into a video.")
    ] = True,
) -> None:
    """Convert a recording to a video, a table or images.

    Example: holeshot export lap.mcap lap.mp4
    """
    from holeshot.bridge.recording.manager import require_new_path
    from holeshot.bridge.recording.reader import Recording
    from holeshot.training.progress import report_progress

    path = Path(out)
    is_directory = out.endswith(("/", os.sep)) or not path.suffix or path.is_dir()
    write = _select_exporter(path, is_directory, overlay)
    if not path.is_dir() or any(path.iterdir()):
        require_new_path(path)
    with Recording(file) as recording:
        frame_count = recording.end_record.frames if recording.end_record else None
        path.parent.mkdir(parents=True, exist_ok=True)
        with report_progress("Exporting", frame_count) as advance:
            write(recording, _report_steps(recording.steps(), advance), path)
        for problem in recording.problems:
            print(f"holeshot: {file}: {problem}", file=sys.stderr)
    print(f"Wrote {out}.")


def _select_exporter(path: Path, is_directory: bool, overlay: bool) -> Exporter:
    from holeshot.bridge.recording.csv_export import write_csv
    from holeshot.bridge.recording.frame_export import write_frames
    from holeshot.bridge.recording.video_export import VIDEO_FORMATS, write_video

    suffix = path.suffix.lower()
    if is_directory:
        return write_frames
    if suffix == ".csv":
        return write_csv
    if suffix == ".parquet":
        from holeshot.bridge.recording.parquet_export import write_parquet

        return write_parquet
    if suffix in VIDEO_FORMATS:
        return partial(write_video, overlay=overlay)
    raise InputError(
        f"{path}: the name must end in {', '.join(VIDEO_FORMATS)}, .csv, .parquet, "
        "or / for a directory of images"
    )


def _report_steps(steps: Iterable[Step], advance: Callable[[], None]) -> Iterator[Step]:
    for step in steps:
        yield step
        advance()
