"""Text as a terminal gets it."""

import io

from crashmatrix.reports import markup
from crashmatrix.reports.prose import terminal_lines
from crashmatrix.reports.screen import print_lines, wrapped_lines

NOTE = "    - it fails on each of the releases 3.12.0 to 3.12.4"
COMMAND = "    crashmatrix run crash.py --python 3.12.0 --build debug"


def test_prose_wraps_below_its_bullet_and_commands_and_ranges_stay_whole():
    assert [text for text, _ in wrapped_lines([(NOTE, ""), ("", ""), (COMMAND, "cyan")], 48)] == [
        "    - it fails on each of the releases",
        "      3.12.0 to 3.12.4",
        "",
        COMMAND,
    ]


def test_a_pipe_gets_whole_lines():
    print_lines(pipe := io.StringIO(), [(NOTE * 4, "")])
    assert pipe.getvalue() == NOTE * 4 + "\n"


def test_markdown_is_laid_out_without_its_marks():
    table = markup.table(["environment", "wheel"], [["3.12", markup.code("a|b.whl")]])
    blocks = ["**It broke.**", "### Why", "- `a_b`\n  - more", markup.fenced("ls\npwd"), table]
    assert [text for text, _ in terminal_lines(markup.document(blocks))] == [
        "It broke.",
        "",
        "Why",
        "  - a_b",
        "    - more",
        "      ls",
        "      pwd",
        "  environment  wheel",
        "  3.12         a|b.whl",
    ]
