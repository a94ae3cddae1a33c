"""Shows what a pass changed in the text of the IR."""

from __future__ import annotations

import difflib
import re

_VALUE = re.compile(r"%\d+")
_CONTEXT = 2


def ir_diff(before: str, after: str) -> str:
    """Returns a unified diff. Values are numbered by position, so lines that differ only in those numbers are equal."""
    old, new = before.splitlines(), after.splitlines()
    matcher = difflib.SequenceMatcher(None, _VALUE.sub("%", before).splitlines(), _VALUE.sub("%", after).splitlines())
    lines = []
    for hunk in matcher.get_grouped_opcodes(_CONTEXT):
        lines.append(f"@@ line {hunk[0][1] + 1} → {hunk[0][3] + 1} @@")
        for kind, old_start, old_end, new_start, new_end in hunk:
            if kind != "equal":
                lines += (f"- {line}" for line in old[old_start:old_end])
            lines += (f"{' ' if kind == 'equal' else '+'} {line}" for line in new[new_start:new_end])
    return "\n".join(lines)
