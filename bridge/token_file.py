"""The bridge's token, kept in its state directory so that it outlives a restart."""

import os
import secrets
import tempfile
from pathlib import Path

from holeshot.protocol import InputError

TOKEN_VARIABLE = "HOLESHOT_TOKEN"
MIN_TOKEN_CHARS = 16


def load_token(state_directory: Path) -> str:
    """Return the token from the environment or the state directory, creating one if needed."""
    path = state_directory / "token"
    token = os.environ.pop(TOKEN_VARIABLE, None)  # plug-ins must not inherit it
    if token is None:
        if not path.exists():
            write_private_file(path, secrets.token_urlsafe(24).encode())
        token = path.read_text("utf-8-sig").strip()
    if len(token) < MIN_TOKEN_CHARS:
        raise InputError(
            f"the token in {TOKEN_VARIABLE} or {path} needs {MIN_TOKEN_CHARS} characters or more"
        )
    return token


def write_private_file(path: Path, data: bytes) -> None:
    """Replace `path` atomically with a file that only its owner can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(data)
    os.replace(file.name, path)
