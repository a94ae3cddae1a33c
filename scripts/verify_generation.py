"""Checks that SmolLM2-135M generates, from a saved program, with ONNX Runtime's logits for every token.

    python scripts/verify_generation.py FOLDER --exporter PYTHON [--target cuda] [--new-tokens 64]

It checks the float32 and the 4-bit model. One that FOLDER lacks is made by export_published_models.py, with a Python
that has the packages which it names. The text is the program's own greedy answer to a fixed question.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import passlens
from passlens.frontend.model_file import open_model
from passlens.inputs.text import make_text
from passlens.profile.record import Verdict
from passlens.verify.verification import verify_text

SCRIPTS = Path(__file__).resolve().parent
MODELS = "smollm", "smollm-4bit"
CAPACITY = 256
# "Why is the sky blue?", in SmolLM2's chat template.
QUESTION = [[1, 4093, 198, 4898, 314, 260, 6376, 4461, 47, 2, 198, 1, 520, 9531, 198]]


def greedy_text(program, new_tokens):
    """Returns the question and the tokens that follow it."""
    pieces = [np.array(QUESTION)]
    with program.sequence() as sequence:
        for _ in range(new_tokens):
            pieces.append(sequence.run({"input_ids": pieces[-1]})["logits"][:, -1:].argmax(-1))
    return np.concatenate(pieces, axis=1)


def verify(path, new_tokens, **options):
    """Returns the verdict on the saved program's logits, and its text."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "decoder.plx")
        with passlens.compile(path, kv_cache=CAPACITY, **options) as compiled:
            compiled.save(saved)
        with passlens.load(saved) as program:
            model, tokens = open_model(path), greedy_text(program, new_tokens)
            text = make_text(model, program.decoder, program.inputs, {}, len(QUESTION[0]), new_tokens)
            text.arrays["input_ids"][:, : tokens.shape[1]] = tokens
            return verify_text(model, program, text, None, new_tokens), tokens[0].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="NAME", help="the files' names, without .onnx")
    parser.add_argument("--exporter", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--mode", default="eager")
    parser.add_argument("--new-tokens", type=int, default=64)
    given, followed = parser.parse_args(), []
    for name in given.models:
        if not (path := given.folder / f"{name}.onnx").exists():
            subprocess.run([given.exporter, SCRIPTS / "export_published_models.py", given.folder, name], check=True)
        result, tokens = verify(path, given.new_tokens, target=given.target, mode=given.mode)
        followed.append(result.status is Verdict.PASSED and result.steps == given.new_tokens)
        print(f"{name}: {result.status} after {result.steps} steps; the largest error is {result.error}.")
        print(f"  {result.message or 'No fallback reference was needed.'}\n  Tokens: {tokens}", flush=True)
    return not all(followed)


if __name__ == "__main__":
    sys.exit(main())
