"""Compiles a model with torch.compile, and then runs, times and profiles it."""

from __future__ import annotations

import importlib
import itertools
import platform
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from passlens.compilers.torch.scripts.masks import without_needless_masks
from passlens.compilers.torch.scripts.observer import Observer, generated_names
from passlens.pytorch.scripts.failures import explaining
from passlens.pytorch.scripts.model import as_array

_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_CANNOT_RUN = "PyTorch cannot run the model", "Try another precision or other inputs."
_WARM_UP = 2  # calls before a CUDA graph is captured


class Server:
    """The steps of one run, which Passlens calls in order."""

    def __init__(self) -> None:
        self._graph: Any = None
        self._type: Any = None  # that of the float32 weights and inputs, if they are converted
        self._node_mark: str | None = None  # set while the profiler should see each node of an uncompiled graph

    def describe(self) -> dict[str, Any]:
        """Returns the versions, and the platform of the GPU that PyTorch can use, if there is one."""
        gpu = ("hip" if torch.version.hip else "cuda") if torch.cuda.is_available() else None
        return {"version": str(torch.__version__), "python": platform.python_version(), "gpu": gpu}

    def load(self, loader: str, arguments: dict[str, Any], on_gpu: bool, threads: int) -> None:
        """Loads the model with the function `module:name`."""
        self._on_gpu, self._device = on_gpu, "cuda" if on_gpu else "cpu"
        module, _, function = loader.partition(":")
        self._model = getattr(importlib.import_module(module), function)(**arguments, device=self._device)
        self._model.module.to(self._device)
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = True
        _allow_tf32(False)

    def signature(self) -> dict[str, Any]:
        """Returns the inputs with their types and dimensions, the outputs' names, and the default sizes."""
        model = self._model
        inputs = [
            {
                "name": name,
                "dtype": str(x.dtype).removeprefix("torch."),
                "dims": [dim if isinstance(dim, int) else str(dim) for dim in model.inputs[name].dims],
            }
            for name, x in model.example().items()
        ]
        return {"inputs": inputs, "outputs": model.outputs, "sizes": model.sizes}

    def example(self, shapes: dict[str, list[int]], outputs: str) -> None:
        """Saves valid inputs of these shapes."""
        _save(outputs, [self._model.inputs[name].make(shape) for name, shape in shapes.items()])

    def reference(self, inputs: str, types: list[str], outputs: str) -> None:
        """Saves the outputs of the model as it was loaded."""
        with explaining(*_CANNOT_RUN, with_place=True):
            _save(outputs, self._model.module(*self._read(inputs, types)))

    def prepare(self, inputs: str, types: list[str], precision: str) -> None:
        """Sets the precision, and runs the model uncompiled. What its libraries set up is no part of a compile."""
        module = self._model.module
        _allow_tf32(precision != "native")
        if precision in _TYPES and self._model.program:  # its graph has the types written in, so it cannot be converted
            torch.autocast(self._device, _TYPES[precision]).__enter__()
        elif precision in _TYPES:
            self._type = _TYPES[precision]
            _convert(module, self._type)
        self._inputs = self._read(inputs, types)
        with explaining(*_CANNOT_RUN, with_place=True), without_needless_masks(module):
            module(*(x.clone() for x in self._inputs))
            self._wait()

    def compile(self, options: dict[str, Any] | None) -> dict[str, Any]:
        """Compiles the model and runs it once. With no options, Inductor is left out."""
        with explaining("torch.compile cannot compile the model", "Try eager mode, which leaves Inductor out."):
            observer = Observer(self._model.module, with_inductor=options is not None)
            settings = {"backend": self._uncompiled} if options is None else {"options": options}
            self._compiled = torch.compile(self._model.module, dynamic=False, **settings)
            self._call()
            self._wait()
        return {"ended": time.time(), **observer.report()}

    def capture(self) -> bool:
        """Records a call as a CUDA graph. Returns False if it waits for the GPU, which no graph can."""
        for _ in range(_WARM_UP):
            self._call()
        torch.cuda.set_sync_debug_mode("error")
        try:
            self._call()
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode("default")
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._replayed = self._call()
        return True

    def run(self, inputs: str, types: list[str], outputs: str) -> None:
        """Runs an inference in the way in which it is timed, and saves the outputs."""
        for own, given in zip(self._inputs, self._read(inputs, types), strict=True):
            own.copy_(given)
        if self._graph:
            self._graph.replay()
        _save(outputs, self._replayed if self._graph else self._call())

    def time(self, count: int, replayed: bool = True) -> list[float]:
        """Returns the microseconds of each inference. On a GPU, an extra first one runs while the rest are queued."""
        if not self._on_gpu:
            return [_microseconds(self._call) for _ in range(count)]
        call = self._graph.replay if self._graph and replayed else self._call
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        for event in events:
            call()
            event.record()
        self._wait()
        return [1000 * start.elapsed_time(end) for start, end in itertools.pairwise(events)]

    def profile(self, count: int, path: str, step_mark: str, node_mark: str) -> None:
        """Writes torch.profiler's trace of some calls, without the CUDA graph, which would hide who launches what."""
        self._node_mark = node_mark
        if not self._on_gpu:
            # Inductor's own switch for this would slow the compile, since it includes more C++ headers.
            for module, name, kernel in generated_names():
                if name.startswith("cpp_"):
                    setattr(module, name, _marked(name, kernel))
        activity = torch.profiler.ProfilerActivity
        with torch.profiler.profile(activities=[activity.CPU, *[activity.CUDA] * self._on_gpu]) as profiler:
            for step in range(count):
                with torch.profiler.record_function(f"{step_mark}{step}"):
                    self._call()
                    self._wait()
        profiler.export_chrome_trace(path)

    def _uncompiled(self, graph: Any, _: Any) -> Callable[..., Any]:
        """Serves as a backend that runs Dynamo's graph on PyTorch's own kernels."""
        return lambda *x: _MarkingNodes(graph, self._node_mark).run(*x) if self._node_mark else graph.forward(*x)

    def _call(self) -> Any:
        return self._compiled(*self._inputs)

    def _wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    def _read(self, path: str, types: list[str]) -> list[Any]:
        with np.load(path) as archive:
            given = [torch.from_numpy(archive[f"arr_{at}"]).to(getattr(torch, name)) for at, name in enumerate(types)]
        return [x.to(self._device, self._type if x.dtype is torch.float32 else None) for x in given]


class _MarkingNodes(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph so that the profiler records each node's name."""

    def __init__(self, graph: Any, mark: str) -> None:
        super().__init__(graph)
        self._mark = mark

    def run_node(self, node: Any) -> Any:
        with torch.profiler.record_function(self._mark + node.name):
            return super().run_node(node)


def _marked(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        with torch._C._profiler._RecordFunctionFast(name):
            return kernel(*arguments)

    return run


def _convert(module: Any, dtype: Any) -> None:
    """Converts a module to a half type, except for its rotary frequencies, which transformers also keeps in float32.

    They multiply the positions, so rounding them would turn the last of 1,000 tokens by up to a quarter of a radian.
    """
    frequencies = {name: buffer for name, buffer in module.named_buffers() if name.endswith("inv_freq")}
    module.to(dtype)
    for name, buffer in frequencies.items():
        module.get_buffer(name).data = buffer
    for layer in module.modules():  # the reference's run may have cached tensors, which `to` does not know of
        for name, value in list(vars(layer).items()):
            if torch.is_tensor(value) and value.dtype is torch.float32 and not name.endswith("inv_freq"):
                setattr(layer, name, value.to(dtype))


def _allow_tf32(is_allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = is_allowed


def _save(path: str, tensors: Any) -> None:
    np.savez(path, *map(as_array, torch.utils._pytree.tree_leaves(tensors)))


def _microseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start)
