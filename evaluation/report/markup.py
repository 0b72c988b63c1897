"""HTML construction that escapes every string except `Markup`."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np

from holeshot.bridge.recording.images import encode_jpeg

_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Markup(str):
    pass


def render_tag(name: str, /, *children: object, **attributes: str) -> Markup:
    """Write the attribute `class` as `class_`."""
    attribute_text = "".join(
        f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items()
    )
    content = "".join(item if isinstance(item, Markup) else escape(str(item)) for item in children)
    return Markup(
        f"<{name}{attribute_text}>" + ("" if name in ("img", "meta") else f"{content}</{name}>")
    )


def render_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    body = (render_tag("tr", *(render_tag("td", cell) for cell in row)) for row in rows)
    head = render_tag("tr", *(render_tag("th", name) for name in headings))
    return render_tag("div", render_tag("table", head, *body), class_="table")


def render_figure(image: bytes | np.ndarray, caption: str) -> Markup:
    """Embed PNG bytes or RGB pixels."""
    kind, data = ("png", image) if isinstance(image, bytes) else ("jpeg", encode_jpeg(image, 88))
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return render_tag(
        "figure", render_tag("img", src=source, alt=caption), render_tag("figcaption", caption)
    )


def render_document(title: str, *body: Markup) -> str:
    style = (Path(__file__).parent / "report.css").read_text(encoding="utf-8")
    head = render_tag(
        "head",
        render_tag("meta", charset="utf-8"),
        render_tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        render_tag(
            "meta", **{"http-equiv": "Content-Security-Policy", "content": _CONTENT_SECURITY_POLICY}
        ),
        render_tag("title", title),
        render_tag("style", Markup(style)),
    )
    return "<!doctype html>\n" + render_tag(
        "html", head, render_tag("body", render_tag("h1", title), *body), lang="en"
    )
