"""Stands in for migraphx-driver, and prints what the real one printed. Like it, it flushes only to a terminal.

REPLAY is a JSON object: `calls`, a file that gets each call; `perf` and `verify`, the logs; `flags`, more for the help;
and `until`, a text before which the log breaks off, with `then`, which is "hang" or the number of a signal.
"""

import json
import os
import sys
import time
from pathlib import Path

LOGS = Path(__file__).parents[1] / "logs/migraphx"  # this script runs in isolation, so it cannot import paths.py


def replay(script, command, arguments):
    if command == "--version":
        print("MIGraphX Version: 2.14.0.")
        return
    log = "verify" if command == "verify" else "perf"
    if "--help" in arguments:
        print((LOGS / f"{log}-help.txt").read_text(), *script.get("flags", ()))
        return
    variables = {name: value for name, value in os.environ.items() if name.startswith("MIGRAPHX_")}
    with Path(script["calls"]).open("a") as calls:
        print(json.dumps({"arguments": [command, *arguments], "variables": variables, "pid": os.getpid()}), file=calls)
    text = (LOGS / f"{script[log]}.log").read_text()
    if "until" in script and script["until"] in text:
        print(text.partition(script["until"])[0], end="")
        if script["then"] == "hang":
            time.sleep(600)
        os.kill(os.getpid(), script["then"])
    if "--output" in arguments:
        Path(arguments[arguments.index("--output") + 1]).touch()
    print(text, end="")
    sys.exit(134 if "terminate called" in text else 0)


if __name__ == "__main__":
    replay(json.loads(os.environ["REPLAY"]), sys.argv[1], sys.argv[2:])
