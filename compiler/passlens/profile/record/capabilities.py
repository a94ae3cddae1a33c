"""What a compiler reports about a run. The run stores this, so that no analysis has to test the compiler's name."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Capabilities:
    """How a run's figures were obtained, and which details it has. The defaults claim nothing."""

    compile_covers: str = "what it reports"  # completes "The compile time covers"
    latency_method: str = "its own method"  # completes "The latency is timed by"
    cpu_latency_method: str | None = None  # set if the CPU is timed differently

    pass_starts: bool = False  # It reports each pass's start. Otherwise the passes are laid end to end.
    back_end_passes: bool = False  # Its back end is made of passes too, such as MIGraphX's memory colouring.
    candidate_costs: bool = False  # It reports each candidate's build time, by build step.
    search_space: bool = False  # It reports the heuristic's pick, the quick-tune list and the pruned configs.
    always_counts_skips: bool = False  # It counts skipped configs even when it lists no tuning problems.
    builds_each_use: bool = False  # It builds an untuned op again for each use.
    problems_are_kernels: bool = False  # Each problem becomes one kernel, and is named after its sizes.
    kernel_times_add_up: bool = False  # The kernels' times should add up to about the latency.
    known_noise: bool = False  # The allowances for noise were measured on this compiler's runs.
    in_process: bool = False  # Its program runs in the profiling process, so a call with its copies can be timed.
    rebuildable: bool = False  # A saved program can be built from the run's winners.
    needs_export: bool = True  # It takes a PyTorch model only as ONNX, so the export's time comes on top.
    described_names: bool = False  # Its passes and config fields are those of `passlens.descriptions`.


PASSLENS = Capabilities(
    "everything from start-up to a loaded program",
    "device events around a graph replay",
    "a clock in its thread pool",
    pass_starts=True,
    candidate_costs=True,
    search_space=True,
    problems_are_kernels=True,
    kernel_times_add_up=True,
    known_noise=True,
    in_process=True,
    rebuildable=True,
    described_names=True,
)
MIGRAPHX = Capabilities(
    "its passes, without reading or quantising the model",
    "its own driver, on the host's clock and its own inputs",
    back_end_passes=True,
    always_counts_skips=True,
    builds_each_use=True,
)
ONNX_RUNTIME = Capabilities(
    "creating the session", "the host's clock around a call from Python", pass_starts=True, back_end_passes=True
)
TENSORRT = Capabilities("the engine's build", "trtexec, with device events and its own inputs", back_end_passes=True)
TORCH = Capabilities(
    "the first call, with the tracing that Passlens turns on",
    PASSLENS.latency_method,
    "the host's clock around a call from Python",
    pass_starts=True,
    back_end_passes=True,
    needs_export=False,
)

_BY_COMPILER = {
    "passlens": PASSLENS,
    "migraphx": MIGRAPHX,
    "onnxruntime": ONNX_RUNTIME,
    "tensorrt": TENSORRT,
    "torch": TORCH,
}


def usual_capabilities(compiler: str) -> Capabilities:
    """Returns the capabilities of the named compiler, for a run that has not recorded its own."""
    return _BY_COMPILER.get(compiler, Capabilities())
