"""The description of a worker's job, which converts to JSON and to the equivalent command line."""

from __future__ import annotations

import dataclasses
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from passlens.compilers import choice
from passlens.errors import OptionError
from passlens.flags import kinds
from passlens.flags.declaration import Declared, Flag, Group, Swept, flags_of, option
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.advice.commands import command_of
from passlens.profile.record import Attempt, Compiler, Run, usual_capabilities
from passlens.profile.record.counters import NO_COUNTERS
from passlens.profile.record.precision import NO_LAYER_ERRORS
from passlens.profile.recorder import new_run
from passlens.pytorch.options import TorchOptions
from passlens.pytorch.source import TorchSource

Holder = TypeVar("Holder", "Job", Options, Checks, TorchOptions)


@dataclass(frozen=True)
class Job(Declared):
    """The model and the options of one profiled run."""

    model: str
    options: Options = field(default_factory=Options)
    checks: Checks = field(default_factory=Checks)
    torch: TorchOptions = field(default_factory=TorchOptions)
    remote: str | None = option(
        "--remote",
        kinds.Text(),
        title="Remote host",
        group=Group.TARGET,
        metavar="USER@HOST",
        help="Run on a remote host, through ssh.",
    )
    compiler: str = option(
        "--compiler",
        kinds.Text(choice.parse_name),
        choice.PASSLENS,
        title="Compiler",
        group=Group.TARGET,
        metavar="NAME",
        help="passlens (default), torch, migraphx, onnxruntime or onnxruntime:PROVIDER. A sweep can compare several.",
        swept=Swept.BY_REPEATING,
    )
    compiler_path: str | None = option(
        "--compiler-path",
        kinds.Text(),
        title="Compiler path",
        group=Group.TARGET,
        metavar="PATH",
        help="The path of migraphx-driver, or of a Python that has ONNX Runtime.",
    )
    attempt: Attempt | None = None  # the action that the job tries
    source: str | None = None  # for torch.compile's worker: the .pt2 or hf:NAME of which `model` is the ONNX export

    @classmethod
    def of(cls, model: str, values: Mapping[str, Any]) -> Job:
        """Builds a job from option values, keyed by the names in JOB_FLAGS."""
        return cls(model).with_values(values)

    @classmethod
    def of_run(cls, run: Run) -> Job:
        """Returns the job that repeats a live run. Raises OptionError if this version cannot read its command."""
        command = command_of(run)
        return cls.from_command(command) if command else cls.of(run.model_name or "", run.options)

    @classmethod
    def from_command(cls, command: Sequence[str]) -> Job:
        """Builds a job from the words of a `passlens profile` command that Passlens wrote."""
        return cls.of(*_read_command(command))

    def with_values(self, values: Mapping[str, Any]) -> Job:
        def replaced(holder: Holder) -> Holder:
            own = {name: value for name, value in values.items() if name in flags_of(type(holder))}
            return dataclasses.replace(holder, **own)

        return dataclasses.replace(
            replaced(self), options=replaced(self.options), checks=replaced(self.checks), torch=replaced(self.torch)
        )

    def values(self) -> dict[str, Any]:
        return {
            name: value
            for part in (self.options, self.checks, self, self.torch)
            for name, value in part.option_values().items()
        }

    def input_files(self) -> dict[str, Path]:
        """Returns the job's input files, keyed by field name."""
        values = self.values()
        named = {name: values[name] for name, flag in JOB_FLAGS.items() if isinstance(flag.kind, kinds.InputFile)}
        if source := TorchSource.of(self.source):
            named["source"] = next(iter(source.files()), None)
        return {role: Path(path) for role, path in ({"model": self.model} | named).items() if path is not None}

    def to_line(self) -> str:
        """Serialises the job for the worker. `remote` is dropped, since the worker already runs on that host."""
        return json.dumps(dataclasses.asdict(dataclasses.replace(self, remote=None, attempt=None))) + "\n"

    @classmethod
    def from_line(cls, line: str | bytes) -> Job:
        data = json.loads(line)
        parts = {"options": Options, "checks": Checks, "torch": TorchOptions}
        return cls(**data | {name: part(**data[name]) for name, part in parts.items()})

    def new_run(self) -> Run:
        run = dataclasses.replace(new_run(self.options), command=self.command(), attempt=self.attempt)
        run.arguments = shlex.split(self._with_absolute_paths().command())[2:]
        run.input_values = {name: list(numbers) for name, numbers in self.checks.input_values.items()}
        if self.checks.compile_only:
            run.compile_only, run.verification.message = True, "--compile-only skips it"
        if self.compiler != choice.PASSLENS:
            run.compiler = Compiler(choice.family(self.compiler))
            run.capabilities = usual_capabilities(run.compiler.name)
            if self.checks.counters:
                run.warnings.append(f"{NO_COUNTERS} Only Passlens's own kernels can have them.")
            if self.checks.layer_errors:
                run.warnings.append(f"{NO_LAYER_ERRORS} Only Passlens's own kernels can be replayed.")
        return run

    def command(self) -> str:
        return command_line("profile", self.model, JOB_FLAGS, self.values())

    def _with_absolute_paths(self) -> Job:
        """Returns the same job for any working folder. A remote job's other paths are those of its host."""
        kind = kinds.InputFile if self.remote else kinds.Location
        paths = {name: value for name, value in self.values().items() if isinstance(JOB_FLAGS[name].kind, kind)}
        paths |= self.torch.option_values()  # the export is made here
        absolute = {
            name: str(Path(path).absolute()) for name, path in paths.items() if path and not path.startswith("~")
        }
        if original := TorchSource.of(self.checks.float_model):
            absolute["float_model"] = str(original)
        model = str(Path(self.model).absolute()) if os.access(self.model, os.F_OK) else self.model
        return dataclasses.replace(self.with_values(absolute), model=str(TorchSource.of(model) or model))


JOB_FLAGS = flags_of(Options) | flags_of(Checks) | flags_of(Job) | flags_of(TorchOptions)


def command_line(command: str, model: str, flags: Mapping[str, Flag], values: Mapping[str, Any]) -> str:
    words = [word for name, flag in flags.items() for word in flag.words(values[name])]
    return shlex.join(["passlens", command, f"./{model}" if model.startswith("-") else model, *words])


def _read_command(command: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Returns the model and the option values of a command that `Job.command` wrote."""
    names = {flag.name: name for name, flag in JOB_FLAGS.items()}
    given: dict[str, list[str]] = {}
    try:
        _, _, model, *rest = command
        words = iter(rest)
        for word in words:
            takes_value = not isinstance(JOB_FLAGS[names[word]].kind, kinds.Switch)
            given.setdefault(names[word], []).append(next(words) if takes_value else "")
    except (ValueError, KeyError, StopIteration):
        raise OptionError(f"This version of Passlens cannot read the run's command: {shlex.join(command)}") from None
    return model, {name: JOB_FLAGS[name].read(texts, JOB_FLAGS[name].name) for name, texts in given.items()}
