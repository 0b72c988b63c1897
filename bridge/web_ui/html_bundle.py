"""Bundles the web UI into one response, which needs the token once and no other host."""

import base64
import functools
import hashlib
import json
from pathlib import Path

from holeshot.bridge.recording.records import STAGES
from holeshot.bridge.web_ui.serializers import COLUMNS, MAX_SCALARS, STATUSES

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = (
    *(
        "dom",
        "rpc_client",
        "canvas",
        "camera",
        "map",
        "charts",
        "extra_panels",
        "flight_panels",
        "model_upload",
    ),
    *("flights", "recordings", "track_draft", "editor_canvas", "editor_form", "editor", "main"),
)


@functools.cache
def build_html() -> tuple[str, str]:
    """Return the HTML and a content security policy that allows only its own script and style."""
    shared = {
        "COLUMNS": COLUMNS,
        "STAGES": STAGES,
        "STATUSES": STATUSES,
        "MAX_SCALARS": MAX_SCALARS,
    }
    constants = [f"const {name} = {json.dumps(value)};" for name, value in shared.items()]
    script = "\n".join(
        ['"use strict";', *constants, *(_read_asset(f"{name}.js") for name in _SCRIPTS)]
    )
    style = _read_asset("page.css")
    html = _read_asset("page.html").replace("<style></style>", f"<style>{style}</style>")
    policy = (
        f"default-src 'none'; script-src {_get_csp_hash(script)}; "
        f"style-src {_get_csp_hash(style)}; img-src data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'"
    )
    return html.replace("<script></script>", f"<script>{script}</script>"), policy


def _read_asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _get_csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
