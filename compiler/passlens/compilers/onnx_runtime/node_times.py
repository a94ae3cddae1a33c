"""The nodes of an inference and their times, from the trace of ONNX Runtime's profiler."""

from __future__ import annotations

import bisect
import statistics
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec

from passlens.profile.record import Launch, Problem
from passlens.profile.workload import shape_text

_SUFFIX = "_kernel_time"
_SHAPES_IN_NAME = 2


class _Details(msgspec.Struct):
    op_name: str = ""
    provider: str = ""
    input_type_shape: list[dict[str, list[int]]] = []


class _Event(msgspec.Struct):
    name: str = ""
    ts: float = 0  # microseconds
    dur: float = 0
    args: _Details = msgspec.field(default_factory=_Details)


def read_trace(path: Path, warm_up: int, origins: Mapping[str, list[str]]) -> tuple[list[Problem], list[Launch]]:
    """Each node's median over the inferences that follow the first `warm_up`. Nodes that are alike share a problem."""
    events = sorted(msgspec.json.decode(path.read_bytes(), type=list[_Event]), key=lambda e: (e.ts, -e.dur))
    starts = [event.ts for event in events if event.name == "model_run"]
    samples: dict[str, list[_Event]] = defaultdict(list)
    busy_until = 0.0
    for event in events:
        # The nodes of a branch or a loop lie within that node's own time.
        if event.name.endswith(_SUFFIX) and event.ts >= busy_until:
            busy_until = event.ts + event.dur
            if bisect.bisect_right(starts, event.ts) > min(warm_up, len(starts) - 1):
                samples[event.name.removesuffix(_SUFFIX)].append(event)
    problems: dict[str, Problem] = {}
    launches = []
    for name, own in samples.items():
        fresh, nodes = _problem(own[0].args), origins.get(name, [])
        problem = problems.setdefault(fresh.id, fresh)
        problem.uses += 1
        problem.onnx_nodes += nodes
        time = statistics.median(event.dur for event in own)
        launches.append(Launch(name, problem.id, nodes, time, own[0].args.provider))
    return list(problems.values()), launches


def _problem(node: _Details) -> Problem:
    inputs = [typed for each in node.input_type_shape for typed in each.items()]
    provider = node.provider.removesuffix("ExecutionProvider")
    shapes = [shape_text(sizes) for _, sizes in inputs[:_SHAPES_IN_NAME] if sizes]
    first_type = [dtype for dtype, _ in inputs[:1]]
    name = " ".join([node.op_name, *shapes, *first_type, "on", provider])
    return Problem(name, name, node.op_name, node.op_name, uses=0, ops=[node.op_name])
