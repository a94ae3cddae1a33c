"""Holds an ONNX Runtime session, and answers requests for it.

This script runs in the user's own Python, from 3.8 on. It may import NumPy and ONNX Runtime, and nothing of Passlens.
"""

from __future__ import annotations

import datetime
import functools
import inspect
import os
import platform
import sys
import time
from collections.abc import Callable
from typing import Any

_VERBOSE, _ERRORS_ONLY = 0, 3


class Server:
    """The methods that Passlens can call in this process."""

    def __init__(self) -> None:
        import onnxruntime

        self._runtime = onnxruntime
        self._placed: dict[str, Any] | None = None  # the inputs on the device
        self._outputs: dict[str, Any] = {}  # the outputs that are allocated in advance
        self._has_run = False

    def describe(self) -> dict[str, Any]:
        runtime = self._runtime
        providers = runtime.get_available_providers()
        return {"version": runtime.__version__, "python": platform.python_version(), "providers": providers}

    def build(self, **settings: Any) -> dict[str, Any]:
        """Creates the session that is timed. ONNX Runtime logs its steps on standard error, in local time."""
        self._settings = settings
        options = self._options(_VERBOSE)
        began, start = datetime.datetime.now(), time.perf_counter()
        self._session = self._new_session(options)
        seconds = time.perf_counter() - start
        return {"began": began.isoformat(), "seconds": seconds, "providers": self._session.get_providers()}

    def run(self, inputs: str, names: list[str], outputs: str) -> dict[str, Any]:
        """Runs once on the arrays in the file `inputs`, which stay bound, and saves the outputs' arrays."""
        import numpy as np

        with np.load(inputs) as archive:
            arrays = {name: archive[f"arr_{number}"] for number, name in enumerate(names)}
        self._arrays = arrays = {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in arrays.items()}
        results, seconds = self._run_unbound()
        first_extra_s = 0.0  # by how much the session's first inference is slower than its second
        if not self._has_run and self._settings["providers"][0][0] != "CPUExecutionProvider":
            first_extra_s = max(seconds - self._run_unbound()[1], 0.0)
        self._has_run = True
        try:
            self._place(results)
        except Exception:  # strings cannot be bound, and not every build can allocate on its provider's device
            self._device, self._placed = "cpu", None
        saved: list[Any] = []
        places = {name: _as_json(value, saved) for name, value in results.items()}
        np.savez(outputs, *saved)
        self._keep_quiet()
        return {"outputs": places, "device": self._device, "first_extra_s": first_extra_s}

    def _run_unbound(self) -> tuple[dict[str, Any], float]:
        """Returns the outputs and the seconds of a run without I/O binding, which crashes on string outputs."""
        start = time.perf_counter()
        values = self._session.run(None, self._arrays)
        seconds = time.perf_counter() - start
        return {output.name: values[at] for at, output in enumerate(self._session.get_outputs())}, seconds

    def _place(self, results: dict[str, Any]) -> None:
        """Copies the inputs to the device. Versions that know vendors call only NVIDIA's GPUs "cuda"."""
        place = self._runtime.OrtValue.ortvalue_from_numpy
        self._device, vendor = self._settings["device"], self._settings["vendor"]
        if vendor and "vendor_id" in inspect.signature(place).parameters:
            self._device, place = "gpu", functools.partial(place, vendor_id=vendor)
            # `bind_output` takes no vendor.
            self._outputs = {name: place(x, self._device, 0) for name, x in results.items()}
        self._placed = {name: place(x, self._device, 0) for name, x in self._arrays.items()}

    def time(self, count: int) -> list[float]:
        """Returns the microseconds of each of `count` inferences.

        ONNX Runtime waits for its device before it returns.
        """
        samples = []
        for _ in range(count):
            infer = self._inference()
            start = time.perf_counter()
            infer()
            samples.append((time.perf_counter() - start) * 1e6)
        return samples

    def trace(self, count: int, prefix: str, optimised: str | None) -> str:
        """Runs a second session under the profiler, and returns its trace's path. It saves its graph as `optimised`."""
        del self._session
        options = self._options(_ERRORS_ONLY)
        options.enable_profiling, options.profile_file_prefix = True, prefix
        if optimised:
            options.optimized_model_filepath = optimised
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "optimised.data"
            )
        self._session = self._new_session(options)
        self.time(count)
        return str(self._session.end_profiling())

    def _keep_quiet(self) -> None:
        """Recreates the session without verbose logging, if this version logs each node that it runs.

        A RunOptions would stop the logging too, but it costs 40 µs a call.
        """
        logged = os.fstat(sys.stderr.fileno()).st_size
        self.time(1)
        if os.fstat(sys.stderr.fileno()).st_size > logged:
            del self._session
            self._session = self._new_session(self._options(_ERRORS_ONLY))
            self.time(1)  # a provider may build in it

    def _options(self, log_level: int) -> Any:
        options, settings = self._runtime.SessionOptions(), self._settings
        options.log_severity_level = log_level
        options.graph_optimization_level = getattr(self._runtime.GraphOptimizationLevel, settings["level"])
        options.intra_op_num_threads = settings["threads"]
        for name, size in settings["dimensions"].items():
            options.add_free_dimension_override_by_name(name, size)
        return options

    def _new_session(self, options: Any) -> Any:
        available = self._runtime.get_available_providers()
        providers = [(name, chosen) for name, chosen in self._settings["providers"] if name in available]
        session = self._runtime.InferenceSession(self._settings["model"], options, providers, enable_fallback=False)
        session.disable_fallback()
        return session

    def _inference(self) -> Callable[[], object]:
        """Returns a function that runs one inference. It binds afresh, since an output's shape may change."""
        if self._placed is None:
            return functools.partial(self._session.run, None, self._arrays)
        binding = self._session.io_binding()
        for name, value in self._placed.items():
            binding.bind_ortvalue_input(name, value)
        for output in self._session.get_outputs():
            if output.name in self._outputs:
                binding.bind_ortvalue_output(output.name, self._outputs[output.name])
            else:
                binding.bind_output(output.name, self._device)
        binding.synchronize_inputs()
        return functools.partial(self._session.run_with_iobinding, binding)


def _as_json(value: Any, saved: list[Any]) -> Any:
    """Returns an output as JSON data: an array as its index in `saved`, a sequence as a list, a map as its items."""
    if isinstance(value, list):
        return [_as_json(item, saved) for item in value]
    if isinstance(value, dict):
        return {"items": list(value.items())}
    if value is None:
        return None
    saved.append(value.astype(str) if value.dtype == object else value)
    return len(saved) - 1
