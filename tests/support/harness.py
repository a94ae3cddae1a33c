"""The one verify harness: a correctness test only builds a graph."""

import dataclasses
import functools
import os
from collections.abc import Callable

import numpy as np

import passlens
from passlens.errors import TargetError
from passlens.ir.types import DType
from passlens.options import Precision
from passlens.profile.record import Outcome
from passlens.runtime.targets import find_target
from passlens.verify.compare import compare, default_limit, problems
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.example import make_example
from passlens.verify.reference.answers import References
from passlens.verify.reference.session import Answer, reference_outputs
from tests.support.graphs import Model

MODES = ["eager", "balanced", "max"]


def why_no_gpu():
    """Returns the reason why kernels cannot run on an NVIDIA GPU here, or None if they can."""
    try:
        return None if find_target("cuda").timed else "The NVIDIA GPU cannot run kernels."
    except TargetError as error:
        return str(error)


NO_GPU = why_no_gpu()
if NO_GPU and os.environ.get("PASSLENS_REQUIRE_GPU") == "1":
    raise RuntimeError(f"PASSLENS_REQUIRE_GPU is set, but the tests cannot use a GPU. {NO_GPU}")

# Without a GPU, test_gpu_presence.py reports one skip for all the `cuda` cases that are left out.
GPU_TARGETS = ["interpreter"] if NO_GPU else ["interpreter", "cuda"]
TARGETS = ["cpu", *GPU_TARGETS]


@dataclasses.dataclass
class Case:
    """A test graph. `expected` replaces ONNX Runtime where that is not exact enough, or cannot run the types."""

    build: Callable
    opset: int = 17
    precisions: tuple = ("native",)
    expected: Callable | None = None
    kernels: int | None = None  # how many kernels it must fuse into

    @functools.cached_property
    def prepared(self):
        model = Model(self.opset)
        outputs = self.build(model)
        outputs = [outputs] if isinstance(outputs, str) else list(outputs)
        proto = model.proto(*outputs)
        if self.expected:
            return proto, model.feeds, dict(zip(outputs, self.expected(*model.feeds.values()), strict=True))
        return proto, model.feeds, reference_outputs(proto, model.feeds)[1]


CASES = {}


def case(**details):
    def register(build):
        assert build.__name__ not in CASES
        CASES[build.__name__] = Case(build, **details)
        return build

    return register


def check(case, target, mode="eager", precision="native", **options):
    """Compiles the case, runs it on poisoned memory and compares it with the reference. Returns the run's record."""
    proto, feeds, expected = case.prepared
    program = passlens.compile(proto, target=target, mode=mode, precision=precision, fallback=False, **options)
    program.poison()
    outputs = program.run(feeds)
    program.close()
    limit = default_limit(Precision(precision), {DType.of(array.dtype) for array in feeds.values()})
    expected = {name: np.asarray(x) for name, x in expected.items()}
    if problems(compare(outputs, expected, limit)):  # small values may differ as far as rounding moves the reference's
        error_limit = ErrorLimit(References(make_example(proto, program.inputs, feeds)), Precision(precision), limit)
        assert not problems(error_limit.check(outputs, Answer("reference", expected)))
    assert all(array.flags.c_contiguous for array in outputs.values())
    (run,) = program.profile.runs
    faults = (Outcome.COMPILE_ERROR, Outcome.WRONG_RESULT, Outcome.LAUNCH_ERROR, Outcome.TIMEOUT)
    assert not [(c.config, c.reason, c.message) for _, c in run.candidates() if c.outcome in faults]
    if case.kernels is not None:
        # Kernels, not launches: a split-K candidate adds a zero-fill and a tail to its kernel.
        assert sum(problem.uses for problem in run.problems) == case.kernels, [x.name for x in run.launches]
    return run
