"""Adds declared options to a command as flags."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from passlens.flags import kinds
from passlens.flags.declaration import Flag, Swept, by_purpose
from passlens.pytorch.source import CODE_WARNING, TorchSource
from passlens_app.cli.output import complain

Command = Callable[..., None]


def _noting_code(given: Any) -> Any:
    sources = map(TorchSource.of, [given] if isinstance(given, str) else given or ())
    if any(source and source.is_program for source in sources):
        complain(CODE_WARNING, "note")
    return given


def model_argument(metavar: str) -> Any:
    """Returns the argument that names a command's model, or its models."""
    text = "An ONNX file, a .pt2 file from torch.export, or hf:NAME for a transformers model on the hub or in a folder."
    return typer.Argument(metavar=metavar, help=text, show_default=False, callback=_noting_code)


Model = Annotated[str, model_argument("MODEL")]

_HOW_TO_SWEEP = {Swept.BY_COMMAS: "Separate several by commas.", Swept.BY_REPEATING: "Repeat it for several."}


def takes(flags: Mapping[str, Flag], sweeps: bool = False) -> Callable[[Command], Command]:
    """Returns a decorator that replaces a command's `values` parameter by flags. `values` gets those given."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            given = {name: words for name in flags if (words := arguments.pop(name)) not in (None, False, [])}
            command(values={name: _value(flags[name], words, sweeps) for name, words in given.items()}, **arguments)

        parameters = []
        for own in inspect.signature(command, eval_str=True).parameters.values():
            if own.name == "values":
                parameters += [_parameter(name, flag, sweeps) for name, flag in by_purpose(flags).items()]
            else:
                parameters.append(own.replace(kind=inspect.Parameter.KEYWORD_ONLY))
        # Typer makes a command's options from these two.
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate


def _parameter(name: str, flag: Flag, sweeps: bool) -> inspect.Parameter:
    text = f"{flag.help} {_HOW_TO_SWEEP[flag.swept]}" if sweeps and flag.swept else flag.help
    option = typer.Option(*flag.names, metavar=flag.metavar, help=text, show_default=False, rich_help_panel=flag.group)
    if isinstance(flag.kind, kinds.Switch):
        annotation: Any = Annotated[bool, option]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation)
    annotation = Annotated[list[str] | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _value(flag: Flag, words: list[str], sweeps: bool) -> Any:
    return flag.read_for_sweep(words, flag.name) if sweeps else flag.read(words, flag.name)
