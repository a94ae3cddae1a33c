"""Every name that users meet has a description, every description has its name, and the reference is current."""

import re
import runpy
import subprocess
import sys

import pytest

import passlens
from passlens.descriptions.configs import CPU_FAMILIES, GPU_FAMILIES
from passlens.descriptions.outcomes import OUTCOMES, SKIP_KINDS
from passlens.descriptions.passes import EXTRA_PASSES, OPTIONAL_PASSES, PASSES, REQUIRED_PASSES
from passlens.descriptions.spans import BUILD_STEPS, COMPILE_SPANS, MEASURE_SPANS, describe_span
from passlens.descriptions.torch_phases import describe_phase
from passlens.options import Options
from passlens.passes import pipeline
from passlens.platforms.cpu import Cpu
from passlens.platforms.gpu import Amd, Nvidia
from passlens.profile import file
from passlens.profile.outcomes import Outcome, SkipKind
from passlens.profile.record import MAIN_LANE
from passlens_app import resources
from tests.support.graphs import Model
from tests.support.paths import ROOT


def test_each_pass_is_described_once():
    names = [name for passes in pipeline.STAGES.values() for name in passes]
    assert sorted(names) == sorted([*REQUIRED_PASSES, *OPTIONAL_PASSES, *EXTRA_PASSES])
    assert not PASSES.keys() & (COMPILE_SPANS | MEASURE_SPANS).keys()


@pytest.mark.parametrize(("back_end", "families"), [(Cpu, CPU_FAMILIES), (Nvidia, GPU_FAMILIES), (Amd, GPU_FAMILIES)])
def test_each_config_field_is_described(back_end, families):
    types = {str(family): space.config_type for family, space in back_end.spaces.items()}
    assert types.keys() == families.keys()
    for family, config_type in types.items():
        assert set(config_type.__struct_fields__) == families[family].keys()
        assert config_type.meanings is families[family]


def test_each_outcome_and_skip_kind_is_described():
    assert (set(OUTCOMES), set(SKIP_KINDS)) == (set(Outcome), set(SkipKind))


def test_each_span_in_the_source_is_described_and_no_other():
    """Most spans need a GPU, a cache or a budget to be recorded, so this reads their names from the source."""
    folders = ("driver", "measure", "verify", "tuning", "segments", "compilers/torch")
    paths = [path for folder in folders for path in (ROOT / "compiler/passlens" / folder).rglob("*.py")]
    source = "\n".join(path.read_text() for path in paths)
    recorded = set(re.findall(r'(?:\.span\(|_step\(recorder, )"(\w+)"', source))
    assert len(recorded) > 30
    assert recorded <= (COMPILE_SPANS | MEASURE_SPANS).keys()
    source += (ROOT / "compiler/passlens/codegen/triton/converter.py").read_text()
    texts = {re.sub(r"\{\w+\}", "*", text) for text in re.findall(r'"([\w ,{}]+)"', source)}
    assert (COMPILE_SPANS | MEASURE_SPANS).keys() <= texts


def undescribed_spans(run):
    """Returns the names of the spans that have no description, apart from those that are named after a kernel."""
    return {span.name for span in run.spans if not span.problem and not describe_span(span.name)}


def test_real_compiles_record_only_described_names(tmp_path):
    m = Model()
    x = m.Relu(m.input(8))
    plain, segmented = m.proto(x), m.proto(m.NonZero(x))
    stages = set()
    for proto, target in [(plain, "cpu"), (plain, "cuda:sm_90"), (plain, "hip:gfx942"), (segmented, "cpu")]:
        program = passlens.compile(proto, target=target, mode="eager", jobs=1, cache=tmp_path)
        program.close()
        run = program.profile.runs[0]
        assert not undescribed_spans(run)
        stages |= {stage for _, candidate in run.candidates() for stage in candidate.stages}
    assert "plan_segments" in {span.name for span in run.spans}
    assert stages == BUILD_STEPS.keys()


def test_the_examples_hold_only_described_names():
    runs = [run for path in resources.examples() for run in file.load(path).runs]
    assert runs
    for run in runs:
        if run.frames:
            assert all(describe_phase(x.name) for x in run.spans if x.parent is None and x.lane == MAIN_LANE)
            continue
        assert not {name for name in undescribed_spans(run) if name not in {each.name for each in run.problems}}
        for problem, candidate in run.candidates():
            assert candidate.stages.keys() <= BUILD_STEPS.keys()
            assert set(re.findall(r"(\w+)=", candidate.config)) <= GPU_FAMILIES[problem.family].keys()


def test_the_reference_is_current():
    pages = runpy.run_path(ROOT / "scripts/write_reference.py")["pages"]()
    for path, text in pages.items():
        assert path.read_text() == text, "Run scripts/write_reference.py."
    assert all(text in pages[ROOT / "docs/reference/passes.md"] for text in PASSES.values())


def test_descriptions_load_no_compiler():
    code = "import sys, passlens.options, passlens.descriptions.spans; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "passlens.passes", "passlens.kernels"} & set(loaded)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip_passes": ["fuse_atention"]}, f"Did you mean fuse_attention? {PASSES['fuse_attention']}"),
        ({"skip_passes": ["fuse_pointwise"]}, "Every compile needs it."),
        ({"add_passes": ["find_bands"]}, "It runs by default."),
        ({"add_passes": ["x"]}, "Use one of: fold_norms, fold_upsampling, split_joined_images."),
    ],
)
def test_a_wrong_pass_name_is_explained(options, message):
    with pytest.raises(passlens.Error, match=re.escape(message)):
        pipeline.stages(Options(**options))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("v1:m=64", GPU_FAMILIES["matmul"]["n"]),
        ("v1:m=64,n=64,k=32,warps=4,stages=0", GPU_FAMILIES["matmul"]["stages"]),
        ("v1:m=64,colour=3", "There is no field 'colour', only m, n, k, "),
    ],
)
def test_a_wrong_config_field_is_explained(config, message):
    with pytest.raises(passlens.Error, match=re.escape(message)):
        Nvidia.spaces["matmul"].config_type.parse(config)
