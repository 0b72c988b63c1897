"""`holeshot camera`."""

import contextlib
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from holeshot.cli import connector_runner
from holeshot.cli.options import Json
from holeshot.cli.options import connector as connector_options
from holeshot.cli.options.gates import Lens
from holeshot.protocol import InputError, Reply

app = typer.Typer()


@app.command()
def camera(
    source: Annotated[str, typer.Argument(help=connector_options.SOURCE_HELP)],
    calibration: Lens = None,
    tilt: connector_options.Tilt = None,
    bridge: connector_options.BridgeUrl = None,
    policy: connector_options.Policy = None,
    size: connector_options.Size = None,
    fps: connector_options.Fps = None,
    lockstep: connector_options.Lockstep = False,
    budget_ms: connector_options.BudgetMs = None,
    seconds: connector_options.Seconds = None,
    as_json: Json = False,
) -> None:
    """Stream a camera, a video or a directory of images to a bridge, and show the controls.

    Nothing flies. A camera alone has no course, so `sticks` replaces a gate policy.

    Example: holeshot camera rtsp://127.0.0.1:8554/fpv --policy sticks
    """
    from holeshot.connectors.cameras.camera_clients import FileCameraSource, LiveCameraSource
    from holeshot.connectors.cameras.capture import CameraCapture, is_live
    from holeshot.connectors.cameras.media_reader import MediaReader

    get_camera = connector_options.load_camera_factory(calibration, tilt)
    skipped = Counter[str]()
    with contextlib.ExitStack() as stack:
        signal_handler = stack.enter_context(connector_runner.SignalHandler())
        frame_source: Any
        if not is_live(source):
            frame_source = FileCameraSource(
                MediaReader(Path(source)),
                get_camera,
                fps,
                lambda error: connector_runner.print_status(str(error)),
            )
        elif lockstep:
            raise InputError("a live camera keeps its own time; --lockstep is for files")
        else:
            capture = CameraCapture(source, skipped, connector_options.parse_size(size), fps)
            stack.callback(capture.close)
            frame_source = LiveCameraSource(
                capture,
                get_camera(*capture.size, capture.stored_size) if get_camera else None,
                skipped,
            )
        url = stack.enter_context(
            connector_runner.connect_or_start_bridge(
                bridge, policy, connector_runner.IMAGE_ONLY_POLICY
            )
        )
        policy = connector_runner.select_policy(url, policy, frame_source.hello())
        frame_names = getattr(frame_source, "frame_names", {})
        prints_each_reply = as_json or bool(
            isinstance(frame_source, FileCameraSource) or not sys.stdout.isatty()
        )

        def print_reply(reply: Reply) -> None:
            print(_format_reply(reply, frame_names.get(reply.frame_id), as_json), flush=True)

        config = connector_runner.ConnectorRunConfig(url, policy, budget_ms, seconds, lockstep)
        tally = connector_runner.run_connector(
            frame_source,
            config,
            signal_handler,
            print_reply if prints_each_reply else None,
            not prints_each_reply,
        )
    connector_runner.print_status(connector_runner.format_summary(tally, frame_source.skipped))


def _format_reply(reply: Reply, frame_name: str | int | None, as_json: bool) -> str:
    if not as_json:
        label = reply.frame_id if frame_name is None else frame_name
        text = f"{label}  {connector_runner.format_reply(reply)}"
        return connector_runner.strip_control_characters(text)
    name_key = "image" if isinstance(frame_name, str) else "index"
    return json.dumps(
        {
            "frame_id": reply.frame_id,
            **({} if frame_name is None else {name_key: frame_name}),
            "status": reply.status,
            "policy": reply.policy,
            "kind": reply.control.kind,
            "values": reply.control.values,
            "latency_ms": round(1000 * reply.latency_s, 3),
            "cause": reply.cause,
        }
    )
