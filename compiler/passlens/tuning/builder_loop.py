"""What a builder does: it builds each candidate that it is sent, and answers with the result and its log."""

from __future__ import annotations

import os
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection

from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions, Executable
from passlens.errors import Error
from passlens.kernels.description import Kernel
from passlens.platforms import candidate
from passlens.profile.outcomes import Outcome

_MESSAGE_BYTES = 20_000


def build_until_hung_up(connection: Connection) -> None:
    # A failing compile prints pages of MLIR on descriptor 2. They belong in the profile.
    with tempfile.TemporaryFile(buffering=0) as noise:
        os.dup2(noise.fileno(), sys.stderr.fileno())
        while True:
            kernel, options = connection.recv()
            log = BuildLog()
            result = _build(kernel, options, log)
            if isinstance(result, BuildFailure):
                noise.seek(0)
                printed = noise.read(_MESSAGE_BYTES).decode(errors="replace")
                message = f"{result.message or ''}{printed}" or None
                result = BuildFailure(result.outcome, result.reason, message, result.obstacle)
            noise.seek(0)
            noise.truncate()
            connection.send((result, log))


def _build(kernel: Kernel, options: BuildOptions, log: BuildLog) -> Executable | BuildFailure:
    try:
        return candidate.build(kernel, options, log)
    except BuildFailure as failure:
        return failure
    except Error as error:
        return BuildFailure(Outcome.COMPILE_ERROR, str(error))
    except Exception as error:
        last_line = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        return BuildFailure(Outcome.COMPILE_ERROR, f"the compiler stopped: {last_line}", traceback.format_exc())
