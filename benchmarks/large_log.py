"""Measures the memory and time that opening a large log takes: one of MIGraphX, or a TORCH_TRACE of 1 GB."""

import argparse
import lzma
import re
import resource
import sys
import tempfile
import time
from pathlib import Path

from passlens.profile.analysis import kernels
from passlens_app.opening import open_runs

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support import migraphx_logs
from tests.support.paths import TORCH_TRACES

PROBLEMS, CONFIGS = 180, 100
TRACE_BYTES = 10**9
IR_DUMP = f"@1 = {'x' * 200}\n" * 8000


def write(path: Path) -> None:
    """Writes the log in pieces, so that the peak memory of this process comes from reading it."""
    start, passes_end, end = migraphx_logs.log(winners=()).partition("gpu::compile_ops")
    with path.open("w") as log:
        log.write(start)
        for number in range(PROBLEMS):
            log.write(IR_DUMP + migraphx_logs.benchmark_lines(768 + number, CONFIGS, skipped=1, winner=3, level=2))
        log.write(passes_end + end)


def write_trace(path: Path) -> None:
    """Repeats a real trace's compiles, each time later and with other kernels."""
    text = lzma.decompress(next((TORCH_TRACES / "cpu-2.13").glob("dedicated*")).read_bytes()).decode()
    with path.open("w") as log:
        for copy in range(TRACE_BYTES // len(text) + 1):
            later = re.sub(r'"ts": (\d+)', lambda found, by=copy * 10**9: f'"ts": {int(found[1]) + by}', text)
            log.write(later.replace("cpp_fused", f"cpp_fused_{copy}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true", help="open a TORCH_TRACE log")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder) / "large.log"
        (write_trace if arguments.torch else write)(large)
        began = time.perf_counter()
        (run,) = open_runs([large]).runs
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{large.stat().st_size / 1e6:.0f} MB, {kernels.candidate_count(run):,} candidates")
        print(f"Opened in {seconds:.1f} s, with a peak resident size of {peak:.0f} MiB")
