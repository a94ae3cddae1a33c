"""Recognises files that are not ONNX models, so that the error can say what they are, and unpacks gzip files."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from pathlib import Path

from passlens.errors import ModelError, UnsupportedError
from passlens.frontend import limits

_LFS_POINTER = rb"version https?://git-lfs"
_EXPORT = "Export the model with torch.export or torch.onnx.export."
# The keys match the start of a file. No ONNX model starts in any of these ways.
_OTHER_FORMATS = {
    rb"\Z": "empty, so it is not an ONNX model. Copy or export it again.",
    _LFS_POINTER: "a Git LFS pointer, not the model itself. Run: git lfs pull",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": (
        "an HTML page, not an ONNX model. Download the file itself, by its 'raw' or 'resolve' link."
    ),
    rb"PK\x03\x04.{26}[^\0]*(archive_format|serialized_exported_program|/data/(weights|constants|aotinductor)/)": (
        "a program from torch.export, not an ONNX model. It can hold code; if you trust it, give it the suffix .pt2."
    ),
    rb"PK\x03\x04.{26}[^\0]*(data\.pkl|\.data/|/data/)|\x80[\x02-\x05]": (
        f"a PyTorch checkpoint, not an ONNX model. {_EXPORT}"
    ),
    rb"PK\x03\x04.{26}profile\.json": "a Passlens profile, not an ONNX model. `passlens show` prints it.",
    rb"PASSLENS PROGRAM": "a saved program, not an ONNX model. `passlens inspect` describes it.",
    rb"PK\x03\x04.{26}[^\0]*\.npy": "an .npz file of arrays, not an ONNX model. Give it after --inputs.",
    rb"PK\x03\x04": "a zip archive, not an ONNX model. Unpack it, or export the model to ONNX.",
    rb".{4}\0{4}\{\s*[\"}]": (
        f"a safetensors file, which holds weights and no graph. {_EXPORT} For a transformers model, give hf:FOLDER."
    ),
    rb"GGUF": "a GGUF file, not an ONNX model. Export the original model to ONNX.",
    rb".{4}TFL3": "a TensorFlow Lite model, not an ONNX model. Convert it with tf2onnx.",
    rb".{4}ORTM": "in ONNX Runtime's own format. Use the .onnx file that it was made from.",
    rb"\x89HDF": "an HDF5 file, not an ONNX model. Export the Keras model to ONNX.",
    rb".{257}ustar": "a tar archive, not an ONNX model. Unpack it.",
    rb"\x93NUMPY": "an .npy file of one array, not an ONNX model.",
    rb"[^\0-\x08\x0e-\x1f]+\Z": (
        "text, not a binary ONNX model. `passlens show` reads a log, and "
        "onnx.save(onnx.load(FILE), 'model.onnx') converts a model that was saved as text."
    ),
}
_CHUNK = 1 << 24


def is_lfs_pointer(contents: memoryview) -> bool:
    return bool(re.match(_LFS_POINTER, contents[:64]))


def refuse_other_formats(path: Path, contents: memoryview) -> None:
    """Raises a ModelError that names the file's format, if it is a known format other than ONNX."""
    start = bytes(contents[:512])
    if start.startswith(b"\x08") and start[2:3] in (b"\x12", b":"):  # an IR version, then a producer or the graph
        return
    for pattern, what in _OTHER_FORMATS.items():
        if re.match(pattern, start, re.DOTALL):
            raise ModelError(f"{path} is {what}")


def unpacked(path: Path, contents: memoryview) -> memoryview:
    """Returns the file's contents, decompressed if they are gzip data. The file's name does not matter."""
    if bytes(contents[:2]) != b"\x1f\x8b":
        return contents
    data = bytearray()
    try:
        with gzip.open(io.BytesIO(contents)) as stream:
            while chunk := stream.read(_CHUNK):
                if not data:
                    refuse_other_formats(path, memoryview(chunk))
                data += chunk
                if len(data) > limits.MAX_UNPACKED_BYTES:
                    raise UnsupportedError(
                        f"{path} unpacks to more than {limits.MAX_UNPACKED_BYTES / 2**20:,.0f} MiB, which is the "
                        "limit. Save the model with its weights in a file beside it."
                    )
    except (OSError, EOFError, zlib.error) as error:
        raise ModelError(f"{path} is a damaged or truncated gzip file: {error}. Copy it again.") from None
    return memoryview(data).toreadonly()
