"""The track editor's drafts, stored in the state directory so that they outlive a bridge."""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from holeshot.bridge.token_file import write_private_file
from holeshot.protocol import InputError

MAX_DRAFTS = 30
_ID_PATTERN = re.compile(r"[0-9a-f]{16}")


class DraftStore:
    """A draft's id is a hash of its content, so two tabs never overwrite each other's work."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def list_drafts(self) -> list[dict[str, Any]]:
        """Return the id, name and modification time of each readable draft, newest first."""
        drafts = []
        for path in self._directory.glob("*.json"):
            with contextlib.suppress(InputError, OSError, KeyError, TypeError):
                name = self.load_draft(path.stem)["name"]
                drafts.append({"id": path.stem, "name": name, "modified": path.stat().st_mtime})
        return sorted(drafts, key=lambda draft: draft["modified"], reverse=True)

    def load_draft(self, draft_id: str) -> dict[str, Any]:
        try:
            return json.loads(self._get_path(draft_id).read_bytes())
        except FileNotFoundError, ValueError:
            raise InputError(f"there is no draft {draft_id[:40]!r}") from None

    def store_draft(self, draft: dict[str, Any], replaced_id: str) -> str:
        """Store `draft`, delete `replaced_id` and the oldest drafts, and return the new id."""
        data = json.dumps(draft).encode()
        draft_id = hashlib.sha256(data).hexdigest()[:16]
        path = self._get_path(draft_id)
        is_shared = path.exists() and draft_id != replaced_id
        write_private_file(path, data)
        expired_ids = [each["id"] for each in self.list_drafts()[MAX_DRAFTS:]]
        for old_id in {replaced_id, *expired_ids} - {"", draft_id}:
            self._get_path(old_id).unlink(missing_ok=True)
        return "" if is_shared else draft_id  # another tab's copy must not be replaced later

    def _get_path(self, draft_id: str) -> Path:
        if not _ID_PATTERN.fullmatch(draft_id):
            raise InputError(f"there is no draft {draft_id[:40]!r}")
        return self._directory / f"{draft_id}.json"
