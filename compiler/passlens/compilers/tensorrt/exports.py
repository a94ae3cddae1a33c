"""Reads the JSON files of trtexec's --exportProfile, --exportTimes and --exportLayerInfo."""

from __future__ import annotations

import json
import re
from typing import Any

import msgspec

from passlens.compilers.tensorrt.builds import Build
from passlens.compilers.tensorrt.engine import Layer
from passlens.compilers.tensorrt.tactics import tactic_id
from passlens.profile.record import Amount

_OPENING = re.compile(r'\s*(?:\[\s*\{\s*"(?:count|name|\w+Ms)"|\{\s*"(?:Layers|Bindings)")\s*:')
_WANTED = frozenset({"Layers", "Name", "LayerType", "TacticValue", "Metadata", "name", "averageMs", "computeMs"})


class _LayerTime(msgspec.Struct, rename="camel"):
    name: str
    average_ms: Amount


class _Inference(msgspec.Struct, rename="camel"):
    compute_ms: Amount


class _LayerInfo(msgspec.Struct, rename="pascal"):
    name: str
    layer_type: str = "layer"
    tactic_value: str | None = None
    metadata: str | None = None


class _Layers(msgspec.Struct, rename="pascal"):
    layers: list[str | _LayerInfo]  # names alone, unless the engine was built with --profilingVerbosity=detailed


def is_export(head: str) -> bool:
    """Returns whether a file that begins with `head` was exported by trtexec."""
    return _OPENING.match(head) is not None


def read_export(text: str) -> Build:
    """Parses an export into a build that has only its figures. Raises ValueError if the export is damaged."""
    # Some versions leave the separators of the metadata unescaped, which is not strict JSON.
    data = json.loads(text, strict=False, object_hook=_wanted)
    build = Build(0)
    engine = build.engine
    try:
        if isinstance(data, list) and data and "computeMs" in data[0]:
            build.samples_ms = [row.compute_ms for row in msgspec.convert(data, list[_Inference])]
            return build
        if isinstance(data, list):
            for row in msgspec.convert([row for row in data if row], list[_LayerTime]):
                engine.add_time(row.name, row.average_ms)
            engine.exported_times = True
            return build
        layers = msgspec.convert(data, _Layers).layers
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    for layer in layers:
        info = _LayerInfo(layer) if isinstance(layer, str) else layer
        engine.add_layer(Layer(info.name, info.layer_type, tactic_id(info.tactic_value) if info.tactic_value else None))
        if info.metadata is not None:
            engine.add_metadata(info.name, info.metadata)
    return build


def _wanted(entry: dict[str, Any]) -> dict[str, Any]:
    """Keeps only the keys that are read. Most of a layer's description is tensors and weights, which waste memory."""
    return {key: value for key, value in entry.items() if key in _WANTED}
