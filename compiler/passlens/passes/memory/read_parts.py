"""Lets a matmul read the parts of a concatenation that could not be stored in place, such as a model's inputs.

fused.matmul(fused(concat(a, b)), W)  ->  fused.matmul(a, b, W)
"""

from __future__ import annotations

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.ops import VECTOR_ELEMENTS
from passlens.ir.types import DType
from passlens.passes.analysis.fused_ops import computed_by, fused_nodes, operands_of
from passlens.passes.base import Context
from passlens.passes.fusion.editing import EditedKernel
from passlens.passes.fusion.fuse_gathers import MOST_COLUMNS
from passlens.passes.rebuild import Rebuilder

_MOST_PARTS = 4


def read_parts(graph: Graph, context: Context) -> Graph:
    if not context.traits.selects_addresses:
        return graph
    sites = {kernel: site for kernel, fused in fused_nodes(graph) if (site := _concatenated_rows(graph, kernel, fused))}
    if not sites:
        return graph
    context.rewrites["read_parts"] = len(sites)
    new = Rebuilder(graph)
    for kernel in new.walk(sites):
        reader, concat, parts = sites[kernel]
        edited = EditedKernel(kernel, new.operands(kernel))
        joined = concat.with_inputs(edited.parameter(new.replaced[part], concat.dtype) for part in parts)
        edited.set_operand(reader, 0, joined)
        new.replace(kernel, edited.node()).origin = joined_origin([concat, kernel])
    return new.graph().without_dead_nodes()


def _concatenated_rows(graph: Graph, kernel: Node, fused: ops.Fused) -> tuple[Node, Node, list[Node]] | None:
    """Returns the node that reads a matmul's first operand, the concatenation that makes it, and its parts."""
    matmul = next((node for node in fused.body.nodes if isinstance(node.op, ops.Dot)), None)
    if fused.anchor is not ops.Anchor.MATMUL or matmul is None or matmul.shape[-1] > MOST_COLUMNS:
        return None
    assert isinstance(matmul.op, ops.Dot)
    reader, parameter = matmul, matmul.inputs[0]
    if isinstance(parameter.op, views.Reshape) and parameter.inputs[0].shape[-1:] == parameter.shape[-1:]:
        reader, parameter = parameter, parameter.inputs[0]
    rows = operands_of(kernel).get(parameter)
    if not rows or not isinstance(rows.op, ops.Get) or not graph.sole_user(rows):
        return None
    if reader.inputs.count(parameter) > 1 or fused.body.users[parameter] != [reader]:
        return None
    if reader is not matmul and (fused.body.users[reader] != [matmul] or matmul.inputs[1] is reader):
        return None
    (copy,) = rows.inputs
    concat, operands = computed_by(rows), operands_of(copy)
    if not isinstance(concat.op, views.Concat) or len(concat.inputs) > _MOST_PARTS or len(graph.users[copy]) > 1:
        return None
    parts = [operands[part] for part in concat.inputs if part in operands]
    stored = matmul.op.operands.dtype
    fits = len(parts) == len(concat.inputs) and stored.is_half and all(_is_in_vectors(x, stored) for x in parts)
    return (reader, concat, parts) if fits else None


def _is_in_vectors(part: Node, dtype: DType) -> bool:
    """Returns whether a tensor has this type, and rows of whole aligned vectors."""
    *outer, innermost = part.type.strides
    return (
        part.dtype is dtype and innermost == 1 and not any(size % VECTOR_ELEMENTS for size in (*outer, part.shape[-1]))
    )
