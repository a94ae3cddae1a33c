"""One compile's use of the binary cache and the tuning cache."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.codegen.store import Kind, Store, key_of
from passlens.options import Options
from passlens.runtime.targets import Target, cpu_features
from passlens.version import __version__

if TYPE_CHECKING:
    from passlens.tuning.plan import Plan


@dataclass(frozen=True)
class Winner:
    config: str
    time_us: float | None


class Caches:
    """A cold compile gets an empty folder of its own, through which its builders share identical kernels."""

    def __init__(self, options: Options, model: object) -> None:
        self._options = options
        self.lasting = bool(options.cache)
        folder = Path(options.cache or tempfile.mkdtemp(prefix="passlens-")).expanduser().absolute()
        self.store = Store(folder)
        self.store.create()
        self._compile = key_of(model if isinstance(model, str | os.PathLike) else None, options.to_dict())
        self._tools: str | None = None if self.lasting else ""

    @property
    def expects_hits(self) -> bool:
        """Whether this very compile has been here before, so that starting helpers would probably be a waste."""
        return self.lasting and self.store.read(Kind.COMPILES, self._compile) is not None

    def tools(self, target: Target) -> str:
        """All that decides a binary, apart from its source and its options."""
        if self._tools is None:
            package = "triton" if target.arch.is_gpu else "ziglang"
            try:
                version = importlib.metadata.version(package)
            except importlib.metadata.PackageNotFoundError:
                version = "missing"
            # C is built for the very processor, and a folder may be shared between machines.
            host = None if target.arch.is_gpu else (target.hardware.host_cpu, sorted(cpu_features()))
            self._tools = key_of(__version__, package, version, host)
        return self._tools

    def winner(self, problem_id: str, plan: Plan, target: Target) -> Winner | None:
        """A contest that ran to its end also answers one with a budget."""
        for budget in dict.fromkeys([None, self._options.tuning_budget]) if self.lasting else ():
            if entry := self.store.read(Kind.WINNERS, self._key(problem_id, plan, target, budget)):
                return Winner(**json.loads(entry))
        return None

    def remember(self, problem_id: str, plan: Plan, target: Target, winner: Winner, cut_short: bool) -> None:
        if self.lasting:
            key = self._key(problem_id, plan, target, self._options.tuning_budget if cut_short else None)
            self.store.write(Kind.WINNERS, key, json.dumps(vars(winner)).encode())

    def mark_compiled(self) -> None:
        if self.lasting:
            self.store.write(Kind.COMPILES, self._compile, b"")

    def close(self) -> None:
        if self.lasting:
            self.store.trim()
        else:
            shutil.rmtree(self.store.folder, ignore_errors=True)

    def _key(self, problem_id: str, plan: Plan, target: Target, budget: float | None) -> str:
        device = target.hardware.device, target.hardware.driver, vars(target.arch)
        effort = self._options.mode, list(plan.configs), budget and float(budget)
        return key_of(problem_id, device, effort, self._options.opt_level, self.tools(target))
