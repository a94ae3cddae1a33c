"""Parses a logged migraphx-driver command line, together with its environment variables."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from passlens.errors import OptionError
from passlens.options import Mode

TIME_PASSES, TRACE = "MIGRAPHX_TIME_PASSES", "MIGRAPHX_TRACE_BENCHMARKING"
SKIP_BENCHMARKING = "MIGRAPHX_SKIP_BENCHMARKING"
EXHAUSTIVE = "--exhaustive-tune"
MODEL = re.compile(r"[^\s/\\]+\.(?:onnx|mxr|pb|json|py)(?=\s|$)")

_OUTPUT = re.compile(r"\s(?:-o|--output|-c|--compiled-model)[ =]\S+")
_MODEL_PATH = re.compile(rf"(?<!\S)\S*{MODEL.pattern}")
_FLAG = re.compile(r"(?:^|\s)--?([a-z][\w-]*)=?(.*?)(?=\s--?[a-z]|$)")
_INPUT_DIM = re.compile(r"@(\S+)((?: \d{1,15}\b)+)")
_PRECISIONS = ("fp16", "bf16", "int8", "fp8")


@dataclass(frozen=True)
class Command:
    """The settings that a migraphx-driver command asked for."""

    options: dict[str, str]
    model: str | None
    mode: str
    setting: str | None  # the mode in MIGraphX's words
    shapes: dict[str, list[int]]

    @property
    def target(self) -> str | None:
        """The target, by Passlens's name for it."""
        for name in ("ref", "cpu"):
            if name in self.options:
                return name
        if architecture := self.options.get("gpu-arch"):
            return f"hip:{architecture.partition(':')[0]}"
        return "hip" if self.options else None

    @property
    def warnings(self) -> list[str]:
        if self.mode == Mode.MAX and "exhaustive-tune" not in self.options:
            return [
                "--compile-mode max alone tunes only MIOpen and the BLAS libraries exhaustively. "
                f"Add {EXHAUSTIVE} for rocMLIR's full space."
            ]
        return []


def parse_command(line: str | None, variables: Mapping[str, str]) -> Command:
    if not line:
        return Command({}, None, "unknown", None, {})
    line = _OUTPUT.sub("", line)
    flags = _FLAG.findall(_MODEL_PATH.sub("", line))
    options = {name: value.strip() or "on" for name, value in flags}
    options["precision"] = next((name for name in _PRECISIONS if name in options), "native")
    options.pop(options["precision"], None)
    options |= {name: value for name, value in variables.items() if not name.startswith((TIME_PASSES, TRACE))}
    sized = _INPUT_DIM.findall(" ".join(value for name, value in flags if name == "input-dim"))
    shapes = {name: [int(size) for size in sizes.split()] for name, sizes in sized}
    model = MODEL.search(line)
    return Command(options, model[0] if model else None, *_mode(options), shapes)


def _mode(options: Mapping[str, str]) -> tuple[str, str]:
    """Returns the mode by the name that all compilers share, and the flags that chose it."""
    exhaustive = "exhaustive-tune" in options
    if level := options.get("compile-mode"):
        setting = f"--compile-mode {level}" + (f" {EXHAUSTIVE}" if exhaustive else "")
        with contextlib.suppress(OptionError), warnings.catch_warnings(action="ignore"):
            mode = Mode.parse(level)
            return (Mode.MAX if exhaustive and mode is Mode.BALANCED else mode).value, setting
        return "unknown", setting
    if options.get(SKIP_BENCHMARKING, "0") != "0":
        return Mode.EAGER.value, f"{SKIP_BENCHMARKING}=1"
    if exhaustive:
        return Mode.MAX.value, EXHAUSTIVE
    return Mode.BALANCED.value, "its default tuning"
