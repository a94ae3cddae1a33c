"""Cuts a model into parts. It alternates between as much as Passlens can compile, and what the host must run.

Each part is run on the example inputs before the next is planned, since later shapes may come from its results.

- A *free* node computes from constants and shapes alone. It belongs to no part: each part that needs it gets a copy.
- A node is *worth recompiling* for new shapes if it is heavy, such as a matmul, or branches on a flag that the caller
  gives. All other nodes are light.
- A value's *shape sources* are the places where data decides its shape.

A light node joins a compiled part only if it adds no shape source, so it never causes a part to be recompiled.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from passlens.errors import InputError, LimitError, ModelError, UnsupportedError
from passlens.frontend import functions, parts
from passlens.frontend.describe import node_label, unsupported_reason
from passlens.frontend.dry_run import DryRun, cause_of
from passlens.frontend.importer import check_definitions, topological_order
from passlens.frontend.model_file import ModelFile, initializer_names
from passlens.frontend.operators import UNSUPPORTED_REASONS
from passlens.frontend.seeds import seeded
from passlens.frontend.statics import DependsOnData
from passlens.profile.record import Engine, Segment
from passlens.runtime.segments import Values
from passlens.segments import operators
from passlens.segments.part import Part, is_numeric

_MOST_GUARDED_ELEMENTS = 64


@dataclass
class Plan:
    """The parts of a model, in the order in which they run."""

    parts: list[Part]
    example: Values  # the inputs and outputs of all parts that have run
    failure: str | None = None  # why planning stopped early; the last part is then planned when it first runs


def plan_segments(
    model: ModelFile,
    example: Values,
    compute: Callable[[Part, Values], Values],
    is_real: bool,
    varying: Collection[str] = (),
) -> Plan:
    """Cuts a model into parts, and calls `compute` to run each on the example.

    `is_real` says that the user gave all the example inputs. If generated ones fail on the host, the rest of the model
    becomes one part, which is planned when real inputs reach it. `varying` names the inputs whose shapes have ranges.
    """
    check_definitions(model)
    planner = _Planner(seeded(model), example, compute, varying)
    try:
        while not planner.is_done:
            planner.add_compiled_part()
            planner.add_host_part()
    except (InputError, ModelError) as error:
        if is_real or isinstance(error, UnsupportedError) or not planner.has_tried_host:
            raise
        return Plan([*planner.parts, planner.rest()], planner.values, str(error))
    return Plan(planner.parts, planner.values)


@dataclass
class _Draft:
    """The compiled part that is being assembled."""

    dry_run: DryRun
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)
    shape_sources: set[str] = field(default_factory=set)
    worth_recompiling: bool = False
    takes_the_rest: bool = False


class _Planner:
    def __init__(
        self, model: ModelFile, example: Values, compute: Callable[[Part, Values], Values], varying: Collection[str]
    ) -> None:
        self.parts: list[Part] = []
        self.values: Values = {value.name: example.get(value.name) for value in model.inputs}
        self.has_tried_host = False
        self._model, self._compute = model, compute
        self._nodes = list(topological_order(model.proto.graph.node))
        self._outputs = [value.name for value in model.proto.graph.output]
        self._declared = {value.name: value for value in model.inputs}
        self._stored = initializer_names(model.proto.graph)
        self._before_host: Values = {}  # the values as they were before the last host part
        self._listed_under: dict[str, Part] = {}  # the part under which each node is listed
        # All of these are keyed by the names of values.
        self._refused: dict[str, str] = {}
        self._free = set(self._stored)
        self._shape_sources: dict[str, frozenset[str]] = collections.defaultdict(frozenset)
        self._data_dependent: set[str] = set()
        self._variable = {name for name, value in self.values.items() if not is_numeric(value)}  # may vary in shape
        self._variable.update(varying)
        self._flags = {name for name, value in self.values.items() if _is_guardable(value) and value.size == 1}

    @property
    def is_done(self) -> bool:
        return self.values.keys() >= set(self._outputs)

    def pending(self, besides: Sequence[onnx.NodeProto] = ()) -> list[onnx.NodeProto]:
        """Returns the nodes that the outputs still need, apart from those in `besides`."""
        done = {*self.values, *_results(besides)}
        nodes = [node for node in self._nodes if done.isdisjoint(node.output)]
        return parts.needed_for(set(self._outputs) - done, nodes)

    def add_compiled_part(self) -> None:
        """Adds a part with as many pending nodes as can be compiled, if that is worth a segment."""
        draft = self._draft_part()
        if draft.takes_the_rest:
            self._add(self.rest(draft.guards))
            return
        if lists := [name for name in self._leaving(draft.nodes) if draft.dry_run.is_sequence(name)]:
            self._refused |= dict.fromkeys(lists, "its result is a sequence that leaves its segment")
            self.add_compiled_part()
            return
        self._fold_shapes(draft.dry_run)
        needed = set(_results(self.pending()))
        draft.nodes = [node for node in draft.nodes if _key(node) in needed]
        is_last = all(self._is_free(node) for node in self.pending(draft.nodes))
        if not draft.worth_recompiling and not is_last and self._follows_host():
            self._refused |= dict.fromkeys(_results(draft.nodes), "")
        elif draft.nodes or is_last:
            draft.dry_run.require(self._stored.intersection(self._leaving(draft.nodes)))
            self._add(self._part(draft.nodes, Engine.PASSLENS, draft.guards))

    def add_host_part(self) -> None:
        """Adds a part with the nodes that must run on the host next, merged with a host part just before it."""
        if self.is_done or not self._host_nodes():
            return
        if self._follows_host():
            self._listed_under = {name: part for name, part in self._listed_under.items() if part is not self.parts[-1]}
            self.parts.pop()
            self.values = self._before_host
        self._before_host, self.has_tried_host = dict(self.values), True
        self._add(self._part(self._host_nodes(), Engine.ONNX_RUNTIME))

    def rest(self, guards: Sequence[str] = ()) -> Part:
        """Returns all pending nodes as one compiled part."""
        return self._part([node for node in self.pending() if not self._is_free(node)], Engine.PASSLENS, guards)

    # The compiled part.

    def _draft_part(self) -> _Draft:
        draft = _Draft(DryRun(self._model))
        for name, value in self.values.items():
            draft.dry_run.declare(self._value_info(name), np.shape(value) if is_numeric(value) else ())
        waiting = collections.deque(self.pending())
        while waiting and not draft.takes_the_rest:
            self._propagate(node := waiting.popleft(), draft.guards)
            if draft.dry_run.can_add(node) and self._host_reason(node) is None:
                waiting.extendleft(reversed(self._try(node, draft)))
        return draft

    def _try(self, node: onnx.NodeProto, draft: _Draft) -> Sequence[onnx.NodeProto]:
        """Adds a node to the draft, refuses it, or leaves it for later. Returns any nodes to try in its place."""
        worth_recompiling, is_free = self._is_worth_recompiling(node), self._is_free(node)
        if not (worth_recompiling or is_free or self._sources_read(node) <= draft.shape_sources):
            return ()
        try:
            draft.dry_run.add(node)
        except LimitError:
            raise
        except UnsupportedError as error:
            if node.op_type == "If" and (taken := draft.dry_run.known(node.input[0])) is not None:
                return self._open_branch(node, bool(taken.item()), error, draft)
            body = functions.local_functions(self._model.proto).get(functions.key_of(node))
            if body and worth_recompiling:
                return self._replace(node, parts.inlined_function(body, node))
            return self._after_refusal(node, error, draft)
        if not is_free:
            draft.nodes.append(node)
            draft.shape_sources |= self._sources_read(node)
            draft.worth_recompiling |= worth_recompiling
        return ()

    def _after_refusal(self, node: onnx.NodeProto, error: UnsupportedError, draft: _Draft) -> list[onnx.NodeProto]:
        """Handles a node that failed to import. Returns the node if it should be tried again.

        If the node is worth recompiling and depends on a few integers, those become guards once they are on the host.
        """
        if not isinstance(error, DependsOnData):
            self._refuse(node, cause_of(error))
            return []
        deciding = draft.dry_run.operands_behind(node, error.value)
        types = [draft.dry_run.values[name].type for name in deciding]
        are_few_numbers = all(not x.dtype.is_float and x.size <= _MOST_GUARDED_ELEMENTS for x in types)
        if not (deciding and are_few_numbers and self._is_worth_recompiling(node)):
            self._data_dependent.add(_key(node))
            source = " and ".join(map(repr, deciding)) or "a sequence"
            self._refuse(node, f"the data in {source} decides a shape, a branch or a loop")
            return []
        if not self.values.keys() >= set(deciding):
            return []
        for name in deciding:
            draft.dry_run.fix(name, self.values[name])
        draft.guards += deciding
        return [node]

    def _open_branch(
        self, node: onnx.NodeProto, taken: bool, error: UnsupportedError, draft: _Draft
    ) -> list[onnx.NodeProto]:
        """Handles an If whose condition is known, but whose branch cannot be compiled whole.

        If the condition never changes, the branch replaces the node. If other inputs may change it, the rest of the
        model becomes one part, which is cut again each time it is compiled.
        """
        if node.input[0] in self._variable or node.input[0] in draft.guards:
            draft.takes_the_rest = self._is_worth_recompiling(node)
            if not draft.takes_the_rest:
                self._refuse(node, cause_of(error))
            return []
        return self._replace(node, parts.inlined_branch(node, taken))

    def _replace(self, node: onnx.NodeProto, inlined: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
        position = next(number for number, each in enumerate(self._nodes) if each is node)
        self._nodes[position : position + 1] = inlined
        return parts.needed_for(node.output, inlined)

    def _fold_shapes(self, dry_run: DryRun) -> None:
        """Folds shapes that no input can change into constants, so that no tensor is passed on only for its shape."""
        for position, node in enumerate(self._nodes):
            is_fixed = operators.reads_only_a_shape(node) and _key(node) not in self._variable
            if is_fixed and (known := dry_run.known(_key(node))) is not None:
                value = onnx.numpy_helper.from_array(known)
                self._nodes[position] = onnx.helper.make_node(
                    "Constant", [], node.output, node_label(node), value=value
                )

    # The host part.

    def _host_nodes(self) -> list[onnx.NodeProto]:
        """Returns the pending nodes that belong on the host, and whose operands are ready."""
        ready, found = {"", *self.values, *self._stored}, []
        for node in self.pending():
            self._propagate(node, ())
            if ready.issuperset(functions.names_read(node)):
                if self._is_free(node):
                    ready.update(node.output)
                elif self._host_reason(node) is not None or (
                    self._sources_read(node) and not self._is_worth_recompiling(node)
                ):
                    found.append(node)
                    ready.update(node.output)
                    self._variable.update(node.output)
        return found

    def _follows_host(self) -> bool:
        return bool(self.parts) and self.parts[-1].record.engine is Engine.ONNX_RUNTIME

    # What is known of nodes.

    def _propagate(self, node: onnx.NodeProto, guards: Sequence[str]) -> None:
        """Carries what is known about a node's operands over to its results."""
        reads, results = set(functions.names_read(node)) - {""}, _results([node])
        shape_sources = frozenset(reads.intersection(guards)).union(
            *(self._shape_sources[x] for x in operators.shaping_operands(node))
        )
        is_refused = self._host_reason(node) is not None
        if is_refused and (_key(node) in self._data_dependent or operators.has_shape_from_data(node, self._model)):
            shape_sources |= {_key(node)}
        self._shape_sources |= dict.fromkeys(results, shape_sources)
        if shape_sources or is_refused or not reads.isdisjoint(self._variable):
            self._variable.update(results)
        if not is_refused and (operators.reads_only_a_shape(node) or reads <= self._free):
            self._free.update(results)
        else:
            self._free.difference_update(results)
        if not is_refused and all(name in self._flags or name in self._free for name in reads):
            self._flags.update(results)

    def _sources_read(self, node: onnx.NodeProto) -> frozenset[str]:
        """Returns the shape sources of a node's results and operands. A scatter's result lacks those of its updates."""
        return self._shape_sources[_key(node)].union(*(self._shape_sources[x] for x in functions.names_read(node)))

    def _host_reason(self, node: onnx.NodeProto) -> str | None:
        """Returns why a node must run on the host, or None.

        The reason is empty for a light node that is there only to save a segment.
        """
        if refused := [self._refused[name] for name in node.output if name in self._refused]:
            return refused[0]
        if node.op_type == "NonZero" and node.input[0] not in self._free:
            return UNSUPPORTED_REASONS["NonZero"]
        return unsupported_reason(node, self._model)

    def _refuse(self, node: onnx.NodeProto, reason: str) -> None:
        self._refused[_key(node)] = reason
        self._propagate(node, ())

    def _is_free(self, node: onnx.NodeProto) -> bool:
        return _key(node) in self._free

    def _is_worth_recompiling(self, node: onnx.NodeProto) -> bool:
        on_flag = node.op_type == "If" and node.input[0] in self._flags and node.input[0] not in self._free
        return on_flag or operators.is_heavy(node, self._model)

    # Making parts.

    def _leaving(self, nodes: Sequence[onnx.NodeProto]) -> list[str]:
        """Returns the results of these nodes that are needed after them. The last part also gives the free outputs."""
        later = self.pending(nodes)
        if all(self._is_free(node) for node in later):
            return [name for name in dict.fromkeys(self._outputs) if name not in self.values]
        needed = {*self._outputs, *(name for node in later for name in functions.names_read(node))}
        return [name for name in _results(nodes) if name in needed]

    def _part(self, own: Sequence[onnx.NodeProto], engine: Engine, guards: Sequence[str] = ()) -> Part:
        outputs, members = self._leaving(own), set(_results(own))
        nodes = parts.needed_for(outputs, [x for x in self.pending() if _key(x) in members or self._is_free(x)])
        reads = dict.fromkeys(name for node in nodes for name in functions.names_read(node))
        inputs = [self._value_info(name) for name in reads if name in self.values]
        listed = [node for node in nodes if _key(node) not in self._listed_under]
        record = Segment(
            engine,
            nodes=[node_label(node) for node in listed],
            reasons={
                node_label(x): why for x in own if engine is Engine.ONNX_RUNTIME and (why := self._host_reason(x))
            },
            guards=[name for name in guards if name in reads],
            shapes_from_data=any(self._shape_sources[value.name] for value in inputs),
        )
        is_last = set(self._outputs) <= {*self.values, *outputs}
        return Part(parts.part_of(self._model, nodes, inputs, outputs), record, is_last)

    def _add(self, part: Part) -> None:
        try:
            results = self._compute(part, {name: self.values[name] for name in part.inputs})
        except InputError:
            if not part.is_last or part.record.engine is Engine.PASSLENS:
                raise
            results = dict.fromkeys(part.outputs)  # no later shape depends on them
        self.parts.append(part)
        self.values = self.values | results
        for node in part.model.proto.graph.node:
            self._listed_under.setdefault(_key(node), part)

    def _value_info(self, name: str) -> onnx.ValueInfoProto:
        """Returns the ONNX type of a value on the host. An intermediate gets no shape, since that may change."""
        if name in self._declared:
            return self._declared[name]
        value = self.values[name]
        if isinstance(value, list):
            first = value[0] if value else np.zeros((), np.float32)
            return onnx.helper.make_tensor_sequence_value_info(name, _element_code(first), None)
        return onnx.helper.make_tensor_value_info(name, _element_code(value), None)


def _key(node: onnx.NodeProto) -> str:
    """Identifies a node by the name of its first result, since node names may be missing or repeated."""
    return str(next(filter(None, node.output), ""))


def _results(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    return [name for node in nodes for name in node.output if name]


def _is_guardable(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biu"


def _element_code(value: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.asarray(value).dtype))
