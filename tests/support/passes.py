"""Runs passes on a small graph, without building any kernel."""

import numpy as np

from passlens.architecture import GPUS
from passlens.driver.loading import load
from passlens.ir.evaluate import evaluate_graph
from passlens.kernels.problems import find_problems
from passlens.options import Options
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.platforms.gpu import Nvidia
from passlens.profile.record import Stage
from passlens.profile.recorder import Recorder


def after(m, outputs, *passes, **options):
    """Returns the graph after the required stage and these passes, or after all passes if none is named."""
    options = Options(**options)
    recorder = Recorder(options)
    before = graph = load(m.proto(*([outputs] if isinstance(outputs, str) else outputs)), options, recorder)[2]
    chosen = [(Stage.REQUIRED, pipeline.REQUIRED), *((Stage.OPTIMISE, {each.__name__: each}) for each in passes)]
    for stage, listed in chosen if passes else pipeline.stages(options):
        graph = PassManager(options, Nvidia(GPUS["sm_90"]).traits, recorder).run(graph, stage, listed)
    if passes:
        for name, expected in evaluate_graph(before, m.feeds).items():
            np.testing.assert_allclose(evaluate_graph(graph, m.feeds)[name], expected, rtol=1e-4, atol=1e-4)
    return graph


def op_names(graph):
    return [node.op.name for node in graph.nodes if node.inputs]


def kernels(graph):
    return [problem.kernel.name for problem in find_problems(graph) for _ in problem.nodes]
