"""The recorded steps from a model to its graph."""

from __future__ import annotations

from passlens.frontend.describe import describe
from passlens.frontend.dims import bind_dims
from passlens.frontend.importer import import_graph, refuse_unsupported
from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.frontend.outline import outline
from passlens.ir.graph import Graph
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import ModelInfo, Stage
from passlens.profile.recorder import Recorder


def load(source: ModelSource, options: Options, recorder: Recorder) -> tuple[ModelFile, ModelInfo, Graph]:
    with recorder.span("read_file", Stage.LOAD):
        model = open_model(source)
        info = describe(model)
        recorder.emit(RunUpdated(model=info))
        recorder.defer(lambda: RunUpdated(graph=outline(model)))
        refuse_unsupported(info)
    with recorder.span("import_onnx", Stage.LOAD, nodes_before=info.nodes) as span:
        shapes = bind_dims(info.inputs, options.input_dims, options.dim_params)
        recorder.emit(RunUpdated(shapes={name: list(sizes) for name, sizes in shapes.items()}))
        graph = import_graph(model, shapes)
        span.nodes_after = len(graph.nodes)
    return model, info, graph
