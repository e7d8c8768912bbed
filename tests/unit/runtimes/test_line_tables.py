"""The supervisor reads a code object's line table as Python does."""

import argparse
from pathlib import Path

from crashmatrix.runtimes.supervisor.python_frames import line_at


def test_each_instruction_gets_the_line_that_python_gives():
    module = compile(Path(argparse.__file__).read_bytes(), "argparse.py", "exec")
    for code in (module, argparse.HelpFormatter._format_usage.__code__):
        for start, _, line in code.co_lines():
            assert line_at(code.co_linetable, code.co_firstlineno, start // 2) == line


def test_an_instruction_outside_the_code_has_no_line():
    code = compile("a = 1", "a.py", "exec")
    assert line_at(code.co_linetable, 1, -1) is None
    assert line_at(code.co_linetable, 1, 1000) is None
