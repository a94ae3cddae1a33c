"""Inputs for verifying and timing: generated so that they are valid, or read from the user's file."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from passlens.errors import InputError
from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.types import Array, DType


def read_inputs(path: str | Path) -> dict[str, Array]:
    remedy = "Write it with numpy.savez(file, NAME=array), with one array for each input."
    try:
        archive = np.load(path, allow_pickle=False)
        if not isinstance(archive, Mapping):
            raise InputError(f"{path} holds one unnamed array. {remedy}")
        return dict(archive)
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror or error}. Check the path.") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is no .npz file of numeric arrays. {remedy}") from None


def generate_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Floats are normal; indices stay within their tables; masks are ones that end in zeros, as after padding."""
    random = np.random.default_rng(seed)
    arrays = {}
    for name, node in graph.inputs.items():
        values: Array
        if "mask" in name.lower() or node.dtype is DType.BOOL:
            values = _padded_mask(node.shape, random)
        elif node.dtype.is_float:
            values = np.asarray(random.standard_normal(node.shape, np.float32))
            values = np.abs(values) + 0.1 if _must_be_positive(graph, node) else values
        else:
            low, end = _integer_range(graph, node)
            values = np.asarray(random.integers(low, end, node.shape))
        arrays[name] = np.asarray(values).astype(node.dtype.numpy)
    return arrays


def _padded_mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if not shape or shape[-1] < 2:
        return np.ones(shape)
    kept = random.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1))
    return np.asarray(np.arange(shape[-1]) < kept)


def _carriers(graph: Graph, source: Node) -> set[Node]:
    """The nodes that hold the source's values, moved or converted but otherwise unchanged."""
    found, pending = {source}, [source]
    while pending:
        node = pending.pop()
        for user in graph.users[node]:
            moves = isinstance(user.op, views.View | views.Pad | views.Concat | ops.Cast)
            picks = isinstance(user.op, views.Take) and user.inputs[0] is node
            # Importers and exporters wrap negative indices with an addition and a choice.
            wraps = not node.dtype.is_float and user.dtype is node.dtype and ops.is_fn(user, Fn.WHERE)
            if (moves or picks or wraps) and user not in found:
                found.add(user)
                pending.append(user)
    return found


def _must_be_positive(graph: Graph, source: Node) -> bool:
    uses = ((node, user) for node in _carriers(graph, source) for user in graph.users[node])
    return any(_needs_positive(user) and user.inputs[0] is node for node, user in uses)


def _needs_positive(node: Node) -> bool:
    return ops.is_fn(node, Fn.LOG) or ops.is_fn(node, Fn.SQRT) or ops.is_fn(node, Fn.POW)


def _integer_range(graph: Graph, source: Node) -> tuple[int, int]:
    """With nothing to go by, 0 and 1: valid as a mask, a segment id and nearly any index."""
    uses = [(node, user) for node in _carriers(graph, source) for user in graph.users[node]]
    if any(ops.is_fn(user, fn) and user.inputs[1] is node for node, user in uses for fn in (Fn.DIV, Fn.REM)):
        return 1, 8
    tables = [
        user.inputs[0].shape[user.op.axis]
        for node, user in uses
        if isinstance(user.op, views.Take) and user.inputs[1] is node
    ]
    return 0, min(*tables, int(source.dtype.limits[1])) if tables else 256 if source.dtype is DType.U8 else 2
