"""The `upload` and `load` requests, which add an ONNX policy to a running bridge."""

import asyncio
import contextlib
import functools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from holeshot.bridge.execution.probe import probe_upload
from holeshot.bridge.json_logging import log_event
from holeshot.policies.registry import PolicySpec, Registry, validate_policy_name
from holeshot.policies.upload_validation import validate_file_name
from holeshot.protocol import HoleshotError, InputError, RefusedError
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.headers import MAX_UPLOAD_BYTES, Request

MAX_STORED_BYTES = 4 * MAX_UPLOAD_BYTES
MAX_STORED_FILE_COUNT = 4096
_ABANDONED_AFTER_S = 600.0


@dataclass(frozen=True, slots=True)
class _UploadOptions:
    upload_id: str
    file: str
    offset: int
    data: bytes


@dataclass(frozen=True, slots=True)
class _LoadOptions:
    upload_id: str
    entry: str


class UploadStore:
    """Keeps uploads in a temporary directory until `close`. It runs in the supervisor.

    `registry` has the bridge's own policies. `publish` adds a loaded one to every worker.
    """

    def __init__(
        self,
        registry: Registry,
        publish: Callable[[PolicySpec], Awaitable[object]],
    ) -> None:
        self._registry = registry
        self._publish = publish
        self._exit_stack = contextlib.ExitStack()
        self._load_lock = asyncio.Lock()

    @functools.cached_property
    def _directory(self) -> Path:
        directory = tempfile.TemporaryDirectory(prefix="holeshot-uploads-")
        return Path(self._exit_stack.enter_context(directory))

    def close(self) -> None:
        self._exit_stack.close()

    async def handle_upload(self, request: Request) -> None:
        options = parse_dataclass(_UploadOptions, request.options, "upload")
        validate_file_name(options.file)
        await asyncio.to_thread(
            self._append, self._get_staging_directory(options.upload_id), options
        )

    def _append(self, staging_directory: Path, options: _UploadOptions) -> None:
        path = staging_directory / options.file
        if not options.offset:
            self._delete_abandoned_uploads()
        try:
            self._require_space(staging_directory, len(options.data))
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                if file.tell() != options.offset:
                    raise InputError(f"offset is {options.offset}; expected {file.tell()}")
                file.write(options.data)
            os.utime(staging_directory)
        except (OSError, HoleshotError) as error:
            shutil.rmtree(staging_directory, ignore_errors=True)
            cause = error.strerror if isinstance(error, OSError) else error
            raise RefusedError(f"cannot store {options.file}: {cause}") from None

    def _require_space(self, staging_directory: Path, added_bytes: int) -> None:
        if sum(_list_file_sizes(staging_directory)) + added_bytes > MAX_UPLOAD_BYTES:
            raise InputError(f"an upload has at most {MAX_UPLOAD_BYTES >> 20} MiB")
        sizes = _list_file_sizes(self._directory)
        if sum(sizes) + added_bytes > MAX_STORED_BYTES or len(sizes) >= MAX_STORED_FILE_COUNT:
            raise InputError(
                f"a bridge stores at most {MAX_STORED_BYTES >> 20} MiB of uploads, in "
                f"{MAX_STORED_FILE_COUNT} files; restart it, or use `serve --policy-dir`"
            )

    def _delete_abandoned_uploads(self) -> None:
        for directory in self._directory.glob("staging-*"):
            if time.time() - directory.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(directory, ignore_errors=True)

    async def handle_load(self, request: Request) -> dict[str, Any]:
        options = parse_dataclass(_LoadOptions, request.options, "load")
        staging_directory = self._get_staging_directory(options.upload_id)
        if not staging_directory.is_dir():
            raise RefusedError("no files have been uploaded under this upload_id")
        # After the rename no request can alter the files that are validated.
        directory = Path(tempfile.mkdtemp(prefix="policy-", dir=self._directory))
        files_directory = staging_directory.rename(directory / "files")
        try:
            name = request.policy or ""
            self._require_free_name(name)
            validate_file_name(options.entry)
            spec = PolicySpec(name, str(files_directory / options.entry))
            async with self._load_lock:
                model = await probe_upload(spec)
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        await self._publish(spec)
        log_event("policy loaded", policy=name, model=model)
        return {"policy": name, "model": model}

    def _require_free_name(self, name: str) -> None:
        validate_policy_name(name)
        if name in self._registry.list_specs():
            raise RefusedError(f"the bridge has its own policy {name}; choose another name")

    def _get_staging_directory(self, upload_id: str) -> Path:
        if not re.fullmatch(r"[0-9a-zA-Z_-]{8,64}", upload_id):
            raise InputError("upload_id must be 8 to 64 letters, digits, - and _")
        return self._directory / f"staging-{upload_id}"


def _list_file_sizes(directory: Path) -> list[int]:
    return [path.stat().st_size for path in directory.rglob("*") if path.is_file()]
