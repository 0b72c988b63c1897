"""A model on a GPU, replayed as one CUDA graph for each size of input."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from onnxruntime import InferenceSession, OrtValue, RunOptions

NamedArrays = dict[str, np.ndarray]

MAX_GRAPHS = 32  # per model; further input shapes run without a graph
# A graph belongs to the thread that captured it, and CUDA calls from another would abort a capture.
_GPU_THREAD = ThreadPoolExecutor(1, "gpu")


class GpuSession:
    """`load` creates a session; its keyword arguments are additional provider options."""

    def __init__(self, load: Callable[..., InferenceSession], device: str) -> None:
        self._load = load
        self._device = device
        self.graphs: dict[tuple[tuple[int, ...], ...], _Graph] = {}
        self._graph_capacity = MAX_GRAPHS
        self._no_graph_options = _make_run_options(-1)
        try:
            self.session = _GPU_THREAD.submit(load, enable_cuda_graph="1").result()
        except Exception:  # some nodes need the CPU; onnxruntime's errors share no base class
            _GPU_THREAD.submit(self._disable_graphs).result()

    def run(self, outputs: list[str], feed: NamedArrays) -> list[Any]:
        return _GPU_THREAD.submit(self._run, outputs, feed).result()

    def _run(self, outputs: list[str], feed: NamedArrays) -> list[Any]:
        shapes = tuple(array.shape for array in feed.values())
        if graph := self.graphs.get(shapes):
            return graph.replay(feed)
        results = self.session.run(outputs, feed, self._no_graph_options)
        if len(self.graphs) < self._graph_capacity:
            samples = dict(zip(outputs, results, strict=True))
            try:
                graph = _Graph(self.session, self._device, len(self.graphs), feed, samples)
            except Exception:  # the output shapes depend on the input values
                self._disable_graphs()
            else:
                self.graphs[shapes] = graph
        return results

    def _disable_graphs(self) -> None:
        self.session = self._load()
        self.graphs = {}
        self._graph_capacity = 0


class _Graph:
    """Inputs and outputs that stay on the GPU, and the captured work between them."""

    def __init__(
        self,
        session: InferenceSession,
        device: str,
        graph_id: int,
        feed: NamedArrays,
        results: NamedArrays,
    ) -> None:
        kind, _, index = device.partition(":")
        self._inputs, self._outputs = (
            [
                OrtValue.ortvalue_from_shape_and_type(
                    array.shape, array.dtype, kind, int(index or 0)
                )
                for array in arrays.values()
            ]
            for arrays in (feed, results)
        )
        self._session = session
        self._options = _make_run_options(graph_id)
        self._binding = session.io_binding()
        for name, value in zip(feed, self._inputs, strict=True):
            self._binding.bind_ortvalue_input(name, value)
        for name, value in zip(results, self._outputs, strict=True):
            self._binding.bind_ortvalue_output(name, value)
        self.replay(feed)  # the first run captures

    def replay(self, feed: NamedArrays) -> list[Any]:
        for value, array in zip(self._inputs, feed.values(), strict=True):
            if array.size:
                value.update_inplace(np.ascontiguousarray(array))
        self._binding.synchronize_inputs()
        self._session.run_with_iobinding(self._binding, self._options)
        return [value.numpy().copy() for value in self._outputs]


def _make_run_options(graph_id: int) -> RunOptions:
    options = RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return options
