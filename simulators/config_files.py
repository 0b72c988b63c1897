"""Size-limited reading of hand-edited files: tracks, calibrations and settings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from holeshot.protocol import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000


def read_config_file(
    path: Path, loads: Callable[[str], Any], syntax: str, max_bytes: int = MAX_BYTES
) -> Any:
    """Return `loads(text)`, or raise InputError. The caller adds the file name to the message."""
    if path.stat().st_size > max_bytes:
        raise InputError(f"the file is larger than {max_bytes >> 20} MB")
    try:
        return loads(path.read_text(encoding="utf-8-sig"))
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError("the file is nested too deeply") from None
    except (ValueError, yaml.YAMLError, ElementTree.ParseError) as error:
        raise InputError(
            f"the file is not valid {syntax}: {' '.join(str(error).split())}"
        ) from None


def load_yaml(text: str) -> Any:
    """Return the first document only: the output of `rostopic echo` ends with an empty one."""
    text = re.sub(r"(?m)^%YAML.*", "", text)  # OpenCV's first line is not YAML
    _require_within_limits(text)
    return next(yaml.load_all(text, _Loader), None)


def _require_within_limits(text: str) -> None:
    """Check depth and size. An alias counts as its expansion, which can be exponential."""
    value_count = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        value_count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_at_start = open_collections.pop()
            sizes[anchor] = value_count - count_at_start
        if len(open_collections) > MAX_DEPTH:
            raise InputError(f"the file is nested more than {MAX_DEPTH} deep")
        if value_count > MAX_VALUES:
            raise InputError(f"the file holds more than {MAX_VALUES:,} values")


class _Loader(yaml.CSafeLoader):
    """Also reads 1e-3 and OpenCV's tagged matrices, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen_keys:
                    raise InputError(f"line {key.start_mark.line + 1} gives {key.value} again")
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"),
    "-+.0123456789",
)
_Loader.add_multi_constructor(
    "tag:yaml.org,2002:opencv-", lambda loader, _, node: loader.construct_mapping(node, deep=True)
)
