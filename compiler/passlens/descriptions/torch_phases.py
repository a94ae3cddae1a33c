"""The phases into which a compile of torch.compile is divided, and the events of its trace that each stands for."""

from __future__ import annotations

from typing import NamedTuple


class Phase(NamedTuple):
    name: str
    stage: str  # a stored value of Stage
    description: str
    events: tuple[str, ...] = ()  # `*` stands for the part of a name that varies


START = Phase("start torch.compile", "start-up", "Imports Dynamo and Inductor, and wraps the module.")
FIRST_CALL = Phase("run the first call", "back end", "Runs the model once, which loads kernels and sets up libraries.")
OTHER = Phase("other events", "back end", "Holds the events of the trace that belong to no phase.")
TRACE = Phase(
    "Dynamo: trace",
    "load",
    "Turns Python bytecode into an FX graph.",
    ("dynamo", "entire_frame_compile", "bytecode_tracing"),
)
PRE_GRAD = Phase("Inductor: pre-grad passes", "optimise", "Rewrites Dynamo's graph.", ("_recursive_pre_grad_passes",))
JOINT = Phase(
    "Inductor: joint graph passes",
    "optimise",
    "Folds constants, pads matmuls and fuses attention. The first call also sets up the patterns.",
    ("_recursive_joint_graph_passes",),
)
POST_GRAD = Phase(
    "Inductor: post-grad passes", "optimise", "Rewrites the ATen graph.", ("_recursive_post_grad_passes",)
)
LOWER = Phase(
    "Inductor: lower", "back end", "Lowers ATen operators to loops and library calls.", ("GraphLowering.run",)
)
FUSE = Phase("Inductor: schedule and fuse", "fuse", "Groups the loops into kernels.", ("Scheduler.__init__",))
GENERATE = Phase(
    "Inductor: generate code",
    "back end",
    "Writes the kernels' Triton or C++ source, and the Python that calls them.",
    ("GraphLowering.compile_to_fn", "code_gen"),
)
BUILD = Phase(
    "Inductor: build kernels",
    "build",
    "Builds or loads the kernels. For the CPU, it first probes the C++ compiler and precompiles a header.",
    ("async_compile.wait", "async_compile.precompile", "compile_file"),
)
PHASES = (
    START,
    TRACE,
    Phase(
        "set up the backend",
        "start-up",
        "Imports the backend and looks the graph up in AOTAutograd's cache. A backend without events runs here.",
        ("backend_compile", "entire_backward_compile", "inductor_import"),
    ),
    PRE_GRAD,
    Phase(
        "AOTAutograd: trace",
        "required",
        "Traces the graph again as functional ATen operators, with its backward pass or its frozen weights.",
        ("create_aot_dispatcher_function",),
    ),
    JOINT,
    Phase(
        "AOTAutograd: partition",
        "optimise",
        "Splits the joint graph into a forward and a backward graph.",
        ("min_cut_rematerialization_partition",),
    ),
    Phase(
        "Inductor: caches and checks",
        "back end",
        "Reads and writes the FX graph cache, and propagates shapes.",
        ("inductor_compile", "compile_fx.<locals>.*", "AOTAutogradCache.inductor_load"),
    ),
    POST_GRAD,
    LOWER,
    FUSE,
    Phase(
        "autotune: build choices",
        "build",
        "Builds the templates for a matmul or a convolution.",
        ("*_template_precompiling",),
    ),
    Phase(
        "autotune: time choices",
        "benchmark",
        "Times templates against the library's kernel, and fusions against separate kernels.",
        ("*_template_autotuning", "benchmark_fused_nodes", "benchmark_codegened_module"),
    ),
    GENERATE,
    BUILD,
    Phase("Dynamo: build guards", "load", "Builds the checks that decide on a recompile.", ("build_guards",)),
    Phase(
        "autotune: time Triton configs",
        "benchmark",
        "Times a Triton kernel's block sizes when it first runs.",
        ("CachingAutotuner.benchmark_all_configs", "CachingAutotuner.coordinate_descent_tuning"),
    ),
    Phase(
        "record CUDA graphs",
        "back end",
        "Records a graph's launches for replay.",
        ("cudagraphify.get_container", "CUDAGraphNode.record"),
    ),
    FIRST_CALL,
    OTHER,
)


def describe_phase(name: str) -> str:
    """Returns what the phase of this name does and what PyTorch calls it, or an empty string."""
    if (phase := next((each for each in PHASES if each.name == name), None)) is None:
        return ""
    return phase.description + (f" PyTorch's events: {', '.join(phase.events)}." if phase.events else "")
