"""Wrong usage is refused before anything runs."""

import pytest


def repro_with(project, config):
    project.write("bug/repro.py", "")
    project.write("bug/hook.c", "")
    return project.write("bug/repro.toml", config).parent


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (
            "python = 3.10",
            'sets.default[0].python: 3.10 is a number, not text; put it in quotes: "3.10"',
        ),
        ('python = ["3.9", 3.10]', "sets.default[0].python[1]: 3.10 is a number"),
        ('python = "3.x"', "python: '3.x' names no Python; write a release"),
        ('python = "2.7"', "too old"),
        ('pyhton = "3.11"', "pyhton: unknown key; did you mean 'python'?"),
        ('arch = "sparc"', "choose from x86_64, aarch64"),
        ('provider = "conda"', "did you mean 'conda-forge'?"),
    ],
)
def test_a_wrong_matrix_exits_2_before_anything_runs(project, entry, said):
    project.write("repros/a.py", "")
    project.write("matrix.toml", f"[[sets.default]]\n{entry}\n")
    done = project.crashmatrix("run", status=2)
    assert done.stderr.startswith("crashmatrix: matrix.toml: ")
    assert said in done.stderr
    assert not (project.path / "results").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("a.py --python 3.11.99", "the nearest releases are 3.11."),
        ("a.py --python 3.99", "the nearest releases are 3."),
        ("a.py --python ./nowhere", "is not an interpreter"),
        ("a.py --env NAME", "NAME=VALUE"),
        ("a.py --shard 0/2", "such as 1/4"),
        ("a.py --case other", "no case is named 'other'"),
        ("a.py --set nightly", "no set is named 'nightly'"),
        ("b.py", "No such file"),
        ("", "no repros/ folder"),
    ],
)
def test_wrong_usage_exits_2(project, arguments, said):
    project.write("a.py", "")
    assert said in project.crashmatrix("run", *arguments.split(), status=2).stderr


def test_too_many_cells_are_refused(project):
    versions = [f"1.{number}" for number in range(100)]
    repro_with(project, f"[versions]\na = {versions}\nb = {versions}\nc = {versions}\n")
    done = project.crashmatrix("run", "bug", "--python", "3.11.1", status=2)
    assert "1,000,000 cells, and the limit for a run is 100,000" in done.stderr
