"""The default matrix, again and again on a loaded machine, must give the same verdicts."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict

BUSY_LOOP = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--load", type=int, default=os.cpu_count(), help="busy loops to add")
    arguments, options = parser.parse_known_args()
    load = [subprocess.Popen([sys.executable, "-c", BUSY_LOOP]) for _ in range(arguments.load)]
    seen: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    try:
        for number in range(1, arguments.runs + 1):
            started = time.monotonic()
            with tempfile.TemporaryDirectory() as results:
                command = ["-m", "crashmatrix", "run", "--json", "--results", results, *options]
                run = subprocess.run([sys.executable, *command], capture_output=True)
            for cell in json.loads(run.stdout)["cells"]:
                seen[cell["id"]][cell["outcome"], cell["verdict"]] += 1
            took = f"{time.monotonic() - started:.0f} s at load {os.getloadavg()[0]:.1f}"
            print(f"run {number}: status {run.returncode}, {took}", flush=True)
    finally:
        for process in load:
            process.kill()
    unsteady = {cell: n for cell, n in seen.items() if list(n.values()) != [arguments.runs]}
    for cell, counts in unsteady.items():
        print(cell, dict(counts))
    print(f"{len(seen)} cells, {len(unsteady)} of them unsteady")
    return int(bool(unsteady) or not seen)


if __name__ == "__main__":
    sys.exit(main())
