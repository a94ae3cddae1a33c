"""Verifies the models that export_real_models.py has written, and checks that their attention is fused.

Usage: python scripts/verify_real_models.py FOLDER [--target cpu] [--mode eager --mode balanced] [--match bert]
"""

import argparse
import contextlib
import sys
from pathlib import Path

import passlens
from passlens.frontend.describe import describe
from passlens.frontend.model_file import open_model
from passlens.profile.record import Verdict
from passlens.verify.verification import verify_program

SIZES = {"batch_size": 1, "sequence_length": 128}


def verify(path, target, mode, precision):
    """Prints one row, and returns whether the model passed with all its attention fused."""
    info = describe(open_model(path))
    sizes = {dim: SIZES[dim] for value in info.inputs for dim in value.dims if isinstance(dim, str)}
    with contextlib.closing(passlens.compile(path, target, mode, precision, dim_params=sizes)) as program:
        verification, _ = verify_program(path, program, None, {})
    (run,) = program.profile.runs
    fused = sum(problem.uses for problem in run.problems if problem.family == "attention")
    written = info.operators.get("Softmax", 0) + info.operators.get("Attention", 0)
    error = "" if verification.error is None else f"{verification.error:.1e}"
    cells = [path.stem, mode, verification.status, error, f"{fused} of {written}", verification.message or ""]
    print(f"| {' | '.join(cells)} |", verification.divergence or "", flush=True)
    return verification.status is Verdict.PASSED and fused == written


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--mode", action="append", help="default: eager and balanced")
    parser.add_argument("--precision", default="native")
    parser.add_argument("--match", default="", help="only the files whose names have this text")
    arguments = parser.parse_args()
    paths = sorted(path for path in arguments.folder.glob("*.onnx") if arguments.match in path.name)
    if not paths:
        parser.error(f"{arguments.folder} has no such models. Run export_real_models.py first.")
    print("| Model | Mode | Verdict | Relative L2 error | Attention fused | |\n|---|---|---|---|---|---|")
    modes = arguments.mode or ["eager", "balanced"]
    verdicts = [verify(path, arguments.target, mode, arguments.precision) for path in paths for mode in modes]
    sys.exit(not all(verdicts))
