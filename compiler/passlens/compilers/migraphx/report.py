"""Reads the kernels of a `perf` report, from its timed listing of the program and its summary."""

from __future__ import annotations

import re
from collections import Counter

from passlens.profile.record import Launch, Problem

_MAX_ROWS, _MAX_LISTED = 5_000, 50_000
_CODE_OBJECT = "gpu::code_object"
_SYMBOL = re.compile(r"symbol_name=([^,\]]+)")
# The report times every instruction. These only make a view, find a buffer or order the streams; a branch or a loop
# is timed with the kernels inside it, which have rows of their own.
_NO_KERNEL = re.compile(
    r"@\w+|check_context.*|load|slice|(?:multi)?broadcast\w*|transpose|reshape(?:_lazy)?|(?:un)?squeeze|flatten|step"
    r"|as_shape|scalar|identity|get_tuple_elem|undefined|outline|allocate|if|(?:gpu::)?loop|select_module"
    r"|hip::(?:hip_copy_literal|hip_allocate_memory|allocate|sync_stream)"
    r"|gpu::(?:literal|record_event|wait_event|set_stream)"
)


class Report:
    """The instructions and summary rows of one `perf` report."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[float, int]] = {}  # total microseconds, and launches
        self._listed: list[Launch] = []

    def add_instruction(self, operator: str, attributes: str, symbols: str | None, milliseconds: float) -> None:
        """Adds an instruction of the timed listing. `symbols` are the ONNX names that `--debug-symbols` adds."""
        if _NO_KERNEL.fullmatch(operator) or len(self._listed) >= _MAX_LISTED:
            return
        symbol = _SYMBOL.search(attributes) if operator == _CODE_OBJECT else None
        name = symbol[1] if symbol else operator
        nodes = [node for node in symbols.split(", ") if not node.startswith("@")] if symbols else []
        self._listed.append(Launch(name, _problem_id(name), nodes, max(milliseconds, 0) * 1e3))

    def add_row(self, group: str, milliseconds: float, count: int) -> None:
        """Adds a row of the summary. With `--detailed`, its name is followed by types and shapes in angle brackets."""
        if not _NO_KERNEL.fullmatch(group.partition("<")[0]) and len(self._rows) < _MAX_ROWS:
            self._rows[group.removeprefix(f"{_CODE_OBJECT}::")] = max(milliseconds, 0) * 1e3, max(count, 1)

    def kernels(self, room: int) -> tuple[list[Problem], list[Launch]]:
        """Returns the report's problems and launches.

        The report does not say which tuning problem a kernel came from, so each row is a problem of its own.
        """
        counts = {name: count for name, (_, count) in self._rows.items()}
        problems = {name: Problem(_problem_id(name), name, "kernel", name, count) for name, count in counts.items()}
        if Counter(launch.name for launch in self._listed) == counts and len(self._listed) <= room:
            for launch in self._listed:
                problems[launch.name].onnx_nodes += launch.onnx_nodes
            return list(problems.values()), list(self._listed)
        launches: list[Launch] = []
        for name, (microseconds, count) in self._rows.items():
            parts = count if len(launches) + count <= room else 1
            launches += [Launch(name, _problem_id(name), time_us=microseconds / parts) for _ in range(parts)]
        return list(problems.values()), launches


def _problem_id(name: str) -> str:
    return f"kernel {name}"
