"""Output directories that a command fills incrementally and can resume."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from holeshot.protocol import InputError

VERSION = 1
RECIPE_FILE = "recipe.json"


def claim_directory(directory: Path, recipe: Mapping[str, object]) -> None:
    """Create or reuse `directory`. Raises InputError unless it is empty or has this recipe."""
    expected = json.loads(json.dumps({"version": VERSION, **recipe}))
    if (directory / RECIPE_FILE).exists():
        stored = read_recipe(directory)
        if differing := [key for key in expected if stored.get(key) != expected[key]]:
            key = differing[0]
            raise InputError(
                f"{directory} has a different recipe (its {key} is {stored.get(key)}, "
                f"not {expected[key]}); choose another directory, or delete it"
            )
        return
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is already in use; choose another directory, or delete it")
    directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(directory / RECIPE_FILE) as file:
        file.write(json.dumps(expected, indent=1).encode())


def read_recipe(directory: Path) -> dict[str, Any]:
    path = directory / RECIPE_FILE
    try:
        recipe = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = recipe["version"] > VERSION
    except FileNotFoundError, NotADirectoryError:
        raise InputError(
            f"{directory} has no {RECIPE_FILE}; `holeshot dataset sticks` makes one"
        ) from None
    except ValueError, LookupError, TypeError, RecursionError:
        raise InputError(f"{path} is damaged; create the directory again") from None
    if newer:
        raise InputError(
            f"{directory} is of version {recipe['version']}; upgrade holeshot to read it"
        )
    return recipe


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
