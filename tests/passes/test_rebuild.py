from passlens.ir import build, ops
from passlens.ir.graph import GraphBuilder, Node
from passlens.ir.ops import Fn
from passlens.ir.types import DType, TensorType
from passlens.passes.rebuild import Rebuilder


def chain(*functions):
    nodes = [Node(ops.Input("x", TensorType(DType.F32, (4,))))]
    for fn in functions:
        nodes.append(build.apply(fn, nodes[-1]))
    return GraphBuilder().finish({"x": nodes[0]}, {"y": nodes[-1]})


def names(graph):
    graph.validate()
    return [node.op.name for node in graph.nodes]


def test_readers_of_a_replaced_node_read_its_replacement():
    old = chain(Fn.NEG, Fn.EXP, Fn.ABS)
    new = Rebuilder(old)
    for node in new.walk({old.nodes[2]}):
        new.replace(node, build.apply(Fn.SIN, *new.operands(node)), ("Exp_1",))
    graph = new.graph()
    assert names(graph) == ["input", "neg", "sin", "abs"]
    assert graph.nodes[:2] == old.nodes[:2]
    assert graph.outputs["y"].inputs[0].origin == ("Exp_1",)
    assert names(old) == ["input", "neg", "exp", "abs"]


def test_a_later_node_can_be_replaced_early_and_is_then_not_copied():
    old = chain(Fn.NEG, Fn.EXP, Fn.ABS)
    new = Rebuilder(old)
    for node in new.walk({old.nodes[1]}):
        new.replace(old.nodes[3], build.apply(Fn.SIN, new.copy(node)))
    assert names(new.graph()) == ["input", "neg", "sin", "exp"]
    assert names(new.graph().without_dead_nodes()) == ["input", "neg", "sin"]
