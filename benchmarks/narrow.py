"""Compares quantised models with their float originals in fp16, in balanced mode, and verifies every result.

    python benchmarks/narrow.py [bert:32:int8 llama-7b-decode:1:int4 ...]

A case is MODEL:BATCH:FORM, with the forms of `passlens quantize`. Files are made in --folder unless they are there.
That needs PyTorch, and for some models transformers or torchvision. The calibration data is random, like the weights.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from profiled import compile_and_latency, export, print_table, profiled

from passlens.frontend.describe import describe
from passlens.frontend.model_file import open_model
from passlens.profile import file
from passlens.profile.record import Profile, Run
from passlens.quantising.options import FORMS, Form

CASES = ["bert:32:int8", "bert:32:fp8", "resnet50:32:int8"]
SAMPLES = 4


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    form: str

    @classmethod
    def parse(cls, text: str) -> Case:
        model, batch, form = text.split(":")
        if form not in FORMS:
            raise argparse.ArgumentTypeError(f"'{form}' is not a form. Use one of {', '.join(FORMS)}.")
        return cls(model, int(batch), form)

    @property
    def exported(self) -> str:
        """The model to export. A free batch size allows calibration on a small batch, but a KV cache fixes the size."""
        return f"{self.model}:{self.batch}" if "decode" in self.model else self.model

    @property
    def sizes(self) -> dict[str, int]:
        return {"batch": self.batch} if self.exported == self.model else {}


def calibration_data(model: Path) -> Path:
    """Writes samples of normal floats, tokens that every vocabulary has, and masks of ones."""
    random, arrays = np.random.default_rng(0), {}
    for port in describe(open_model(model)).inputs:
        shape = [dim if isinstance(dim, int) else SAMPLES for dim in port.dims or ()]
        if port.dtype.startswith("float"):
            arrays[port.name] = random.standard_normal(shape, np.float32)
        else:
            arrays[port.name] = np.ones(shape, np.int64) if "mask" in port.name else random.integers(0, 1000, shape)
    np.savez(path := model.with_suffix(".npz"), **arrays)
    return path


def quantise_all(cases: list[Case], originals: dict[str, Path]) -> dict[Case, Path]:
    paths = {case: originals[case.exported].with_suffix(f".{case.form}.onnx") for case in cases}
    missing = {path: (originals[case.exported], case.form) for case, path in paths.items() if not path.exists()}
    data = {model: calibration_data(model) for model, form in missing.values() if form != Form.INT4}
    running = []
    for path, (model, form) in missing.items():
        words = ["quantize", model, "--form", form, "-o", path]
        words += [] if form == Form.INT4 else ["--calibration", data[model]]
        running.append(subprocess.Popen([sys.executable, "-m", "passlens_app", *words], stdout=subprocess.DEVNULL))
    statuses = [process.wait() for process in running]
    if any(statuses):
        raise SystemExit("A model could not be quantised.")
    return paths


def main(cases: list[Case], target: str, folder: Path) -> None:
    names = list(dict.fromkeys(case.exported for case in cases))
    originals = dict(zip(names, export(names, folder), strict=True))
    record, rows = Profile(), []
    floats: dict[tuple[str, int], Run] = {}
    for case, path in quantise_all(cases, originals).items():
        settings = {"target": target, "precision": "fp16", "dim_params": case.sizes}
        if (key := (case.model, case.batch)) not in floats:
            floats[key] = profiled(originals[case.exported], record, False, **settings)
        original, quantised = floats[key], profiled(path, record, False, **settings)
        assert original.latency_us and quantised.latency_us
        ratio = f"{quantised.latency_us / original.latency_us:.2f}"
        figures = map(compile_and_latency, (original, quantised))
        rows.append([f"{case.model}, batch {case.batch}", case.form, *figures, ratio])
        print(*rows[-1], quantised.verification.message or "", sep="; ", file=sys.stderr, flush=True)
        file.save(record, folder / "narrow.passlens")
    print(f"{record.runs[0].hardware.device}\n")
    print_table(["Compile time, latency", "Form", "fp16", "Quantised", "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=Case.parse, default=list(map(Case.parse, CASES)))
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for the models and the profile")
    chosen = parser.parse_args()
    main(chosen.cases, chosen.target, chosen.folder)
