"""Passlens's own compiler, behind the same interface as the others."""

from __future__ import annotations

from passlens.compilers.base import Installation
from passlens.measure.checks import Checks
from passlens.measure.profiled_run import profile_model
from passlens.options import Options
from passlens.profile.recorder import Recorder
from passlens.version import __version__


class Passlens:
    def find(self) -> Installation:
        return Installation(__version__)

    def profile(self, model: str, options: Options, checks: Checks, recorder: Recorder) -> None:
        profile_model(model, options, checks, recorder)
