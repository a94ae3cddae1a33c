"""Upgrades runs that were stored in an earlier format, by deriving the fields that later formats added."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from passlens.profile.record import Compiler, Origin, Run, SkipKind, usual_capabilities

# Format 1 stores a skip's reason only as a sentence. The first of these phrases found in it gives its kind.
_SKIP_KINDS = {
    "shared memory": SkipKind.SHARED_MEMORY,
    "registers": SkipKind.REGISTERS,
    "would spill": SkipKind.REGISTERS,
    "would unroll": SkipKind.REGISTERS,
    "a cluster of": SkipKind.CANNOT_LAUNCH,
    "threads; the limit": SkipKind.CANNOT_LAUNCH,
    "twice the": SkipKind.TILE_TOO_LARGE,
    "multiprocessors idle": SkipKind.LITTLE_PARALLELISM,
    "one after another": SkipKind.LITTLE_PARALLELISM,
    "too many times": SkipKind.POOR_FIT,
    "issue slots": SkipKind.POOR_FIT,
    "would not repay": SkipKind.SPLIT_DOES_NOT_PAY,
    "--deterministic": SkipKind.NOT_DETERMINISTIC,
    "the same kernel as": SkipKind.DUPLICATE,
    "persistent": SkipKind.DOES_NOT_APPLY,
    "to peel off": SkipKind.DOES_NOT_APPLY,
    "over one prefill": SkipKind.DOES_NOT_APPLY,
    "in strips": SkipKind.DOES_NOT_APPLY,
    "equal parts": SkipKind.DOES_NOT_APPLY,
    "has no TMA": SkipKind.DOES_NOT_APPLY,
}
# Formats 1 and 2 have these names for the modes of a MIGraphX log with no --compile-mode.
_MODES = {"default": "balanced", "exhaustive": "max"}
_INPUT_IN_IR = re.compile(r'^%\d+ = input\(("(?:[^"\\]|\\.)*")\) : \w+\[((?:\d+,?)*)\]', re.MULTILINE)
# In formats 1 and 2, such a message marks errors that cover only kernels, segments or some of the elements.
_CHECKED_IN_PARTS = re.compile(
    r"so checked kernel by kernel|checked segment by segment|^in segment \d|elements differ and were left out"
)


def from_format_1(run: Run, artifacts: Mapping[str, str]) -> None:
    """Adds what format 2 introduced: the compiler, the input shapes and the kinds of skip."""
    name = "migraphx" if run.origin is Origin.LOG else "passlens"
    run.compiler = Compiler(name, run.versions.get(name))
    run.shapes = _bound_shapes(run, artifacts)
    for _, candidate in run.candidates():
        if candidate.outcome.skipped and (reason := candidate.reason):
            candidate.obstacle = next((kind for phrase, kind in _SKIP_KINDS.items() if phrase in reason), None)


def from_format_2(run: Run) -> None:
    """Adds what format 3 introduced: capabilities, common mode names and the mark on partial errors."""
    run.verification.of_parts |= bool(_CHECKED_IN_PARTS.search(run.verification.message or ""))
    run.mode = _MODES.get(run.mode, run.mode)
    run.capabilities = usual_capabilities(run.compiler.name)


def _bound_shapes(run: Run, artifacts: Mapping[str, str]) -> dict[str, list[int]] | None:
    """Reads the input shapes from the first IR snapshot, the only place that has those which --inputs gave."""
    first = next((span.ir_before for span in run.spans if span.ir_before), None)
    if first is None or first not in artifacts:
        return None
    inputs = _INPUT_IN_IR.findall(artifacts[first])
    return {json.loads(name): [int(size) for size in re.findall(r"\d+", sizes)] for name, sizes in inputs}
