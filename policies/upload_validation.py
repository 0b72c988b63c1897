"""What a client may upload: an ONNX model with its weights and manifest, and no code."""

import re
import tomllib
from pathlib import Path

from holeshot.protocol import InputError

CODE_HINT = (
    "Python and torch files are code, so put them in `serve --policy-dir` on the bridge's host"
)
_FILE_NAME_PATTERN = re.compile(r"(\w[\w .+()-]{0,99}/){0,3}\w[\w .+()-]{0,199}")


def validate_file_name(name: str) -> None:
    """Accept only a relative path that stays below the directory of the uploaded file."""
    if not _FILE_NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"the file name {name[:200]!r} must be a relative path of letters, digits, spaces "
            "and . _ - + ( ), without `..`"
        )


def validate_uploaded_files(entry_path: Path) -> list[str]:
    """Return the names of the model or manifest at `entry_path` and of the files that it needs.

    Nothing outside the directory of `entry_path` is accessed.

    Raises:
        InputError: If the files include code, or refer to a file that is missing or elsewhere.
    """
    from holeshot.policies.inference.onnx_graph import list_external_data

    directory = entry_path.parent
    names = [entry_path.name]
    _require_file(directory, entry_path.name)
    if entry_path.suffix.lower() == ".toml":
        names.append(_read_model_name(entry_path))
    model_name = names[-1]
    if not model_name.lower().endswith(".onnx"):
        raise InputError(f"only ONNX models can be uploaded. {CODE_HINT}")
    _require_file(directory, model_name)
    for location in list_external_data(directory / model_name):
        validate_file_name(location.removeprefix("./"))
        names.append((Path(model_name).parent / location).as_posix())
        _require_file(directory, names[-1])
    return names


def _read_model_name(manifest_path: Path) -> str:
    try:
        table = tomllib.loads(manifest_path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{manifest_path.name} is not valid UTF-8 TOML: {error}") from None
    if "class" in table or not isinstance(table.get("model"), str):
        raise InputError(f'{manifest_path.name} must have model = "FILE.onnx". {CODE_HINT}')
    return table["model"].removeprefix("./")


def _require_file(directory: Path, name: str) -> None:
    validate_file_name(name)
    if not (directory / name).is_file():
        raise InputError(f"the file {name} is missing")
