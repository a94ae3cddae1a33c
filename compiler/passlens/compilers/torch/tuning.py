"""Turns what PyTorch tells of its autotuning into candidates.

A trace names only the fastest choices and those that failed to build. A live run also hands over every timing.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from passlens.compilers.torch.messages import brief
from passlens.compilers.torch.records import decode
from passlens.profile.record import UNNAMED, Amount, Candidate, Count, Outcome, SkipKind, Timing

_MOST_CHOICES = 10_000
_SHORT_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "int8": "i8"}
_SETTING = re.compile(r"(\w+)(?:=|: )([\w.]+)")
_NUMBER = re.compile(r"_\d+$")  # a template's choices are numbered through the whole process
_NO_SCHEDULE = ("ACC_TYPE", "ALLOW_TF32", "EVEN_K", "USE_FAST_ACCUM", "matrix_instr_nonkdim", "maxnreg", "num_ctas")
_RESOURCE = re.compile(r"out of resource: ([\w ]*?),? Required: (\d+),? Hardware limit: ?(\d+)")


class Timed(msgspec.Struct):
    """A choice or a Triton config, as a live run timed it."""

    name: str
    description: str
    milliseconds: float | None  # None if it was rejected, or if it is the only one
    is_rejected: bool = False
    build_s: Amount | None = None
    registers: Count | None = None
    spills: Count | None = None  # in registers
    shared_bytes: Count | None = None
    selected: bool = False


class _Summary(msgspec.Struct):
    num_choices: Count
    best_kernel: str
    best_time: float
    best_kernel_desc: str = ""
    best_triton_kernel: str | None = None  # if that is not the best
    best_triton_kernel_desc: str = ""
    best_triton_time: float | None = None


class _Failure(msgspec.Struct):
    choice_type: str
    choice: str
    exception_message: str


class _Failures(msgspec.Struct):
    exceptions: list[_Failure]


class KernelInfo(msgspec.Struct):
    """An entry of the artifact `triton_kernel_info`."""

    compile_time_us: Amount | None = None  # for all its configs
    num_configs: Count = 1
    only_config: list[tuple[str, object]] | None = None
    best_config: list[tuple[str, object]] | None = None  # from the autotuning cache


@dataclass
class Tuning:
    """The autotuning of a matmul or a convolution of given shapes."""

    operator: str
    shapes: str  # such as "128x768, 768x768"
    dtypes: str
    candidates: list[Candidate] = field(default_factory=list)
    is_complete: bool = False  # whether every candidate's time is known

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(shape for shape in self.shapes.split(", ") if "x" in shape)

    @property
    def dtype(self) -> str:
        name = self.dtypes.split(", ")[0].removeprefix("torch.")
        return _SHORT_TYPES.get(name, name)

    @property
    def name(self) -> str:
        return f"{self.operator} {self.shapes} {self.dtype}"


def config_of(name: str, description: str) -> str:
    """Returns a choice's name and schedule, such as `triton_mm BLOCK_K=32 BLOCK_M=64 num_warps=4`."""
    settings = (f"{key}={value}" for key, value in _SETTING.findall(description) if key not in _NO_SCHEDULE)
    return " ".join(filter(None, [_NUMBER.sub("", name), *settings]))


def summarised_choices(summary: str) -> list[Candidate]:
    """Returns the candidates that `autotune_choices_stats` names or counts."""
    found = decode(summary, _Summary)
    named = [Timed(found.best_kernel, found.best_kernel_desc, found.best_time, selected=True)]
    if found.best_triton_kernel:
        named.append(Timed(found.best_triton_kernel, found.best_triton_kernel_desc, found.best_triton_time))
    return [*timed_choices(named), *_unnamed(found.num_choices - len(named))]


def failed_choices(operator: str, metadata: str) -> list[Candidate]:
    """Returns the candidates that could not be built, from the metadata of a precompiling event."""
    candidates = []
    for failure in decode(metadata, _Failures).exceptions:
        config = config_of(f"triton_{operator}" if failure.choice_type == "triton" else operator, failure.choice)
        message = brief(failure.exception_message)
        candidate = Candidate(config, Outcome.COMPILE_ERROR, "its build failed", message)
        if over := _RESOURCE.search(message):
            candidate.outcome = Outcome.RESOURCE_LIMIT
            candidate.reason = f"it needs {int(over[2]):,} of a resource whose limit is {int(over[3]):,}"
            if over[1] == "shared memory" or over[1].startswith("triton_"):  # Inductor's check names the kernel
                candidate.reason = (
                    f"it needs {int(over[2]):,} bytes of shared memory, and the limit is {int(over[3]):,}"
                )
                candidate.obstacle = SkipKind.SHARED_MEMORY
        elif "timed out" in message:
            candidate.outcome, candidate.reason = Outcome.TIMEOUT, "its build timed out"
        candidates.append(candidate)
    return candidates


def timed_choices(choices: Iterable[Timed]) -> list[Candidate]:
    candidates = []
    for choice in choices:
        candidate = Candidate(config_of(choice.name, choice.description), Outcome.MEASURED, compile_s=choice.build_s)
        candidate.registers, candidate.shared_bytes = choice.registers, choice.shared_bytes
        candidate.spill_bytes = None if choice.spills is None else 4 * choice.spills
        if choice.milliseconds is not None and math.isfinite(choice.milliseconds) and choice.milliseconds >= 0:
            candidate.timing, candidate.selected = Timing([[1000 * choice.milliseconds]]), choice.selected
        elif choice.milliseconds is None and not choice.is_rejected:
            candidate.outcome, candidate.selected = Outcome.UNMEASURED, choice.selected
        elif choice.spills:
            candidate.outcome, candidate.obstacle = Outcome.RESOURCE_LIMIT, SkipKind.REGISTERS
            candidate.reason = f"it spills {choice.spills:,} registers, so PyTorch did not time it"
        else:
            candidate.outcome, candidate.reason = Outcome.LAUNCH_ERROR, "PyTorch could not time it"
        candidates.append(candidate)
    return candidates


def triton_configs(info: KernelInfo | None) -> list[Candidate]:
    """Returns the candidates of a generated kernel, as far as a trace tells them."""
    if info and info.num_configs > 1:
        return _unnamed(info.num_configs)
    settings = (info.best_config or info.only_config) if info else None
    config = config_of("", ", ".join(f"{key}={value}" for key, value in settings or ())) or "default"
    return [Candidate(config, Outcome.CACHED if info and info.best_config else Outcome.UNMEASURED, selected=True)]


def distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Numbers the candidates whose configs have the same text, such as two C++ templates."""
    seen: dict[str, int] = {}
    for candidate in candidates:
        seen[candidate.config] = count = seen.get(candidate.config, 0) + 1
        if count > 1:
            candidate.config += f" #{count}"
    return list(candidates)


def _unnamed(count: int) -> list[Candidate]:
    return [Candidate(f"{UNNAMED}{number + 1}", Outcome.UNMEASURED) for number in range(min(count, _MOST_CHOICES))]
