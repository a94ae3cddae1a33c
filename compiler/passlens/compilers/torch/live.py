"""Profiles torch.compile, which runs in the user's own Python."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from passlens.compilers import choice, preparation
from passlens.compilers.base import Installation
from passlens.compilers.torch import settings
from passlens.compilers.torch.program import TorchProgram
from passlens.compilers.torch.subjects import Exported, Subject, Unexported
from passlens.errors import CompilerError
from passlens.measure.checks import Checks
from passlens.options import Options, Precision
from passlens.profile import record
from passlens.profile.events import RunUpdated
from passlens.profile.record.capabilities import TORCH
from passlens.profile.recorder import Recorder
from passlens.pytorch.python import find_python
from passlens.pytorch.source import TorchSource
from passlens.system import temporary
from passlens.system.script_process import ScriptProcess

_SCRIPT = "passlens.compilers.torch.scripts.compiler"


@dataclasses.dataclass(frozen=True)
class Loader:
    """A function that returns a `Model` in PyTorch's process. It also gets the keyword `device`."""

    function: str  # as `module:name`
    arguments: Mapping[str, Any]
    packages: tuple[str, ...] = ("torch",)

    @classmethod
    def of(cls, source: TorchSource) -> Loader:
        arguments = {"location": source.location, "is_program": source.is_program}
        return cls("passlens.pytorch.scripts.loading:load", arguments, source.packages)


class TorchCompile:
    """torch.compile as a `Compiler`. It compiles what `loader` returns."""

    def __init__(self, python: str | None, loader: Loader | None = None) -> None:
        self._python, self._loader = python, loader

    def find(self) -> Installation:
        python = find_python(self._python)
        return Installation(python.versions["torch"], python.path)

    def profile(self, model: str, options: Options, checks: Checks, recorder: Recorder) -> None:
        """Takes the path of the model's ONNX export, or the PyTorch model's own name if it has none."""
        with self.compiled(model, options, checks, recorder) as measure:
            if not checks.compile_only:
                measure()

    @contextlib.contextmanager
    def compiled(
        self, model: str, options: Options, checks: Checks, recorder: Recorder
    ) -> Iterator[Callable[[], None]]:
        """Compiles the model, and keeps PyTorch's process alive. The function that it yields times and verifies."""
        if (loader := self._loader) is None:
            raise CompilerError(choice.NEEDS_PYTORCH_MODEL)
        recorder.progress("starting PyTorch")
        python = find_python(self._python, loader.packages)
        cache = "partly warm" if settings.has_kernels(options) else "cold"  # until the trace shows a hit
        with temporary.folder() as folder:
            environment = settings.environment(options, folder)
            with contextlib.closing(ScriptProcess(python.path, _SCRIPT, folder, environment)) as process:
                options = _configure(process.call("describe"), options, cache, recorder)
                program = TorchProgram(process, recorder, folder)
                program.load(loader.function, loader.arguments, options)
                subject: Subject
                if source := TorchSource.of(model):
                    subject = Unexported(source, program, options, checks, recorder)
                else:
                    subject = Exported(model, options, checks, recorder)
                program.compile(subject, options)
                yield lambda: program.measure(subject)


def _configure(about: Mapping[str, Any], options: Options, cache: str, recorder: Recorder) -> Options:
    """Records the device and the compiler, and returns the options that apply to it."""
    platform = settings.platform_for(options.target, about["gpu"], about["version"])
    precisions = [Precision.FP16, Precision.BF16, *[Precision.TF32] * (platform != "cpu")]
    options = preparation.applicable(options, "torch.compile", ["threads", "jobs", "cache"], precisions, recorder)
    target, hardware = preparation.identify_device(platform, options.threads)
    if options.target not in ("auto", target, platform):
        recorder.warn(f"torch.compile ran on {target}, not on {options.target}: it builds for the device at hand.")
    if variables := settings.users_variables(options):
        recorder.warn(f"torch.compile ran with {', '.join(variables)} from your environment.")
    recorder.emit(
        RunUpdated(
            target=target,
            hardware=hardware,
            options=recorder.run.options | {"target": target},
            compiler=record.Compiler("torch", about["version"], settings.SETTINGS[options.mode].name),
            capabilities=TORCH,
            cache=cache,
            versions=preparation.versions(torch=about["version"], python=about["python"]),
        )
    )
    return options
