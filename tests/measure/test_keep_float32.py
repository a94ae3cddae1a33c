"""`keep_float32`, by name and with `auto`."""

import numpy as np
import pytest

import passlens
from passlens.errors import OptionError
from passlens.frontend.generation.plan import plan_generation
from passlens.frontend.model_file import open_model
from passlens.frontend.outline import outline
from passlens.ir.caches import Cache
from passlens.options import Options
from passlens.profile.analysis.layer_names import nodes_named
from passlens.profile.record import Verdict
from passlens.verify.reference.session import reference_outputs
from passlens.verify.verification import verify_program
from tests.support import decoders, layered
from tests.support import precision_graphs as graphs
from tests.support.harness import TARGETS


@pytest.fixture
def compiled(cache):
    def run_with_verdict(built, keep, target="cpu", precision="fp16"):
        m, output = built
        model, options = m.proto(output), {"keep_float32": keep, "inputs": m.feeds, "cache": cache}
        with passlens.compile(model, target, "eager", precision, **options) as program:
            run = program.profile.runs[0]
            run.verification = verify_program(model, program, None, m.feeds, locate=False)[0]
        return run

    return run_with_verdict


def modules(nodes):
    return list(dict.fromkeys(name.rpartition("/")[0][1:] for name in nodes))


def float32_matmuls(run):
    problems = {problem.id for problem in run.problems if problem.operands == "f32"}
    return modules(name for launch in run.launches if launch.problem in problems for name in launch.anchors)


@pytest.mark.parametrize(
    ("naming", "name", "expected"),
    [
        ("torchscript", "/encoder/layer.1/q/MatMul", ["encoder/layer.1/q/MatMul"]),
        ("torchscript", "encoder/layer.0/act", ["encoder/layer.0/act/Relu"]),
        ("torchscript", "act", ["encoder/layer.0/act/Relu", "encoder/layer.1/act/Relu"]),
        ("torchscript", "layer.{1..3}/act", ["encoder/layer.1/act/Relu"]),
        ("torchscript", "*.0/k?", ["encoder/layer.0/kv/MatMul", "encoder/layer.0/kv/Add"]),
        ("dynamo", "encoder.layer.1.act", ["node_Relu_22"]),
    ],
)
def test_a_name_is_a_layer_a_node_or_a_pattern(naming, name, expected):
    graph = outline(open_model(layered.model(naming)))
    assert [node.lstrip("/") for node in nodes_named(graph, [name], "--flag")] == expected


def test_a_name_survives_being_split_at_its_commas():
    m = graphs.Scoped()
    x = m.at("fc,10").Relu(m.at("fc,1").Relu(m.at("fc").Relu(m.at("last").Relu(m.input(4)))))
    graph = outline(open_model(m.proto(x)))
    assert modules(nodes_named(graph, ["fc", "1", "last"], "--flag")) == ["last", "fc,1"]


def test_a_name_that_matches_nothing_gets_near_names(compiled):
    with pytest.raises(OptionError, match=r"'block\.1/dwon', which matches no layer.*Did you mean 'block\.1/down'"):
        compiled(graphs.large_residual(), ["block.1/dwon"])


@pytest.mark.parametrize("target", TARGETS)
def test_a_kept_layer_cures_an_overflow_and_no_other_matmul_changes(target, compiled):
    run = compiled(graphs.large_residual(), ["block.1/down"], target)
    assert run.verification.status is Verdict.PASSED
    assert modules(run.kept_float32.nodes) == float32_matmuls(run) == ["block.1/down"]


def test_another_layer_does_not_cure_it(compiled):
    assert compiled(graphs.large_residual(), ["block.2/down"]).verification.status is Verdict.FAILED


@pytest.mark.parametrize("target", TARGETS)
def test_keeping_every_layer_gives_float32_results(target, compiled):
    assert compiled(graphs.attention(), ["*"], target, "bf16").verification.error < 1e-5


def test_an_attention_is_kept_whole_and_a_kept_projection_is_not_merged(compiled):
    run = compiled(graphs.attention(), ["mix", "k"], "interpreter")
    assert sorted(float32_matmuls(run)) == ["attention/k", "attention/mix"]
    assert run.verification.status is Verdict.PASSED


@pytest.mark.parametrize("target", TARGETS)
def test_auto_keeps_only_the_node_that_first_overflows(target, compiled):
    run = compiled(graphs.large_residual(), ["auto"], target)
    search = run.kept_float32.search
    assert run.verification.status is Verdict.PASSED and float32_matmuls(run) == []
    assert [name.rstrip("0123456789") for name in run.kept_float32.nodes] == ["/block.1/Add_"]
    assert (search.trials, search.passed, search.error_before) == (2, True, None)
    assert (search.after_us is None) == (target == "interpreter")


@pytest.mark.parametrize("seed", range(3))
def test_a_sum_is_not_mistaken_for_its_large_term(seed, compiled):
    m = graphs.Scoped(seed=seed)
    x = m.input(graphs.ROWS, graphs.WIDTH)
    total = m.at("sum").Add(x, m.at("large").MatMul(m.Mul(m.Tanh(x), 100.0), 1e3 * m.weights(32, 32)))
    assert modules(compiled((m, m.at("norm").rms(total)), ["auto"]).kept_float32.nodes) == ["sum"]


def test_auto_finds_a_layer_that_loses_digits(compiled):
    run = compiled(graphs.cancellation(), ["auto"])
    assert run.verification.status is Verdict.PASSED and run.kept_float32.search.error_before > 0.01
    assert modules(run.kept_float32.nodes) == ["cancel"]


def test_auto_keeps_nothing_of_a_model_that_passes(compiled):
    kept = compiled(graphs.chain(layers=1), ["auto"]).kept_float32
    assert (kept.nodes, kept.search.trials, kept.search.passed) == ([], 1, True)


def test_auto_does_not_blame_the_precision_when_nothing_can_be_compared(compiled):
    m = graphs.Scoped()
    output = m.at("fc").MatMul(m.input(value=np.full((4, 8), np.nan, np.float32)), m.weights(8, 8))
    with pytest.warns(UserWarning, match="kept no layer.*nothing but NaN"):
        assert compiled((m, output), ["auto"]).kept_float32.search.trials == 1


def test_python_is_warned_when_keeping_has_no_effect(compiled):
    with pytest.warns(UserWarning, match="has no effect without --precision") as caught:
        compiled(graphs.large_residual(), ["block.1/down"], precision="native")
    assert [warning.filename for warning in caught] == [__file__]


def test_auto_needs_the_device(compiled):
    with pytest.raises(OptionError, match="no gfx942 device"):
        compiled(graphs.chain(), ["auto"], "hip:gfx942")


def test_a_saved_program_for_a_range_records_and_honours_the_choice(tmp_path, cache):
    m, output = graphs.large_residual(blocks=2, rows="n")
    options = {"keep_float32": ["block.1/down"], "dim_params": {"n": "9..16"}, "cache": cache}
    with passlens.compile(m.proto(output), "cpu", "eager", "fp16", **options) as program:
        program.save(tmp_path / "m.plx")
    with passlens.load(tmp_path / "m.plx") as loaded:
        assert modules(loaded.profile.runs[0].kept_float32.nodes) == ["block.1/down"]
        assert np.isfinite(loaded.run({"x0": m.feeds["x0"][:11]})[output]).all()


def test_a_kept_attention_has_its_kv_cache_in_float32():
    model = decoders.Concat(layers=2).build()
    softmax = next(node.name for node in model.graph.node if node.op_type == "Softmax")
    plan = plan_generation(open_model(model), Options(precision="fp16", kv_cache=24, float32_nodes=[softmax]))
    for padded in plan.padded:
        stored = {x.op.label: str(x.op.stored) for x in padded.graph.nodes if isinstance(x.op, Cache)}
        kinds = [stored[f"(cached past_key_values.{layer}.{kind})"] for layer in "01" for kind in ("key", "value")]
        assert kinds == ["f32", "f32", "f16", "f16"]


def test_auto_cures_a_decoder_with_a_kv_cache(cache):
    class LargeResidual(decoders.Attention):
        def attend(self, layer, *parts):
            return self.Mul(self.Softmax(super().attend(layer, *parts)), 1e7)

    model = LargeResidual().build()
    with passlens.compile(model, "cpu", "eager", "fp16", kv_cache=4, keep_float32=["auto"], cache=cache) as program:
        search = program.profile.runs[0].kept_float32.search
        assert verify_program(model, program, None, {})[0].status is Verdict.PASSED
    assert search.error_before is None and 1 <= len(search.nodes) <= 3


def test_a_segment_that_is_compiled_again_honours_the_choice_beside_a_cache(tmp_path):
    m = graphs.Scoped()
    x, wanted = m.input(8, 32), m.input(value=np.arange(8) < 5)
    large = m.at("large").MatMul(m.at("host").Compress(x, wanted, axis=0), 2e5 * m.weights(32, 32))
    output = m.at("last").MatMul(m.at("small").Tanh(m.Mul(m.at("sum").CumSum(large, 1), 1e-6)), m.weights(32, 32))
    for keep, is_right in (([], False), (["large"], True)):
        options = {"keep_float32": keep, "inputs": m.feeds, "cache": tmp_path}
        with passlens.compile(m.proto(output), "cpu", "eager", "fp16", **options) as program:
            ours = program.run(feeds := m.feeds | {"x1": np.arange(8) < 7})[output]
        assert np.allclose(ours, reference_outputs(m.proto(output), feeds)[1][output], atol=0.01) == is_right
