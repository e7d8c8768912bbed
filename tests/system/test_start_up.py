"""Imports are most of a small run's time, so a plain script must not pay for other features."""

import os
import re
import subprocess
import sys

ONLY_FOR_OTHER_WORK = re.compile(
    r"(asyncio|docker|elftools|email|filelock|http|jinja2|rattler|requests|ssl|xml|zipfile)\b"
    r"|importlib\.metadata|packaging\.(markers|requirements)|rich\.console"
    r"|crashmatrix\.(investigate|reading|engine\.execute\.suite|runtimes\.container\.runtime)\b"
    r"|crashmatrix\.environments\.(packages|projects|stress|suites\.setup|providers\.apt)\b"
    r"|crashmatrix\.store\.channels\.(debian|http|package_index|uv)\b"
)
RUN_AND_LIST_MODULES = """
import sys
from crashmatrix.cli import cli
assert cli.main(sys.argv[1:], standalone_mode=False) == 0
print(*sys.modules)
"""


def test_a_plain_run_imports_nothing_that_only_other_work_needs(tmp_path):
    (tmp_path / "script.py").write_text("pass")
    run = ("run", "script.py", "--python", sys.executable, "--offline", "--no-backtrace")
    # The first run fills the cache, which may take more.
    for _ in range(2):
        output = subprocess.check_output(
            [sys.executable, "-c", RUN_AND_LIST_MODULES, *run],
            cwd=tmp_path,
            env=os.environ | {"CRASHMATRIX_CACHE_DIR": str(tmp_path / "cache")},
            text=True,
        )
    modules = output.splitlines()[-1].split()
    assert "crashmatrix.engine.sampler" in modules
    assert list(filter(ONLY_FOR_OTHER_WORK.match, modules)) == []
