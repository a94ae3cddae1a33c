"""Linking gives a linked program, which the runtime loads."""

import numpy as np

import passlens
from passlens.codegen.artifacts import BuildLog, BuildOptions
from passlens.kernels.problems import find_problems
from passlens.linking.linker import Linker
from passlens.platforms import back_end_of
from passlens.platforms.candidate import build
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.loader import Loader
from tests.support.graphs import Model


def test_a_kernel_is_swapped_while_the_weights_stay_on_the_device(monkeypatch):
    m = Model()
    compiled = passlens.compile(m.proto(m.linear(m.input(8, 1024), 1024, 64)), "cpu", "eager")
    graph, arch = compiled.linked.graph, compiled.linked.arch
    (problem,) = find_problems(graph)
    linker, loader = Linker(graph, arch), Loader(back_end_of(arch).open_device())

    def program_with(config):
        executable = build(problem.kernel, BuildOptions(arch, config), BuildLog())
        return CompiledProgram(linker.link(dict.fromkeys(problem.nodes, executable)), compiled.profile, loader)

    first = program_with("v1:rows=2,vectors=2,m=8,n=64,k=64")
    with monkeypatch.context() as patch:
        patch.setattr(loader.device, "upload", None)
        second = program_with("v1:rows=4,vectors=2,m=8,n=64,k=256")
    assert first.linked.steps[0].binary.code != second.linked.steps[0].binary.code
    for program in (first, second):
        np.testing.assert_allclose(*program.run(m.feeds).values(), *compiled.run(m.feeds).values(), atol=1e-4)
