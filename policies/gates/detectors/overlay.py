"""Detection overlays."""

from collections.abc import Sequence

import cv2
import numpy as np

from holeshot.policies.gates.detectors.detection import Detection

_COLOUR = (0, 255, 120)
_SUBPIXEL_BITS = 4


def draw_detections(
    image: np.ndarray, detections: Sequence[Detection], captions: Sequence[str]
) -> np.ndarray:
    """Return a copy of `image` with each opening outlined and captioned."""
    canvas = image.copy()
    height, width, _ = image.shape
    thickness = max(1, round(width / 500))
    font = cv2.FONT_HERSHEY_SIMPLEX
    scale = max(0.4, width / 1400)
    for detection, caption in zip(detections, captions, strict=True):
        outline = (detection.corners_px.clip(-1e6, 1e6) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(canvas, [outline], True, _COLOUR, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        (text_width, text_height), _ = cv2.getTextSize(caption, font, scale, thickness)
        left, top = detection.corners_px.min(axis=0)
        x = int(max(min(left, width - text_width), 0))
        y = int(max(min(top - 5 * thickness, height), text_height + 2))
        cv2.rectangle(canvas, (x, y - text_height - 1), (x + text_width, y + 2), (0, 0, 0), -1)
        cv2.putText(canvas, caption, (x, y), font, scale, _COLOUR, thickness, cv2.LINE_AA)
    return canvas
