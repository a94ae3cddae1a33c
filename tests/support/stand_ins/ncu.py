"""A stand-in for ncu. It runs the program, and gives each launch that the CUDA stand-in logged the same counters."""

import json
import os
import subprocess
import sys
from pathlib import Path

words, launch_log = sys.argv[1:], Path(os.environ["STAND_IN_LOG"])
log = Path(words[words.index("--log-file") + 1])
if refusal := os.environ.get("STAND_IN_REFUSAL"):
    log.write_text(f"==PROF== Connected to process 1\n==ERROR== {refusal}\n")
    sys.exit(1)
launch_log.write_text("")
subprocess.run(words[words.index("--log-file") + 2 :], check=True)
calls = [json.loads(line) for line in launch_log.read_text().splitlines()]
launched = [call["name"] for call in calls if call["call"] == "launch"]
rows = [f'"{n}","{name}","2000","1,048,576"' for n, name in enumerate(launched)]
header = ['"ID","Kernel Name","gpu__time_duration.sum","dram__bytes.sum"', '"","","ns","byte"']
log.write_text("\n".join([*header, *rows[int(words[words.index("--launch-skip") + 1]) :]]))
