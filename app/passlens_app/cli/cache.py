"""`passlens cache`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from passlens.codegen.cache_folder import CacheFolder, EntryKind
from passlens.errors import OptionError
from passlens.profile.text import units
from passlens.system.atomic_write import with_home
from passlens_app.cli.output import AsJson, print_json
from passlens_app.terminal.text import add_row, console, plain, table

_MIB = 1 << 20
_SHOWN = {EntryKind.BINARIES: "Binaries", EntryKind.WINNERS: "Tuning winners"}


def cache(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that was passed to --cache.")],
    clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", metavar="MIB", min=1, help="Keep the caches within this size from now on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show, limit or clear the caches in a folder. A compile without --cache caches nothing."""
    store = CacheFolder(with_home(folder))
    if limit:
        store.create()
    if not (store.path / EntryKind.BINARIES).is_dir():
        raise OptionError(f"{folder} holds no cache. A compile with --cache {folder} makes one.")
    try:
        if clear:
            store.clear()
        if limit:
            store.set_limit(limit * _MIB)
    except OSError as error:
        raise OptionError(f"Cannot change the cache in {folder}: {error.strerror}. Check who owns it.") from None
    usage = {kind: store.usage(kind) for kind in _SHOWN}
    if as_json:
        kinds = {kind.value: dataclasses.asdict(used) for kind, used in usage.items()}
        print_json({"folder": str(store.path), "limit_bytes": store.limit, **kinds})
        return
    rows = table("Caches", "Kind", ">Entries", ">Size")
    for kind, used in usage.items():
        add_row(rows, _SHOWN[kind], f"{used.entries:,}", units.size(used.bytes))
    console().print(rows, plain(f"{store.path} is kept within {units.size(store.limit)}."))


COMMANDS = (cache,)
