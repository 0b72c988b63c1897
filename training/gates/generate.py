"""Writing data sets in the COCO keypoints layout: simulated, or model-labelled from recordings."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np

from holeshot.bridge.recording.reader import Recording
from holeshot.policies.gates.detectors import Detector
from holeshot.protocol import Camera, InputError
from holeshot.training.gates import coco
from holeshot.training.gates.labels import GateLabel, LabelledImage, Source
from holeshot.training.gates.samples import encode_jpeg
from holeshot.training.gates.scene_generator import VIEWS_PER_SCENE, is_hall_scene, render_views
from holeshot.training.progress import report_progress

_MIN_LABEL_CONFIDENCE = 0.2  # up to the detector's threshold, a label is marked as ignored


def generate_dataset(
    directory: Path, count: int, seed: int, halls: float, jobs: int = 1
) -> list[LabelledImage]:
    """Extend the set in `directory` to `count` images. The share `halls` show race halls."""
    recipe = {"seed": seed, "halls": halls}
    images = _read_existing(directory, recipe)
    if len(images) >= count:
        return images
    (directory / "images").mkdir(parents=True, exist_ok=True)
    first_scene = len(images) // VIEWS_PER_SCENE
    del images[first_scene * VIEWS_PER_SCENE :]
    tasks = (
        joblib.delayed(_render_scene)(directory, count, seed, index, halls)
        for index in range(first_scene, math.ceil(count / VIEWS_PER_SCENE))
    )
    coco.write_coco(directory, images, {"recipe": recipe})
    try:
        with report_progress("rendering", count, len(images)) as advance:
            for rendered in joblib.Parallel(jobs, return_as="generator")(tasks):
                images += rendered
                advance(len(rendered))
    finally:
        coco.write_coco(directory, images, {"recipe": recipe})
    return images


def label_recordings(
    directory: Path, paths: Sequence[Path], detector: Detector, interval_s: float
) -> list[LabelledImage]:
    """Write one frame per `interval_s` of each recording, with `detector`'s corners as labels."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is not empty; choose an empty directory")
    for path in paths:
        Recording(path).close()  # fail before anything is written
    images: list[LabelledImage] = []
    with report_progress("labelling", None) as advance:
        for pixels, camera in (frame for path in paths for frame in _read_frames(path, interval_s)):
            gates = tuple(
                GateLabel(
                    detection.corners_px,
                    detection.corners_px.mean(axis=0),
                    is_ignored=detection.confidence < detector.min_confidence,
                )
                for detection in detector.detect(pixels, camera, _MIN_LABEL_CONFIDENCE)
            )
            (directory / "images").mkdir(parents=True, exist_ok=True)
            images.append(_write_image(directory, len(images), pixels, gates, "photo", camera))
            advance()
    if not images:
        raise InputError(f"no images were saved in {', '.join(map(str, paths))}")
    coco.write_coco(directory, images, {"model_labelled_by": detector.label})
    return images


def _read_frames(path: Path, interval_s: float) -> Iterator[tuple[np.ndarray, Camera | None]]:
    with Recording(path) as recording:
        next_s = -math.inf
        for step in recording.steps():
            if step.time_s >= next_s and (frame := recording.frame(step)) is not None:
                next_s = step.time_s + interval_s
                yield frame.image, recording.hello.camera
        for problem in recording.problems:
            print(f"holeshot: {path}: {problem}", file=sys.stderr)


def _read_existing(directory: Path, recipe: dict[str, float]) -> list[LabelledImage]:
    if not directory.exists() or not any(directory.iterdir()):
        return []
    try:
        document = json.loads((directory / coco.FILE_NAME).read_bytes())
        is_same_recipe = document["info"]["recipe"] == recipe
    except OSError, ValueError, LookupError, TypeError:
        is_same_recipe = False
    if not is_same_recipe:
        raise InputError(
            f"{directory} holds something other than a set with this --seed and --halls; "
            "choose an empty directory"
        )
    return coco.read_coco(document, directory / coco.FILE_NAME)[0]


def _render_scene(
    directory: Path, count: int, seed: int, index: int, halls: float
) -> list[LabelledImage]:
    is_hall = is_hall_scene(index, halls)
    source: Source = "hall" if is_hall else "anywhere"
    image_indices = range(index * VIEWS_PER_SCENE, count)
    rendered = []
    for image_index, view in zip(image_indices, render_views(seed, index, is_hall), strict=False):
        image = _write_image(directory, image_index, view.image, view.gates, source, view.camera)
        rendered.append(replace(image, up=tuple(view.up.round(5).tolist())))
    return rendered


def _write_image(
    directory: Path,
    index: int,
    pixels: np.ndarray,
    gates: tuple[GateLabel, ...],
    source: Source,
    camera: Camera | None,
) -> LabelledImage:
    path = directory / "images" / f"{index:06}.jpg"
    path.write_bytes(encode_jpeg(pixels).tobytes())
    height, width, _ = pixels.shape
    camera = camera and replace(camera.stretch_to_size(width, height), tilt_rad=0.0)
    return LabelledImage(path, gates, source, camera, (width, height))
