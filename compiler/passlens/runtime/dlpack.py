"""DLPack, the protocol by which array libraries share GPU memory without copying it."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from passlens.ir.types import DType, TensorType

CUDA, ROCM = 2, 10  # device types
# The protocol's number for the default stream of each device type.
DEFAULT_STREAMS = {CUDA: 1, ROCM: 0}
# The protocol's codes for kinds of elements, by NumPy's name of a type without its width.
_CODES = {
    "int": 0,
    "uint": 1,
    "float": 2,
    "bfloat": 4,
    "bool": 6,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
}
_TYPES = {
    (code, dtype.size * 8): dtype
    for dtype in DType
    for kind, code in _CODES.items()
    if dtype.numpy.name in (kind, f"{kind}{dtype.size * 8}")
}
_ENCODINGS = {dtype: encoding for encoding, dtype in _TYPES.items()}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _contents(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def borrow(value: Any) -> Borrowed | None:
    """Returns a view of another library's GPU tensor, or None if the value is not one."""
    if not hasattr(value, "__dlpack_device__"):
        return None
    stream = DEFAULT_STREAMS.get(value.__dlpack_device__()[0])
    return None if stream is None else Borrowed(value.__dlpack__(stream=stream))


class Borrowed:
    """Another library's GPU tensor.

    Its memory stays valid while this object lives, and is ready on the default stream.
    """

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule  # never marked as used, so its own destructor releases the tensor
        tensor = _contents(self._capsule)
        self.address: int = tensor.data + tensor.byte_offset
        self.device: tuple[int, int] = tensor.device_type, tensor.device_id
        self.dtype = _TYPES.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
        self._strides = tensor.strides[: tensor.rank] if tensor.strides else None

    @property
    def is_contiguous(self) -> bool:
        if self._strides is None or 0 in self.shape:
            return True
        dense = 1
        for extent, stride in zip(reversed(self.shape), reversed(self._strides), strict=True):
            if extent > 1 and stride != dense:
                return False
            dense *= extent
        return True


class _Loan:
    """Presents GPU memory to NumPy through the array interface, and keeps its owner alive."""

    def __init__(self, owner: object, address: int, tensor: TensorType) -> None:
        self._owner = owner
        unsigned = f"=u{tensor.dtype.size}"
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": tensor.shape, "typestr": unsigned}


def lend(owner: object, address: int, tensor: TensorType, device: tuple[int, int]) -> object:
    """Returns a DLPack capsule for GPU memory, which keeps `owner` alive until the consumer is done.

    NumPy makes the capsule, for an array that is never read. NumPy's deleter is in C, so any thread may call it at any
    time.
    """
    if tensor.dtype not in _ENCODINGS:
        raise BufferError(f"DLPack has no type for {tensor.dtype.value}")
    capsule = np.asarray(_Loan(owner, address, tensor)).__dlpack__()
    described = _contents(capsule)
    described.device_type, described.device_id = device
    described.code, described.bits = _ENCODINGS[tensor.dtype]
    return capsule
