"""Forces every schedule variant, and every config of every shipped quick-tune list."""

import importlib.resources
import re

import pytest

import passlens
from passlens.tuning.quick_tune_lists import shipped_list
from tests.support.cases import CASES, overlapping_windows
from tests.support.harness import TARGETS, Case, check

CPU_LISTS = ("avx2", "avx512", "simd128")
AMD_FIELDS = re.compile(r",(nonkdim|kpack|waves_per_eu|dies)=\d+")  # test_amd_schedules.py forces these
GRAPHS = {
    "pointwise": ["views", "concat"],
    "reduce": [
        "layer_norm",
        "softmax_over_channels",
        "nan_through_reductions",
        "zero_pad_before_max_pool",
        "overlapping_windows",
    ],
    "matmul": ["gemm", "strided_dilated_grouped_conv", "batched_matmul"],
    "attention": ["attention", "attention_with_rows_masked_whole"],
}
VARIANTS = {
    "cpu": {
        "pointwise": ["v1:grain=7", "v1:grain=100000"],
        "reduce": ["v1:rows=1", "v1:rows=5", "v1:rows=3,across=1", "v1:rows=1024,across=1"],
        "matmul": [
            "v1:rows=5,vectors=1,m=10,n=8,k=16",
            "v1:rows=1,vectors=4,m=999,n=999,k=999",
            "v1:rows=3,vectors=2,m=48,n=16,k=16,split=4",
        ],
        "attention": ["v1:rows=5,vectors=1,queries=7"],
    },
    "gpu": {
        "pointwise": ["v1:block=32,warps=1", "v1:block=2048,warps=8"],
        "reduce": ["v1:rows=2,warps=1", "v1:rows=4,warps=2,columns=2", "v1:rows=32,warps=1,columns=1"],
        "matmul": ["v1:m=16,n=16,k=16,warps=1,stages=2"],
        "attention": ["v1:queries=16,keys=16,warps=1,stages=2", "v1:queries=64,keys=256,warps=4,stages=1"],
    },
}
# The interpreter takes milliseconds for each block, and a tile of few rows makes thousands of the whole images.
FOR_FEW_ROWS = CASES | {"overlapping_windows": Case(lambda m: overlapping_windows(m, images=(1, 3, 5)))}


def forced(kind):
    files = (importlib.resources.files("passlens_resources") / "tune_lists").iterdir()
    names = sorted(
        name for file in files if ((name := file.name.removesuffix(".json")) in CPU_LISTS) == (kind == "cpu")
    )
    listed = [
        (family, AMD_FIELDS.sub("", config))
        for name in names
        for family, classes in shipped_list(name).items()
        for size_class, configs in classes.items()
        for config in configs
        if not (name.startswith("gfx") and "8 bits" in size_class)  # the same tiles, with steps too long for fp16
    ]
    variants = [(family, config) for family, configs in VARIANTS[kind].items() for config in configs]
    return list(dict.fromkeys(variants + listed))


@pytest.mark.parametrize(
    ("target", "family", "config"),
    [
        (target, family, config)
        for target in TARGETS
        for family, config in forced("cpu" if target == "cpu" else "gpu")
        if not (target == "cuda" and "m=256,n=256" in config)  # CDNA's tile, whose float32 result fits no NVIDIA GPU
    ],
)
def test_forced_config(target, family, config):
    cases = FOR_FEW_ROWS if target == "interpreter" and re.match(r"v1:rows=[1-8],", config) else CASES
    for name in GRAPHS[family]:
        # GPU lists are sized for half-precision tiles.
        precision = "fp16" if target != "cpu" and family in ("matmul", "attention") else "native"
        run = check(cases[name], target, precision=precision, pins={family: config})
        assert {problem.winner.config for problem in run.problems if problem.family == family} == {config}


@pytest.mark.parametrize(("batch", "is_serial"), [(1, False), (32, True)])
def test_a_thread_sums_a_whole_pool_only_where_there_are_many(batch, is_serial):
    def pool(m):
        return m.GlobalAveragePool(m.Transpose(m.input(batch, 7, 7, 2048), perm=[0, 3, 1, 2]))

    (problem,) = passlens.compile(Case(pool).prepared[0], "cuda:sm_90", "eager", "fp16").profile.runs[0].problems
    assert problem.winner.config.endswith("columns=1") == is_serial
