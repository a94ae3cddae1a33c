"""Names kernels and problems after their ops and shapes. No name from a model reaches generated code."""

from __future__ import annotations

import math
from collections.abc import Iterable

from passlens.ir import ops, views
from passlens.ir.graph import Node, joined_origin
from passlens.ir.ops import Anchor, Fn, ReduceOp
from passlens.ir.ordering import Scatter, Sort
from passlens.ir.recurrence import Recurrence
from passlens.ir.split_sum import ScatterSum, SplitSum

_MAX_WORDS = 6
_Ordering = Sort | Scatter | ScatterSum


def op_names(fused: ops.Fused) -> list[str]:
    """Returns the names of the ops that compute something, in order."""
    summed = any(isinstance(node.op, SplitSum) for node in fused.body.nodes)
    # A reshape before a split sum decides what is summed together, so it is named too.
    shown = (views.Reshape,) if summed else ()
    nodes = (node for node in fused.body.nodes if node.inputs)
    return [_word(node) for node in nodes if isinstance(node.op, shown) or not isinstance(node.op, views.View)]


def kernel_name(fused: ops.Fused) -> str:
    """Returns the name of the generated function, such as `gemm_add_relu`."""
    words = list(dict.fromkeys(op_names(fused)))
    if fused.anchor is Anchor.ATTENTION:
        return "attention"
    if _sorts_or_scatters(fused):
        return f"{_sort_or_scatter_node(fused).op.name}_kernel"
    if fused.anchor is Anchor.MATMUL and "sqrt" in words and "div" in words:
        words = _with_folded_norm(words)
    if idiom := _idiom(fused):
        words = [word for word in words if word in ("gather", "concat", "relu", "sigmoid")] + [idiom]
    elif "erf" in words and "mul" in words:
        words = ["gelu" if word == "erf" else word for word in words if word not in ("mul", "div")]
    if len(words) > _MAX_WORDS:
        words[_MAX_WORDS - 1 :] = ["split_sum" if "split_sum" in words else words[-1]]
    name = "_".join(words) or "copy"
    # One word alone could be a keyword, or a function of the target's language.
    return name if "_" in name else f"{name}_kernel"


def _with_folded_norm(words: list[str]) -> list[str]:
    """Replaces with the word `norm` the ops by which a matmul's epilogue applies a folded normalisation."""
    matmul = next(word for word in words if word in ("gemm", "conv"))
    arithmetic = (matmul, "reshape", "add", "sub", "mul", "div", "relu", "sqrt")
    return [matmul, "norm", *("gelu" if word == "erf" else word for word in words if word not in arithmetic)]


def problem_name(fused: ops.Fused) -> str:
    """Returns the name that users see for a distinct kernel: its kind and its sizes, such as `gemm m64 n64 k128`."""
    nodes = fused.body.nodes
    matmuls = [node for node in nodes if isinstance(node.op, ops.Contraction)]
    if fused.anchor is Anchor.ATTENTION:
        q, k = next(node for node in matmuls if isinstance(node.op, ops.Dot)).inputs
        return f"attention {math.prod(q.shape[:-2])}x{q.shape[-2]}x{k.shape[-1]} d{q.shape[-1]}"
    if matmuls:
        (x, w), op = matmuls[0].inputs, matmuls[0].op
        if not isinstance(op, ops.Conv):
            batch = math.prod(x.shape[:-2])
            return f"gemm {f'b{batch} ' if batch > 1 else ''}m{x.shape[-2]} n{w.shape[-1]} k{x.shape[-1]}"
        suffix = _above_one(s=max(op.strides), d=max(op.dilations), g=op.groups)
        return f"conv {_sizes((x.shape[0], *x.shape[2:], x.shape[1]))} k{w.shape[0]} {_sizes(w.shape[2:])}{suffix}"
    if fused.anchor is Anchor.SORT:
        node = _sort_or_scatter_node(fused)
        return f"sort {_sizes(node.inputs[0].shape)} k{node.shape[1]}"
    if _sorts_or_scatters(fused):
        node = _sort_or_scatter_node(fused)
        return f"{node.op.name.replace('_', ' ')} {_sizes(node.inputs[-1].shape)} into {_sizes(node.shape)}"
    shape = fused.results[0].shape
    if fused.anchor is Anchor.REDUCE:
        first = next(node for node in nodes if isinstance(node.op, ops.Reduce | ops.Softmax))
        kind = (_idiom(fused) or first.op.name).replace("_", " ")
        for node in _sliding_windows(fused):
            if isinstance(window := node.op, views.Window):
                (x,) = node.inputs[0].inputs if isinstance(node.inputs[0].op, views.Pad) else node.inputs
                suffix = _above_one(s=max(window.strides), d=max(window.dilations))
                return f"{kind} {_sizes(x.shape)} {_sizes(window.taps)}{suffix}"
        return f"{kind} {_sizes(first.inputs[0].shape)}"
    return f"{kernel_name(fused).removesuffix('_kernel').replace('_', ' ')} {_sizes(shape) or 'scalar'}"


def anchor_origins(kernel: Node) -> list[str]:
    """Returns the ONNX nodes that do a kernel's main work.

    Those are its matmuls, or else its reductions or its scan, or else all nodes that compute. An attention is one piece
    of work, which its softmax stands for.
    """
    assert isinstance(kernel.op, ops.Fused)
    computing = [node for node in kernel.op.body.nodes if node.inputs and not isinstance(node.op, views.View)]
    matmuls = [node for node in computing if isinstance(node.op, ops.Contraction)]
    reductions = [node for node in computing if isinstance(node.op, ops.Reduce | ops.Softmax | _Ordering)]
    scans = [node for node in computing if isinstance(node.op, Recurrence)]
    if kernel.op.anchor is Anchor.ATTENTION:
        return list(joined_origin(reductions))
    return list(joined_origin(matmuls or reductions or scans or computing))


def _sorts_or_scatters(fused: ops.Fused) -> bool:
    return any(isinstance(node.op, _Ordering) for node in fused.body.nodes)


def _sort_or_scatter_node(fused: ops.Fused) -> Node:
    return next(node for node in fused.body.nodes if isinstance(node.op, _Ordering))


def _sliding_windows(fused: ops.Fused) -> list[Node]:
    """Returns the windows that the kernel slides over, which leaves out those that it only picks one from."""
    windows = (node for node in fused.body.nodes if isinstance(node.op, views.Window))
    return [node for node in windows if not any(isinstance(user.op, views.Take) for user in fused.body.users[node])]


def _idiom(fused: ops.Fused) -> str | None:
    """Returns the usual name of a pattern of reductions, such as `layer_norm` or `max_pool`, or None."""
    nodes = fused.body.nodes
    if fused.anchor is Anchor.MATMUL:
        return None
    reductions = [node for node in nodes if isinstance(node.op, ops.Reduce)]
    reduce_ops = [node.op.reduce_op for node in reductions if isinstance(node.op, ops.Reduce)]
    if reduce_ops and _sliding_windows(fused):
        if ops.is_fn(reductions[0].inputs[0], Fn.MUL):
            return "depthwise_conv"
        is_segmented = ops.is_fn(reductions[0].inputs[0], Fn.WHERE)  # as in the rounds of a scatter
        if reduce_ops[0] is ReduceOp.MAX and not is_segmented:
            return "max_pool"
        return "average_pool" if _is_scaled(fused, reductions[0]) else f"window_{reduce_ops[0]}"
    if any(ops.is_fn(node, Fn.SQRT) for node in nodes) and any(isinstance(node.op, views.Broadcast) for node in nodes):
        return {(ReduceOp.SUM, ReduceOp.SUM): "layer_norm", (ReduceOp.SUM,): "rms_norm"}.get(tuple(reduce_ops))
    return None


def _is_scaled(fused: ops.Fused, total: Node) -> bool:
    """Returns whether the kernel goes on to multiply or divide a sum, as it does for a mean."""
    while (user := fused.body.sole_user(total)) and isinstance(user.op, views.View):
        total = user
    return user is not None and (ops.is_fn(user, Fn.DIV) or ops.is_fn(user, Fn.MUL))


def _word(node: Node) -> str:
    return {"take": "gather", "dot": "gemm", "sparse_conv": "conv"}.get(node.op.name, node.op.name)


def _above_one(**values: int) -> str:
    return "".join(f" {letter}{value}" for letter, value in values.items() if value > 1)


def _sizes(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))
