"""The other end of a `ScriptProcess`: it calls the methods of a script's `Server`, one line of JSON in and one out.

It runs in the user's own Python, from 3.8 on, where Passlens is not installed. A script may import this module and
other scripts by their full names, and nothing else of Passlens.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import select
import sys
import threading
import types
from pathlib import Path
from typing import TextIO


def notify(notice: object) -> None:
    """Sends JSON data, such as the current activity, to the caller while a method is still running."""
    _send({"notice": notice})


def serve(script: str) -> None:
    """Answers calls until standard input closes."""
    threading.Thread(target=_end_with_caller, args=(_channel(),), daemon=True).start()
    server = None
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            server = server or importlib.import_module(script).Server()
            answer = {"result": getattr(server, method)(**arguments)}
        except Exception as error:  # the libraries' errors share no base class
            answer = {"error": str(error) or type(error).__name__}
        _send(answer)


def _end_with_caller(channel: TextIO) -> None:
    """Ends this process when the caller has gone, even in the middle of a long call."""
    waiting = select.poll()
    waiting.register(channel, select.POLLERR)
    waiting.poll()
    os._exit(1)


def _send(message: object) -> None:
    _channel().write("\n" + json.dumps(message) + "\n")


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8 has no functools.cache)
def _channel() -> TextIO:
    """Takes standard output for the messages. What libraries print there goes to standard error from now on."""
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    return channel


def _mount_package() -> None:
    """Makes the scripts importable, without running Passlens's `__init__` or exposing the packages beside it."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    package = sys.modules["passlens"] = types.ModuleType("passlens")
    package.__path__ = [str(here.parent)]


if __name__ == "__main__":
    _mount_package()
    # Imported by name, so that the scripts share this module's channel.
    importlib.import_module("passlens.system.script_host").serve(sys.argv[1])
