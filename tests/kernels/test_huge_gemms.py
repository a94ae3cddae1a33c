"""Balanced mode tries wide tiles for a huge GEMM, and no small ones."""

import numpy as np

from passlens.driver.loading import load
from passlens.driver.steps import optimise
from passlens.kernels.problems import find_problems
from passlens.kernels.spaces.gpu import MatmulConfig
from passlens.options import Options
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import find_target
from passlens.tuning.plan import plan
from tests.support.graphs import Model


def tried(rows, columns, depth):
    m, options = Model(), Options(precision="fp16")
    x, weights = (m.input(value=np.zeros(1, np.float16), declared=[size, depth]) for size in (rows, columns))
    recorder, target = Recorder(options), find_target("cuda:sm_90")
    graph = load(m.proto(m.MatMul(x, m.Transpose(weights))), options, recorder)[2]
    (problem,) = find_problems(optimise(graph, target, options, recorder))
    return [MatmulConfig.parse(config) for config in plan(problem, target.arch, options).configs]


def test_a_huge_gemm_tries_the_widest_tile_with_and_without_peeling():
    configs = tried(4608, 3072, 15360)
    assert {config.peel for config in configs if (config.m, config.n) == (128, 256)} == {0, 1}
    assert min(config.m * config.n for config in configs) == 128 * 128


def test_a_short_k_keeps_the_small_tiles():
    assert min(config.m * config.n for config in tried(4608, 3072, 512)) < 128 * 128
