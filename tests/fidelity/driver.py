"""Runs one module of CPython's tests. What it prints is short enough for a cell to keep."""

import json
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

with tempfile.NamedTemporaryFile() as report:
    command = [sys.executable, "-m", "test", "--junit-xml", report.name, sys.argv[1]]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    tests = list(ElementTree.parse(report.name).iter("testcase"))

others, group, name = {}, sys.argv[1], "nothing"
for test in tests:
    # A test with a subtest that fails is given no name and no result.
    if test.get("name") is None:
        others.setdefault("failure", {}).setdefault(group, []).append(f"(the one after {name})")
        continue
    group, _, name = test.get("name").removeprefix("test.").rpartition(".")
    for kind in ("skipped", "failure", "error"):
        if (found := test.find(kind)) is not None:
            others.setdefault(kind, {}).setdefault(group, []).append(name)
            if kind != "skipped":
                print(name, found.get("message", "")[:300], file=sys.stderr)
print(json.dumps({"count": len(tests), "others": others}, separators=(",", ":")))
