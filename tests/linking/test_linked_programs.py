"""Linking gives an image, which the runtime loads."""

import subprocess
import sys

import numpy as np
import pytest

import passlens
from passlens.codegen.artifacts import BuildLog, BuildOptions
from passlens.kernels.problems import find_problems
from passlens.linking.linker import Linker
from passlens.platforms import back_end_of
from passlens.platforms.candidate import build
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.loader import Loader
from tests.support.graphs import Model


def test_the_runtime_imports_no_part_of_the_compiler():
    code = (
        "import importlib, pkgutil, sys, passlens.runtime as runtime\n"
        "for module in pkgutil.walk_packages(runtime.__path__, 'passlens.runtime.'):\n"
        "    importlib.import_module(module.name)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "passlens.runtime.program" in loaded
    packages = {name.split(".")[1] for name in loaded if name.startswith("passlens.")}
    assert packages <= {
        "runtime",
        "ir",
        "profile",
        "architecture",
        "descriptions",
        "errors",
        "flags",
        "options",
        "system",
        "version",
    }
    assert {name for name in loaded if name.startswith("passlens.ir.")} == {"passlens.ir.types", "passlens.ir.dtypes"}
    assert not {"triton", "ziglang", "onnx", "onnxruntime", "PySide6"} & set(loaded)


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


@pytest.mark.parametrize("tool_chain", ["c.toolchain", "triton.nvidia", "triton.amd"])
def test_a_builder_starts_without_numpy_and_the_generators(tool_chain):
    code = f"import sys, passlens.tuning.builder_loop, passlens.codegen.{tool_chain}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "passlens.codegen.toolchain_runner" in loaded
    assert not {"numpy", "passlens.kernels"} & set(loaded)
