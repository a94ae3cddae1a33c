"""Single kernels, built in this process for any GPU."""

from passlens.architecture import GPUS
from passlens.codegen.artifacts import BuildLog, BuildOptions
from passlens.driver.loading import load
from passlens.kernels.problems import find_problems
from passlens.options import Mode, Options, Precision
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.platforms import back_end_of
from passlens.platforms.candidate import build
from passlens.profile.recorder import Recorder
from passlens.tuning.plan import plan
from tests.support.graphs import Model


def gemm(rows, depth, columns):
    m = Model()
    return m.proto(m.MatMul(m.Relu(m.input(rows, depth)), m.weights(depth, columns)))


def conv(batch, channels, side, filters):
    m = Model()
    x = m.Relu(m.input(batch, channels, side, side))
    return m.proto(m.Conv(x, m.weights(filters, channels, 3, 3), pads=[1] * 4))


def attention(batch, heads, tokens, size):
    m = Model(23)
    return m.proto(m.Attention(*(m.Relu(m.input(batch, heads, tokens, size)) for _ in "qkv")))


def problems_of(model, arch, precision="fp16", **more):
    options = Options(mode=Mode.EAGER, precision=Precision(precision), **more)
    recorder = Recorder(options)
    graph, passes = load(model, options, recorder)[2], PassManager(options, back_end_of(GPUS[arch]).traits, recorder)
    for stage, listed in pipeline.stages(options):
        graph = passes.run(graph, stage, listed)
    return list(find_problems(graph))


def heaviest(model, arch, precision="fp16"):
    return max(problems_of(model, arch, precision), key=lambda problem: problem.kernel.work)


def eager_pick(problem, arch):
    return plan(problem, GPUS[arch], Options(mode=Mode.EAGER)).heuristic


def built(problem, arch, config=None):
    """Returns the main binary and the build log of a config, or of the eager pick."""
    log, options = BuildLog(), BuildOptions(GPUS[arch], config or eager_pick(problem, arch), small_buffers=True)
    executable = build(problem.kernel, options, log)
    return executable.steps[executable.main].binary, log
