"""The `passlens` command. A module of this package adds subcommands by listing them in `COMMANDS`."""

from __future__ import annotations

import importlib
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from passlens import Error, __version__
from passlens.flags.declaration import flags_of
from passlens.options import Options
from passlens.system.resource_errors import explaining_resource_errors
from passlens_app.cli import streams, window
from passlens_app.cli.output import Status, complain
from passlens_app.jobs.interruption import exit_status, on_signals
from passlens_app.terminal.glossary import print_glossaries

_LONG_HELP = "passlens.long_help"


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_LONG_HELP] = "--help" in args
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Adds the passes and config fields that the command takes to `--help`. `-h` stays short."""
        super().format_help(ctx, formatter)
        declared = flags_of(Options)
        flags = [declared[each.name] for each in self.params if each.name in declared and declared[each.name].glossary]
        if flags and ctx.meta.get(_LONG_HELP):
            print_glossaries(flags)
        elif flags:
            print(" --help also describes each pass and perf config field.")

    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Removes the `<bool>` that Typer's help prints after a flag, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


app = typer.Typer(
    cls=_Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_MODULES = [importlib.import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
_COMMANDS = {
    command.__name__.replace("_", "-"): command for module in _MODULES for command in getattr(module, "COMMANDS", ())
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=_Command, hidden=_name == "serve")(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"passlens {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Compiles ONNX and PyTorch models, and shows where the compile time went and what it gained.

    With no command, `passlens FILE` opens the window on a model or a profile.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    streams.make_forgiving()
    status = _run(list(sys.argv[1:] if arguments is None else arguments))
    if lost := streams.lost_output():
        complain(lost)
        status = status or Status.BAD_INPUT
    sys.exit(int(status))


def _run(words: list[str]) -> int:
    """Runs a command and returns its exit status. A signal unwinds it, so no process or temporary file is left."""
    try:
        with (
            on_signals(lambda number: sys.exit(exit_status(number))),
            warnings.catch_warnings(),
            explaining_resource_errors(),
        ):
            warnings.showwarning = lambda message, *_: complain(str(message), "warning")
            if not words or window.is_file_argument(words[0], list(_COMMANDS)):
                words.insert(0, "window")
            app(words, prog_name="passlens")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Error as error:
        complain(str(error))
        return Status.BAD_INPUT
    except Exception as error:
        traceback.print_exc()
        complain(f"Passlens has an internal error: {error}")
        return Status.INTERNAL_ERROR
    return Status.FINE
