"""The program that Nsight Compute profiles: it loads a saved program, and runs it on saved inputs."""

from __future__ import annotations

import pickle
import signal
import sys
import time
from pathlib import Path

from passlens.errors import Error
from passlens.runtime.saved.reader import load

PROGRAM, INPUTS = "program.plx", "inputs.pickle"
INFERENCES = 2  # the last is counted, and finds the caches as the one before it left them


def run(folder: Path) -> None:
    prompt, inputs = pickle.loads((folder / INPUTS).read_bytes())
    with load(folder / PROGRAM) as program:
        runner = program.sequence() if prompt else program
        if prompt:
            runner.run(prompt)
        for _ in range(INFERENCES):
            runner.run(inputs)


if __name__ == "__main__":
    # SIGALRM ends the process at the deadline, even inside a call to the driver.
    signal.setitimer(signal.ITIMER_REAL, max(float(sys.argv[2]) - time.monotonic(), 1e-3))
    try:
        run(Path(sys.argv[1]))
    except Error as error:
        sys.exit(str(error))
