"""The model, hardware and compiler of a run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from passlens.profile.record.figures import Amount, Count, Ratio


class Origin(StrEnum):
    """Where a run comes from: Passlens profiled it live, or read it from a log."""

    LIVE = "live"
    LOG = "log"


DIMENSIONS_KEY = "passlens.dimensions"  # the entry of an ONNX input's metadata that holds its `Dimension`s, as JSON


@dataclass
class Dimension:
    """What a model says of one symbolic dimension. Passlens's exports of PyTorch models say it."""

    default: Count | None = None
    least: Count = 0
    most: Count | None = None


@dataclass
class TensorInfo:
    """A model input or output. A dimension is a size, a symbol's name, or None where the model names nothing."""

    name: str
    dtype: str
    dims: list[int | str | None] | None
    dimensions: dict[str, Dimension] = field(default_factory=dict)  # by name

    @property
    def is_tensor(self) -> bool:
        return self.dtype not in ("sequence", "map", "optional", "sparse_tensor")

    @property
    def dims_text(self) -> str:
        """The declared dimensions, such as `batch, 3, ?`."""
        return ", ".join("?" if dim is None else str(dim) for dim in self.dims or ())

    @property
    def type_text(self) -> str:
        return f"{self.dtype} [{self.dims_text}]"


class InputSource(StrEnum):
    """Where an input's values come from."""

    GENERATED = "generated"
    TYPED = "typed"
    FILE = "file"


@dataclass
class InputSummary:
    """One of the inputs that a run was verified and timed on."""

    name: str
    dtype: str
    shape: list[Count]
    source: InputSource
    values: str | None = None  # the values if they are few, or else their range; a profile holds none of a file's


def default_sizes(inputs: Iterable[TensorInfo]) -> dict[str, int]:
    """Returns the size of each symbolic dimension for which the model states a default."""
    return {name: x.default for value in inputs for name, x in value.dimensions.items() if x.default is not None}


@dataclass
class Export:
    """How a PyTorch model was exported to ONNX."""

    seconds: Amount  # tracing, converting and writing; not loading the model, nor checking the result
    versions: dict[str, str] = field(default_factory=dict)
    error: Amount | None = None  # the largest relative L2 error of an output, against PyTorch's own result
    checked_at: list[dict[str, Count]] = field(default_factory=list)  # the sizes at which they were compared


@dataclass
class Quantised:
    """The float model that a model was quantised from."""

    form: str | None  # int8, fp8 or int4; None for a file that another tool wrote
    float_name: str
    float_sha256: str
    error: Ratio | None = None  # the run's outputs against the float model's: the worst output's relative L2 error


@dataclass
class KvCacheInfo:
    """What a decoder declares of its KV cache."""

    dimensions: list[str] = field(default_factory=list)  # those that count tokens, which --kv-cache decides
    buffer: Count | None = None  # the tokens that the cache has room for, if the model fixes that


@dataclass
class ModelInfo:
    """A model's identity, inputs, outputs and operators."""

    name: str
    path: str | None = None
    sha256: str | None = None
    bytes: Count | None = None
    nodes: Count | None = None
    opset: Count | None = None
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    operators: dict[str, Count] = field(default_factory=dict)
    unsupported: dict[str, list[str]] = field(default_factory=dict)  # node names by operator
    at_fault: dict[str, str] = field(default_factory=dict)  # why the model cannot run, by node
    export: Export | None = None  # for a PyTorch model, whose name and path are then those of its source
    kv_cache: KvCacheInfo | None = None  # set if it is a decoder that can generate
    quantised: Quantised | None = None


@dataclass
class Hardware:
    """The machine and device of a run. `device` is None if the model was only compiled."""

    device: str | None = None
    units: Count | None = None  # multiprocessors, or CPU threads
    memory_bytes: Count | None = None
    driver: str | None = None
    host_cpu: str | None = None
    host_cores: Count | None = None
    system: str | None = None
    remote: str | None = None  # the ssh destination, if the run was made on another machine
    # The roofline's ceilings, measured with a large matmul and a large copy.
    peak_flops: Amount | None = None
    peak_bytes_per_s: Amount | None = None
    peak_operands: str | None = None  # the operand type of that matmul
    launch_us: Amount | None = None  # the time of a kernel that does next to nothing


@dataclass(frozen=True)
class Compiler:
    """The compiler that made a run."""

    name: str = "passlens"  # or migraphx, onnxruntime, tensorrt
    version: str | None = None
    setting: str | None = None  # what the run's mode means to another compiler, in that compiler's words
