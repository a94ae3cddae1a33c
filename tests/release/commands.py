"""Runs the command line for the programs that are written against a release."""

import contextlib
import io
import json
import runpy
import sys
from unittest import mock


def passlens_command(line, status=0):
    """Returns what `python -m passlens_app LINE` prints. One process runs all commands, since Qt is slow to load."""
    printed, ended = io.StringIO(), 0
    with mock.patch.object(sys, "argv", ["passlens", *line.split()]), contextlib.redirect_stdout(printed):
        try:
            runpy.run_module("passlens_app", run_name="__main__")
        except SystemExit as stop:
            ended = stop.code or 0
    assert ended == status, f"passlens {line} ended with {ended}"
    return printed.getvalue()


def document(line, status=0):
    return json.loads(passlens_command(f"{line} --json", status))
