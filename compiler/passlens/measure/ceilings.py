"""Measures the roofline's ceilings with a large matmul, a large copy and tiny kernels, all compiled by Passlens."""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from passlens.driver.compile import compile_model
from passlens.errors import Error
from passlens.options import Mode, Options, Precision
from passlens.passes.precision import OPERANDS
from passlens.profile.analysis.roofline import Ceilings, worth_a_roofline
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Run, Stage
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.runtime.targets import find_target
from passlens.tuning import shared_processes

# The side of the matrices, and the floats to copy: several times the largest cache.
_CPU_SIZES, _GPU_SIZES = (768, 1 << 25), (4096, 1 << 26)
# The middle matmul reads and writes tensors in the low precision that they have inside a model.
_MATMULS = 3
_TINY, _TINY_FLOATS = [f"tiny{number}" for number in range(5)], 32
_SAMPLES = 7
_LEAST_BYTES = 1 << 22
_PRECISIONS: dict[str | None, Precision] = {operands: precision for precision, operands in OPERANDS.items()}


def record_ceilings(program: Program, options: Options, recorder: Recorder) -> None:
    """Adds the ceilings to the hardware of a timed run. If they cannot be measured, the run stands without them."""
    run = recorder.run
    if run.hardware is None or run.latency is None or not may_near_a_ceiling(run):
        return
    recorder.progress("timing the device's ceilings", timing_cpu=run.on_cpu)
    probe = Options(run.target, Mode.EAGER, _precision(run, options), jobs=options.jobs, threads=options.threads)
    program.close()  # its memory may be needed
    try:
        with recorder.span("measure_ceilings", Stage.MEASURE, MEASURE_LANE):
            found = measure_ceilings(probe)
    except (Error, MemoryError) as error:
        recorder.warn(f"The device's ceilings were not measured: {error}")
        return
    hardware = dataclasses.replace(
        run.hardware,
        peak_flops=found.flops,
        peak_bytes_per_s=found.bytes_per_s,
        peak_operands=found.operands,
        launch_us=found.launch_us,
    )
    recorder.emit(RunUpdated(hardware=hardware))


def may_near_a_ceiling(run: Run) -> bool:
    """Returns whether the model computes or moves enough for a ceiling to bound it."""
    return worth_a_roofline(run) or sum((each.bytes or 0) * each.uses for each in run.problems) >= _LEAST_BYTES


def measure_ceilings(options: Options) -> Ceilings:
    """Returns the device's peak FLOP/s, its bytes read and written per second, and its shortest launch."""
    side, floats = _CPU_SIZES if options.target == "cpu" else _GPU_SIZES
    floats = max(floats, find_target(options.target, options.threads).arch.infinity_cache_bytes)  # of four bytes each
    matrix = np.random.default_rng(0).standard_normal((side, side), np.float32)
    recorder = Recorder(options)
    with contextlib.closing(compile_model(_model(matrix, floats), options, recorder)) as program:
        shared_processes.stop()
        tiny = {name: np.ones(_TINY_FLOATS, np.float32) for name in _TINY}
        program.run({"x": matrix, "source": np.ones(floats, np.float32), **tiny})
        samples = program.time_launches(_SAMPLES)
    seconds: dict[str, float] = {}  # by ONNX node
    tiny_us = []
    for launch, times in zip(recorder.run.launches, samples, strict=True):
        if set(launch.onnx_nodes) & set(_TINY):
            tiny_us.append(statistics.median(times))
        for node in launch.onnx_nodes:
            seconds[node] = seconds.get(node, 0.0) + min(times) / 1e6
    matmul = min(seconds[f"matmul{number}"] for number in range(_MATMULS))
    operands, launch_us = OPERANDS[options.precision].value, round(statistics.median(tiny_us), 3)
    return Ceilings(2 * side**3 / matmul, 2 * 4 * floats / seconds["copy"], operands, launch_us)


def _precision(run: Run, options: Options) -> Precision:
    """Returns the precision of most of the run's matmul work. An fp16 or bf16 model keeps its own type."""
    work: Counter[Precision] = Counter()
    for problem in run.problems:
        if problem.operands in _PRECISIONS:
            work[_PRECISIONS[problem.operands]] += (problem.flops or 0) * problem.uses
    return max(work, key=work.__getitem__, default=options.precision)


def _model(matrix: np.ndarray, floats: int) -> onnx.ModelProto:
    """Builds a model with one large copy, a chain of square matmuls, and several tiny copies."""
    nodes, value = [helper.make_node("Neg", ["source"], ["copied"], "copy")], "x"
    for number in range(_MATMULS):
        nodes.append(helper.make_node("MatMul", [value, "w"], [f"p{number}"], f"matmul{number}"))
        nodes.append(helper.make_node("Relu", [f"p{number}"], [value := f"r{number}"], f"relu{number}"))
    inputs, outputs = (
        [
            helper.make_tensor_value_info(square, onnx.TensorProto.FLOAT, matrix.shape),
            helper.make_tensor_value_info(flat, onnx.TensorProto.FLOAT, [floats]),
        ]
        for square, flat in (("x", "source"), (value, "copied"))
    )
    for name in _TINY:
        nodes.append(helper.make_node("Neg", [name], [f"{name}_copied"], name))
        inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [_TINY_FLOATS]))
        outputs.append(helper.make_tensor_value_info(f"{name}_copied", onnx.TensorProto.FLOAT, [_TINY_FLOATS]))
    weights = numpy_helper.from_array(matrix * np.float32((2 / len(matrix)) ** 0.5), "w")
    graph = helper.make_graph(nodes, "ceilings", inputs, outputs, [weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
