"""Finds the distinct kernels of a fused graph, so that equal ones are built and tuned once."""

from __future__ import annotations

import hashlib

from msgspec import Struct, field

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import Lengths
from passlens.ir.text import limits_text, to_text
from passlens.kernels import naming
from passlens.kernels.description import Kernel
from passlens.kernels.lower import lower


class KernelProblem(Struct, eq=False):
    """One distinct kernel, which tuning calls a problem, with all the graph's nodes that use it."""

    id: str
    name: str
    text: str  # the id is a hash of this text
    fused: ops.Fused
    kernel: Kernel
    nodes: list[Node] = field(default_factory=list)


def _operand_text(x: Node) -> str:
    kind = "constant " if isinstance(x.op, ops.Constant) else "lengths " if isinstance(x.op, Lengths) else ""
    return f"{kind}{x.type}"


def find_problems(graph: Graph) -> list[KernelProblem]:
    """Groups the graph's fused ops by their text, operand types and limits, and lowers one op of each group."""
    problems: dict[str, KernelProblem] = {}
    for node in graph.nodes:
        if not isinstance(node.op, ops.Fused):
            continue
        operands = map(_operand_text, node.inputs)
        results = f"({', '.join(map(str, node.op.results))}){limits_text(node.op)}"
        text = f"({', '.join(operands)}) -> {results}\n{to_text(node.op.body)}"
        if text not in problems:
            problem_id = hashlib.sha256(text.encode()).hexdigest()[:16]
            problems[text] = KernelProblem(problem_id, naming.problem_name(node.op), text, node.op, lower(node))
        problems[text].nodes.append(node)
    return list(problems.values())
