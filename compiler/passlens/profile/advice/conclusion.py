"""Writes the one or two sentences that a run comes to."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.profile.advice.action import Action
from passlens.profile.record import Run


def conclusion(run: Run, actions: Sequence[Action]) -> str:
    """Returns the reason for the best action, or says that nothing is worth changing."""
    return actions[0].why.text if actions else "Nothing in this run is worth changing."
