"""The first steps of profiling another compiler: reading the model, binding its shapes, and choosing the options."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import platform
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

from passlens.errors import TargetError, UnsupportedError
from passlens.flags.declaration import flags_of
from passlens.frontend.describe import describe, distinct_names
from passlens.frontend.dims import bind_dims
from passlens.frontend.model_file import ModelFile, open_model
from passlens.frontend.outline import outline
from passlens.inputs.given import as_arrays, given_inputs
from passlens.ir.types import Array, Shape
from passlens.measure.checks import Checks
from passlens.options import Options, Precision
from passlens.profile.events import RunUpdated
from passlens.profile.record import Hardware, ModelInfo
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import find_target
from passlens.version import __version__

_ALWAYS_APPLY = ("target", "mode", "precision", "input_dims", "dim_params")
_LARGEST_FILE = 1 << 30  # well under protobuf's limit


@dataclass(frozen=True)
class Prepared:
    """An opened model with its bound input shapes."""

    model: ModelFile
    info: ModelInfo
    shapes: dict[str, Shape]
    given: Mapping[str, Array]  # from --inputs and --input-value

    def plain_file(self, folder: Path, name_nodes: bool = False) -> Path:
        """Returns the path of a model file that another compiler can read, writing a copy into `folder` if needed.

        A copy is needed if the model is compressed, or if its weights are symbolic links, as in Hugging Face's cache.
        With `name_nodes`, it is also needed if the nodes lack distinct names.
        """
        path, graph = self.model.path, self.model.proto.graph
        assert path
        with path.open("rb") as stream:
            compressed = stream.read(2) == b"\x1f\x8b"
        locations = {entry.value for x in graph.initializer for entry in x.external_data if entry.key == "location"}
        linked = any((path.parent / name).is_symlink() or not (path.parent / name).exists() for name in locations)
        nameless = name_nodes and len({node.name for node in graph.node} - {""}) < len(graph.node)
        if not (compressed or linked or nameless):
            return path
        proto, copy = self.model.self_contained(), folder / "model.onnx"
        for node, name in zip(proto.graph.node, distinct_names(graph), strict=True):
            node.name = name
        onnx.save(proto, copy, save_as_external_data=(self.info.bytes or 0) > _LARGEST_FILE, location="weights")
        return copy


def prepare(source: str, options: Options, checks: Checks, recorder: Recorder) -> Prepared:
    """Opens the model, and records its workload as Passlens's own compiler does, so that the runs can be compared."""
    recorder.progress("reading the model")
    recorder.emit(RunUpdated(started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")))
    model = open_model(source)
    info = dataclasses.replace(describe(model), unsupported={})
    with contextlib.suppress(UnsupportedError):
        model.initializers()  # opens the files of weights, which the hash covers
    info.sha256, _ = model.digest()
    recorder.emit(RunUpdated(model=info, graph=outline(model)))
    given = given_inputs(checks.inputs_file, checks.input_values)
    shapes = bind_dims(info.inputs, options.with_shapes_of(given).input_dims, options.dim_params)
    as_arrays(given, info.inputs, shapes)  # refuses typed values that do not fit, before the compile
    recorder.emit(RunUpdated(shapes={name: list(sizes) for name, sizes in shapes.items()}))
    return Prepared(model, info, shapes, given)


def applicable(
    options: Options, title: str, also: Collection[str], precisions: Collection[Precision], recorder: Recorder
) -> Options:
    """Resets the options that the compiler `title` lacks, warns about them, and records and returns the rest."""
    flags, defaults = flags_of(Options), Options()
    foreign = [name for name in flags if name not in (*_ALWAYS_APPLY, *also)]
    if ignored := [flags[name].name for name in foreign if getattr(options, name) != getattr(defaults, name)]:
        recorder.warn(f"{title} ran without {', '.join(ignored)}, which only Passlens's own compiler has.")
    if options.ranges:
        recorder.warn(f"{title} ran at one size in the range of {' and '.join(options.ranges)}, not at several.")
    options = dataclasses.replace(options, **{name: getattr(defaults, name) for name in foreign})
    if options.precision not in (Precision.NATIVE, *precisions):
        recorder.warn(
            f"{title} has no setting for {options.precision}, and ran the model in the types of its file. "
            "To compare like with like, give it a model that was converted."
        )
        options = dataclasses.replace(options, precision=Precision.NATIVE)
    recorder.emit(RunUpdated(options={name: value for name, value in options.to_dict().items() if name not in foreign}))
    return options


def identify_device(platform_name: str, threads: int | None = None) -> tuple[str, Hardware]:
    """Returns a target's name and hardware. It does not fail if only the other compiler can open the device."""
    try:
        target = find_target(platform_name, threads)
    except TargetError:
        return platform_name, dataclasses.replace(find_target("cpu").hardware, device="unidentified device", units=None)
    return target.name, target.hardware


def versions(**others: str | None) -> dict[str, str]:
    """Returns the versions to record: Passlens's, Python's and the given ones."""
    found = {"passlens": __version__, "python": platform.python_version(), **others}
    return {name: version for name, version in found.items() if version}
