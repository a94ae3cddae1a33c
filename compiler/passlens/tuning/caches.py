"""One compile's access to the binary cache and the tuning cache.

The caches are opened before the helper processes start, so modules that load NumPy are imported where they are used.
"""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from passlens.codegen.cache_folder import CacheFolder, EntryKind, key_of
from passlens.options import Mode, Options
from passlens.runtime.targets import Target
from passlens.system import temporary
from passlens.system.atomic_write import with_home
from passlens.version import __version__

if TYPE_CHECKING:
    from passlens.codegen.artifacts import BinaryCache
    from passlens.tuning.plan import Plan


@dataclass(frozen=True)
class Winner:
    """A problem's entry in the tuning cache."""

    config: str
    time_us: float | None


class Caches:
    """The caches of one compile.

    They are `persistent` if the options name a folder. A cold compile gets an empty temporary folder instead, through
    which its builders share identical kernels.
    """

    def __init__(self, options: Options, model: object) -> None:
        self._options = options
        self.persistent = bool(options.cache)
        self._removal = contextlib.ExitStack()
        folder = with_home(options.cache or self._removal.enter_context(temporary.folder())).absolute()
        self.folder = CacheFolder(folder)
        self.folder.create()
        self._compile = key_of(model if isinstance(model, str | os.PathLike) else None, options.to_dict())
        self._tools: str | None = None if self.persistent else ""

    @property
    def expects_hits(self) -> bool:
        """Whether the same compile has used this cache before, so that helper processes are probably not needed."""
        return self.persistent and self.folder.read(EntryKind.COMPILES, self._compile) is not None

    def binaries(self, target: Target, read_only: bool = False) -> BinaryCache:
        from passlens.codegen.artifacts import BinaryCache

        return BinaryCache(self.folder, self._tools_key(target), read_only)

    def winner(self, problem_id: str, plan: Plan, target: Target) -> Winner | None:
        """Returns a problem's cached winner, or None. The winner of a full search also serves one with a budget."""
        for budget in dict.fromkeys([None, self._options.tuning_budget]) if self.persistent else ():
            if entry := self.folder.read(EntryKind.WINNERS, self._key(problem_id, plan, target, budget)):
                return Winner(**json.loads(entry))
        return None

    def remember(self, problem_id: str, plan: Plan, target: Target, winner: Winner, cut_short: bool) -> None:
        """Stores a winner. If a budget cut the search short, the entry serves only that same budget."""
        if self.persistent:
            key = self._key(problem_id, plan, target, self._options.tuning_budget if cut_short else None)
            self.folder.write(EntryKind.WINNERS, key, json.dumps(vars(winner)).encode())

    def variant(self, graph_key: object, target: Target) -> list[str] | None:
        """Returns the passes that max mode added or skipped for this graph, or None if that is not cached."""
        entry = self.folder.read(EntryKind.WINNERS, self._variant_key(graph_key, target)) if self.persistent else None
        return None if entry is None else list(json.loads(entry))

    def remember_variant(self, graph_key: object, target: Target, passes: list[str]) -> None:
        if self.persistent:
            self.folder.write(EntryKind.WINNERS, self._variant_key(graph_key, target), json.dumps(passes).encode())

    def mark_compiled(self) -> None:
        if self.persistent:
            self.folder.write(EntryKind.COMPILES, self._compile, b"")

    def close(self) -> None:
        if self.persistent:
            self.folder.trim()
        self._removal.close()

    def _tools_key(self, target: Target) -> str:
        if self._tools is None:
            from passlens.platforms import back_end_of

            self._tools = key_of(__version__, *back_end_of(target.arch).tools())
        return self._tools

    def _key(self, problem_id: str, plan: Plan, target: Target, budget: float | None) -> str:
        options = self._options
        is_exhaustive = options.mode is Mode.MAX and options.exhaustive
        effort = options.mode, is_exhaustive, list(plan.configs), budget and float(budget)
        return key_of(problem_id, _device(target), effort, options.opt_level, self._tools_key(target))

    def _variant_key(self, graph_key: object, target: Target) -> str:
        return key_of("variant", graph_key, _device(target), self._options.opt_level, self._tools_key(target))


def _device(target: Target) -> object:
    return target.hardware.device, target.hardware.driver, vars(target.arch)
