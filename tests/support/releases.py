"""Checks that the tests of every release share."""

import json

import pytest

from passlens_app import cli

RENAMED_MODES = {"default": "balanced", "exhaustive": "max"}  # as a MIGraphX log once named them


def assert_holds(found, expected, where):
    """Checks that `found`, an object or JSON data, has all that `expected` has. It may have more."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name] if isinstance(found, dict) else getattr(found, name), value, f"{where}.{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for number, (item, value) in enumerate(zip(found, expected, strict=True)):
            assert_holds(item, value, f"{where}[{number}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9), where
    elif where.endswith(".mode"):
        assert found == RENAMED_MODES.get(expected, expected), where
    else:
        assert found == expected, where


def printed_json(capsys, *words):
    with pytest.raises(SystemExit) as ending:
        cli.main([*words, "--json"])
    assert not ending.value.code
    return json.loads(capsys.readouterr().out)
