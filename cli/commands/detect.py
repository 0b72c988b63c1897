"""`holeshot detect`."""

import json
import math
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from holeshot.cli.options import Json
from holeshot.cli.options.gates import Detector, GateHeight, GateSize, Lens, Overwrite
from holeshot.protocol import Camera, InputError

if TYPE_CHECKING:
    from holeshot.connectors.cameras.media_reader import MediaFrame
    from holeshot.policies.gates.detectors import Detection

app = typer.Typer()


@app.command()
def detect(
    path: Annotated[Path, typer.Argument(help="A photo, a directory of photos, or a video.")],
    detector: Detector = "corners",
    camera: Lens = None,
    gate_size: GateSize = None,
    gate_height: GateHeight = None,
    min_confidence: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="P", help="[default: 0.5; pencilnet 0.7]")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Draw the gates into a directory, a photo or a .mp4."),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Find gates in photos or a video.

    With --camera, gives their distance and yaw too. Exits 1 if a file had to be skipped.

    Example: holeshot detect flight.mp4 --camera fisheye:140 --gate-size 1.5 -o seen.mp4
    """
    from holeshot.connectors.cameras.calibration import read_calibration
    from holeshot.connectors.cameras.media_reader import MediaReader
    from holeshot.connectors.cameras.media_writer import open_media_writer
    from holeshot.policies.gates.detectors import load_detector
    from holeshot.policies.gates.detectors.overlay import draw_detections
    from holeshot.training.progress import report_progress

    if (gate_size or gate_height) and not camera:
        raise InputError("--gate-size needs --camera: a calibration, or a field of view such as 90")
    width_m = gate_size or 1.0
    aspect = (gate_height or width_m) / width_m
    reader = MediaReader(path)
    gate_detector = load_detector(detector)
    calibration = read_calibration(camera) if camera else None
    frame_count = 0
    skipped = []

    def skip_file(error: InputError) -> None:
        skipped.append(error)
        print(f"holeshot: skipped: {error}", file=sys.stderr)

    with ExitStack() as stack:
        write = (
            stack.enter_context(open_media_writer(reader, output, overwrite)) if output else None
        )
        advance = stack.enter_context(report_progress("detecting", reader.frame_count))
        for frame in reader.read_frames(skip_file):
            try:
                lens = (
                    calibration.get_camera(*frame.size, frame.stored_size) if calibration else None
                )
            except InputError as error:
                if not frame_count:
                    raise
                skip_file(InputError(f"{frame.path}: {error}"))
                continue
            detected = gate_detector.detect(frame.image, lens, min_confidence)
            gates = [_describe_gate(each, lens, width_m, aspect) for each in detected]
            print(_format_json_line(frame, gates) if as_json else _format_text_line(frame, gates))
            if write:
                write(frame, draw_detections(frame.image, detected, [*map(_format_caption, gates)]))
            frame_count += 1
            advance()
    if skipped:
        print(f"holeshot: {frame_count} read, {len(skipped)} skipped", file=sys.stderr)
        raise typer.Exit(1)


def _describe_gate(
    detected: Detection, camera: Camera | None, width_m: float, aspect: float
) -> dict[str, Any]:
    from holeshot.policies.gates.detectors import locate

    gate = {
        "confidence": round(detected.confidence, 6),
        "corners": detected.corners_px.round(2).tolist(),
        "visible": detected.visible.tolist(),
    }
    if camera is None:
        return gate
    estimate = locate(detected, camera, width_m, aspect=aspect)
    if estimate is None:
        return {**gate, "distance_m": None, "distance_sigma_m": None, "yaw_rad": None}
    pose = estimate.distance_m, estimate.distance_sigma_m, estimate.yaw_rad
    names = "distance_m", "distance_sigma_m", "yaw_rad"
    return {**gate, **{name: round(value, 4) for name, value in zip(names, pose, strict=True)}}


def _format_caption(gate: dict[str, Any]) -> str:
    if gate.get("distance_m") is None:
        return f"{gate['confidence']:.0%}"
    yaw_deg = round(math.degrees(gate["yaw_rad"]))
    return f"{gate['confidence']:.0%} {gate['distance_m']:.2f} m {yaw_deg:+} deg"


def _format_json_line(frame: MediaFrame, gates: list[dict[str, Any]]) -> str:
    height, width, _ = frame.image.shape
    timing = {} if frame.time_s is None else {"frame": frame.index, "time_s": frame.time_s}
    return json.dumps(
        {"image": str(frame.path), **timing, "width": width, "height": height, "gates": gates}
    )


def _format_text_line(frame: MediaFrame, gates: list[dict[str, Any]]) -> str:
    name = frame.path.name if frame.time_s is None else f"frame {frame.index}"
    descriptions = (
        "{} at ({:.0f}, {:.0f})".format(
            _format_caption(gate), *(sum(axis) / 4 for axis in zip(*gate["corners"], strict=True))
        )
        for gate in gates
    )
    return f"{name if name.isprintable() else ascii(name)}: {'; '.join(descriptions) or 'no gate'}"
