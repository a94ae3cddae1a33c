"""Finds a small set of nodes that brings a run within its error limit when they are kept in float32.

Each trial is an eager compile that is verified as the run will be. The errors by kernel say which nodes to try first.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from passlens.driver.compile import compile_model
from passlens.errors import DeviceError, OptionError
from passlens.frontend.describe import node_label
from passlens.frontend.model_file import ModelSource, open_model
from passlens.ir.types import Array
from passlens.measure.checks import Checks
from passlens.measure.timing import measure_in_turns
from passlens.options import Mode, Options
from passlens.profile.analysis.noise import latency_noise
from passlens.profile.record import Run, Verdict
from passlens.profile.record.precision import Float32Search, TensorError
from passlens.profile.recorder import Recorder
from passlens.runtime.generation.model_feeds import ModelFeeds
from passlens.runtime.generation.program import DecoderProgram
from passlens.runtime.program import Program
from passlens.runtime.targets import find_target
from passlens.system import temporary
from passlens.verify.example import compiled_part, make_example
from passlens.verify.fewest import fewest
from passlens.verify.layer_errors import measure_layer_errors
from passlens.verify.verification import verify_program

Group = tuple[str, ...]  # nodes that are kept together

_MOST_ROUNDS = 6  # of looking for the overflows that earlier ones hide
_MARGIN = 0.9  # of the limit: tuned kernels sum in another order than the trial's


def search_float32(
    source: ModelSource, options: Options, recorder: Recorder, given: Mapping[str, Any], checks: Checks
) -> Float32Search:
    """Returns the nodes to keep besides `options.float32_nodes`. There are none if no choice of nodes passes."""
    target = find_target(options.target, options.threads)
    if target.compile_only:
        raise OptionError(
            f"--keep-float32 auto has to run the model, and this machine has no {target.arch.name} device. "
            "Name the layers, or profile on such a device and build with --winners."
        )
    with contextlib.ExitStack() as cleanup:
        # The trials share most of their kernels. The compile itself does not get this cache, and stays cold.
        cache = options.cache or str(cleanup.enter_context(temporary.folder()))
        eager = dataclasses.replace(options, mode=Mode.EAGER, pins={}, tuning_budget=None, cache=cache)
        return _Search(source, eager, recorder, given, checks, target.timed).run()


@dataclass
class _Trial:
    run: Run
    inputs: Mapping[str, Array]  # those that it was verified on
    errors: Sequence[TensorError] = ()

    @property
    def passed(self) -> bool:
        return self.run.verification.status is Verdict.PASSED

    @property
    def has_margin(self) -> bool:
        """Whether it passed, and no error is just below its limit."""
        checks = self.run.verification.outputs
        return self.passed and not any(_MARGIN * x.limit < (x.relative_l2 or 0) <= x.limit for x in checks)


class _Search:
    def __init__(
        self,
        source: ModelSource,
        options: Options,
        recorder: Recorder,
        given: Mapping[str, Any],
        checks: Checks,
        timed: bool,
    ) -> None:
        self._source, self._options, self._recorder = source, options, recorder
        self._given, self._checks, self._timed = given, checks, timed
        self._trials: dict[frozenset[str], _Trial] = {}

    def run(self) -> Float32Search:
        first = self._trial([], locate=True)
        groups = None if first.passed or first.run.verification.empty else self._fewest(first)
        search = Float32Search([], len(self._trials), first.passed, first.run.verification.error)
        if groups:
            kept = {name for group in groups for name in group}
            search.nodes, search.passed = [name for name in self._all_nodes() if name in kept], True
            if self._timed:
                self._time(search, first.inputs)
        elif (check := first.run.verification).empty:
            self._recorder.warn(f"--keep-float32 auto kept no layer, because it had nothing to go by: {check.message}.")
        elif not first.passed:
            self._recorder.warn(
                "--keep-float32 auto kept no layer, because verification does not pass even with all in float32."
            )
        return search

    def _fewest(self, trial: _Trial) -> list[Group] | None:
        """Removes the overflows, and then ranks the other kernels by the error that they add."""
        ranked: dict[Group, None] = {}
        for _ in range(_MOST_ROUNDS):
            if not (new := [x for x in _overflows(trial.errors) if x not in ranked]):
                break
            ranked |= dict.fromkeys(new)
            trial = self._trial(ranked, locate=True)
        if not trial.has_margin:
            everything = tuple(self._all_nodes())
            if not self._trial([everything]).passed:
                return None
            worst = sorted(trial.errors, key=lambda error: -(error.added or 0))
            ranked |= dict.fromkeys((*x.carried, *x.anchors) for x in worst if x.added)
            ranked[everything] = None
        return fewest(list(ranked), lambda groups: self._trial(groups).has_margin) or list(ranked)[-1:]

    def _all_nodes(self) -> list[str]:
        model = open_model(compiled_part(self._source, self._options.until))
        return list(dict.fromkeys(node_label(node) for node in model.proto.graph.node if node.op_type != "Constant"))

    def _trial(self, groups: Collection[Group], locate: bool = False) -> _Trial:
        """Compiles and verifies the model with these nodes kept. With `locate`, a failure gets its errors by kernel."""
        nodes = frozenset(name for group in groups for name in group)
        if nodes in self._trials:
            return self._trials[nodes]
        self._recorder.progress(f"choosing the layers to keep in float32: trial {len(self._trials) + 1}")
        with self._compile(options := self._keeping(nodes)) as program:
            run, checks = program.profile.runs[-1], self._checks
            run.verification, inputs = verify_program(
                self._source, program, checks.tolerance, self._given, locate=False, tokens=checks.tokens
            )
            trial = self._trials[nodes] = _Trial(run, inputs)
            if locate and not (trial.has_margin or run.verification.empty):
                trial.errors = self._errors(program, options, inputs)
        return trial

    def _errors(self, program: Program, options: Options, inputs: Mapping[str, Array]) -> list[TensorError]:
        model = compiled_part(self._source, options.until)
        if not isinstance(program, DecoderProgram):
            example = make_example(model, program.inputs, inputs, program.profile.runs[-1].shapes)
            return measure_layer_errors(program, example, options.precision).tensors
        # A program with a KV cache cannot be replayed, so the model is compiled as it is written, for the prompt.
        feeds = ModelFeeds(program.decoder).next(inputs)
        plain = dataclasses.replace(options, kv_cache=None, input_dims={}, dim_params={}).with_shapes_of(feeds)
        with compile_model(self._source, plain, Recorder(plain), example=feeds) as whole:
            return self._errors(whole, plain, feeds)

    def _time(self, search: Float32Search, inputs: Mapping[str, Array]) -> None:
        """Times the model without and with the nodes, side by side, if the device has room for both."""
        with contextlib.suppress(DeviceError), contextlib.ExitStack() as stack:
            programs = [stack.enter_context(self._compile(self._keeping(nodes))) for nodes in ((), search.nodes)]
            for program in programs:
                program.run(inputs)
            runs = [program.profile.runs[-1] for program in programs]
            runs[0].latency, runs[1].latency = measure_in_turns(*(program.time for program in programs))
            search.before_us, search.after_us = (run.latency_us for run in runs)
            search.noise_us = latency_noise(*runs)

    def _keeping(self, nodes: Collection[str]) -> Options:
        return dataclasses.replace(self._options, float32_nodes=[*self._options.float32_nodes, *sorted(nodes)])

    def _compile(self, options: Options) -> Program:
        return compile_model(self._source, options, Recorder(options), example=self._given)


def _overflows(errors: Sequence[TensorError]) -> list[Group]:
    """Returns the nodes to keep for each overflow that no earlier one causes.

    A result that is too large needs only its own node, whose matmul can stay on the fast path. Otherwise the overflow
    is inside the kernel.
    """
    first = [error for error in errors if error.added is None and not error.after_overflow]
    return [(x.node,) if x.overflows and not x.of_operand else (*x.carried, *x.anchors) for x in first]
