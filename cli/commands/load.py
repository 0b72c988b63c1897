"""`holeshot load`."""

import json
from typing import Annotated

import typer

from holeshot.cli.options import DEFAULT_BRIDGE, Bridge, Json

app = typer.Typer()


@app.command()
def load(
    policy: Annotated[str, typer.Argument(metavar="NAME=model.onnx|manifest.toml")],
    bridge: Bridge = DEFAULT_BRIDGE,
    as_json: Json = False,
) -> None:
    """Upload an ONNX policy to a running bridge.

    Its external weights and its manifest go with it. Then `holeshot swap NAME` flies it.

    Example: holeshot load mine=actor.onnx
    """
    from holeshot.clients.upload import upload_policy
    from holeshot.policies.registry import parse_policy_option
    from holeshot.policies.upload_validation import validate_uploaded_files
    from holeshot.training.progress import report_progress

    spec = parse_policy_option(policy)
    assert spec.file
    file_names = validate_uploaded_files(spec.file)
    total_bytes = sum((spec.file.parent / name).stat().st_size for name in file_names)
    with report_progress("uploading", total_bytes) as advance:
        result = upload_policy(bridge, spec.name, spec.file.parent, file_names, advance)
    text = f"Loaded {result['model']}. Fly it with: holeshot swap {spec.name}"
    print(json.dumps(result) if as_json else text)
