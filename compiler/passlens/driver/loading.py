"""The steps from a model's file to its graph. Each is recorded as a span."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from passlens.errors import UnsupportedError
from passlens.frontend.describe import describe
from passlens.frontend.dims import bind_dims
from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.frontend.outline import outline
from passlens.frontend.parts import until
from passlens.ir.graph import Graph
from passlens.ir.types import Shape
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import ModelInfo, Stage
from passlens.profile.recorder import Recorder
from passlens.segments.admission import check_operators, noting_faults, whole_graph


def load(source: ModelSource, options: Options, recorder: Recorder) -> tuple[ModelFile, ModelInfo, Graph | None]:
    """Reads and imports a model. The graph is None if the model needs segments."""
    with recorder.span("read_file", Stage.LOAD):
        model = until(open_model(source), options.until)
        info = describe(model)
        recorder.emit(RunUpdated(model=info))
        value_shapes: dict[str, Shape] = {}
        recorder.defer(lambda: RunUpdated(graph=outline(model, value_shapes)))
    with (
        recorder.span("import_onnx", Stage.LOAD, nodes_before=info.nodes) as span,
        model.reading(),
        recording_faults(info, model, options, recorder),
    ):
        check_operators(info, options.fallback)
        shapes = bind_dims(info.inputs, options.input_dims, options.dim_params)
        recorder.emit(RunUpdated(shapes={name: list(sizes) for name, sizes in shapes.items()}))
        graph = whole_graph(model, shapes, options.fallback, value_shapes)
        if graph is None:
            model.open_weight_files()
        span.nodes_after = len(graph.nodes) if graph else None
    return model, info, graph


@contextlib.contextmanager
def recording_faults(info: ModelInfo, model: ModelFile, options: Options, recorder: Recorder) -> Iterator[None]:
    """Reports the nodes at fault to the profile, if the block refuses the model."""
    try:
        with noting_faults(info, model, options):
            yield
    except UnsupportedError:
        recorder.emit(RunUpdated(model=info))
        raise
