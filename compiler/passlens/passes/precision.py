"""The type that each `--precision` gives matmul operands, and the nodes that `--keep-float32` exempts from it."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.ir.graph import Node
from passlens.ir.kept_nodes import kept_nodes
from passlens.ir.ops import Operands
from passlens.options import Options, Precision

OPERANDS = {
    Precision.NATIVE: Operands.F32,
    Precision.TF32: Operands.TF32,
    Precision.FP16: Operands.F16,
    Precision.BF16: Operands.BF16,
}


def kept_in_float32(nodes: Iterable[Node], options: Options) -> set[Node]:
    """Returns those of the nodes that come from an ONNX node that is kept in float32."""
    assert not options.keep_float32, "`with_kept_nodes` turns the user's names into nodes before a compile"
    return kept_nodes(nodes, options.float32_nodes)
