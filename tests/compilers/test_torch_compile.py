"""torch.compile as a compiler. The tests that run it need a Python with PyTorch."""

import json
import shutil

import pytest

from passlens.compilers.torch import settings
from passlens.compilers.torch.layers import Node, match_nodes, name_merged_matmuls
from passlens.compilers.torch.output_code import Call
from passlens.errors import TargetError
from passlens.options import Options
from passlens.profile import file
from passlens.profile.advice import advise
from passlens.profile.analysis import passes
from passlens.profile.analysis.layers import NO_LAYER, layer_tree
from passlens.profile.record import Export, ModelInfo, Run, Verdict
from passlens.profile.record.capabilities import TORCH
from passlens.profile.record.frames import Frame, GraphBreak
from passlens.profile.record.model_graph import GraphNode, ModelGraph
from passlens.profile.text import frame_notes, side_by_side
from passlens_app import resources

EXAMPLE = next(path for path in resources.examples() if "torch" in path.name)


def test_the_shipped_example_has_both_compilers_by_layer():
    runs = file.load(EXAMPLE).runs
    by_name = {(run.engine, run.mode): run for run in runs}
    assert by_name.keys() == {(engine, mode) for engine in ("passlens", "torch") for mode in ("eager", "balanced")}
    for run in runs:
        assert (run.verification.status, run.workload) == (Verdict.PASSED, runs[0].workload)
        assert layer_tree(run).by_path["encoder", "layer.5", "output", "dense"].time_us > 0
    actions = advise(by_name["torch", "balanced"], runs).actions
    assert {"tool_cuda_graph", "tool_regional"} <= {action.kind for action in actions}


def test_a_comparison_does_not_count_inductors_tuned_kernels_as_all_its_kernels(command):
    _, out, _ = command("diff", EXAMPLE, EXAMPLE, "--base-run", "torch/balanced", "--run", "passlens/balanced")
    assert "Tuning problems 6 10" in " ".join(out.split())
    _, out, _ = command("diff", EXAMPLE, EXAMPLE, "--base-run", "passlens/eager", "--run", "passlens/balanced")
    assert "Distinct kernels 10 10" in " ".join(out.split())


def test_a_sweep_has_both_compilers_on_the_same_inputs_and_layers(command, torch_models, tmp_path, monkeypatch):
    # Inductor would spend most of the compile on probing the C++ compiler and precompiling a header.
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")
    both = "--compiler", "passlens", "--compiler", "torch", "--target", "cpu", "--threads", 1
    path = tmp_path / "both.passlens"
    status, out, err = command("sweep", torch_models / "tagger.pt2", *both, "--modes", "balanced", "-o", path)
    assert status == 0, err
    profile = file.load(path)
    own, run = profile.runs
    assert (run.verification.status, run.cache, run.mode) == (Verdict.PASSED, "cold", "balanced")
    assert run.verification.error < 1e-5
    assert (run.workload, run.inputs) == (own.workload, own.inputs)
    assert "TORCHINDUCTOR_VEC_ISA_OK from your environment" in run.warnings[0]
    assert "leaves out the export to ONNX" in " ".join(out.split())

    assert passes.remainder(run) == pytest.approx(0, abs=1e-3)
    assert len({span.id for span in run.spans}) == len(run.spans)
    assert {"Dynamo: trace", "AOTAutograd: trace", "Inductor: build kernels"} <= {span.name for span in run.spans}
    generated = [problem for problem in run.problems if problem.kernel.startswith("cpp_")]
    assert "kernel(" in profile.artifacts[generated[0].winner.artifacts["source"]]
    assert {launch.problem for launch in run.launches} == {problem.id for problem in run.problems}

    timed = {path for path, layer in layer_tree(run).by_path.items() if layer.time_us}
    assert {("head", "head.0"), ("head", "head.2")} <= timed
    assert (NO_LAYER,) not in timed
    _, out, _ = command("diff", path, path, "--base-run", "passlens/balanced", "--run", "torch/balanced", "--all")
    assert "head.2" in out


def llama_with_a_branch(torch_models, tmp_path, **settings):
    folder = shutil.copytree(torch_models / "llama", tmp_path / "llama")
    config = json.loads((folder / "config.json").read_text()) | settings
    config["rope_parameters"] |= {"rope_type": "dynamic", "factor": 2.0}  # which branches on the positions
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_model_that_cannot_be_exported_runs_with_its_graph_break(command, torch_models, tmp_path):
    folder = llama_with_a_branch(torch_models, tmp_path)
    flags = "--compiler", "torch", "--mode", "eager", "--target", "cpu", "--threads", 1, "--dim-param", "sequence=2"
    status, out, err = command("profile", f"hf:{folder}", *flags, "-o", tmp_path / "run.passlens")
    assert status == 0, err
    (run,) = file.load(tmp_path / "run.passlens").runs
    assert "no ONNX export" in run.warnings[0]
    assert (run.verification.status, run.verification.reference) == (Verdict.PASSED, "uncompiled PyTorch")
    assert run.shapes["input_ids"] == [1, 2]
    _, found = frame_notes.graph_breaks(run)[0]
    assert found.reason == "Data-dependent branching"
    assert found.place.startswith("transformers/modeling_rope_utils.py:")
    assert f"Remove the graph break at {found.place}" in out
    assert layer_tree(run).by_path["model", "layers.0", "mlp", "up_proj"].launches == 1


def test_fp16_does_not_round_the_rotary_frequencies(command, torch_models, tmp_path):
    folder = llama_with_a_branch(torch_models, tmp_path, max_position_embeddings=8192)
    flags = "--compiler=torch", "--mode=eager", "--target=cpu", "--precision=fp16", "--dim-param=sequence=2048"
    status, out, err = command("profile", f"hf:{folder}", *flags, "-o", tmp_path / "run.passlens")
    (run,) = file.load(tmp_path / "run.passlens").runs
    assert (status, run.verification.status) == (0, Verdict.PASSED), out + err


def test_bf16_also_converts_what_the_reference_run_has_cached(command, torch_models):
    flags = "--compiler=torch", "--mode=eager", "--target=cpu", "--precision=bf16"
    status, out, err = command("profile", f"hf:{torch_models / 'conformer'}", *flags)
    assert (status, "passed" in out) == (0, True), out + err


def test_a_model_with_state_is_not_called_wrong(command, torch_models, tmp_path):
    flags = "--compiler=torch", "--mode=eager", "-o", tmp_path / "counter.passlens"
    status, _, err = command("profile", torch_models / "counter.pt2", *flags)
    (run,) = file.load(tmp_path / "counter.passlens").runs
    assert (status, run.verification.status) == (0, "inconclusive"), err
    assert "changes between calls" in run.verification.message


def test_an_onnx_file_is_refused_before_anything_runs(command, small_model):
    status, _, err = command("sweep", small_model, "--compiler", "passlens", "--compiler", "torch")
    assert (status, "torch.compile cannot read ONNX" in err) == (2, True)


def test_a_target_that_pytorch_lacks_is_refused():
    assert [settings.platform_for(target, "cuda", "2.11") for target in ("auto", "cpu")] == ["cuda", "cpu"]
    with pytest.raises(TargetError, match=r"cannot run on cuda:sm_90: PyTorch 2.13 has only the cpu"):
        settings.platform_for("cuda:sm_90", None, "2.13")


def test_a_compile_is_cold_whatever_the_environment_says(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "/cache")
    monkeypatch.setenv("TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE", "1")
    environment = settings.environment(Options(), tmp_path)
    assert environment["TORCHINDUCTOR_CACHE_DIR"] == str(tmp_path / "inductor")
    assert environment["TRITON_CACHE_DIR"] == str(tmp_path / "triton")
    assert environment["TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE"] == "0"


def test_nodes_match_by_module_and_kind_of_work():
    block = ("layer.0", "attention")
    operators = ["MatMul", "MatMul", "Softmax", "Add", "Add", "Add"]
    names = ["query", "scores", "softmax", "bias", "first", "second"]
    paths = [(*block, "query"), block, block, (*block, "query"), block, block]
    graph = ModelGraph.of(list(map(GraphNode, names, operators)), paths)
    scopes = ["", "layer.0", "layer.0.attention"]
    nodes = [
        Node("q", "linear", [*scopes, "layer.0.attention.query"], []),
        Node("sdpa", "scaled_dot_product_attention", scopes, []),
        Node("a", "add", scopes, []),
        Node("b", "add", scopes, []),
        Node("drop", "dropout", [*scopes, "layer.0.attention.dropout"], []),
    ]
    matches = {name: found for (_, name), found in match_nodes({"0/0": nodes}, graph).items()}
    assert matches == {"q": ["query"], "sdpa": ["softmax"], "a": ["first"], "b": ["second"], "drop": []}


def test_a_matmul_that_freezing_merged_gets_the_nodes_that_share_its_input():
    reads = {"q": "x", "k": "x", "v": "x", "out": "attended", "folded": "constant"}
    nodes = [Node(name, "linear", [], [source]) for name, source in reads.items()]
    calls = [Call("addmm"), Call("triton_poi_0", True, sources=["q"], operator="addmm"), Call("addmm", sources=["out"])]
    name_merged_matmuls(calls, nodes)
    assert [call.sources for call in calls] == [["q", "k", "v"], ["q"], ["out"]]


def test_a_comparison_states_the_export_and_the_graph_breaks():
    model = ModelInfo("hf:net", export=Export(12.5))
    frames = [Frame("0/0", "forward", breaks=[GraphBreak("Data-dependent branching", "net.py:7")])]
    own, theirs = (
        Run("balanced", "cpu", model=model),
        Run("balanced", "cpu", model=model, capabilities=TORCH, frames=frames),
    )
    assert side_by_side.notes([own, theirs]) == [
        "The compile time of passlens leaves out the export to ONNX, which took 12.5 s. torch.compile needs no export.",
        "torch.compile met 1 graph break at net.py:7: Data-dependent branching. It may be faster without.",
    ]
    assert side_by_side.notes([own, own]) == side_by_side.notes([theirs, theirs]) == []
