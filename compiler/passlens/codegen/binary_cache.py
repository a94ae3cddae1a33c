"""Caches built binaries, under a key made of everything that the tool chain reads."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable

import msgspec
from msgspec.structs import asdict

from passlens.codegen.artifacts import Analysis, BinaryCache, BuildFailure, BuildLog, BuildOptions, Source
from passlens.codegen.cache_folder import EntryKind, key_of
from passlens.profile.outcomes import Outcome, SkipKind
from passlens.runtime.binary import Binary

ToolChain = Callable[[Source, BuildOptions, BuildLog], Binary]
_ENTRY_VERSION = 4


class NotCached(Exception):
    """Raised when a read-only cache lacks a binary."""


def compile_through_cache(
    tool_chain: ToolChain, cache: BinaryCache, source: Source, options: BuildOptions, log: BuildLog
) -> Binary:
    """Returns the cached binary, or builds and caches it. Processes that want the same binary wait for one build."""
    key = _key(source, options, cache)
    if (entry := cache.folder.read(EntryKind.BINARIES, key)) is None:
        if cache.read_only:
            raise NotCached
        with cache.folder.locked(key):
            if (entry := cache.folder.read(EntryKind.BINARIES, key)) is None:
                return _compile_and_keep(tool_chain, source, options, log, cache, key)
    with log.stage("cache"):
        return _restored(entry, source, log)


def _key(source: Source, options: BuildOptions, cache: BinaryCache) -> str:
    """Hashes all that the tool chain reads. The grid and the config are left out, so one zero-fill serves all sizes."""
    text = asdict(source) | {"grid": 0, "packings": {}}
    arch = dataclasses.replace(options.arch, units=0)
    return key_of(_ENTRY_VERSION, text, vars(arch), options.opt_level, options.small_buffers, cache.tools)


def _compile_and_keep(
    tool_chain: ToolChain, source: Source, options: BuildOptions, log: BuildLog, cache: BinaryCache, key: str
) -> Binary:
    own = BuildLog(log.stages)  # the log may hold the texts of a candidate's other kernels
    try:
        binary = tool_chain(source, options, own)
    except BuildFailure as failure:
        # Only a resource limit is cached, since it will recur. A compile error may come from the machine, as with a
        # full disk.
        if failure.outcome is Outcome.RESOURCE_LIMIT:
            over_limit = {"limit": failure.reason, "obstacle": failure.skip_kind}
            cache.folder.write(EntryKind.BINARIES, key, json.dumps(over_limit).encode())
        raise
    finally:
        log.texts.update(own.texts)
        log.analysis = own.analysis
    launch = {name: value for name, value in vars(binary).items() if name not in ("code", "arguments", "grid")}
    analysis = msgspec.to_builtins(own.analysis)
    header = json.dumps({"launch": launch, "texts": own.texts, "analysis": analysis}, default=vars).encode()
    cache.folder.write(EntryKind.BINARIES, key, header + b"\n" + binary.code)
    return binary


def _restored(entry: bytes, source: Source, log: BuildLog) -> Binary:
    line, _, code = entry.partition(b"\n")
    header = json.loads(line)
    if "limit" in header:
        raise BuildFailure.over_limit(SkipKind(header.get("obstacle") or SkipKind.RESOURCE_LIMIT), header["limit"])
    log.texts.update(header["texts"])
    log.analysis = header["analysis"] and msgspec.convert(header["analysis"], Analysis, str_keys=True)
    launch = header["launch"]
    # The tool chain chose only a tensor map's box and swizzle. The rest comes from the source.
    launch["maps"] = tuple(
        dataclasses.replace(each, box=tuple(kept["box"]), swizzle=kept["swizzle"])
        for each, kept in zip(source.maps.values(), launch.get("maps", ()), strict=True)
    )
    return Binary(code=code, arguments=tuple(source.arguments.values()), grid=source.grid, **launch)
