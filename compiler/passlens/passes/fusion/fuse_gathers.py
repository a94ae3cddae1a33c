"""Lets a matmul read a gathered operand in place, such as the weights of the experts that a router chose.

    fused.matmul(x, take(W, experts))  ->  fused.matmul(x, W, experts)

This applies where the indices do not change along K. A block then loads them once, before its loop. For a GEMV,
they may also change after long runs of K.
"""

from __future__ import annotations

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import Index, Position, Var, axis_variables
from passlens.ir.quantisation import is_quantised_weight
from passlens.passes.analysis.fused_ops import operands_of
from passlens.passes.base import Context
from passlens.passes.fusion.groups import MAX_VIEWS, Group, outline

# TMA cannot load gathered or concatenated rows. A matmul with more columns loses more by that than one copy costs.
MOST_COLUMNS = 2048
GATHERED_RUN = 32  # a GEMV can load weights from several matrices if this many in a row along K come from the same one


def fuse_gathers(graph: Graph, context: Context) -> Graph:
    groups: dict[Node, Group] = {}
    for gather in (node for node in graph.nodes if type(node.op) is views.Take):
        members = _with_views(graph, gather)
        reads = [(user, x) for x in members for user in graph.users[x] if user not in members]
        if reads and all(_may_read_in_place(kernel, operand, context) for kernel, operand in reads):
            context.rewrites["gather_in_place"] += 1
            for kernel, _ in reads:
                groups.setdefault(kernel, Group.of_kernel(graph, kernel)).members.update(members)
    return outline(graph, groups.values())


def _with_views(graph: Graph, gather: Node) -> list[Node]:
    """Returns the gather and all views of it, or nothing if one of them is a model output or there are many."""
    members = [gather]
    for member in members:
        if member in graph.results or len(members) > MAX_VIEWS:
            return []
        members += (user for user in graph.users[member] if isinstance(user.op, views.View))
    return members


def _may_read_in_place(kernel: Node, operand: Node, context: Context) -> bool:
    """Returns whether this view of a gather is only an operand of the kernel's matmul, and cheap to load there."""
    if not isinstance(kernel.op, ops.Fused) or kernel.op.anchor is not ops.Anchor.MATMUL:
        return False
    parameter = next(inner for inner, outer in operands_of(kernel).items() if outer is operand)
    matmul, *others = kernel.op.body.users[parameter]
    if others or not isinstance(matmul.op, ops.Dot) or matmul.inputs[0] is matmul.inputs[1]:
        return False
    position = axis_variables(operand.shape)
    gather, place = views.source_of(operand, position)
    data, indices = gather.inputs
    chosen_at = views.source_of(indices, place)[1]
    choosing = {atom for index in chosen_at for atom in index.atoms()}
    by_row, by_column = (not choosing.isdisjoint(index.atoms()) for index in position[-2:])
    source = views.under_views(data)
    is_stored = isinstance(source.op, ops.Constant | ops.Get | ops.Input)  # else the gather spares computing the rest
    if by_column:
        return False
    if parameter is matmul.inputs[1]:
        is_gemv = context.traits.has_tensor_cores and matmul.shape[-2] <= ops.GEMV_ROWS
        suits = not by_row or (is_gemv and _changes_in_runs(chosen_at, position[-2]))
        return suits and (is_stored or is_quantised_weight(data))
    # A copy would also convert a model's input to the type that the tensor cores take.
    is_converted = isinstance(source.op, ops.Input) and source.dtype is not matmul.op.operands.dtype
    is_narrow = matmul.shape[-1] <= MOST_COLUMNS
    return context.traits.has_tensor_cores and is_stored and not is_converted and (is_narrow or not by_row)


def _changes_in_runs(position: Position, along_k: Index) -> bool:
    """Returns whether a position stays the same for each aligned run of K that a GEMV loads at once."""
    (k,) = (atom for atom in along_k.atoms() if isinstance(atom, Var))
    run, lane = Var("run", k.extent // GATHERED_RUN), Var("lane", GATHERED_RUN)
    in_runs = (index.substitute({k: Index.of(run) * GATHERED_RUN + Index.of(lane)}) for index in position)
    return k.extent % GATHERED_RUN == 0 and all(lane not in index.atoms() for index in in_runs)
