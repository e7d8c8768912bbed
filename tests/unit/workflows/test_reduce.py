"""What `reduce` decides without running anything."""

import pytest

from crashmatrix.workflows.reduce.same_failure import tries_for
from crashmatrix.workflows.reduce.script import split_header

BLOCK = b"# /// script\r\n# dependencies = []\r\n# ///\r\n"


@pytest.mark.parametrize(
    ("source", "header", "body"),
    [
        (b"x\n", b"", b"x\n"),
        (b"#!python\n" + BLOCK + b"x\n", b"#!python\n" + BLOCK, b"x\n"),
        (b"'doc'\n" + BLOCK + b"x\n", BLOCK.rstrip() + b"\n", b"'doc'\nx\n"),
    ],
)
def test_a_scripts_block_is_set_apart(source, header, body):
    assert split_header(source) == (header, body)


def test_tries_follow_the_rate():
    assert [tries_for(rate) for rate in (1, 0.99, 0.5, 0.1, 0.001)] == [1, 2, 5, 29, 100]
