"""Triage each report here with no options, and score the answers against what was measured."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path

from packaging.version import Version

HERE = Path(__file__).parent
RIGHT, REFUSED, WRONG = "right", "refused", "wrong"


def version(text):
    return Version(text.removesuffix("t"))


def score(answer, truth):
    """The verdict, and the reason for any but a right one. Saying too little is refusing."""
    headline = answer["markdown"].partition("\n")[0]
    if answer["status"] != truth["status"]:
        return REFUSED if answer["status"] == "no-answer" else WRONG, answer["status"]
    if unsaid := [text for text in truth.get("says", ()) if text not in headline]:
        return REFUSED, f"does not say {unsaid}"
    if truth["status"] != "reproduced":
        return RIGHT, ""
    (finding,) = answer["findings"]
    crash = next(cell for cell in answer["cells"] if cell["id"] == finding["cell"])
    if crash["outcome"] not in truth["outcomes"]:
        return WRONG, f"the outcome is {crash['outcome']}"
    if truth["axis"] not in finding["axes"]:
        return WRONG if finding["axes"] else REFUSED, f"blames {finding['axes']}"
    return score_ranges(answer, truth)


def score_ranges(answer, truth):
    (finding,) = answer["findings"]
    spans = [span for span in finding["spans"] if span["axis"] == truth["axis"]]
    # Such an answer says itself that the releases which passed may have the bug.
    bad = [] if finding["comes_and_goes"] else truth["bad"]
    for evidence, refuting in (("the bug", truth["good"]), ("clean", bad)):
        for span in (span for span in spans if span["evidence"] == evidence):
            first, last = version(span["first"]), version(span["last"])
            if within := [release for release in refuting if first <= version(release) <= last]:
                return WRONG, f"{within} are not {evidence}"
    boundaries = [end for end in answer["boundaries"] if end["axis"] == truth["axis"]]
    for key, side in (("fixed_in", "from_evidence"), ("introduced_in", "to_evidence")):
        found = {version(end["after"]) for end in boundaries if end[side] == "the bug"}
        if missed := [release for release in truth.get(key, ()) if version(release) not in found]:
            return REFUSED, f"{key} {missed} was not found"
    return RIGHT, ""


def triage(report):
    """Its answer, if there is one, and the seconds to its first finding and to its end."""
    command = (sys.executable, "-m", "crashmatrix", "triage", report.name, "--json")
    started, first, said = time.monotonic(), None, ""
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            command, cwd=HERE, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
        ) as process,
    ):
        for line in process.stderr:
            said = line.decode(errors="replace").strip()
            if first is None and said.startswith("so far:"):
                first = time.monotonic() - started
        process.wait()
        output.seek(0)
        answer = json.loads(output.read() or "null")
    return answer, said, first or 0, time.monotonic() - started


def main(names):
    names = names or sorted(truth.stem for truth in HERE.glob("*.toml"))
    reports = [path for name in names for path in HERE.glob(f"{name}.*") if path.suffix != ".toml"]
    if len(reports) != len(names):
        sys.exit(f"choose among the reports in {HERE.name}/")
    verdicts, times = Counter(), []
    for report in reports:
        truth = tomllib.loads(report.with_suffix(".toml").read_text(encoding="utf-8"))
        answer, said, first, seconds = triage(report)
        verdict, reason = score(answer, truth) if answer else (REFUSED, "no comment")
        verdicts[verdict] += 1
        times.append(seconds)
        print(f"{verdict:8}{report.stem:32}first {first:3.0f} s, all {seconds:3.0f} s  {reason}")
        print(f"        {answer['markdown'].partition(chr(10))[0] if answer else said}", flush=True)
    counts = ", ".join(f"{verdicts[word]} {word}" for word in (RIGHT, REFUSED, WRONG))
    print(f"{counts}; median {statistics.median(times):.0f} s")
    return bool(verdicts[WRONG])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
