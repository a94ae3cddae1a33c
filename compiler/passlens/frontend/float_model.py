"""The note in a quantised file that names the float model that it was made from."""

from __future__ import annotations

import contextlib
from pathlib import Path

import onnx

from passlens.errors import Error
from passlens.frontend.model_file import ModelFile, open_model
from passlens.profile import codec
from passlens.profile.record.setting import Quantised

_KEY = "passlens.quantised"


def note_origin(proto: onnx.ModelProto, origin: Quantised) -> None:
    proto.metadata_props.add(key=_KEY, value=codec.to_json(origin).decode())


def origin_of(model: ModelFile) -> Quantised | None:
    """Returns what the file says of its float model, or None if it has no readable note."""
    for entry in model.proto.metadata_props:
        if entry.key == _KEY:
            with contextlib.suppress(ValueError):
                noted = codec.from_json(Quantised, entry.value.encode())
                return Quantised(noted.form, noted.float_name, noted.float_sha256)  # an error is only ever measured
    return None


def digest_of(model: ModelFile) -> tuple[str, int]:
    """Returns the SHA-256 that a run of the model records, and the size of its files."""
    for tensor, raw in model.stored_initializers():
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            model.constant(tensor, raw)
    return model.digest()


def float_model_of(model: ModelFile) -> ModelFile | None:
    """Opens a quantised file's float model. Returns None unless that is beside it, and has not changed."""
    if (origin := origin_of(model)) is None or model.path is None:
        return None
    try:
        found = open_model(model.path.parent / Path(origin.float_name).name)
        return found if digest_of(found)[0] == origin.float_sha256 else None
    except Error:
        return None
