"""Detector scores as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from holeshot.training.gates.scoring import Scores
from holeshot.training.markdown import format_table

if TYPE_CHECKING:
    from holeshot.training.gates.comparison import ComparisonResult

_LINES = {
    "images": ("images", "d"),
    "gates": ("gates scored", "d"),
    "recall_at_0.06": ("recall at 0.06 false positives per image", ".3f"),
    "recall_at_0.2": ("recall at 0.2 false positives per image", ".3f"),
    "missed": ("missed at the default threshold", ".1%"),
    "false_per_image": ("false positives per image at that threshold", ".3f"),
    "calibration_error": ("expected calibration error", ".3f"),
    "centre_error_px": ("median centre error, px", ".2f"),
    "distance_error": ("median distance error", ".1%"),
    "distance_error_m": ("median distance error, m", ".3f"),
    "yaw_error_deg": ("median yaw error within 6 m, deg", ".1f"),
}
_FULL_LIGHT_COLUMNS = {
    "false_per_image": ("false positives per image", ".2f"),
    "centre_error_px": ("centre error, px", ".1f"),
    "distance_error": ("distance error", ".1%"),
    "yaw_error_deg": ("yaw error, deg", ".0f"),
}


def format_scores(scores: Scores) -> str:
    return "\n".join(
        f"{title:45}{scores[key]:{number_format}}"
        for key, (title, number_format) in _LINES.items()
        if scores[key] is not None
    )


def format_comparison(results: Sequence[ComparisonResult]) -> str:
    """Return Markdown tables: the networks, then each test set, sharp and blurred."""
    rows = [[each.name, f"{each.weight_count:,}", f"{each.time_ms:.2f}"] for each in results]
    tables = [format_table([["network", "weights", "ms per frame"], *rows])]
    for set_name in results[0].scores:
        tables += [_format_set(results, set_name, is_blurred) for is_blurred in (False, True)]
    return "\n\n".join([*tables, "False positives and median errors are at 100% light."])


def _format_set(results: Sequence[ComparisonResult], set_name: str, is_blurred: bool) -> str:
    lights = sorted({light for light, _ in results[0].scores[set_name]}, reverse=True)
    rows = [
        [
            f"{set_name}, {'blurred' if is_blurred else 'sharp'}",
            *(f"missed at {light:.0%} light" for light in lights),
            *(title for title, _ in _FULL_LIGHT_COLUMNS.values()),
        ]
    ]
    for result in results:
        scores = [result.scores[set_name][light, is_blurred] for light in lights]
        cells = [_format_value(each["missed"], ".0%") for each in scores]
        for key, (_, number_format) in _FULL_LIGHT_COLUMNS.items():
            cells.append(_format_value(scores[0][key], number_format))
        rows.append([result.name, *cells])
    return format_table(rows)


def _format_value(value: float | None, number_format: str) -> str:
    return "-" if value is None else format(value, number_format)
