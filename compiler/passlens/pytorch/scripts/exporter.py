"""Exports a model to ONNX, and saves PyTorch's own results so that Passlens can check the export."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch
from onnx_ir.passes.common import NameFixPass
from torch.export.graph_signature import ConstantArgument, OutputKind, TensorArgument

from passlens.pytorch.scripts.failures import Refusal, explaining
from passlens.pytorch.scripts.loading import load
from passlens.pytorch.scripts.model import BATCH, PAST, SEQUENCE, as_array

# torch.export fixes a dimension whose example is 0 or 1, so a model is traced at these sizes.
_TRACED = {str(BATCH): 2, str(SEQUENCE): 5, str(PAST): 3}
# The exporter's other notes hold stack traces, which name the user's folders and would change the model's hash.
_MODULE_NOTES = ("namespace", "pkg.torch.onnx.name_scopes")
_SYMBOL = re.compile(r"\bs\d+\b")
_BY_HAND = "Change that part of the model, or export it in another way and open the ONNX file."


class Server:
    """The steps of one export, which Passlens calls in order."""

    def load(self, location: str, is_program: bool) -> dict[str, Any]:
        """Loads the model, and returns the packages' versions and any warnings."""
        # The exporter fails on scaled_dot_product_attention with a bias, and Passlens fuses plain attention itself.
        self._model = model = load(location, is_program, attention="eager")
        if model.refusal:
            raise Refusal(model.refusal)
        if any(x.is_complex() for x in model.example().values()):
            raise Refusal("The model takes complex numbers. Pass them through torch.view_as_real, and export it again.")
        if not is_program and hasattr(model.module, "set_experts_implementation"):
            model.module.set_experts_implementation("batched_mm")  # ONNX has no grouped matmul
        self._traced = model.sizes | ({} if is_program else {x: _TRACED[x] for x in model.sizes if x in _TRACED})
        names = ["torch", "onnxscript", *([] if is_program else ["transformers"])]
        return {"versions": {name: importlib.metadata.version(name) for name in names}, "warnings": model.warnings}

    def trace(self) -> None:
        """Captures the model's graph, unless it was saved as one."""
        model = self._model
        dynamic = tuple(
            {axis: torch.export.Dim.DYNAMIC for axis, dim in enumerate(each.dims) if not isinstance(dim, int)}
            for each in model.inputs.values()
        )
        with (
            explaining("torch.export cannot trace the model", _BY_HAND, with_place=True),
            model.module.register_forward_pre_hook(self._equate_sizes),
        ):
            self._program = model.program or torch.export.export(
                model.module, tuple(model.example(self._traced).values()), dynamic_shapes=(dynamic,), strict=False
            )

    def _equate_sizes(self, _: Any, tensors: tuple[Any, ...]) -> None:
        """Tells torch.export which sizes are equal. A symbol for each tensor of a KV cache would slow it down."""
        first: dict[Any, Any] = {}
        for tensor, each in zip(tensors, self._model.inputs.values(), strict=True):
            for size, dim in zip(tensor.shape, each.dims, strict=True):
                torch._check(size == first.setdefault(dim, size))

    def convert(self, path: str, dimensions_key: str, largest_file: int) -> None:
        """Writes the ONNX model. If its weights are too large for one file, they go beside it."""
        self._limits = self._find_limits()
        _forget_ranges_of_formulas(self._program)
        _clear_constant_results(self._program)
        with explaining("PyTorch's ONNX exporter cannot convert the model", _BY_HAND):
            exported = torch.onnx.export(self._program, dynamo=True, verbose=False).model
        _remove_notes(exported)
        self._name_tensors(exported)
        self._name_dimensions(exported.graph)
        for value, each in zip(exported.graph.inputs, self._model.inputs.values(), strict=True):
            value.metadata_props[dimensions_key] = json.dumps(self._describe(each.dims))
        _save(exported, Path(path), largest_file)

    def results(self, folder: str) -> list[dict[str, Any]] | None:
        """Saves PyTorch's inputs and outputs at a few sizes. Returns None if the outputs do not repeat."""
        cases: list[dict[str, Any]] = []
        for sizes in self._sizes_to_check():
            inputs = list(self._model.example(sizes).values())
            if not cases:
                with explaining("PyTorch cannot run the model", "Correct the model.", with_place=True):
                    outputs = self._run(inputs)
                if not all(map(_is_same, outputs, self._run(inputs))):
                    return None
            else:
                try:
                    outputs = self._run(inputs)
                except Exception:  # the model does not take these sizes
                    continue
            file = Path(folder, f"{len(cases)}.npz")
            np.savez(file, *map(as_array, [*inputs, *outputs]))
            cases.append({"sizes": sizes, "file": str(file)})
        return cases

    def _run(self, inputs: list[Any]) -> Any:
        outputs = self._model.module(*(x.clone() for x in inputs))  # a model may write to its inputs
        return [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in outputs]  # as ONNX has them

    def _sizes_to_check(self) -> list[dict[str, int]]:
        """Returns the traced sizes, sizes that differ from them in every dimension, and an empty KV cache."""
        traced, other = self._traced, dict(self._model.sizes)
        for name, size in other.items():
            least, most = self._limits.get(name, (0, None))
            if name == str(BATCH) and least <= 1:
                other[name] = 1
            if other[name] == traced[name]:
                other[name] = size + 1 if size != most else size - 1
        prompt = traced | {name: 0 for name in traced if name == str(PAST)}
        return [traced, *(sizes for sizes in (other, prompt) if sizes != traced)]

    def _find_limits(self) -> dict[str, tuple[int, int | None]]:
        """Returns the least and the greatest size for which the traced graph is valid, by dimension."""
        program, limits = self._program, dict[str, tuple[int, int | None]]()
        tensors = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
        tensors = [x for x in tensors if isinstance(x, torch.Tensor)]
        for tensor, each in zip(tensors, self._model.inputs.values(), strict=True):
            for traced, dim in zip(tensor.shape, each.dims, strict=True):
                if not isinstance(traced, int) and (bounds := program.range_constraints.get(traced.node.expr)):
                    least, most = limits.get(str(dim), (0, None))
                    # torch.export assumes 2 of every symbol, also in a formula, yet its graphs hold for 0 and 1.
                    if bounds.lower > max(2, dim.subs(dict.fromkeys(dim.free_symbols, 2))):
                        least = max(least, int(bounds.lower))
                    if bounds.upper < 1 << 62:
                        most = min(int(bounds.upper), most or 1 << 62)
                    limits[str(dim)] = least, most
        return limits

    def _describe(self, dims: Sequence[Any]) -> dict[str, dict[str, int | None]]:
        """Returns the default size and the limits of these dimensions, and of the names in their formulas."""
        names = {str(x) for dim in dims if not isinstance(dim, int) for x in (dim, *dim.free_symbols)}
        limits = {name: self._limits.get(name, (0, None)) for name in sorted(names)}
        return {
            x: {"default": self._model.sizes.get(x), "least": low, "most": high} for x, (low, high) in limits.items()
        }

    def _name_tensors(self, exported: Any) -> None:
        graph, specs = exported.graph, self._program.graph_signature.output_specs
        results = [x.arg for x in specs if x.kind is OutputKind.USER_OUTPUT and not isinstance(x.arg, ConstantArgument)]
        if len(graph.inputs) != len(self._model.inputs) or len(graph.outputs) != len(results):
            raise Refusal("The model takes a number that may vary. Pass it as a tensor, and export the model again.")
        graph.outputs[:] = [x for x, arg in zip(graph.outputs, results, strict=True) if isinstance(arg, TensorArgument)]
        for value, name in zip(
            [*graph.inputs, *graph.outputs], [*self._model.inputs, *self._model.outputs], strict=True
        ):
            value.name = name
        NameFixPass()(exported)  # an inner tensor may have had one of these names

    def _name_dimensions(self, graph: Any) -> None:
        """Replaces the exporter's numbered symbols with the model's names, in every shape."""
        names: dict[str, str] = {}
        for value, each in zip(graph.inputs, self._model.inputs.values(), strict=True):
            for symbol, dim in zip(value.shape, each.dims, strict=True):
                names.setdefault(str(symbol), str(dim))
                if len(inner := _SYMBOL.findall(str(symbol))) == 1 and len(getattr(dim, "free_symbols", ())) == 1:
                    names.setdefault(inner[0], str(*dim.free_symbols))  # it may stand only in a formula, as in 2*n
            value.shape = onnx_ir.Shape([dim if isinstance(dim, int) else str(dim) for dim in each.dims])

        def term(symbol: re.Match[str]) -> str:
            name = names.get(symbol[0], symbol[0])
            return name if name.isidentifier() else f"({name})"

        def renamed(dim: Any) -> Any:
            if isinstance(dim, int) or dim.value is None:
                return dim
            return names.get(dim.value) or _SYMBOL.sub(term, dim.value)

        for value in _results(graph):
            if value.shape is not None:
                value.shape = onnx_ir.Shape(map(renamed, value.shape))


def _forget_ranges_of_formulas(program: Any) -> None:
    """Removes the ranges that torch.export.load notes for sizes such as 2*n, on which the ONNX exporter fails."""
    examples = [node.meta.get("val") for node in program.graph.nodes]
    sizes = [size for x in examples if isinstance(x, torch.Tensor) for size in x.shape if not isinstance(size, int)]
    for size in sizes:
        if not size.node._expr.is_Symbol:
            size.node.shape_env.var_to_range.pop(size.node._expr, None)


def _clear_constant_results(program: Any) -> None:
    """Makes None of each result that is a Python constant. The ONNX exporter leaves None out, and fails on others."""
    node, specs = program.graph.output_node(), program.graph_signature.output_specs
    for spec in specs:
        if isinstance(spec.arg, ConstantArgument):
            spec.arg.value = None
    node.args = (tuple(x if isinstance(x, torch.fx.Node) else None for x in node.args[0]),)
    program.graph_module.recompile()


def _results(graph: Any) -> Iterator[Any]:
    return (value for node in graph.all_nodes() for value in node.outputs)


def _remove_notes(exported: Any) -> None:
    graph = exported.graph
    for holder in (exported, graph, *graph.inputs, *graph.initializers.values(), *graph.all_nodes(), *_results(graph)):
        for key in holder.metadata_props.keys() - _MODULE_NOTES:
            del holder.metadata_props[key]


def _save(exported: Any, path: Path, largest_file: int) -> None:
    """Saves a model. A file of weights is named by its hash, so that a copy never replaces another model's."""
    weights = [value.const_value for value in exported.graph.initializers.values()]
    if sum(tensor.nbytes for tensor in weights) <= largest_file:
        onnx_ir.save(exported, path)
        return
    digest = hashlib.sha256()
    for tensor in weights:
        digest.update(tensor.tobytes())
    onnx_ir.save(exported, path, external_data=f"{path.stem}-{digest.hexdigest()[:12]}.data")


def _is_same(a: Any, b: Any) -> bool:
    return a.shape == b.shape and bool(torch.allclose(a.double(), b.double(), equal_nan=True))
