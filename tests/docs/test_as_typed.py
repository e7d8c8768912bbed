"""The README and the tutorial, typed as a new user would. It is slow, so `nox -s docs` runs it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.docs import blocks_of, steps_of

# Elsewhere a number may be a time, or the newest release of the day.
EXACT = re.compile(r"Reproduced|Introduced|segfault on|cells:")


def follow(page, folder, path):
    for block in blocks_of(ROOT / page):
        if name := re.search(r'title="(.+)"', block.info):
            (folder / name[1]).write_text(block.content)
        for command, shown in steps_of(block):
            if session := re.search(r"bin/nox -s \w+", command):
                assert session[0] in (ROOT / ".ci/run").read_text()
                continue
            env = os.environ | {"PATH": f"{path}:{os.environ['PATH']}"}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, **pipes)
            # 1 is a crash that was found.
            assert done.returncode in (0, 1), f"{command}\n{done.stdout}"
            assert "Traceback" not in done.stdout, f"{command}\n{done.stdout}"
            lines = iter(done.stdout.splitlines())
            for line in shown:
                pattern = re.escape(line)
                pattern = pattern if EXACT.search(line) else re.sub(r"\d+", r"\\d+", pattern)
                found = any(re.fullmatch(pattern, line.rstrip()) for line in lines)
                assert found, f"{command} did not print {line!r}:\n{done.stdout}"


@pytest.fixture(autouse=True)
def _needs_an_engine():
    if subprocess.run("docker version", shell=True, capture_output=True).returncode:
        pytest.fail("these pages triage a report, which needs Docker")


def test_the_readme(tmp_path):
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in filter(None, tracked.split("\0")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    # Its first example comes before the installation.
    follow("README.md", tmp_path, f"{tmp_path}/.venv/bin:{Path(sys.executable).parent}")
    assert (tmp_path / ".venv/bin/crashmatrix").exists()


def test_the_tutorial(tmp_path):
    follow("docs/tutorial.md", tmp_path, Path(sys.executable).parent)
