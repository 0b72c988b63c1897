"""`holeshot track`: list, check, draw, convert, survey and edit."""

import contextlib
import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

from holeshot.cli.options import Json
from holeshot.cli.options.gates import Detector, GateSize
from holeshot.cli.options.race import VehicleFile
from holeshot.protocol import InputError

if TYPE_CHECKING:
    from holeshot.simulators.tracks import Track

group = typer.Typer(
    help="List, check, draw, convert, survey and edit tracks.", no_args_is_help=True
)
app = typer.Typer()
app.add_typer(group, name="track")

_TRACK_HELP = "A built-in track, generated-N, mixed-N, or a track file."
TrackArgument = Annotated[str, Argument(metavar="NAME|FILE", help=_TRACK_HELP)]
_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
_SURVEY_LINE = (
    "gate {gate}: {position_m} +-{position_sigma_m:.2f} m, "
    "yaw {yaw_deg:.0f} +-{yaw_sigma_deg:.1f} deg, from {frames} frames"
)


@group.command("list")
def list_tracks(as_json: Json = False) -> None:
    """List the built-in tracks.

    Example: holeshot track list
    """
    from holeshot.simulators.tracks import list_track_names, load_track

    for name in list_track_names():
        summary = _summarise_track(load_track(name))
        print(json.dumps(summary) if as_json else f"{name:12} {_format_summary(summary)}")


@group.command("check")
def check_command(
    tracks: Annotated[list[str], Argument(metavar="NAME|FILE...", help=_TRACK_HELP)],
    vehicle: VehicleFile = None,
    as_json: Json = False,
) -> None:
    """Check that `race` accepts these tracks. Exits 2 if any is refused.

    Example: holeshot track check hall.toml
    """
    from holeshot.simulators.collisions import require_flyable
    from holeshot.simulators.tracks import load_track
    from holeshot.simulators.vehicle_setup import VehicleSetup

    has_errors = False
    for name_or_file in tracks:
        try:
            track = load_track(name_or_file)
            require_flyable(track, VehicleSetup(vehicle).load_airframe(track).vehicle)
        except InputError as error:
            has_errors = True
            print(f"holeshot: {error}", file=sys.stderr)
        else:
            summary = _summarise_track(track)
            print(
                json.dumps(summary)
                if as_json
                else f"{name_or_file} can be flown: {_format_summary(summary)}"
            )
    raise typer.Exit(2 if has_errors else 0)


def _summarise_track(track: Track) -> dict[str, Any]:
    from holeshot.simulators.tracks.top_view import TrackTopView

    return {
        "name": track.name,
        "gates": len(track.gates),
        "length_m": round(TrackTopView.from_track(track).length_m, 1),
        "laps": track.laps,
        "scenery": track.environment,
        "quad": track.quad,
    }


def _format_summary(summary: dict[str, Any]) -> str:
    laps = "1 lap" if summary["laps"] == 1 else f"{summary['laps']} laps"
    return "{gates} gates, {} of {length_m:.0f} m, in the {scenery}".format(laps, **summary)


@group.command("draw")
def draw_command(
    track: TrackArgument,
    output_path: Annotated[Path, Argument(metavar="OUT", help="A new .png, .svg or .pdf.")],
) -> None:
    """Draw a track from above.

    Example: holeshot track draw split-s split-s.png
    """
    from holeshot.simulators.tracks import load_track

    _require_output(output_path, _IMAGE_SUFFIXES)
    _draw_track(load_track(track), output_path)
    print(f"Wrote {output_path}.")


@group.command("convert")
def convert_command(
    track: TrackArgument,
    output_path: Annotated[
        Path | None, Argument(metavar="[OUT]", help="A new .toml. Default: standard output.")
    ] = None,
) -> None:
    """Write any track as holeshot's TOML.

    Example: holeshot track convert race_uzh_19wp.yaml split-s.toml
    """
    from holeshot.simulators.tracks import format_track, load_track, write_track

    loaded = load_track(track)
    if output_path is None:
        sys.stdout.buffer.write(format_track(loaded).encode())  # TOML is UTF-8 in any locale
        return
    _require_output(output_path, (".toml",))
    write_track(loaded, output_path)
    print(f"Wrote {output_path}.")


@group.command("survey")
def survey_command(
    recording_path: Annotated[
        Path, Argument(metavar="RECORDING", help="A slow lap, with odometry or an IMU.")
    ],
    output_path: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A new .toml.")
    ],
    gate_size: GateSize = None,
    start_height: Annotated[
        float | None,
        typer.Option(metavar="M", help="The camera's first height. Default: the recording's."),
    ] = None,
    detector: Detector = "corners",
    as_json: Json = False,
) -> None:
    """Map a track from a recorded lap.

    Prints each gate's uncertainty, and draws the track to a .png beside the output.

    Example: holeshot track survey lap.mcap -o hall.toml --gate-size 1.5
    """
    from holeshot.bridge.recording.reader import Recording
    from holeshot.evaluation.survey.survey import survey_track
    from holeshot.policies.gates.detectors import load_detector
    from holeshot.simulators.tracks import write_track
    from holeshot.simulators.tracks.top_view import validate_track
    from holeshot.training.progress import report_progress

    image_path = output_path.with_suffix(".png")
    _require_output(output_path, (".toml",))
    _require_output(image_path, _IMAGE_SUFFIXES)
    with Recording(recording_path) as recording, report_progress("surveying", None) as advance:
        size_m = gate_size or 1.0
        result = survey_track(recording, load_detector(detector), size_m, start_height, advance)
    write_track(result.track, output_path)
    pairs = zip(result.track.gates, result.uncertainties, strict=True)
    for number, (gate, uncertainty) in enumerate(pairs, 1):
        row = {
            "gate": number,
            "position_m": gate.position_m,
            "position_sigma_m": round(uncertainty.position_m, 3),
            "yaw_deg": round(math.degrees(gate.yaw_rad), 1),
            "yaw_sigma_deg": round(math.degrees(uncertainty.yaw_rad), 1),
            "frames": uncertainty.observation_count,
        }
        print(json.dumps(row) if as_json else _SURVEY_LINE.format(**row))
    for centre_m in result.unpassed_m:
        position = centre_m.round(1).tolist()
        print(f"holeshot: omitted a gate at {position} that was not passed", file=sys.stderr)
    try:
        validate_track(result.track)
    except InputError as error:
        print(f"holeshot: `race` would refuse it: {error}; see --start-height", file=sys.stderr)
    try:
        _draw_track(result.track, image_path)
    except ModuleNotFoundError:
        print(f"Wrote {output_path}. Drawing it needs the `report` extra.", file=sys.stderr)
    else:
        print(f"Wrote {output_path} and {image_path}.", file=sys.stderr)


def _draw_track(track: Track, output_path: Path) -> None:
    from holeshot.evaluation.report.figures import draw_track
    from holeshot.simulators.tracks.top_view import TrackTopView

    with output_path.open("xb") as file:
        draw_track(file, output_path.suffix.lower()[1:], track.name, TrackTopView.from_track(track))


def _require_output(output_path: Path, suffixes: tuple[str, ...]) -> None:
    from holeshot.bridge.recording.manager import require_new_path

    if output_path.suffix.lower() not in suffixes:
        raise InputError(f"{output_path}: the name must end in {' or '.join(suffixes)}")
    require_new_path(output_path)


@group.command("edit")
def edit_command(
    track: Annotated[str | None, Argument(metavar="[NAME|FILE]", help=_TRACK_HELP)] = None,
    browser: Annotated[bool, typer.Option(help="Open the address that is printed.")] = True,
) -> None:
    """Open the track editor, until Ctrl-C. It saves through the browser's downloads.

    Example: holeshot track edit circle
    """
    import webbrowser
    from urllib.parse import urlencode

    from holeshot.bridge.launcher import launch_bridge
    from holeshot.bridge.web_ui.editor import read_track_text

    query = f"?{urlencode({'toml': read_track_text(track)})}" if track else ""
    with contextlib.suppress(KeyboardInterrupt), launch_bridge("--policy=hover") as bridge:
        address = f"{bridge.page_url}#tracks{query}"
        print(f"Edit at {address}\nCtrl-C stops.", flush=True)
        if browser:
            webbrowser.open(address)
        bridge.process.wait()
