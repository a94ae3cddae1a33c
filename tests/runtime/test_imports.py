"""The runtime loads no part of the compiler."""

import subprocess
import sys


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
