"""Runs AMD's source on the interpreter."""

import dataclasses

from passlens import platforms
from passlens.architecture import AMD_GPUS, Platform
from passlens.platforms.gpu import Amd, Interpreter
from passlens.runtime import targets


class AmdInterpreter(Interpreter, Amd):
    pass


def interpret_as(monkeypatch, name):
    """Makes the `interpreter` target run the source that this AMD GPU would get."""
    monkeypatch.setattr(targets, "INTERPRETER", dataclasses.replace(AMD_GPUS[name], platform=Platform.INTERPRETER))
    monkeypatch.setitem(platforms._BACK_ENDS, Platform.INTERPRETER, AmdInterpreter)
