"""The main loop of a builder process: it compiles each source that it is sent, and returns the result and log."""

from __future__ import annotations

import os
import sys
import tempfile
from multiprocessing.connection import Connection

from passlens.codegen import toolchain_runner
from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions, Source
from passlens.runtime.binary import Binary
from passlens.system import temporary

_MESSAGE_BYTES = 20_000


def build_until_hung_up(connection: Connection) -> None:
    """Serves build requests until the connection closes."""
    # A failing compile prints pages of MLIR to standard error. Capture them for the profile.
    # The watcher of temporary files stays, or each build would start one.
    with tempfile.TemporaryFile(buffering=0) as captured, temporary.shared_watch():
        os.dup2(captured.fileno(), sys.stderr.fileno())
        while True:
            tool_chain, source, options = connection.recv()
            log = BuildLog()
            result = _compile(tool_chain, source, options, log)
            if isinstance(result, BuildFailure):
                captured.seek(0)
                printed = captured.read(_MESSAGE_BYTES).decode(errors="replace")
                message = f"{result.message or ''}{printed}" or None
                result = BuildFailure(result.outcome, result.reason, message, result.skip_kind)
            captured.seek(0)
            captured.truncate()
            connection.send((result, log))


def _compile(tool_chain: str, source: Source, options: BuildOptions, log: BuildLog) -> Binary | BuildFailure:
    try:
        return toolchain_runner.run(tool_chain, source, options, log)
    except Exception as error:
        return BuildFailure.caused_by(error)
