"""`passlens serve`, which `--remote` starts through ssh."""

from __future__ import annotations

import sys

from passlens.errors import OptionError


def serve() -> None:
    """Run one job for another machine's --remote, on standard input and output."""
    if sys.stdin.isatty():
        raise OptionError("`passlens serve` is started through ssh. Run `passlens sweep MODEL --remote USER@HOST`.")
    from passlens_app.remote import server

    server.serve()


COMMANDS = (serve,)
