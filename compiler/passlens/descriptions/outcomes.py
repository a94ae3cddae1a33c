"""What each outcome of a candidate means, and each reason for skipping one."""

from __future__ import annotations

# The keys are the values of `Outcome`.
OUTCOMES = {
    "measured": "It was built and timed.",
    "unmeasured": "It was built but not timed, as in eager mode or without a device.",
    "cached": "It was taken from a cache.",
    "pruned": "It was ruled out without being built.",
    "compile_error": "The tool chain could not build it.",
    "resource_limit": "It needs more of a resource, such as shared memory, than the device has.",
    "timeout": "Building or running it took too long.",
    "launch_error": "It was built, but failed on the device.",
    "wrong_result": "It ran, but its output was wrong.",
    "over_budget": "The tuning budget ran out before its turn.",
    "unpromising": "It was not built, since the times of similar configs left too little to gain.",
}

# The keys are the values of `SkipKind`.
SKIP_KINDS = {
    "too much shared memory": "Its tiles and pipeline stages exceed a block's shared memory.",
    "too much tensor memory": "Its accumulators exceed the tensor cores' own memory.",
    "too many registers": "It would keep more values than fit in registers, and spill them.",
    "too much code": "Its unrolled code would take too long to build.",
    "cannot be launched": "Its block, cluster or grid exceeds what the device can launch.",
    "tile larger than the problem": "At least half of each tile would be padding.",
    "tile fits the problem poorly": "Its tile would waste loads or arithmetic at these sizes.",
    "too little parallelism": "It would leave much of the device idle.",
    "split would not pay": "Splitting the sum would cost more than it gains.",
    "feature does not apply": "It asks for a feature that this kernel or architecture cannot use.",
    "same kernel as another": "At these sizes it generates the same code as another config.",
    "not deterministic": "It adds atomically, which --deterministic forbids.",
    "too many products to tune": "With over 40 distinct matmuls, Passlens 0.2.0 tried fewer configs for each.",
    "pruned": OUTCOMES["pruned"],
    "compile error": OUTCOMES["compile_error"],
    "over a resource limit": OUTCOMES["resource_limit"],
    "timed out": OUTCOMES["timeout"],
    "launch error": OUTCOMES["launch_error"],
    "wrong result": OUTCOMES["wrong_result"],
    "over the tuning budget": OUTCOMES["over_budget"],
    "too little to gain": "It was not built, since it was expected to save too little of an inference.",
}
