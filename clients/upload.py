"""Uploading a policy's files to a bridge."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from holeshot.clients.handshake import send_requests
from holeshot.protocol import InputError
from holeshot.protocol.headers import MAX_UPLOAD_BYTES, Request

_BLOCK_BYTES = 224 << 10  # a request is one header, of at most MAX_HEADER_BYTES


def upload_policy(
    url: str,
    name: str,
    directory: Path,
    file_names: Sequence[str],
    on_progress: Callable[[int], None],
) -> dict[str, Any]:
    """Upload files, and load the first of them as the policy `name`.

    Args:
        url: The bridge's URL.
        name: The policy's name on the bridge.
        directory: The directory that `file_names` are relative to.
        file_names: The model or manifest, then the files that it refers to.
        on_progress: Called with the size of each block that the bridge has stored.

    Returns:
        The `policy` name and its `model` label.

    Raises:
        InputError: If the files exceed MAX_UPLOAD_BYTES.
        RefusedError: If the bridge cannot load them.
    """
    total_bytes = sum((directory / file_name).stat().st_size for file_name in file_names)
    if total_bytes > MAX_UPLOAD_BYTES:
        raise InputError(
            f"the files have {total_bytes >> 20} MiB, and an upload at most "
            f"{MAX_UPLOAD_BYTES >> 20}; copy them to the bridge's `serve --policy-dir` instead"
        )
    upload_id = secrets.token_hex(16)

    def generate_requests() -> Iterator[Request]:
        for file_name in file_names:
            with (directory / file_name).open("rb") as file:
                offset = 0
                while data := file.read(_BLOCK_BYTES):
                    options = {"upload_id": upload_id, "file": file_name, "offset": offset}
                    yield Request("upload", options=options | {"data": data})
                    on_progress(len(data))
                    offset += len(data)
        yield Request("load", policy=name, options={"upload_id": upload_id, "entry": file_names[0]})

    return send_requests(url, generate_requests())
