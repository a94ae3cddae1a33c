"""Forecasts the shape of every tensor in a model of several segments, for all its inputs.

A shape is a function of the dimensions that have ranges, and of one more symbol for each size that the data decides.
The forecast only chooses the sizes that each segment is padded for. The segment is then imported for those sizes by
the usual rules, and refuses any others, so no result depends on the forecast.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from passlens.errors import UnsupportedError
from passlens.frontend import functions, parts
from passlens.frontend.call import TensorList
from passlens.frontend.describe import node_label, operator_name
from passlens.frontend.dims import GivenSizes
from passlens.frontend.dry_run import DryRun
from passlens.frontend.importer import topological_order
from passlens.frontend.model_file import ModelFile
from passlens.frontend.ranges.plan import tie_of, whole_region
from passlens.frontend.ranges.size_values import Element, SizeValues
from passlens.frontend.statics import DependsOnData, Misfit
from passlens.ir import ops, symbolic, views
from passlens.ir.graph import Node
from passlens.ir.symbolic import Length, SizeError, Symbol, Table
from passlens.ir.types import Array, DType, Shape
from passlens.segments.data_shapes import SELECTIONS, Operands, Typed, inferred

_MOST_TIES = 32  # each starts the forecast again
_MOST_DECIDING = 8  # the elements of a tensor that may each be taken for a size
_STAND_IN_BOUND = 64  # for a size that has no bound, so that the shapes behind it can still be told


@dataclass(frozen=True)
class DataSize:
    """A size that the data decides at some node."""

    node: str  # describes the node
    shown: Any  # the bound that the model shows, which may be a length, or None
    stated: int | None  # the user's bound, if the model shows none as low

    @property
    def bound(self) -> int | None:
        """The largest size that segments are padded for, or None if they cannot be."""
        if self.stated is not None:
            return self.stated
        is_usable = self.shown is not None and symbolic.largest(self.shown) < symbolic.MAX_TABLE_ENTRIES
        return symbolic.largest(self.shown) if is_usable else None


@dataclass(frozen=True)
class Forecast:
    """The shapes of a model's tensors, by name."""

    sizes: GivenSizes  # with any ties that the forecast found
    shapes: Mapping[str, Shape]
    unknown: Mapping[str, str]  # for a tensor with no forecast, the description of the node at which it was lost
    from_data: Mapping[str, DataSize]  # by the name of its symbol


def forecast_shapes(model: ModelFile, sizes: GivenSizes, data_bound: int | None) -> Forecast:
    """Forecasts the shapes. Sizes that the model needs to be equal are tied."""
    ties: dict[str, str | int] = {}
    for _ in range(_MOST_TIES):
        try:
            return _Walk(model, sizes, data_bound, ties, may_tie=True).run()
        except _Tie as tie:
            if tie.later in sizes.ranges and isinstance(tie.earlier, str):
                sizes = sizes.tied({tie.later: tie.earlier})
            else:
                ties[tie.later] = tie.earlier
    return _Walk(model, sizes, data_bound, ties, may_tie=False).run()


class _Tie(Exception):
    """Stops a walk that has found a symbol that must equal an earlier one, or a number."""

    def __init__(self, earlier: str | int, later: str) -> None:
        self.earlier, self.later = earlier, later


class _Values(SizeValues):
    """Compile-time values, among which some of the data can be taken for sizes."""

    def __init__(self) -> None:
        super().__init__()
        self._assumed: dict[Node, list[Element]] = {}

    def assume(self, node: Node, elements: list[Element]) -> None:
        """Gives a node these elements, and forgets what was known of the nodes that follow from it."""
        self._assumed[node] = elements
        self._sources = dict.fromkeys(self._assumed, frozenset())
        self._varies = dict.fromkeys(self._assumed, True)
        self._elements = dict(self._assumed)

    def get(self, root: Node) -> Array | None:
        if root.dtype is DType.BOOL and root.type.size == 1 and self.may_vary(root):
            match self.elements(root):
                case [Table() as condition]:
                    return np.full(root.shape, symbolic.decide(condition))
        return super().get(root)

    def deciding(self, value: Node) -> Iterator[Node]:
        """Yields the data that a list of sizes is put together from."""
        if not self.sources(value):
            return
        is_cast = isinstance(value.op, ops.Cast) and not value.inputs[0].dtype.is_float
        is_of_several = isinstance(value.op, ops.Pointwise) and value.type.size > 1
        if is_cast or is_of_several or isinstance(value.op, views.Reshape | views.Broadcast | views.Concat):
            for operand in value.inputs:
                yield from self.deciding(operand)
        else:
            yield value


class _Walk:
    def __init__(
        self, model: ModelFile, sizes: GivenSizes, data_bound: int | None, ties: Mapping[str, str | int], may_tie: bool
    ) -> None:
        self._model, self._sizes, self._stated, self._ties, self._may_tie = model, sizes, data_bound, ties, may_tie
        self._values = _Values()
        self._dry_run = DryRun(model, self._values)
        self._unequal: collections.deque[tuple[Length, Any]] = collections.deque()  # at the latest node
        self._symbols: dict[str, Any] = {}  # each symbol's size, in the order in which they arose
        self._dimensions: dict[str, Any] = {}  # the sizes of the inputs' symbolic dimensions
        self._declared: dict[str, Typed] = {}
        self._unknown: dict[str, str] = {}
        self._from_data: dict[str, DataSize] = {}
        self._non_zeros: dict[Node, list[Typed]] = {}  # exporters repeat a NonZero for each use of a mask

    def run(self) -> Forecast:
        for name, values in whole_region(self._sizes).items():
            self._add_symbol(name, values)
        shapes = self._sizes.shapes_for(dict(self._symbols))
        for value in self._model.inputs:
            if value.name in shapes:
                self._declare(value.name, Typed(value.type.tensor_type.elem_type, shapes[value.name]))
                named = zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=False)
                self._dimensions |= {dim.dim_param: size for dim, size in named if dim.dim_param}
            else:
                self._unknown[value.name] = f"the input '{value.name}'"
        self._add_all(topological_order(self._model.proto.graph.node))
        typed = {name: self._type_of(name) for name in (*self._declared, *self._dry_run.values)}
        known = {name: own.shape for name, own in typed.items() if own}
        return Forecast(self._sizes, known, self._unknown, self._from_data)

    def _add_all(self, nodes: Sequence[onnx.NodeProto]) -> None:
        for node in nodes:
            if causes := [self._unknown[name] for name in functions.names_read(node) if name in self._unknown]:
                self._unknown |= dict.fromkeys(filter(None, node.output), causes[0])
            elif self._dry_run.can_add(node) and (error := self._refusal(node)):
                self._add_refused(node, error)

    def _refusal(self, node: onnx.NodeProto) -> Exception | None:
        """Imports a node, or returns why that failed. Data that it needs as sizes is taken for new ones."""
        for _ in range(len(node.input) + 1):
            self._unequal.clear()
            try:
                self._dry_run.add(node)
            except (UnsupportedError, SizeError) as error:
                refusal = error
                if isinstance(error, Misfit) and self._may_tie:
                    self._raise_any_tie()
                if not (isinstance(error, DependsOnData) and self._assume_sizes(node, error.value)):
                    break
            else:
                return None
        return refusal

    def _raise_any_tie(self) -> None:
        for pair in reversed(self._unequal):
            if names := tie_of(*pair):
                raise _Tie(*sorted(names, key=list(self._symbols).index))
        for length, number in reversed(self._unequal):
            # A traced loop over the data has a fixed number of steps. A comparison with 1 only tests for a broadcast.
            if isinstance(number, int) and number != 1 and repr(length) in self._from_data:
                raise _Tie(number, repr(length))

    def _assume_sizes(self, node: onnx.NodeProto, value: Node) -> bool:
        """Takes the data behind a value for sizes, if that is what the node makes of it."""
        has_body = any(functions.subgraphs(node)) or self._function_of(node)
        deciding = list(dict.fromkeys(self._values.deciding(value)))
        if has_body or node.op_type in SELECTIONS or not all(_may_hold_sizes(x, node) for x in deciding):
            return False
        for x in deciding:
            lengths = [self._new_length(node, None) for _ in range(x.type.size)]
            if x.dtype.is_float:
                lengths = [symbolic.combine(x.dtype.numpy.type, length) for length in lengths]
            self._values.assume(x, lengths)
        return True

    def _add_refused(self, node: onnx.NodeProto, error: Exception) -> None:
        """Inlines a node that could not be imported, as the planner does, or else declares its results."""
        if body := self._function_of(node):
            self._add_all(parts.inlined_function(body, node))
        elif node.op_type == "If" and (taken := self._dry_run.known(node.input[0])) is not None:
            self._add_all(parts.inlined_branch(node, bool(taken.item())))
        else:
            self._declare_results(node, error)

    def _declare_results(self, node: onnx.NodeProto, error: Exception) -> None:
        types = {name: self._type_of(name) for name in functions.names_read(node) if name}
        results: dict[str, Typed] = {}
        if len(typed := {name: own for name, own in types.items() if own}) == len(types):
            operands = Operands(node, typed, self._dry_run.known, lambda shown: self._new_length(node, shown))
            if operator_name(node) in SELECTIONS and isinstance(error, UnsupportedError):
                results = dict(zip(node.output, self._selected(operands), strict=False))
            else:
                results = inferred(operands, self._model, self._dimensions)
        for name in filter(None, node.output):
            if name in results:
                self._declare(name, results[name])
            else:
                self._unknown[name] = _described(node)

    def _selected(self, operands: Operands) -> list[Typed]:
        node = operands.node
        if node.op_type != "NonZero" or (mask := self._dry_run.values.get(node.input[0])) is None:
            return SELECTIONS[node.op_type](operands)
        if mask not in self._non_zeros:
            self._non_zeros[mask] = SELECTIONS[node.op_type](operands)
        return self._non_zeros[mask]

    def _new_length(self, node: onnx.NodeProto, shown: Any) -> Any:
        """Returns a size that the data decides at this node. `shown` is the largest that the model allows, if any."""
        name = node_label(node)
        while name in self._symbols or name in self._sizes.ties:
            name += "'"
        if (tied := self._ties.get(name)) is not None:
            self._symbols[name] = self._symbols[tied] if isinstance(tied, str) else tied
            return self._symbols[name]
        is_lower = self._stated is not None and (shown is None or self._stated < symbolic.largest(shown))
        self._from_data[name] = size = DataSize(_described(node), shown, self._stated if is_lower else None)
        return self._add_symbol(name, np.arange((_STAND_IN_BOUND if size.bound is None else size.bound) + 1))

    def _add_symbol(self, name: str, values: Array) -> Any:
        self._symbols[name] = Symbol(name, values, is_assumed_large=True, unequal=self._unequal).size()
        return self._symbols[name]

    def _declare(self, name: str, own: Typed) -> None:
        self._declared[name] = own
        self._dry_run.declare(onnx.helper.make_tensor_value_info(name, own.code, None), own.shape)

    def _type_of(self, name: str) -> Typed | None:
        node = self._dry_run.values.get(name)
        if node is None or isinstance(node.op, TensorList):
            return self._declared.get(name)
        return Typed(onnx.helper.np_dtype_to_tensor_dtype(node.dtype.numpy), node.shape)

    def _function_of(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return functions.local_functions(self._model.proto).get(functions.key_of(node))


def _may_hold_sizes(x: Node, reader: onnx.NodeProto) -> bool:
    """Returns whether a tensor holds a few whole numbers. A float is one only where it ends a Range."""
    is_whole = x.dtype.is_signed_integer or (x.dtype.is_float and reader.op_type == "Range")
    return is_whole and not symbolic.varies(*x.shape) and x.type.size <= _MOST_DECIDING


def _described(node: onnx.NodeProto) -> str:
    return f"the node '{node_label(node)}' ({operator_name(node)})"
