"""What a run does besides its graph passes: the other spans, and the steps of building one kernel."""

from __future__ import annotations

from fnmatch import fnmatchcase

from passlens.descriptions.passes import PASSES

# In both tables of spans, `*` stands for the part of a name that varies.
COMPILE_SPANS = {
    "choose_float32_layers": "Finds the layers that --keep-float32 names, or searches for them.",
    "start_up": "Imports the compiler and starts the builder processes.",
    "find_device": "Identifies the target's device.",
    "open_device": "Initialises the device.",
    "start_device_process": "Starts the process that benchmarks candidates.",
    "load_model": "Reads and imports the model.",
    "read_file": "Parses the ONNX file.",
    "import_onnx": "Translates ONNX operators into Passlens's IR.",
    "hash_model": "Computes the model's SHA-256 in the background.",
    "plan_segments": "Divides the model into compiled and host segments.",
    "segment": "Compiles one segment.",
    "segment_for_shapes_from_data": "Compiles a segment with data-dependent shapes.",
    "capacity *": "Compiles the padded program for sizes up to these.",
    "try_variants": "Times the model with single passes added or skipped.",
    "the model *": "Builds and tunes one variant of the model.",
    "find_pinned_variant": "Finds the variant that the pins belong to.",
    "lower": "Finds the distinct kernels and prepares their tuning.",
    "read_caches": "Looks up earlier winners and binaries.",
    "compile_kernels": "Builds the candidates' binaries in parallel.",
    "convert_*_to_*": "Builds a kernel that converts weights on the GPU.",
    "benchmark_kernels": "Times the candidates and picks winners.",
    "tune_within_budget": "Tries candidates until --tuning-budget runs out.",
    "try_in_model": "Times runners-up inside the whole model.",
    "*, in the model": "Times whole inferences with these candidates swapped in.",
    "select_kernels": "Settles each kernel's config, without a device.",
    "load_kernels": "Loads the winners onto the device.",
    "plan_memory": "Assigns tensors their memory, and links the program.",
    "upload_weights": "Finishes copying weights to the device.",
    "capture_graph": "Records the launches for replay, as in a CUDA graph.",
    "clean_up": "Closes caches and ends background work.",
}

# These come before the compile of a PyTorch model.
EXPORT_SPANS = {
    "loading in PyTorch": "Imports PyTorch, and downloads or reads the model.",
    "export to ONNX": "Traces the model and converts it, once for all runs of a command or a window.",
    "checking the export": "Compares the export with PyTorch's own results, at several sizes.",
}

# These follow the compile, whichever compiler made the program.
MEASURE_SPANS = {
    "stop_builders": "Stops processes that would disturb timing.",
    "first_inference": "Prepares inputs and runs the model once.",
    "finish_hashing": "Waits for the model's SHA-256.",
    "time_model": "Measures the latency.",
    "time_prompt": "Measures the time to first token, and the prompt's kernels.",
    "time_steps": "Generates the new tokens, and times steps at several positions.",
    "time_segments": "Times each segment.",
    "time_kernels": "Times each kernel launch.",
    "time_with_copies": "Measures latency including input and output copies.",
    "time_without_graph": "Times plain calls from Python, without the CUDA graph.",
    "verify": "Checks that the outputs are right.",
    "compute_reference": "Computes reference outputs, normally with ONNX Runtime.",
    "compare": "Compares the outputs with the reference.",
    "other_sizes": "Verifies and times several sizes in the ranges.",
    "measure_layer_errors": "Replays the kernels, and compares each result with the reference.",
    "compare_with_float": "Compares a quantised model's outputs with its float model's.",
    "time_onnx_runtime": "Times ONNX Runtime on the CPU, for comparison.",
    "trace_replay": "Takes the device's timestamps of each launch in a graph replay.",
    "read_counters": "Reads hardware counters with Nsight Compute.",
    "measure_ceilings": "Measures peak FLOP/s and bandwidth for the roofline.",
}

BUILD_STEPS = {
    "generate": "Passlens writes the kernel's Triton or C source.",
    "front end": "Triton parses the source into its IR.",
    "ttir": "Triton optimises its hardware-independent IR.",
    "ttgir": "Triton chooses thread layouts, tensor core instructions and pipelining.",
    "llir": "Triton lowers to LLVM IR, which LLVM optimises.",
    "ptx": "LLVM generates NVIDIA's PTX assembly.",
    "cubin": "ptxas compiles PTX to machine code.",
    "amdgcn": "LLVM generates AMD GPU assembly.",
    "hsaco": "LLVM assembles and links an AMD code object.",
    "clang": "Clang compiles the C source for the CPU.",
    "cache": "The binary is read from the cache, or stored there.",
}
# A chart puts these words before the tools' own names.
BUILD_STEP_TITLES = {
    "ttir": "Triton IR",
    "ttgir": "Triton GPU IR",
    "llir": "LLVM IR",
    "ptx": "assembly",
    "cubin": "machine code",
    "amdgcn": "assembly",
    "hsaco": "machine code",
    "generate": "source",
    "clang": "C compiler",
}

_SPANS = PASSES | COMPILE_SPANS | EXPORT_SPANS | MEASURE_SPANS
_PATTERNS = [name for name in _SPANS if "*" in name]


def describe_span(name: str) -> str:
    """Returns what Passlens's pass or other span of this name does, or an empty string if it has none."""
    return _SPANS.get(name) or next((_SPANS[pattern] for pattern in _PATTERNS if fnmatchcase(name, pattern)), "")
