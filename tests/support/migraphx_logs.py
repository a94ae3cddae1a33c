"""Logs in MIGraphX's formats, with made-up figures. None of them came from a running MIGraphX."""

VERSION = "[ MIGraphX Version: 2.15.0.abc123 ]"
COMMAND = "migraphx-driver perf /models/encoder.onnx --fp16 --batch 1"
GEMM = "gfx942:sramecc+:xnack-\t304\t-t f16 -out_datatype f16 -transA false -transB false -g 1 -m 384 -n {} -k 768"

# The top-level passes take 1,007 ms before the kernels and 53 ms after them.
FRONT = """\
split_single_dyn_dim: 1ms
dead_code_elimination: 1ms
normalize_ops: 9.1e-05ms
dead_code_elimination: 0.999909ms
simplify_reshapes: 100ms
eliminate_convert: 20ms
dead_code_elimination: 5ms
simplify_algebra: 200ms
eliminate_common_subexpression: 10ms
dead_code_elimination: 5ms
propagate_constant: 250ms
dead_code_elimination: 5ms
optimize_module: 600ms
dead_code_elimination: 1ms
eliminate_identity: 2ms
dead_code_elimination: 8ms
fuse_pointwise: 100ms
dead_code_elimination: 10ms
dead_code_elimination: 10ms
fuse_reduce: 50ms
fuse_pointwise_reduce: 160ms
dead_code_elimination: 1ms
dead_code_elimination: 4ms
gpu::fuse_mlir: 200ms
dead_code_elimination: 1ms
gpu::lowering: 30ms
dead_code_elimination: 1ms
replace_allocate: 5ms
dead_code_elimination: 1ms
adjust_allocation: 3ms
dead_code_elimination: 1ms
"""
WORKERS = """\
rewrite_quantization: 900ms
simplify_algebra: 7000ms
optimize_module: 90000ms
gpu::prepare_mlir: rewrite_quantization: 0.5ms
12ms
"""
BACK = """\
dead_code_elimination: 1ms
memory_coloring: 49ms
check_context: 0.5ms
normalize_ops: 0.5ms
dead_code_elimination: 1ms
eliminate_identity: 1ms
"""
REPORT = """\
module: "main"
x = @param:x -> half_type, {{1, 384, 768}}, {{294912, 768, 1}}
@2 = gpu::code_object[symbol_name=mlir_dot_add](x) -> half_type, {{384, 768}}, {{768, 1}}: 0.0301ms, 2%
Summary:
gpu::code_object::mlir_dot_add: {matmuls:g}ms / 4 = {each:g}ms, 76%
gpu::code_object::layernorm_kernel: 0.5ms / 2 = 0.25ms, 25%

Batch size: 1
Rate: 500 inferences/sec
Total time: {latency:g}ms (Min: 1.9ms, Max: 2.4ms, Mean: 2.01ms, Median: 1.99ms)
Percentiles (90%, 95%, 99%): (2.1ms, 2.2ms, 2.4ms)
Total instructions time: 2.2ms
Overhead time: 0.01ms, -0.2ms
Overhead: 1%, -10%
"""


def solution(number):
    return f"v3:{16 * (number + 1)},64,64,16,2,4,1,1,2"


def benchmark_lines(width, configs, skipped, winner, level):
    lines = [f"Benchmarking gpu::mlir_op: {configs} configs"] * (level > 0)
    if level > 1:
        lines.append(f"Problem: {GEMM.format(width)}")
        for number in range(configs):
            lines.append(f"Benchmarking solution: {solution(number)}")
            if number >= configs - skipped:
                lines.append("No binary")
            else:
                lines += ["eliminate_identity: 0.01ms", "dead_code_elimination: 0.02ms", "memory_coloring: 0.03ms"]
                lines.append("0.02ms" if number == winner else f"{0.03 + number / 1000:g}ms")
    lines += [f"Fastest solution: {solution(winner)}"] * (level > 0)
    lines += [f"Skipped {skipped} configs for gpu::mlir_op"] * (skipped > 0)
    return "".join(f"{line}\n" for line in lines)


def log(configs=12, skipped=1, winners=(3, 5, 3), kernels_ms=25_940, latency=2.0, level=2, passes=True, framed=True):
    """Returns the log of a `perf` run. With the defaults it compiles for 27 s."""
    benchmarks = [benchmark_lines(768 * (n + 1), configs, skipped, winner, level) for n, winner in enumerate(winners)]
    parts = [
        f"Running {VERSION}: {COMMAND}\nCompiling ... \nReading: /models/encoder.onnx\n" * framed,
        (FRONT + WORKERS) * passes,
        *benchmarks,
        "Benchmarking gpu::precompile_op: 1 configs\n" * 2 * (level > 0),
        f"gpu::compile_ops: {kernels_ms}ms\n{BACK}" * passes,
        REPORT.format(matmuls=latency - 0.5, each=(latency - 0.5) / 4, latency=latency) * framed,
        f"{VERSION} Complete({kernels_ms / 1000 + 3:g}s): {COMMAND}\n" * framed,
    ]
    return "".join(parts)
