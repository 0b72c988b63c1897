"""Loading a policy from a class, a model file or a manifest."""

import functools
import importlib.machinery
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from holeshot.policies.builtin import BUILTIN_POLICIES
from holeshot.policies.inference.interface import InferenceModel, make_label
from holeshot.policies.manifest import Manifest, read_manifest
from holeshot.policies.policy import Policy
from holeshot.protocol import HoleshotError, InputError, PolicyError

PolicyFactory = Callable[[], Policy]
MODEL_SUFFIXES = (".onnx", ".pt2")
MANIFEST_SUFFIX = ".toml"
CONTROL_KIND_KEY = "holeshot.control_kind"  # in the metadata that `holeshot train sticks` writes


def get_target_file(target: str) -> Path | None:
    """Return the file that `target` names, or None for `module:Class`."""
    if target.lower().endswith((*MODEL_SUFFIXES, MANIFEST_SUFFIX)):
        return Path(target)
    location = target.rpartition(":")[0]
    return Path(location) if location.lower().endswith(".py") else None


def list_target_files(target: str) -> list[Path]:
    """Return the target's file, and the model, weights and class files that it refers to."""
    path = get_target_file(target)
    if path is None:
        return []
    paths = [path]
    try:
        if path.suffix.lower() == MANIFEST_SUFFIX:
            manifest = read_manifest(path)
            paths += list_target_files(manifest.class_target or str(manifest.model_path))
            paths += manifest.argument_paths
        elif path.suffix.lower() == ".onnx":
            from holeshot.policies.inference.onnx_graph import list_model_files

            paths = list_model_files(path)
    except HoleshotError, OSError:
        pass  # a file that is being written; loading it reports the cause
    return paths


def load_policy(target: str) -> PolicyFactory:
    """Load `module:Class`, `file.py:Class`, a model file or a manifest.

    Returns:
        A function that creates one instance per call.

    Raises:
        InputError: If the manifest is invalid.
        PolicyError: If the class or model cannot be loaded, or the model is ambiguous.
    """
    path = get_target_file(target)
    if path is None or path.suffix.lower() == ".py":
        return _bind_arguments(_import_class(target), {})
    if path.suffix.lower() != MANIFEST_SUFFIX:
        return _load_model_policy(path, Manifest(model_path=path), None)
    manifest = read_manifest(path)
    label = make_label(path.name, list_target_files(target))
    if manifest.model_path:
        return _load_model_policy(manifest.model_path, manifest, label)
    create = _bind_arguments(_import_class(manifest.class_target or ""), manifest.args)

    def create_labelled_policy() -> Policy:
        policy = create()
        policy.model = policy.model or label
        return policy

    return create_labelled_policy


def _load_model_policy(path: Path, manifest: Manifest, label: str | None) -> PolicyFactory:
    from holeshot.policies.manifest_inference import complete_manifest
    from holeshot.policies.model_policy import ModelPolicy

    model: InferenceModel
    if path.suffix.lower() == ".pt2":
        from holeshot.policies.inference.torch_model import load_torch_model

        model = load_torch_model(path)
    elif path.suffix.lower() == ".onnx":
        from holeshot.policies.inference.onnx_model import load_model

        model = onnx_model = load_model(path)
        if kind := onnx_model.metadata.get("holeshot.policy"):  # written by `holeshot train`
            if kind not in BUILTIN_POLICIES:
                raise PolicyError(f"{path.name} is for a policy {kind!r} that this holeshot lacks")
            return functools.partial(pkgutil.resolve_name(BUILTIN_POLICIES[kind]), path)
        if onnx_model.metadata.get(CONTROL_KIND_KEY) == "rates" and not manifest.output.kind:
            manifest = replace(manifest, output=replace(manifest.output, kind="rates"))
    else:
        raise InputError(describe_unsupported_file(path))
    manifest = complete_manifest(manifest, model)
    _warm_up_model(model)
    return functools.partial(ModelPolicy, model, manifest, label or model.label)


def _warm_up_model(model: InferenceModel) -> None:
    """A policy's warm-up frames lack extra arrays, so they may never reach the model."""
    if not any(None in tensor.shape[1:] for tensor in model.inputs):
        model.run(*(tensor.create_zeros() for tensor in model.inputs))


def describe_unsupported_file(path: Path) -> str:
    return (
        f"{path.name} is not a .onnx or .pt2 file. A checkpoint holds weights but no network: "
        "export it with torch.export.save or torch.onnx.export, or name it under [args] in a "
        'manifest with class = "policy.py:Mine"'
    )


def _bind_arguments(policy_class: type[Policy], args: dict[str, object]) -> PolicyFactory:
    try:
        inspect.signature(policy_class).bind(**args)
    except TypeError as error:
        raise PolicyError(
            f"{policy_class.__name__}{inspect.signature(policy_class)}: {error}; give its "
            "arguments under [args] in a manifest"
        ) from None
    return functools.partial(policy_class, **args)


def _import_class(target: str) -> type[Policy]:
    path = get_target_file(target)
    class_name = target.rpartition(":")[2]
    if path and not class_name:
        return _find_only_policy_class(path)
    value = _import_file(path).get(class_name) if path else pkgutil.resolve_name(target)
    if not (isinstance(value, type) and issubclass(value, Policy)):
        raise PolicyError(f"{path or target} has no subclass of Policy named {class_name}")
    return value


def _find_only_policy_class(path: Path) -> type[Policy]:
    namespace = _import_file(path)
    classes = {
        value
        for value in namespace.values()
        if isinstance(value, type)
        and issubclass(value, Policy)
        and value.__module__ == namespace["__name__"]
        and not inspect.isabstract(value)
    }
    if len(classes) != 1:
        raise PolicyError(
            f"{path.name} defines {len(classes)} subclasses of Policy; name one in a manifest, "
            f'as class = "{path.name}:Mine"'
        )
    return classes.pop()


def _import_file(path: Path) -> dict[str, object]:
    """Execute the file's source: cached bytecode misses an edit within the same second."""
    name = f"holeshot_plugin_{path.stem}"
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    sys.modules[name] = module
    sys.path.append(str(path.parent))
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return vars(module)
