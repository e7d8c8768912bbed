"""The shell completes commands, options and their values."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("bis", "bisect"), ("run --no-b", "--no-backtrace"), ("run --build de", "debug")],
)
def test_bash_completes(typed, offered):
    script = (
        f'eval "$(crashmatrix completion bash)"; COMP_WORDS=(crashmatrix {typed}); '
        f'COMP_CWORD={len(typed.split())}; _crashmatrix_completion crashmatrix; echo "$COMPREPLY"'
    )
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    said = subprocess.check_output(["bash", "-c", script], env={"PATH": path}, text=True)
    assert said == f"{offered}\n"
