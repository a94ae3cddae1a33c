"""A small model with modules, named as each exporter would name it, and a made-up run of it."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from passlens.frontend.model_file import open_model
from passlens.frontend.outline import outline
from passlens.profile.record import Engine, Launch, Segment
from tests.support import records

WIDTH = 16


def model(naming="torchscript", blocks=2):
    """Builds blocks of x + relu(out(q(x) * kv(x)[:, :16])). `naming` is torchscript, dynamo, weights or none."""
    nodes, weights = [], []

    def add(operator, inputs, *modules):
        node = helper.make_node(operator, inputs, [f"t{len(nodes)}"])
        if naming == "torchscript":
            node.name = "/".join(["", *modules, operator])
        elif naming == "dynamo":
            node.name = f"node_{operator}_{len(nodes)}"
            scopes = [".".join(modules[:length]) for length in range(len(modules) + 1)]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr([*scopes, node.name]))
        nodes.append(node)
        return node.output[0]

    def weight(value, name):
        weights.append(numpy_helper.from_array(value, f"w{len(weights)}" if naming == "none" else name))
        return weights[-1].name

    def linear(x, columns, *modules):
        matrix = np.random.default_rng(len(nodes)).standard_normal((WIDTH, columns), np.float32) / 4
        matmul = add("MatMul", [x, weight(matrix, f"onnx::MatMul_{len(nodes)}")], *modules)
        return add("Add", [matmul, weight(np.ones(columns, np.float32), ".".join([*modules, "bias"]))], *modules)

    x = "x"
    for number in range(blocks):
        block = ("encoder", f"layer.{number}")
        q, kv = linear(x, WIDTH, *block, "q"), linear(x, 3 * WIDTH, *block, "kv")
        mixed = add("MatMul", [add("MatMul", [q, add("Transpose", [q], *block)], *block), kv], *block)
        nodes[-1].name = nodes[-1].name and f"{nodes[-1].name}_1"
        bounds = [weight(np.array([value]), f"b{len(weights)}") for value in (0, WIDTH, 1)]
        part = add("Slice", [mixed, *bounds], *block)
        x = add("Add", [add("Relu", [linear(part, WIDTH, *block, "out")], *block, "act"), x], *block)
    y = add("Softmax", [x], "head")
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [8, WIDTH])] for name in ("x", y)]
    graph = helper.make_graph(nodes, "layered", *ports, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def with_host_segments():
    """Returns a run whose first block ends with 100 µs on the host. The head takes 70 µs there, the kernels 130 µs."""
    result = run()
    first, second = result.launches.pop(2), result.launches.pop()
    del result.problems[-1]
    before, after = (
        [node for each in part for node in each.onnx_nodes] for part in (result.launches[:2], result.launches[2:])
    )
    result.segments = [
        Segment(Engine.PASSLENS, before, time_us=50.0, transfer_us=2.0),
        Segment(Engine.ONNX_RUNTIME, first.onnx_nodes, {first.onnx_nodes[0]: "a reason"}, time_us=100.0),
        Segment(Engine.PASSLENS, after, time_us=80.0, transfer_us=2.0),
        Segment(Engine.ONNX_RUNTIME, second.onnx_nodes, time_us=70.0),
    ]
    return result


def run(out_us=(30.0, 30.0)):
    """Returns a run. A block takes 40 µs for q and kv, 10 for mixing and `out_us` for the rest; the head takes 40."""
    problems = [records.problem(name, {"a": 2.0, "b": 1.0}, uses=2) for name in ("merged", "mix", "out")]
    problems.append(records.problem("softmax", {"a": 1.0}))
    problems[-1].family = "reduce"
    launches = []
    for number, out in enumerate(out_us):
        for name, time, nodes in (
            ("merged", 40.0, ["q/MatMul", "q/Add", "kv/MatMul", "kv/Add"]),
            ("mix", 10.0, ["MatMul", "MatMul_1"]),
            ("out", out, ["Slice", "out/MatMul", "out/Add", "act/Relu", "Add"]),
        ):
            launches.append(Launch(name, name, [f"/encoder/layer.{number}/{node}" for node in nodes], time))
    launches.append(Launch("softmax", "softmax", ["/head/Softmax"], 40.0))
    for problem in problems:
        problem.onnx_nodes = [node for launch in launches if launch.problem == problem.id for node in launch.onnx_nodes]
    total = sum(launch.time_us for launch in launches)
    latency = records.Timing([[total * (1 + 0.001 * step)] for step in (-1, -1, 0, 1, 1)])
    graph = outline(open_model(model(blocks=len(out_us))))
    return records.run(*problems, launches=launches, latency=latency, graph=graph)
