"""A case that says what its program must print."""

REPRO = '''
prints = """
in: [7.]

out:   [7.]
"""
expect = [{ outcome = "fail", printed = "out: [0.]" }]
'''
CASES = {
    "right": "print(' in:\\t[7.] '); print('other'); print('out: [7.]', end='')",
    "right-in-the-middle": "noise(); print('in: [7.]'); noise(); print('out: [7.]'); noise()",
    "the-bug": "noise(); print('in: [7.]'); noise(); print('out:  [0.]'); noise()",
    "other-value": "print('in: [7.]'); noise(); print('out: [1.]'); noise()",
    "other-order": "print('out: [7.]'); print('in: [7.]')",
    "on-stderr": "import sys; print('in: [7.]'); print('out: [7.]', file=sys.stderr)",
    "raises": "print('out: [0.]'); raise ValueError",
}


def test_the_whole_output_is_judged(project, where):
    text = REPRO.partition("expect")[0]
    for name, code in CASES.items():
        noise = "def noise(): print(*range(20_000), sep='\\n')"
        project.write(f"bug/{name}.py", f"{noise}\n{code}")
        text += f'[cases.{name}]\nrun = "{name}.py"\nexpect{REPRO.partition("expect")[2]}'
    project.write("bug/repro.toml", text)
    cells = {cell["case"]: cell for cell in project.cells("bug", "--python", "3.12", *where)}
    endings = {
        name: (cell["outcome"], cell["wrong_output"], cell["verdict"], cell["closest_line"])
        for name, cell in cells.items()
    }
    assert endings == {
        "right": ("pass", False, "fixed", ""),
        "right-in-the-middle": ("pass", False, "fixed", ""),
        "the-bug": ("fail", True, "expected", "out: [0.]"),
        "other-value": ("fail", True, "changed", "out: [1.]"),
        "other-order": ("fail", True, "changed", ""),
        "on-stderr": ("fail", True, "changed", ""),
        "raises": ("fail", False, "changed", ""),
    }
    assert cells["the-bug"]["message"] == "wrong output: expected 'out: [7.]'"
    assert cells["the-bug"]["signature"] == cells["other-value"]["signature"]
    assert "out:" not in cells["other-value"]["stdout"]
    assert "out: [1.]" in cells["other-value"]["printed_lines"]


PROGRAM = """
import sys
unused = [number * 2 for number in range(10)]
print("in: [7.]")
print("out: [%d.]" % (7 * (sys.version_info >= (3, 12))))
"""


def test_bisect_finds_the_release_that_prints_the_right_output(project):
    project.write("bug/repro.toml", REPRO)
    project.write("bug/repro.py", PROGRAM)
    answer = project.json(
        "bisect", "bug", "--python", "3.11.2", "--python", "3.12.1", "--min-rate=0.5"
    )
    (boundary,) = answer["boundaries"]
    assert (boundary["kind"], boundary["is_fix"], boundary["raised"]) == ("fixed", True, None)


def test_reduce_keeps_the_wrong_line(project):
    project.write("bug/repro.toml", REPRO.partition("expect")[0])
    project.write("bug/repro.py", PROGRAM)
    project.crashmatrix("reduce", "bug", "--python", "3.11.2", "--budget", "4", status=0)
    assert "unused" not in (project.path / "bug.reduced/repro.py").read_text()
    assert project.cell("bug.reduced", "--python", "3.11.2")["closest_line"] == "out: [0.]"

    project.write("bug/repro.py", "print('in: [7.]')")
    refusal = project.crashmatrix("reduce", "bug", "--python", "3.11.2", "-o", "again", status=2)
    assert "an empty program would fail in the same way" in refusal.stderr


def test_a_secret_in_a_wrong_line_is_hidden(project):
    project.write("bug/repro.toml", 'prints = "token: none"')
    project.write("bug/repro.py", "import os; print('token:', os.environ['API_TOKEN'])")
    arguments = ("run", "bug", "--python", "3.12", "--env", "API_TOKEN", "--json")
    done = project.crashmatrix(*arguments, env={"API_TOKEN": "x9Kq2mZ7pLw4Rt8v"})
    assert "token: <hidden>" in done.stdout
    assert "x9Kq2mZ7pLw4Rt8v" not in done.stdout


def test_a_wrong_line_cannot_be_expected_without_the_right_one(project):
    project.write("bug/repro.py", "")
    project.write("bug/repro.toml", 'expect = [{ outcome = "fail", printed = "0" }]')
    assert "as `prints`" in project.crashmatrix("run", "bug", status=2).stderr
