"""Verifies published models, and writes their table into docs/figures.md.

    python scripts/verify_published_models.py FOLDER --exporter PYTHON --write

A model that FOLDER lacks is made by export_published_models.py, with a Python that has the packages which it names.
Each result is kept in FOLDER as it comes, and with --resume those are not made again.
"""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import onnx

import passlens
from passlens.frontend.model_file import open_model
from passlens.inputs.npz import read_inputs
from passlens.profile.record import Engine, Verdict
from passlens.runtime.segments import HostSegment, SegmentedProgram
from passlens.segments.operators import is_heavy
from passlens.verify.verification import verify_program

SCRIPTS = Path(__file__).resolve().parent
PAGE = SCRIPTS.parent / "docs" / "figures.md"
MODES = ("eager", "balanced")


@dataclass(frozen=True)
class Row:
    file: str
    model: str
    work: str
    sizes: dict[str, int] = field(default_factory=dict)


def decoder(new, past):
    return {"batch_size": 1, "sequence_length": new, "past_sequence_length": past}


def whisper(new, past):
    lengths = {"decoder_sequence_length": new, "past_decoder_sequence_length": past, "encoder_sequence_length": 1500}
    return {"batch_size": 1, **lengths}


SENTENCES = {"batch_size": 2, "sequence_length": 32}
ROWS = [
    Row("minilm-optimised", "all-MiniLM-L6-v2, by ONNX Runtime's optimiser", "2 x 32 tokens", SENTENCES),
    Row("minilm-4bit", "all-MiniLM-L6-v2, by ONNX Runtime's 4-bit quantiser", "2 x 32 tokens", SENTENCES),
    Row("smollm", "SmolLM2-135M-Instruct, float32", "a prompt of 16", decoder(16, 0)),
    Row("smollm", "SmolLM2-135M-Instruct, float32", "a step on 31", decoder(1, 31)),
    Row("smollm-4bit", "SmolLM2-135M-Instruct, 4-bit", "a prompt of 16", decoder(16, 0)),
    Row("smollm-4bit", "SmolLM2-135M-Instruct, 4-bit", "a step on 31", decoder(1, 31)),
    Row("whisper-decoder", "Whisper-tiny's merged decoder", "4 tokens, no cache", whisper(4, 0)),
    Row("whisper-decoder", "Whisper-tiny's merged decoder", "a step on 4", whisper(1, 4)),
    Row("detr", "DETR-ResNet-50 with its threshold", "a photograph, 320 x 320"),
    Row("ssdlite", "torchvision's SSDlite, random weights", "a photograph, 320 x 320"),
    Row("piper", "Piper, en_US-ljspeech-medium", "two words"),
    Row("kokoro", "Kokoro-82M", "one word"),
]


def heavy_on_the_host(program):
    """Yields the names of the matmuls, convolutions and attentions that are not compiled."""
    for segment in program.segments if isinstance(program, SegmentedProgram) else ():
        if isinstance(segment, HostSegment):
            model = open_model(onnx.ModelProto.FromString(segment.model))
            yield from (node.name for node in model.proto.graph.node if is_heavy(node, model))
        else:
            for specialisation in segment.specialisations.values():
                yield from heavy_on_the_host(specialisation)


def verify(row, folder, options):
    path, arrays = folder / f"{row.file}.onnx", folder / f"{row.file}.npz"
    given = read_inputs(arrays) if arrays.exists() else {}
    with passlens.compile(path, dim_params=row.sizes, inputs=given, **options) as program:
        verification, _ = verify_program(path, program, None, given)
        (run,), left_out = program.profile.runs, list(heavy_on_the_host(program))
    hosted = [segment for segment in run.segments if segment.engine is Engine.ONNX_RUNTIME]
    return {
        "sound": verification.status in (Verdict.PASSED, Verdict.INCONCLUSIVE) and not left_out,
        "verdict": f"{left_out[0]} is on the host" if left_out else verification.status,
        "message": verification.message,
        "error": verification.error,
        "segments": f"{max(len(run.segments) - len(hosted), 1)} + {len(hosted)}",
        "host_nodes": sum(len(segment.nodes) for segment in hosted),
        "attention": sum(problem.uses for problem in run.problems if problem.family == "attention"),
    }


def cell(result):
    error = "" if result["error"] is None else f"{result['error']:.1e}"
    return error if result["verdict"] == Verdict.PASSED else ", ".join(filter(None, [error, result["verdict"]]))


def write_page(results):
    head = ["Model", "Inputs", "Segments, compiled + host", "Nodes on the host", "Attention kernels", *MODES]
    lines = [f"| {' | '.join(head)} |", "|---" * len(head) + "|"]
    for row, by_mode in results:
        facts = (f"{by_mode[0][name]}" for name in ("segments", "host_nodes", "attention"))
        lines.append(f"| {' | '.join([row.model, row.work, *facts, *map(cell, by_mode)])} |")
    text = PAGE.read_text()
    start, end = re.search(r"<!-- published -->(.*?)<!-- end -->", text, re.DOTALL).span(1)
    PAGE.write_text("\n".join([text[:start], "", *lines, "", text[end:]]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--mode", action="append", help="default: eager and balanced")
    parser.add_argument("--match", default="", help="only the files whose names have this regular expression")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--write", action="store_true", help="update docs/figures.md")
    arguments = parser.parse_args()
    if arguments.write and (arguments.mode or arguments.match or arguments.target != "cpu"):
        parser.error("--write needs all models in both modes on cpu.")
    folder, results = arguments.folder, []
    for row in (row for row in ROWS if re.search(arguments.match, row.file)):
        if not (folder / f"{row.file}.onnx").exists():
            subprocess.run([arguments.exporter, SCRIPTS / "export_published_models.py", folder, row.file], check=True)
        results.append((row, by_mode := []))
        for mode in arguments.mode or MODES:
            kept = folder / f"{row.file}, {row.work}, {mode} on {arguments.target}.json"
            if not (arguments.resume and kept.exists()):
                kept.write_text(json.dumps(verify(row, folder, {"target": arguments.target, "mode": mode})))
            by_mode.append(json.loads(kept.read_text()))
            print(f"{kept.stem}: {by_mode[-1]}", flush=True)
    if arguments.write:
        write_page(results)
    return not all(result["sound"] for _, by_mode in results for result in by_mode)


if __name__ == "__main__":
    sys.exit(main())
