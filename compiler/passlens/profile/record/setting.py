"""What a run was made of, with and on."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from passlens.profile.record.figures import Amount, Count


class Origin(StrEnum):
    """Whether Passlens watched a run, or read of it afterwards."""

    LIVE = "live"
    LOG = "log"


@dataclass
class TensorInfo:
    """A model input or output. A dimension is a size, a symbol's name, or None where the model names nothing."""

    name: str
    dtype: str
    dims: list[int | str | None] | None

    @property
    def is_tensor(self) -> bool:
        return self.dtype not in ("sequence", "map", "optional", "sparse_tensor")


@dataclass
class ModelInfo:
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
    at_fault: dict[str, str] = field(default_factory=dict)  # by node, why the model cannot run


@dataclass
class Hardware:
    """Where a run was made. `device` is None when it was only compiled."""

    device: str | None = None
    units: Count | None = None  # multiprocessors, or CPU threads
    memory_bytes: Count | None = None
    driver: str | None = None
    host_cpu: str | None = None
    host_cores: Count | None = None
    system: str | None = None
    remote: str | None = None  # the ssh destination, if the run was made on another machine
    # Measured ceilings: of a large matrix product, and of a large copy.
    peak_flops: Amount | None = None
    peak_bytes_per_s: Amount | None = None
    peak_operands: str | None = None  # the type that this product multiplied


@dataclass(frozen=True)
class Compiler:
    """The compiler whose run this is."""

    name: str = "passlens"  # or migraphx, onnxruntime, tensorrt
    version: str | None = None
    setting: str | None = None  # what the run's mode means to another compiler, in that compiler's words
