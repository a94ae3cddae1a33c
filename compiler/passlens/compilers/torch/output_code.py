"""Reads the kernels and the calls in the Python module that Inductor writes for a graph."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from passlens.compilers.torch.records import decode

_DEFINITION = re.compile(r"(\w+) = async_compile\.\w+\(.*'''$")
_CALL = re.compile(
    r" +(?:\w+ = )?(?:(?P<kernel>\w+)(?:\.run)?|(?:extern_kernels|aten|torch\.ops\.\w+)\.(?P<op>\w+)(?:\.\w+)?)\("
)
_HANDLE = re.compile(r" +# \[Provenance debug handles\] (\S+)")
_OPS = re.compile(r"Original ATen: \[(.*)\]")
_FILE = re.compile(r"^# kernel path: .*/(\w+\.py)$", re.MULTILINE)
_HARNESS = ("def get_args(", "def benchmark_compiled_module(")
_NO_KERNEL = ("reshape", "view", "set_", "_assert_tensor_metadata", "_assert_scalar")
_TENSOR = re.compile(r'(\w+): "(\w+)\[([^\]]*)\]')
_NODE = re.compile(r'^ +(\w+)(?:: "[^"]*")? = torch\.ops\.\w+\.(\w+)[\w.]*\(([^;\n]*)', re.MULTILINE)


@dataclass
class Definition:
    """A kernel that Inductor generated."""

    name: str
    source: str
    comment: str  # the part of the graph that it computes; only a Triton kernel has it

    @property
    def file(self) -> str | None:
        """The name of the file that a Triton kernel is built from."""
        return found[1] if (found := _FILE.search(self.comment)) else None

    @property
    def ops(self) -> list[str]:
        found = _OPS.search(self.comment)
        return [op.removeprefix("aten.") for op in found[1].split(", ") if op] if found else []

    @property
    def family(self) -> str:
        if self.name.startswith("triton_tem") or "micro_gemm" in self.source:
            return "attention" if "flex_attention" in self.name else "matmul"
        is_reduction = self.name.startswith(("triton_red", "triton_per", "triton_spl")) or "tmp_acc" in self.source
        return "reduce" if is_reduction else "pointwise"


@dataclass
class Call:
    """One call of a generated kernel or of a library's operator."""

    name: str
    is_generated: bool = False
    handle: str | None = None  # its key in the provenance mappings
    # The rest needs those mappings.
    sources: list[str] = field(default_factory=list)  # the nodes of Dynamo's graph that it computes
    operator: str | None = None  # of its main node in the post-grad graph
    operands: tuple[str, ...] = ()  # the shapes of that node's matrices, such as 128x768
    dtype: str | None = None


def read_module(text: str) -> tuple[list[Definition], list[Call]]:
    """Returns the kernels that a module defines, and its calls in their order."""
    definitions: dict[str, Definition] = {}
    calls, comment, handle, lines = [], [], None, iter(text.splitlines())
    for line in lines:
        if line.startswith(_HARNESS):
            break
        if line.startswith("#"):
            comment.append(line)
            continue
        if defined := _DEFINITION.match(line):
            definitions[defined[1]] = Definition(defined[1], "\n".join(_source(lines)).strip(), "\n".join(comment))
        elif marked := _HANDLE.match(line):
            handle = marked[1]
        elif (called := _CALL.match(line)) and (called["op"] or called["kernel"] in definitions):
            if called["op"] not in _NO_KERNEL:
                name = called["kernel"] or called["op"].removeprefix("bias_")  # bias_addmm calls addmm
                calls.append(Call(name, not called["op"], handle))
            handle = None
        comment = []
    return list(definitions.values()), calls


def _source(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        if line.lstrip().startswith("'''"):
            return
        yield line


class _Mappings(msgspec.Struct):
    kernels: dict[str, list[str]] = msgspec.field(default_factory=dict, name="cppCodeToPost")
    sources: dict[str, list[str]] = msgspec.field(default_factory=dict, name="postToPre")


def add_provenance(calls: Sequence[Call], mappings: str, graph: str) -> None:
    """Gives the calls their source nodes and operands, from the provenance mappings and the post-grad graph."""
    known = decode(mappings, _Mappings)
    tensors = {name: (dtype, sizes.replace(", ", "x")) for name, dtype, sizes in _TENSOR.findall(graph) if "," in sizes}
    nodes = {name: (operator, arguments) for name, operator, arguments in _NODE.findall(graph)}
    for call in calls:
        names = known.kernels.get(call.handle or "", [])
        own = {name: nodes[name] for name in names if name in nodes}
        fitting = [name for name, node in own.items() if node[0] == call.name]
        main_name = next(iter(fitting or (name for name, node in own.items() if is_matmul(node[0]))), None)
        if main_name and not call.is_generated:  # the others only led up to its operands
            names = [main_name]
        call.sources = list(dict.fromkeys(source for name in names for source in known.sources.get(name, ())))
        if main := own.get(main_name or ""):
            read = [tensors[name] for name in re.findall(r"\w+", main[1]) if name in tensors]
            if main[0] == "_mkl_linear":  # its second operand is the weights in a packed form
                del read[1:2]
            call.operator, call.operands = main[0], tuple(shape for _, shape in read)
            call.dtype = read[0][0] if read else None


def is_matmul(operator: str) -> bool:
    """Returns whether an operator is a matmul or a convolution."""
    return bool(re.search(r"mm(?![a-z])|matmul|conv(?!ert)|(?<![a-z])linear|einsum|lstm|gru|rnn", operator))
