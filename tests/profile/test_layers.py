"""Module paths, and a run's costs by layer."""

import contextlib
import dataclasses
import json
import zipfile

import pytest
from onnx import helper

import passlens
from passlens.errors import ProfileError
from passlens.frontend.model_file import open_model
from passlens.frontend.outline import outline
from passlens.profile import file
from passlens.profile.analysis import kernels, module_paths
from passlens.profile.analysis.layers import NO_LAYER, layer_tree
from passlens.profile.analysis.repeated_blocks import grouped_blocks
from passlens.profile.record import Launch, Profile
from passlens.profile.summary import summarise
from passlens.segments.admission import whole_graph
from passlens_app import resources
from passlens_app.presentation.layers import Layers
from tests.support import layered
from tests.support.graphs import Model
from tests.support.paths import OWN_EXAMPLES

BLOCK = ("encoder", "layer.0")


def paths_of(model):
    graph = outline(open_model(model))
    return [graph.modules[node.module] for node in graph.nodes]


def test_both_exporters_give_the_same_modules():
    paths = paths_of(layered.model("torchscript"))
    assert paths[:3] == [(*BLOCK, "q"), (*BLOCK, "q"), (*BLOCK, "kv")]
    assert paths_of(layered.model("dynamo")) == paths


def test_weights_name_the_modules_of_unnamed_nodes():
    within_block = [path[2:] for path in paths_of(layered.model("weights"))[:10] if path[:2] == BLOCK]
    assert within_block == [("q",), ("q",), ("kv",), ("kv",), (), (), (), (), ("out",), ("out",)]


def test_a_model_without_names_is_flat():
    assert set(paths_of(layered.model("none"))) == {()}


@pytest.mark.parametrize(
    ("metadata", "path"),
    [
        ({"pkg.torch.onnx.name_scopes": "['', 'layer2', 'layer2.0', 'layer2.0.fc', 'linear']"}, "layer2/layer2.0/fc"),
        ({"pkg.torch.onnx.name_scopes": "['', 'down.3', 'down.3.2', 'relu_6']"}, "down.3/down.3.2"),
        ({"namespace": ": net.Net/h.2: net.Block/h.2.mlp: net.Mlp/gelu: aten.gelu.default"}, "h.2/mlp"),
        ({"pkg.torch.onnx.name_scopes": "[[["}, ""),
    ],
)
def test_paths_in_metadata(metadata, path):
    assert "/".join(module_paths.path_in_metadata(metadata)) == path


def test_a_node_that_pytorch_added_joins_its_neighbours_module():
    model, expected = layered.model("dynamo"), paths_of(layered.model("dynamo"))
    model.graph.node[5].metadata_props[0].value = "['_empty_nn_module_stack_from_metadata_hook', 'sym_size_int_25']"
    assert paths_of(model) == expected


def test_a_fused_attention_is_named_for_what_it_does():
    run = layered.run()
    run.problems[-1].family = "attention"
    tree = layer_tree(run)
    assert tree.short_name(tree.leaves[-1]) == "head/fused attention"

    run = dataclasses.replace(run, graph=outline(open_model(layered.model())))
    other = run.graph.nodes[0]
    other.operator, other.module = "Softmax", run.graph.nodes[-1].module
    run.launches = [*run.launches, Launch("softmax", "softmax", [other.name], 1.0)]
    tree = layer_tree(run)
    assert tree.short_name(tree.leaves[-1]) == "head/fused attention (Softmax)"


def test_nodes_have_the_shapes_that_were_imported_or_else_those_declared():
    model = layered.model()
    model.graph.value_info.append(helper.make_tensor_value_info("t0", 1, ["rows", None]))
    assert [node.shape for node in outline(open_model(model)).nodes[:3]] == ["rows×?", "", ""]
    imported = {}
    whole_graph(opened := open_model(model), {"x": (8, 16)}, value_shapes=imported)
    shapes = [node.shape for node in outline(opened, imported).nodes[:6]]
    assert shapes == ["8×16", "8×16", "8×48", "8×48", "16×8", "8×8"]


def test_a_convolution_keeps_its_module_when_its_batch_norm_is_folded_in():
    model = layered.model("none")
    model.graph.initializer[0].name = "block.conv1.weight"
    model.graph.node[0].CopyFrom(helper.make_node("Conv", ["x", "block.conv1.weight"], ["t0"]))
    model.graph.node[0].metadata_props.add(key="namespace", value=": N/block: B/block.bn1: BN/_native_batch_norm: a")
    assert paths_of(model)[0] == ("block", "conv1")


def test_merged_matmuls_share_by_their_weights_and_a_fused_node_costs_nothing():
    tree = layer_tree(layered.run())
    times = {layer.name: layer.time_us for layer in tree.by_path[BLOCK].children}
    assert times == {
        **{"q": 10, "kv": 30, "MatMul": 5, "MatMul_1": 5, "out": 30},
        **dict.fromkeys(["Transpose", "Slice", "act", "Add"]),
    }
    assert [(layer.name, layer.time_us, layer.launches) for layer in tree.root.children] == [
        ("encoder", 160, 6),
        ("head", 40, 1),
    ]


def test_the_uses_of_a_problem_share_its_tuning():
    run = layered.run()
    tree = layer_tree(run)
    assert tree.by_path[(*BLOCK, "out")].tuning_s == pytest.approx(1.2 / 2)
    assert tree.root.tuning_s == pytest.approx(sum(row.tuning_s for row in kernels.kernel_summaries(run)))
    assert tree.root.build_s == pytest.approx(7 * 1.1)


def test_the_launches_of_a_split_sum_are_one_use():
    run = layered.run()
    run.launches.insert(2, Launch("fill", "out", run.launches[2].onnx_nodes, 2.0))
    out = layer_tree(run).by_path[(*BLOCK, "out")]
    assert (out.time_us, out.launches, out.tuning_s) == (32, 2, pytest.approx(0.6))


def test_kernels_that_name_no_node_keep_the_sum_whole():
    run = layered.run()
    assert layer_tree(run).root.time_us == 200
    run.launches += [Launch("reformat", None, [], 7.0), Launch("generated", None, ["an initializer"], 3.0)]
    assert [(layer.name, layer.time_us) for layer in layer_tree(run).root.children][1:] == [
        ("head", 40),
        (NO_LAYER, 10),
    ]


def test_a_node_says_where_it_went():
    layers = Layers.of(layered.run())
    went = {name: layers.where_it_went(layers.tree.by_path[(*BLOCK, name)]) for name in ("act", "Transpose", "MatMul")}
    assert went == {"act": "fused into out/MatMul", "Transpose": "folded into MatMul", "MatMul": "mix"}


def test_repeated_blocks_are_grouped_and_an_odd_one_is_not():
    run = layered.run((30.0, 50.0, 30.0, 30.0))
    (blocks,) = grouped_blocks(layer_tree(run)).children[0].children
    assert (blocks.name, len(blocks.repeats), blocks.time_us, blocks.launches) == ("layer.*", 4, 340, 12)
    assert next(layer for layer in blocks.children if layer.name == "out").time_us == 140
    odd = layered.run((30.0,) * 4)
    odd.graph.nodes[0].weights *= 2
    assert [layer.name for layer in grouped_blocks(layer_tree(odd)).children[0].children] == ["layer.0", "layer.{1..3}"]


def test_the_blocks_of_an_outermost_sequential_are_named_by_their_numbers():
    model = layered.model()
    for node in model.graph.node:
        node.name = node.name.replace("/encoder/layer.", "/")
    with passlens.compile(model, mode="eager", target="cpu") as program:
        (run,) = program.profile.runs
    assert grouped_blocks(layer_tree(run)).children[0].name == "{0,1}"


@pytest.mark.parametrize("naming", ["dynamo", "none"])
def test_a_compile_records_the_graph_and_the_anchors(naming):
    program = passlens.compile(layered.model(naming), mode="eager", target="cpu")
    program.close()
    (run,) = program.profile.runs
    for launch in run.launches:
        launch.time_us = 8.0
    tree = layer_tree(run)
    assert sum(layer.time_us or 0 for layer in tree.root.children) == pytest.approx(8 * len(run.launches))
    assert (NO_LAYER,) not in tree.by_path
    q, q_bias, kv = tree.leaves[:3]
    assert (q.time_us, q_bias.time_us, kv.time_us) == (2, None, 6)
    if naming == "dynamo":
        (blocks,) = grouped_blocks(tree).children[0].children
        assert len(blocks.children) == len(tree.by_path[BLOCK].children)


@pytest.mark.parametrize("example", OWN_EXAMPLES, ids=lambda path: path.stem)
def test_a_profile_without_a_graph_has_layers_by_its_node_names(example):
    profile = file.load(example)
    profile.runs = profile.runs[:1]
    profile.runs[0].graph = None
    (run,) = summarise(profile)["runs"]
    assert sum(layer["time_us"] or 0 for layer in run["layers"]) == pytest.approx(run["kernel_sum_us"])
    assert "classifier" in [layer["name"] for layer in run["layers"][0]["children"]]


def test_a_graph_is_saved_and_a_damaged_one_is_refused(tmp_path):
    run, path = layered.run(), tmp_path / "run.passlens"
    file.save(Profile([run]), path)
    assert file.load(path).runs[0].graph == run.graph
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read("profile.json"))
    document["runs"][0]["graph"]["nodes"][1]["sources"] = [999]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("profile.json", json.dumps(document))
    with pytest.raises(ProfileError, match="refers to a node"):
        file.load(path)


def test_an_attention_goes_to_its_softmax_with_or_without_anchors():
    program = passlens.compile(
        next(path for path in resources.samples() if path.stem == "transformer"), mode="eager", target="cpu"
    )
    program.close()
    (run,) = program.profile.runs
    attention = next(problem.id for problem in run.problems if problem.family == "attention")
    guessed = dataclasses.replace(run, launches=[dataclasses.replace(each, anchors=[]) for each in run.launches])
    for each in (run, guessed):
        assert {owner.node.operator for owner in layer_tree(each).owners_of_problem(attention)} == {"Softmax"}
    tree = layer_tree(run)
    assert all("fused attention" in tree.title(owner) for owner in tree.owners_of_problem(attention))
    assert all(node.shape for node in run.graph.nodes if not node.constant)


def test_the_nodes_of_compiled_segments_have_their_shapes():
    m = Model()
    found = m.NonZero(m.Relu(m.input(4, 6)))
    with contextlib.closing(passlens.compile(m.proto(m.Neg(found)), mode="eager", target="cpu")) as program:
        (run,) = program.profile.runs
    assert len(run.segments) > 1 and run.graph.nodes[0].shape == "4×6"
