"""The IR's text, as snapshots show it."""

from passlens.architecture import GPUS
from passlens.driver.loading import load
from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.text import to_text
from passlens.ir.types import DType, TensorType
from passlens.options import Options
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.platforms.gpu import Nvidia
from passlens.profile.recorder import Recorder
from tests.support.cases import CASES


def test_snapshots_that_share_a_cache_read_as_if_printed_alone():
    options = Options(precision="fp16")
    recorder = Recorder(options)
    graph = load(CASES["transformer_block"].prepared[0], options, recorder)[2]
    manager, alone = PassManager(options, Nvidia(GPUS["sm_90"]).traits, recorder), {}
    for stage, listed in pipeline.stages(options):
        for name, each in listed.items():
            graph = manager.run(graph, stage, {name: each})
            alone[manager.snapshot(graph)] = to_text(graph, origins=True)
    recorder.flush()
    assert len(set(alone.values())) > 5
    assert {key: recorder.profile.artifacts[key] for key in alone} == alone


def test_an_op_that_two_nodes_share_prints_each_ones_type_and_origin():
    relu = ops.Pointwise(ops.Fn.RELU)
    x, y = (Node(ops.Input(name, TensorType(DType.F32, (size,)))) for name, size in (("x", 2), ("y", 3)))
    first, second = ("first",), ("second",)
    nodes = x, y, Node(relu, [x], first), Node(relu, [y], first), Node(relu, [y], second)
    assert to_text(Graph(nodes, {"x": x, "y": y}, {"z": nodes[-1]}), origins=True).splitlines()[2:5] == [
        '%2 = relu(%0) : f32[2]  # "first"',
        '%3 = relu(%1) : f32[3]  # "first"',
        '%4 = relu(%1) : f32[3]  # "second"',
    ]
