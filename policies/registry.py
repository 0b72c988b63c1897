"""The policies that a bridge serves, by name."""

import importlib.metadata
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from holeshot.policies import loader
from holeshot.policies.builtin import BUILTIN_POLICIES
from holeshot.protocol import InputError

ENTRY_POINT_GROUP = "holeshot.policies"
_NAME_PATTERN = re.compile(r"[\w.-]{1,64}")
_DIRECTORY_SUFFIXES = (loader.MANIFEST_SUFFIX, *loader.MODEL_SUFFIXES, ".py")  # by precedence
_USAGE_HINT = "write NAME=file.py:Class, NAME=model.onnx, NAME=model.pt2 or NAME=manifest.toml"


@dataclass(frozen=True, slots=True)
class PolicySpec:
    """`target` is `module:Class`, `file.py:Class`, a model file or a manifest."""

    name: str
    target: str

    @property
    def is_builtin(self) -> bool:
        return self.target in BUILTIN_POLICIES.values()

    @property
    def file(self) -> Path | None:
        return loader.get_target_file(self.target)

    def list_files(self) -> list[Path]:
        """Return `file`, and the model, weights and class files that it refers to."""
        return loader.list_target_files(self.target)

    def load(self) -> loader.PolicyFactory:
        return loader.load_policy(self.target)


class Registry:
    """Built-in policies, entry points, `--policy` options and the files of `--policy-dir`.

    The first option is the default.
    """

    def __init__(self, options: Iterable[str] = (), directory: Path | None = None) -> None:
        if directory and not directory.is_dir():
            raise InputError(f"--policy-dir {directory}: there is no such directory")
        self._directory = directory and directory.absolute()
        entry_points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
        targets = {entry.name: entry.value for entry in entry_points} | BUILTIN_POLICIES
        self.specs = {name: PolicySpec(name, target) for name, target in targets.items()}
        self.declared = [self._add_option(option) for option in options]
        self.default = self.declared[0].name if self.declared else "corners"

    def list_specs(self) -> dict[str, PolicySpec]:
        """Return `specs`, and the policies that are in the directory now."""
        specs = dict(self.specs)
        paths = sorted(self._directory.glob("[!._]*")) if self._directory else []
        for suffix in _DIRECTORY_SUFFIXES:
            for path in paths:
                if path.suffix.lower() == suffix and _NAME_PATTERN.fullmatch(path.stem):
                    target = f"{path}:" if suffix == ".py" else str(path)
                    specs.setdefault(path.stem, PolicySpec(path.stem, target))
        return specs

    def get_spec(self, name: str | None) -> PolicySpec:
        """Return the named policy, or the default for None. Raises InputError if it is unknown."""
        name = self.default if name is None else name
        spec = self.specs.get(name) or self.list_specs().get(name)
        if spec is None:
            raise InputError(
                f"there is no policy {name!r}; choose from {', '.join(self.list_specs())}, or add "
                "it with `holeshot load` or `holeshot serve --policy NAME=file.py:Class`"
            )
        return spec

    def _add_option(self, option: str) -> PolicySpec:
        if "=" not in option:
            spec = self.get_spec(option)
        else:
            try:
                spec = parse_policy_option(option)
            except InputError as error:
                raise InputError(f"--policy {error}") from None
        self.specs[spec.name] = spec
        return spec


def validate_policy_name(name: str) -> None:
    if not _NAME_PATTERN.fullmatch(name):
        raise InputError(f"the name {name!r} must be 1 to 64 letters, digits, - . and _")


def parse_policy_option(option: str) -> PolicySpec:
    """Parse `NAME=TARGET`, and make the path in it absolute."""
    name, _, target = option.partition("=")
    path = loader.get_target_file(target)
    try:
        validate_policy_name(name)
        if path is None:
            is_checkpoint = target.lower().endswith(
                (".pt", ".pth", ".ckpt", ".zip", ".safetensors")
            )
            raise InputError(
                loader.describe_unsupported_file(Path(target)) if is_checkpoint else _USAGE_HINT
            )
        if not path.is_file():
            raise InputError(f"there is no file {path}")
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    class_suffix = ":" + target.rpartition(":")[2] if path.suffix.lower() == ".py" else ""
    return PolicySpec(name, f"{path.absolute()}{class_suffix}")
