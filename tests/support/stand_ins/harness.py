"""Builds the C libraries that stand in for the GPU vendors' drivers, and reads what they log."""

import importlib.util
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

from passlens.codegen.c.toolchain import zig_path
from passlens.system.processes import child_environment

STAND_INS = Path(__file__).parent
RUN_STAND_IN_NCU = f'exec "{sys.executable}" "{STAND_INS / "ncu.py"}" "$@"'  # a line of a shell script


def build_library(source, vendor, library, *flags):
    """Builds a stand-in library against the vendor's own headers, which come with Triton."""
    headers = Path(importlib.util.find_spec("triton").origin).parent / "backends" / vendor / "include"
    folder, machine = library.parent, platform.machine()
    folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(folder), "ZIG_LOCAL_CACHE_DIR": str(folder)}
    compiling = ("-target", f"{machine}-linux-gnu", "-D_GNU_SOURCE", "-O1", "-w", "-fPIC", "-c", *flags, f"-I{headers}")
    subprocess.run([zig_path(), "cc", *compiling, source, "-o", folder / "stand_in.o"], check=True, env=environment)
    # Without -nostdlib zig would first build a C library. The loading process has one.
    linking = ("-target", f"{machine}-linux-none", "-shared", "-nostdlib", folder / "stand_in.o")
    subprocess.run([zig_path(), "cc", *linking, "-o", library], check=True, env=environment)


def scenario_environment(library_folder, log_folder, **variables):
    """Returns a scenario's environment. The tests of a stand-in share a binary cache, so each kernel is built once."""
    own = {"STAND_IN_LOG": log_folder / "log", "KERNELS": library_folder / "kernels"}
    return child_environment() | own | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables


def scenario_runner(script, environment):
    """Returns a function that runs a scenario of the script or of scenarios.py, and returns its result."""

    def run(*words, **variables):
        command = [sys.executable, script, *words]
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def calls(folder, kind):
    return [call for line in (folder / "log").read_text().splitlines() if (call := json.loads(line))["call"] == kind]
