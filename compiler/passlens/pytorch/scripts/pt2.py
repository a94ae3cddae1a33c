"""Loads a program that `torch.export.save` wrote, and gives its dimensions and outputs readable names."""

from __future__ import annotations

import functools
import itertools
import logging.handlers
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, TensorArgument
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from passlens.pytorch.scripts.failures import Refusal
from passlens.pytorch.scripts.model import BATCH, HEIGHT, PAST, SEQUENCE, WIDTH, Input, Model

_AGAIN = "Save it with torch.export.save(torch.export.export(module, inputs), FILE)."
_MOST_RECORDS = 100


def load_program(path: str, device: str) -> Model:
    program = move_to_device_pass(_read(path), device)
    if program.example_inputs is None:
        raise Refusal(f"{path} holds no example inputs. {_AGAIN}")
    arguments, keywords = program.example_inputs
    # Keyword arguments count in the order of the program's own signature.
    leaves, structure = pytree.tree_flatten(
        (arguments, {name: keywords[name] for name in program.call_spec.in_spec.child(1).context})
    )
    specs = [spec for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    places = {spec.arg.name: at for at, spec in enumerate(specs) if isinstance(spec.arg, TensorArgument)}
    examples = {name: leaves[at].cpu() for name, at in places.items()}
    module = program.module()

    def call(*tensors: Any) -> Any:
        given = dict(zip(places.values(), tensors, strict=True))
        arguments, keywords = pytree.tree_unflatten([given.get(at, x) for at, x in enumerate(leaves)], structure)
        return module(*arguments, **keywords)

    versions = {name: x._version for name, x in module.named_buffers()}
    outputs = _output_names(call(*(x.to(device, copy=True) for x in examples.values())), examples)
    written = [name for name, x in module.named_buffers() if x._version != versions[name]]
    dims, sizes = _named_dims(program, examples)
    inputs = {name: Input(dims[name], functools.partial(_resized, x)) for name, x in examples.items()}
    return Model(_Flat(module, call), inputs, outputs, sizes, program, refusal=_refusal(program, written))


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """A program that takes only its tensors, and returns only tensors."""

    def __init__(self, program: Any, call: Any) -> None:
        super().__init__()
        self.program, self._call = program, call

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(x for x in pytree.tree_leaves(self._call(*tensors)) if isinstance(x, torch.Tensor))


def _read(path: str) -> Any:
    if not zipfile.is_zipfile(path):
        raise Refusal(f"{path} is not a program from torch.export, or is cut short. {_AGAIN}")
    with zipfile.ZipFile(path) as archive:
        graphs = [name for name in archive.namelist() if re.search(r"(models/[^/]*|exported_program)\.json$", name)]
        if not graphs:
            raise Refusal(f"{path} holds no exported program: it may be a checkpoint, or AOTInductor's. {_AGAIN}")
        # A model's class of outputs is known to PyTorch only once its module has been imported.
        for module in sorted(set(re.findall(rb"\b(transformers(?:\.\w+)+)\.\w+Output\w*\\", archive.read(graphs[0])))):
            __import__(module.decode())
    # PyTorch only logs why it cannot read a file, and then raises an error that points to the log.
    logged = logging.handlers.BufferingHandler(_MOST_RECORDS)
    (log := logging.getLogger("torch.export")).addHandler(logged)
    try:
        return torch.export.load(path)
    except RuntimeError as error:
        cause = next((each.exc_info[1] for each in logged.buffer if each.exc_info and each.exc_info[1]), error)
        raise cause from None
    finally:
        log.removeHandler(logged)


def _refusal(program: Any, written_buffers: Sequence[str]) -> str | None:
    """Returns why a program is not one for inference, if it trains or keeps a state between calls."""
    graphs = [each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)]
    if node := next((node for graph in graphs for node in graph.nodes if _trains(node)), None):
        return (
            f"The model was saved in training mode: its {node.target.overloadpacket.__name__} is not that of inference."
            " Call its eval() before torch.export.export."
        )
    if written_buffers:
        return (
            f"The model writes to its buffer '{written_buffers[0]}', and an ONNX model keeps no state between calls."
            " Make that buffer an input and an output, and export the model again."
        )
    return None


def _trains(node: Any) -> bool:
    """Returns whether a node drops values at random, or updates a norm's running statistics."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    given = dict(zip((each.name for each in node.target._schema.arguments), node.args, strict=False)) | node.kwargs
    if given.get("training") or given.get("use_input_stats"):
        return given.get("running_mean") is not None
    return bool(given.get("dropout_p") or (given.get("train") and (given.get("p") or given.get("dropout"))))


def _output_names(result: Any, taken: Collection[str]) -> list[str]:
    """Names each tensor of a result by its keys, or else `output` and its place."""
    names: list[str] = []
    for path, leaf in pytree.tree_leaves_with_path(result):
        if isinstance(leaf, torch.Tensor):
            name = ".".join(re.findall(r"\w+", pytree.keystr(path)))
            name = name if name[:1].isalpha() else f"output.{name}".rstrip(".")
            names.append(next(each for each in _numbered(name) if each not in (*taken, *names)))
    return names


def _named_dims(program: Any, examples: dict[str, Any]) -> tuple[dict[str, list[Any]], dict[str, int]]:
    """Returns each input's dimensions with readable names, and the example's size for each name.

    A file keeps only numbered symbols. Those with the same role and the same size in the example get one name, since
    torch.export often leaves them apart though they must be equal, as for tokens and their mask.
    """
    traced = {node.name: node.meta["val"] for node in program.graph.nodes if node.name in examples}
    dims = {name: [x if isinstance(x, int) else x.node.expr for x in traced[name].shape] for name in examples}
    axes = [
        (dim, _role(name, axis, example), example.shape[axis])
        for name, example in examples.items()
        for axis, dim in enumerate(dims[name])
        if not isinstance(dim, int)
    ]
    names: dict[Any, Any] = {}
    sizes: dict[str, int] = {}
    # A plain symbol is named before any formula that holds it.
    for dim, role, size in sorted(axes, key=lambda axis: not axis[0].is_Symbol):
        for symbol in dim.free_symbols - names.keys():
            size = int(sympy.solve(dim - size, symbol)[0])
            name = next(each for each in _numbered(role) if sizes.setdefault(each, size) == size)
            names[symbol] = sympy.Symbol(name)
    return {
        name: [dim if isinstance(dim, int) else dim.xreplace(names) for dim in own] for name, own in dims.items()
    }, sizes


def _role(name: str, axis: int, example: Any) -> str:
    """Returns the usual name for an axis of a tensor of this rank and type."""
    rank = example.ndim
    if axis == 0 and rank > 1:
        return str(BATCH)
    if re.search("past|cache", name) and axis == rank - 2:
        return str(PAST)
    if axis == 1 and (rank == 3 or (rank == 2 and ("mask" in name or not example.is_floating_point()))):
        return str(SEQUENCE)
    if rank == 4 and axis > 1:
        return str(HEIGHT if axis == 2 else WIDTH)
    return f"{name}_{axis}"


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))


def _resized(example: Any, shape: list[int]) -> Any:
    """Cuts or repeats an example to a shape, so that its values stay valid as indices or masks."""
    for axis, size in enumerate(shape):
        example = example.index_select(axis, torch.arange(size) % max(example.shape[axis], 1))
    return example.clone()
