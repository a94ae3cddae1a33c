"""Imports If, Loop and Scan. The branch is chosen and loops are unrolled at compile time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.statics import OverLimit
from passlens.ir import build
from passlens.ir.graph import Node
from passlens.ir.ops import require
from passlens.ir.types import DType


@operator("If")
def branch(call: Call) -> list[Node]:
    return call.scope.inline(call.attribute("then_branch" if call.static(0).item() else "else_branch"), [])


@operator("Loop")
def loop(call: Call) -> list[Node]:
    body, state = call.attribute("body"), [value for value in call.inputs[2:] if value]
    trips = call.static(0).item() if call.optional(0) else None
    # With a trip count and no condition input, the body's condition is ignored. With neither, only it ends the loop.
    conditional = call.optional(1) is not None or trips is None
    condition = call.optional(1) or build.constant(True)
    collected: list[Sequence[Node]] = []
    for step in itertools.count() if trips is None else range(trips):
        if conditional and not call.known(condition, "its condition").item():
            break
        previous = condition
        condition, *results = call.scope.inline(body, [build.constant(step, DType.I64), condition, *state])
        if trips is None and condition is previous:
            raise OverLimit("its condition stays true, so it never ends. Export it with a trip count")
        if step == 0 and trips and (condition is previous or not conditional):
            call.scope.reserve((trips - 1) * (len(body.node) + 1))
        state, scanned = results[: len(state)], results[len(state) :]
        collected.append(scanned)
    if not collected and any(call.node.output[len(state) :]):
        raise Refusal("it has no iterations, so its scan outputs have no shape. Export the model without it")
    return [*state, *(build.stack(steps, 0) for steps in zip(*collected, strict=True))]


@operator("Scan")
def scan(call: Call) -> list[Node]:
    if call.opset < 9:
        raise Refusal("the opset 8 form of Scan is not implemented. Export the model with opset 9 or later")
    body, count = call.attribute("body"), call.attribute("num_scan_inputs")
    state, sources = call.operands[:-count], call.operands[-count:]
    axes, backwards = (call.attribute(f"scan_input_{name}", (0,) * count) for name in ("axes", "directions"))
    sources = [build.move_axis(x, axis, 0) for x, axis in zip(sources, axes, strict=True)]
    steps = sources[0].shape[0]
    require(all(x.shape[0] == steps for x in sources), "the scanned lengths differ", *(x.type for x in sources))
    if not steps:
        raise Refusal("it has no iterations, so its scan outputs have no shape. Export the model without it")
    call.scope.reserve(steps * (len(body.node) + 1))
    collected = []
    for step in range(steps):
        items = [
            build.reshape(build.slice_axis(x, 0, steps - 1 - step if back else step, 1), x.shape[1:])
            for x, back in zip(sources, backwards, strict=True)
        ]
        results = call.scope.inline(body, [*state, *items])
        state, scanned = results[: len(state)], results[len(state) :]
        collected.append(scanned)
    outputs = list(zip(*collected, strict=True))
    axes, backwards = (call.attribute(f"scan_output_{name}", (0,) * len(outputs)) for name in ("axes", "directions"))
    stacked = zip(outputs, axes, backwards, strict=True)
    return [*state, *(build.stack(items[::-1] if back else items, axis) for items, axis, back in stacked)]
