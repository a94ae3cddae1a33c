"""Triton's interpreter, with counts of the work that kernels do. A test can see with it that a schedule saves work."""

import collections
import contextlib
import os
import runpy
import sys
from unittest import mock

import numpy as np

from passlens.runtime import interpreter, targets
from passlens.system import processes


@contextlib.contextmanager
def counting_interpreter():
    """Makes the `interpreter` target count. Yields a function that returns the counts since its last call.

    The counts are "loads", in elements read through pointers, "dots", in matmuls of tiles, and "atomics", in elements.
    """
    services = []

    def start(module, environment):
        environment = environment | {"PYTHONPATH": os.pathsep.join(sys.path), "COUNTED_MODULE": module}
        services.append(processes.Service(__name__, environment))
        return services[-1]

    with mock.patch.object(interpreter, "Service", start), mock.patch.object(targets, "_devices", {}):
        try:
            yield lambda: services[-1].call("take_counts")
        finally:
            for service in services:
                service.close()


def serve_with_counts(module):
    """Runs the real interpreter's process, with its loads, dots and atomics wrapped."""
    from triton.runtime.interpreter import InterpreterBuilder

    counts = collections.Counter()
    load, dot, serve = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_dot, processes.serve
    atomic = InterpreterBuilder.create_atomic_rmw

    def counted_load(builder, pointers, mask, *rest):
        counts["loads"] += int(mask.data.sum())
        return load(builder, pointers, mask, *rest)

    def counted_dot(*arguments):
        counts["dots"] += 1
        return dot(*arguments)

    def counted_atomic(builder, operation, pointers, values, mask, *rest):
        counts["atomics"] += int(np.broadcast_to(mask.data, pointers.data.shape).sum())
        return atomic(builder, operation, pointers, values, mask, *rest)

    def take_counts():
        taken = counts.copy()
        counts.clear()
        return taken

    def serve_counts_too(service):
        service.take_counts = take_counts
        serve(service)

    InterpreterBuilder.create_masked_load, InterpreterBuilder.create_dot = counted_load, counted_dot
    InterpreterBuilder.create_atomic_rmw = counted_atomic
    processes.serve = serve_counts_too
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    serve_with_counts(os.environ["COUNTED_MODULE"])
