"""A policy from an ONNX or `torch.export` file and its manifest."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from holeshot.policies.inference.interface import DEVICE_VARIABLE, InferenceModel
from holeshot.policies.manifest import Manifest
from holeshot.policies.model_inputs import InputBuilder, MissingInputError
from holeshot.policies.policy import Action, Failsafe, Policy
from holeshot.protocol import Control, Frame, Hello, PolicyError
from holeshot.protocol.messages import CONTROL_LIMITS, RequiredInput

_NEEDS_BY_SOURCE: dict[str | None, tuple[RequiredInput, ...]] = {
    "imu": ("imu",),
    "odometry": ("odometry",),
    "state": ("course", "odometry"),
}


class ModelPolicy(Policy):
    """`manifest` is complete: see `complete_manifest`. `label` identifies it and the weights."""

    def __init__(self, model: InferenceModel, manifest: Manifest, label: str) -> None:
        self.model = label
        self._model = model
        self._manifest = manifest
        sources = {name: spec.source or "" for name, spec in manifest.inputs.items()}
        needs = {need for source in sources.values() for need in _NEEDS_BY_SOURCE.get(source, ())}
        self.needs = tuple(sorted(needs))
        self.gives = self._kind = manifest.output.kind or "sticks"
        output_names = [tensor.name for tensor in model.outputs]
        self._control_index = output_names.index(manifest.output.name or "")
        self._state_indices = {
            name: output_names.index(source.removeprefix("outputs."))
            for name, source in sources.items()
            if source.startswith("outputs.")
        }
        self._state = {
            tensor.name: tensor.create_zeros()
            for tensor in model.inputs
            if tensor.name in self._state_indices
        }
        self.is_batchable = all(
            tensor.shape[:1] == (None,) for tensor in (*model.inputs, *model.outputs)
        )
        self._frame_count = 0
        self._clipped_count = 0
        self.hello = Hello()
        self._builders = {
            tensor.name: InputBuilder(tensor, manifest.inputs[tensor.name])
            for tensor in model.inputs
            if tensor.name not in self._state
        }

    def act(self, frame: Frame) -> Action:
        try:
            inputs = self._build_inputs(frame)
        except MissingInputError as error:
            return Failsafe(str(error))
        return self._convert_outputs(self._model.run(*inputs))

    @classmethod
    def act_batch(cls, policies: Sequence[Self], frames: Sequence[Frame]) -> list[Action]:
        """Run the model once for each group of frames whose inputs have equal shapes."""
        actions: dict[int, Action] = {}
        groups: dict[object, dict[int, list[np.ndarray]]] = {}
        for index, (policy, frame) in enumerate(zip(policies, frames, strict=True)):
            try:
                inputs = policy._build_inputs(frame)
            except MissingInputError as error:
                actions[index] = Failsafe(str(error))
            else:
                key = policy._model, *(array.shape for array in inputs)
                groups.setdefault(key, {})[index] = inputs
        for group in groups.values():
            rows = list(group.values())
            if os.environ.get(DEVICE_VARIABLE, "cpu") != "cpu":  # a GPU prepares each batch size
                rows += rows[:1] * ((1 << (len(rows) - 1).bit_length()) - len(rows))
            model = policies[next(iter(group))]._model
            outputs = model.run(*map(np.concatenate, zip(*rows, strict=True)))
            for row, index in enumerate(group):
                own_outputs = [output[row : row + 1] for output in outputs]
                actions[index] = policies[index]._convert_outputs(own_outputs)
        return [actions[index] for index in range(len(frames))]

    def _build_inputs(self, frame: Frame) -> list[np.ndarray]:
        return [
            self._state[name]
            if name in self._state
            else self._builders[name].build_tensor(frame, self.hello)
            for name in self._manifest.inputs
        ]

    def _convert_outputs(self, outputs: list[np.ndarray]) -> Control | list[Control]:
        for name, index in self._state_indices.items():
            self._state[name] = outputs[index]
        array = outputs[self._control_index]
        if array.size != 4 and (array.shape[-1:] != (4,) or array.ndim < 2):
            raise PolicyError(
                f"the output {self._manifest.output.name} has the shape {array.shape}; expected "
                "four values, or (steps, 4) for a chunk"
            )
        if not np.isfinite(array).all():
            raise PolicyError(f"the output {self._manifest.output.name} is not finite")
        rows = array.reshape(-1, 4).tolist()
        spec = self._manifest.output
        lows, highs = CONTROL_LIMITS["sticks" if spec.low else self._kind]
        clipped = [
            [min(max(x, low), high) for x, low, high in zip(row, lows, highs, strict=True)]
            for row in rows
        ]
        self._frame_count += 1
        self.notice = None
        if clipped != rows:
            self._clipped_count += 1
            self.notice = f"output clipped in {self._clipped_count} of {self._frame_count} frames"
        if spec.low and spec.high:
            limits = list(zip(spec.low, spec.high, strict=True))
            clipped = [
                [
                    low + (x + 1) / 2 * (high - low)
                    for x, (low, high) in zip(row, limits, strict=True)
                ]
                for row in clipped
            ]
        controls = [Control(self._kind, (a, b, c, d)) for a, b, c, d in clipped]
        return controls[0] if len(controls) == 1 else controls

    def export_state(self) -> dict[str, Any] | None:
        """Recurrent state has meaning only for the same weights."""
        if not self._state:
            return None
        arrays = {name: array.tolist() for name, array in self._state.items()}
        return {"model": self.model, "recurrent_state": arrays}

    def import_state(self, state: dict[str, Any] | None) -> None:
        if state and state.get("model") == self.model and "recurrent_state" in state:
            for name, values in state["recurrent_state"].items():
                self._state[name] = np.array(values, self._state[name].dtype)
