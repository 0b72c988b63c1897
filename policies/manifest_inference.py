"""Completing a manifest from the model's signature and graph. What is ambiguous is refused."""

import json
import math
import re
from dataclasses import replace

import numpy as np

from holeshot.policies.inference.interface import InferenceModel, TensorInfo
from holeshot.policies.manifest import SOURCES, InputSpec, Manifest, OutputSpec
from holeshot.protocol import PolicyError

_ACTION_NAMES = {"action", "actions", "sticks", "control", "controls"}
_NOT_ACTION_TOKENS = {"std", "stddev", "sigma", "var", "variance", "logstd", "logvar", "value"}
_OTHER_KIND_TOKENS = {"rate", "rates", "ctbr", "thrust", "attitude", "velocity"}
_STATE_AFFIXES = {"in", "out", "input", "output", "next", "new", "prev", "previous"}


def complete_manifest(manifest: Manifest, model: InferenceModel) -> Manifest:
    """Return the manifest with every input's source and the output's name and kind set.

    Raises:
        PolicyError: With the manifest to write, if the model does not determine them.
    """
    _validate_names(manifest, model)
    problems = []
    inputs = {tensor.name: manifest.inputs.get(tensor.name, InputSpec()) for tensor in model.inputs}
    for tensor in model.inputs:
        spec = inputs[tensor.name]
        source = spec.source or _infer_source(tensor, model, inputs)
        spec = replace(spec, source=source)
        if source is None:
            problems.append(f"the source of the input {tensor.name} is unknown")
        elif is_image_source(source) and spec.range is None:
            spec = replace(spec, range=_infer_pixel_range(tensor, model))
            if spec.range is None:
                problems.append(f"the pixel range of the input {tensor.name} is unknown")
        inputs[tensor.name] = spec
    output = _infer_output(manifest.output, model, inputs)
    if output.name is None:
        problems.append("the output that holds the control is unknown")
    elif output.kind is None:
        problems.append(f"the output {output.name} does not look like sticks")
    completed = replace(manifest, inputs=inputs, output=output)
    if problems:
        raise PolicyError(
            f"{model.path.name} is ambiguous: {'; '.join(problems)}. Complete this manifest, save "
            f"it beside the model as {model.path.stem}.toml, and serve that file:\n\n"
            + _format_template(completed, model)
        )
    return completed


def is_image_source(source: str) -> bool:
    return source == "image" or source.startswith("images.")


def _validate_names(manifest: Manifest, model: InferenceModel) -> None:
    sources = [spec.source or "" for spec in manifest.inputs.values()]
    output_names = [
        item.removeprefix("outputs.") for item in sources if item.startswith("outputs.")
    ]
    output_names += [manifest.output.name] if manifest.output.name else []
    for role, names, tensors in (
        ("input", list(manifest.inputs), model.inputs),
        ("output", output_names, model.outputs),
    ):
        available = [tensor.name for tensor in tensors]
        for name in names:
            if name not in available:
                raise PolicyError(
                    f"{model.path.name} has no {role} {name!r}; it has {', '.join(available)}"
                )


def _infer_source(
    tensor: TensorInfo, model: InferenceModel, inputs: dict[str, InputSpec]
) -> str | None:
    stem = _split_name(tensor.name) - _STATE_AFFIXES
    for output in model.outputs:
        is_paired = stem and stem == _split_name(output.name) - _STATE_AFFIXES
        if is_paired and output.shape == tensor.shape:
            return f"outputs.{output.name}"
    images = [
        other
        for other in model.inputs
        if inputs[other.name].source in (None, "image")
        and _is_image_like(other, inputs[other.name])
    ]
    return "image" if images == [tensor] else None


def _is_image_like(tensor: TensorInfo, spec: InputSpec) -> bool:
    if "depth" in _split_name(tensor.name) or not 3 <= len(tensor.shape) <= 5:
        return False
    if tensor.dtype != np.uint8 and tensor.dtype.kind != "f":
        return False
    if spec.frame_stack > 1:
        return True
    if len(tensor.shape) == 5 or tensor.shape[-2] == 1:  # a sequence, or an LSTM's state
        return False
    return (tensor.shape[-3] in (1, 3)) != (tensor.shape[-1] in (1, 3))


def _infer_pixel_range(tensor: TensorInfo, model: InferenceModel) -> tuple[float, float] | None:
    """A graph that shrinks its input, or subtracts a large mean, expects 8-bit values."""
    if tensor.dtype.kind != "f":
        return 0, 255
    scaling = model.find_input_scaling(tensor.name)
    if abs(scaling.scale) < 1 / 30 or abs(scaling.offset) > 20 * abs(scaling.scale):
        return 0, 255
    return (0, 1) if abs(scaling.scale) > 1 / 3 else None


def _infer_output(
    spec: OutputSpec, model: InferenceModel, inputs: dict[str, InputSpec]
) -> OutputSpec:
    name = spec.name
    if name is None:
        sources = {entry.source for entry in inputs.values()}
        names = [
            tensor.name
            for tensor in model.outputs
            if f"outputs.{tensor.name}" not in sources
            and (
                None in tensor.shape[-1:] or math.prod(size or 1 for size in tensor.shape) % 4 == 0
            )
            and not _split_name(tensor.name) & _NOT_ACTION_TOKENS
        ]
        if len(model.outputs) == 1:
            names = [model.outputs[0].name]
        names = [name for name in names if name.lower() in _ACTION_NAMES] or names
        name = names[0] if len(names) == 1 else None
    is_other_kind = name is not None and _split_name(name) & _OTHER_KIND_TOKENS
    return replace(spec, name=name, kind=spec.kind or (None if is_other_kind else "sticks"))


def _split_name(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[0-9]+", name.lower()))


def _format_template(manifest: Manifest, model: InferenceModel) -> str:
    lines = [f"model = {json.dumps(model.path.name)}"]
    for tensor in model.inputs:
        spec = manifest.inputs[tensor.name]
        lines += ["", f"[inputs.{json.dumps(tensor.name)}]  # {tensor}"]
        if spec.source is None:
            lines.append(f'source = "?"  # {SOURCES}')
            if len(tensor.shape) > 3:
                lines.append("frame_stack = 1")
        else:
            lines.append(f"source = {json.dumps(spec.source)}")
        if spec.source and is_image_source(spec.source):
            lines.append(f"range = {list(spec.range)}" if spec.range else "range = ?  # [0, 255]")
    outputs = ", ".join(f"{tensor.name} {tensor}" for tensor in model.outputs)
    return "\n".join(
        [
            *lines,
            "",
            "[output]",
            f"name = {json.dumps(manifest.output.name or '?')}  # {outputs}",
            f'kind = "{manifest.output.kind or "?"}"  # sticks, rates, attitude or velocity',
        ]
    )
