"""Records what a saved program requires of a machine, and checks that this machine has it."""

from __future__ import annotations

import platform
import re
from pathlib import Path

from passlens.architecture import Architecture, Platform
from passlens.errors import TargetError
from passlens.runtime import targets
from passlens.runtime.saved.header import HostCode, Requirements

# The x86 and Arm feature flags whose instructions a C compiler may emit on its own.
_INSTRUCTION_SETS = re.compile(
    r"s?sse.*|pni|avx.*|apx.*|fma4?|f16c|bmi\d|abm|tbm|xop|adx|movbe|popcnt|gfni|cx16|lahf_lm"
    r"|asimd.*|fphp|sve.*|atomics|i?lrcpc\d?|i8mm|bf16|fcma|frint|flagm2?|sha3|cssc|mops"
)


def requirements_of(arch: Architecture) -> Requirements:
    """Returns what a machine needs in order to run code that was built here for this architecture."""
    if arch.platform is Platform.INTERPRETER:
        raise TargetError("The interpreter's programs cannot be saved. Compile for cpu, or a GPU such as cuda:sm_90.")
    if arch.platform is not Platform.CPU:
        return Requirements(arch.platform, arch.name)
    # CPU kernels are compiled for the processor of the machine that builds them.
    features = sorted(filter(_INSTRUCTION_SETS.fullmatch, targets.cpu_features()))
    return Requirements(
        arch.platform, arch.name, HostCode(platform.machine(), features, targets.open_device(arch).launcher)
    )


def architecture_for(path: Path, needs: Requirements, threads: int | None) -> Architecture:
    """Returns the architecture of a local device that can run the file. Raises TargetError if there is none."""
    if needs.host:
        _check_processor(path, needs.host)
        return targets.find_target("cpu", threads).arch
    built_for = f"{path} is built for {needs.platform}:{needs.architecture}"
    try:
        present = targets.find_gpus(needs.platform)
    except TargetError as error:
        raise TargetError(f"{built_for}. {error}") from None
    for gpu in present:
        if gpu.arch.name == needs.architecture:
            return gpu.arch
    found = present[0].arch
    raise TargetError(
        f"{built_for}, and this machine's {present[0].name} is {found.name}. "
        f"Build it again with --target {found.platform}:{found.name}."
    )


def _check_processor(path: Path, host: HostCode) -> None:
    remedy = "Build it again on this machine, or on one with the same processor."
    if host.machine != platform.machine():
        raise TargetError(f"{path} is built for {host.machine}, and this machine is {platform.machine()}. {remedy}")
    if missing := sorted(set(host.features) - targets.cpu_features()):
        raise TargetError(f"{path} is built for instruction sets that this CPU lacks: {', '.join(missing)}. {remedy}")
