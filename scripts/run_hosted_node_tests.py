"""Runs, with host segments, each of ONNX's node tests that ONNX Runtime passes and Passlens does not compile whole.

Usage: python scripts/run_hosted_node_tests.py [--target cpu] [--match REGEX]
"""

import argparse
import collections
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support import node_tests

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--match", default="", help="only the tests whose names have this regular expression")
    arguments = parser.parse_args()
    counts = collections.Counter()
    for name in node_tests.all_tests():
        if (
            re.search(arguments.match, name)
            and node_tests.needs_the_host(name)
            and node_tests.onnx_runtime_passes(name)
        ):
            outcome, reason = node_tests.run(name, arguments.target, fallback=True)
            counts[outcome] += 1
            if outcome != "passed":
                print(f"{outcome}: {name}: {reason}", flush=True)
    print(f"{counts['passed']} of {counts.total()} passed on {arguments.target}")
    sys.exit(counts["passed"] < counts.total())
