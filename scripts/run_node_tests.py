"""Runs ONNX's node tests on a target, and writes the tables of docs/reference/operators.md.

    python scripts/run_node_tests.py --target cpu --write
    python scripts/run_node_tests.py --target cuda --results cuda.jsonl     # on the machine with the GPU
    python scripts/run_node_tests.py --results cuda.jsonl --write           # here: nothing is left to run

Each result is appended to the results file as it comes, and tests that the file has are not run again.
"""

import argparse
import collections
import json
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import onnx  # noqa: E402

from passlens.frontend.describe import operator_name  # noqa: E402
from passlens.frontend.operators import UNSUPPORTED_REASONS, supported_operators  # noqa: E402
from passlens.runtime.targets import find_target  # noqa: E402
from passlens.system.processes import usable_cores  # noqa: E402
from tests.support import node_tests  # noqa: E402

PAGE = ROOT / "docs" / "reference" / "operators.md"
OUTCOMES = ("passed", "refused", "rounding", "differs", "error")


def run_one(name, target):
    outcome, reason = node_tests.run(name, target, jobs=1, threads=1)
    found = find_target(target)
    return {"test": name, "outcome": outcome, "reason": reason, "target": found.name, "device": found.hardware.device}


def run_all(names, target, jobs, path):
    """Runs the tests in workers. These fork from this process, which has made the tests and has opened no device."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool, path.open("a") as log:
        for done, future in enumerate(as_completed([pool.submit(run_one, name, target) for name in names]), 1):
            print(json.dumps(future.result()), file=log, flush=True)
            if done % 200 == 0:
                print(f"{done} of {len(names)}", file=sys.stderr, flush=True)


def read(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {result["test"]: result for result in map(json.loads, lines)}


def subject(name):
    """Returns the operator that a test is about. For an expanded test, that is the operator which it expands."""
    tests = node_tests.plain_tests()
    nodes = tests.get(re.sub(r"_expanded.*", "", name), tests[name]).model.graph.node
    return operator_name(nodes[-1])


def operator_table(results):
    by_operator = collections.defaultdict(list)
    for name, result in results.items():
        by_operator[subject(name)].append(result)
    supported = supported_operators()
    rows = ["| Operator | Built from | Tests passed | Refused because |", "|---|---|---|---|"]
    for operator, source in sorted(supported.items()):
        tests = by_operator[operator]
        passed = sum(test["outcome"] == "passed" for test in tests)
        reasons = {
            re.sub(r".*(is unsupported: |^\S+ (?=uses))", "", test["reason"]).split(". ")[0]
            for test in tests
            if test["outcome"] == "refused"
        }
        rows.append(f"| {operator} | {source} | {passed} of {len(tests)} | {'; '.join(sorted(reasons))} |")
    missing = collections.defaultdict(list)
    for schema in onnx.defs.get_all_schemas():
        if not schema.domain and schema.name not in supported:
            missing[UNSUPPORTED_REASONS.get(schema.name, "it is not implemented")].append(schema.name)
    others = [f"| {', '.join(sorted(names))} | {reason} |" for reason, names in sorted(missing.items())]
    return [
        f"Passlens compiles {len(supported)} standard operators. Tests: onnx {onnx.__version__}, on `cpu`.",
        *("", *rows, "", "These are refused, as are the other operators of other domains:", ""),
        *("| Operators | Why |", "|---|---|", *others),
    ]


def write_page(results):
    """Replaces this target's row of results and, for `cpu`, the table of operators."""
    first = next(iter(results.values()))
    counts = collections.Counter(result["outcome"] for result in results.values())
    others = ", ".join(
        f"`{name}` ({x['outcome']})" for name, x in sorted(results.items()) if x["outcome"] in OUTCOMES[2:]
    )
    key = f"| `{first['target']}` |"
    row = f"{key} {first['device']} | {counts['passed']:,} | {counts['refused']:,} | {others or 'none'} |"
    text = PAGE.read_text()
    rows = [line for line in _section(text, "results").group(1).splitlines() if line]
    text = _replaced(text, "results", [*rows[:2], *sorted([row, *(x for x in rows[2:] if not x.startswith(key))])])
    PAGE.write_text(_replaced(text, "operators", operator_table(results)) if first["target"] == "cpu" else text)


def _section(text, name):
    return re.search(rf"<!-- {name} -->(.*?)<!-- end -->", text, re.DOTALL)


def _replaced(text, name, lines):
    start, end = _section(text, name).span(1)
    return "\n".join([text[:start], "", *lines, "", text[end:]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", help="default: that of the results file, or cpu")
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="tests at a time")
    parser.add_argument("--results", type=Path, help="a file of JSON lines to resume from and to append to")
    parser.add_argument("--match", default="", help="only the tests whose names have this regular expression")
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="only every N-th test, from the I-th")
    parser.add_argument("--retry", action="store_true", help="run again what has not passed")
    parser.add_argument("--write", action="store_true", help="update docs/reference/operators.md")
    arguments = parser.parse_args()
    path = arguments.results or Path(tempfile.mkdtemp()) / "results.jsonl"
    earlier = read(path)
    recorded = next((result["target"] for result in earlier.values()), None)
    target = arguments.target or recorded or "cpu"
    if recorded and not recorded.startswith(target):
        parser.error(f"{path} holds results of {recorded}. Name another file.")
    shard, shards = map(int, arguments.shard.split("/"))
    names = [name for name in node_tests.plain_tests() if re.search(arguments.match, name)][shard - 1 :: shards]
    settled = {name for name, result in earlier.items() if result["outcome"] == "passed" or not arguments.retry}
    run_all([name for name in names if name not in settled], target, arguments.jobs, path)

    results = {name: result for name, result in read(path).items() if name in names}
    faults = [result for result in results.values() if result["outcome"] in OUTCOMES[2:]]
    for result in faults:
        print(f"{result['outcome']}: {result['test']}: {result['reason']}")
    counts = collections.Counter(result["outcome"] for result in results.values())
    print(f"{len(results)} tests on {target}:", ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    if arguments.write:
        if len(results) < len(node_tests.plain_tests()):
            parser.error("--write needs the results of all tests.")
        write_page(results)
    return any(result["outcome"] != "rounding" for result in faults)


if __name__ == "__main__":
    sys.exit(main())
