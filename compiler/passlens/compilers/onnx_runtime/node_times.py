"""Reads the session, inference and node times in the JSON file that ONNX Runtime's profiler writes."""

from __future__ import annotations

import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from passlens.compilers.json_entries import JsonEntries
from passlens.compilers.unread import Unread
from passlens.profile.record import Amount, Launch, Problem
from passlens.profile.record.workload import shape_text

WARM_UP = 1  # inferences that are left out, where there are more
MAX_EVENTS = 1_000_000
_SUFFIX = "_kernel_time"
_SHAPES_IN_NAME = 2
_COVERED = re.compile(r".*_fence_(?:before|after)|\w+Executor::Execute")  # events whose time others include


class _Details(msgspec.Struct):
    op_name: str = ""
    provider: str = ""
    node_index: str | int = ""
    input_type_shape: list[dict[str, list[int]]] = []
    parent_name: str = ""  # for a GPU kernel: the event of the node that launched it


class _Event(msgspec.Struct):
    name: str
    ts: Amount  # microseconds
    dur: Amount
    cat: str = ""
    tid: int | str = 0
    args: _Details = msgspec.field(default_factory=_Details)


class Interval(NamedTuple):
    """A period of time, in microseconds."""

    start: float
    length: float

    @property
    def end(self) -> float:
        return self.start + self.length


class Node(NamedTuple):
    name: str
    index_in_graph: str | int
    operator: str
    provider: str


class NodeTime(NamedTuple):
    node: Node
    description: str  # its operator, first inputs and provider
    time_us: float


@dataclass(slots=True)
class _Call:
    """One execution of a node."""

    node: Node
    description: str
    thread: int | str
    on_host: Interval
    device_us: float | None = None  # the time of the GPU kernels that it launched


class Trace:
    """The events of a profiler's file. It is read as a stream, and the events before any damage are kept."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self.session: dict[str, Interval] = {}  # the steps of creating the session, by event name
        self.inferences: list[Interval] = []
        self.is_too_long = self.has_device_times = False
        self.has_subgraphs = self.shapes_vary = False  # known after `node_times`
        self.unread = Unread()
        self._calls: list[_Call] = []
        self._latest: dict[str, _Call] = {}  # by the event's name
        self._known: dict[tuple[Node, str], tuple[Node, str]] = {}  # so that calls share them
        entries = JsonEntries(blocks)
        for count, entry in enumerate(entries):
            if count >= MAX_EVENTS:
                self.is_too_long = True
                break
            try:
                self._add(msgspec.convert(entry, _Event))
            except msgspec.ValidationError:
                if not (isinstance(entry, dict) and entry.get("ph") == "M"):  # a viewer's metadata has no time
                    self.unread.add(json.dumps(entry))
        self.is_whole = entries.is_whole
        self.inferences.sort()

    @property
    def timed(self) -> list[Interval]:
        """The inferences after the warm-up, or the only one."""
        return self.inferences[WARM_UP:] or self.inferences

    def node_times(self) -> list[NodeTime]:
        """Returns each node's median over the timed inferences, in the order in which the nodes ran."""
        first = min((each.start for each in self.timed), default=0.0)
        last = max((each.end for each in self.timed), default=math.inf)
        calls: dict[Node, list[_Call]] = defaultdict(list)
        for call in self._outermost_calls():
            if first <= call.on_host.start <= last:
                calls[call.node].append(call)
        times = []
        for node, own in calls.items():
            description = own[0].description
            if any(call.description != description for call in own):
                self.shapes_vary, description = True, _description(node.operator, ["of several shapes"], node.provider)
            times.append(NodeTime(node, description, statistics.median(map(_time_us, own))))
        return times

    def _outermost_calls(self) -> list[_Call]:
        """Returns the calls that are not nested in another. Those in a branch or a loop count in its node's time."""
        outermost: list[_Call] = []
        running: dict[int | str, _Call] = {}
        for call in sorted(
            self._calls, key=lambda call: (call.on_host.start, call.on_host.length > 0, -call.on_host.end)
        ):
            outer = running.get(call.thread)
            if outer is None or call.on_host.start >= outer.on_host.end:
                running[call.thread] = replace(call)
                outermost.append(running[call.thread])
                continue
            self.has_subgraphs = True
            if call.device_us is not None:
                outer.device_us = (outer.device_us or 0.0) + call.device_us
        return outermost

    def _add(self, event: _Event) -> None:
        interval, details = Interval(event.ts, event.dur), event.args
        if event.cat == "Kernel" and (call := self._latest.get(details.parent_name)):
            call.device_us, self.has_device_times = (call.device_us or 0.0) + event.dur, True
        elif event.name.endswith(_SUFFIX):
            node = Node(event.name.removesuffix(_SUFFIX), details.node_index, details.op_name, details.provider)
            described = node, _description(node.operator, _first_inputs(details), node.provider)
            call = self._latest[event.name] = _Call(*self._known.setdefault(described, described), event.tid, interval)
            self._calls.append(call)
        elif event.name == "model_run":
            self.inferences.append(interval)
        elif event.name.startswith(("model_loading", "session_initialization")):
            self.session[event.name] = interval
        elif not _COVERED.fullmatch(event.name):
            self.unread.add(f"{event.name}, {event.dur:g} µs")


def _time_us(call: _Call) -> float:
    return call.on_host.length if call.device_us is None else call.device_us


def _first_inputs(node: _Details) -> list[str]:
    inputs = [typed for each in node.input_type_shape for typed in each.items()]
    shapes = [shape_text(sizes) for _, sizes in inputs[:_SHAPES_IN_NAME] if sizes]
    first_type = [dtype for dtype, _ in inputs[:1]]
    return [*shapes, *first_type]


def _description(operator: str, inputs: list[str], provider: str) -> str:
    return " ".join([operator, *inputs, "on", provider.removesuffix("ExecutionProvider")])


def kernels_by_operator(
    times: Sequence[NodeTime], origins: Mapping[str, list[str]]
) -> tuple[list[Problem], list[Launch]]:
    """Returns a launch for each node. Nodes with the same operator, inputs and provider share a problem."""
    problems: dict[str, Problem] = {}
    launches = []
    for node, description, time in times:
        fresh = Problem(description, description, node.operator, node.operator, uses=0, ops=[node.operator])
        problem, nodes = problems.setdefault(description, fresh), origins.get(node.name, [])
        problem.uses += 1
        problem.onnx_nodes += nodes
        launches.append(Launch(node.name, problem.id, nodes, time, node.provider))
    return list(problems.values()), launches
