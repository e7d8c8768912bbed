"""`init` and `new`, as a new user meets them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

from crashmatrix.config import scaffold

from support import ROOT
from support.trees import commit, edit, kiln


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_from_the_wheel_in_an_empty_folder_to_a_diff(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    mirror = {"UV_INDEX_URL": os.environ.get("PIP_INDEX_URL", "")}
    for arguments in (
        ("build", "--wheel", "--out-dir", folder, ROOT),
        ("venv", "--python", sys.executable, folder / "venv"),
        ("pip", "install", "--python", folder / "venv/bin/python", "*.whl"),
    ):
        arguments = [
            next(folder.glob(argument)) if argument == "*.whl" else argument
            for argument in arguments
        ]
        subprocess.run([find_uv_bin(), *arguments], env=mirror | os.environ, check=True)
    project.command = (folder / "venv/bin/crashmatrix",)

    assert "TO DO: set CRASHMATRIX_SOURCE" in project.crashmatrix("init", status=0).stdout
    project.crashmatrix("run", "--name", "before", status=0)
    script = project.path / "repros/example/repro.py"
    hint = script.read_text().partition("To see a crash: ")[2].partition('"""')[0]
    script.write_text(script.read_text().replace('    """Put', f'    {hint}\n    """Put'))
    project.crashmatrix("run", "--name", "after", status=1)

    changes = project.json("diff", "results/before.jsonl", "results/after.jsonl", status=1)[
        "changes"
    ]
    assert {(change["kind"], change["new"]["outcome"]) for change in changes} == {
        ("newly broken", "segfault")
    }
    assert {change["id"].split("@")[0] for change in changes} == {"example/trigger"}
    assert len(changes) == 3


def test_init_overwrites_nothing_and_says_what_to_add(project):
    project.write("noxfile.py", "import nox\n")
    project.write("matrix.toml", "# mine\n")
    project.write("repros/example/mine.py", "")
    (project.path / "results").mkdir()
    (project.path / "results/.gitignore").symlink_to("nowhere")
    before = snapshot(project.path)

    said = project.crashmatrix("init", "--source", "./vendor/my copy", status=0).stdout
    after = snapshot(project.path)
    assert before.items() <= after.items()
    assert after.keys() - before.keys() == {
        project.path / scaffold.WORKFLOW,
        project.path / scaffold.PULL_REQUEST,
    }
    assert "def matrix(session)" in said
    assert "[[sets.prerelease]]" in said
    workflow = yaml.safe_load(after[project.path / scaffold.WORKFLOW])
    assert workflow["env"]["CRASHMATRIX_SOURCE"] == "./vendor/my copy"

    assert "wrote" not in project.crashmatrix("init", status=0).stdout
    assert snapshot(project.path) == after


def test_init_follows_its_project_and_its_job_gates_a_pull_request(project, tmp_path_factory):
    kiln(project).write(
        "tests/test_it.py", "import kiln\ndef test_it(): assert kiln.answer() == 42"
    )
    edit(project.path / "pyproject.toml", ">=3.12", ">=3.12,<3.13")
    said = project.crashmatrix("init", status=0).stdout
    assert "kiln: built by setuptools for 3.12; with its tests" in said
    assert f"wrote {scaffold.STRESS}" in said
    cells = project.cells(status=0)
    assert {(cell["request"]["python"], *cell["packages"]) for cell in cells} == {("3.12", "kiln")}

    workflow = yaml.safe_load((project.path / scaffold.PULL_REQUEST).read_text())
    assert workflow["permissions"] == {"contents": "read"}
    assert "permissions" not in workflow["jobs"]["against"]
    project.command = ("bash", "-ec", workflow["jobs"]["against"]["steps"][-1]["run"])
    runner = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RUNNER_TEMP": tmp_path_factory.mktemp("runner"),
    }
    commit(project.path, "base")
    edit(project.path / "kiln/boom.c", "42", "41")
    commit(project.path, "worse")
    assert "breaks" in project.crashmatrix(env=runner, status=1).stdout


def test_nothing_installs_crashmatrix_by_its_name(project):
    project.crashmatrix("init", "--source", "crashmatrix", status=2)
    assert not snapshot(project.path)
    steps = yaml.safe_load(scaffold.workflow("", ""))["jobs"]["plan"]["steps"]
    (install,) = [step["run"] for step in steps if "pip" in step.get("run", "")]
    unset = {"CRASHMATRIX_SOURCE": ""}
    done = subprocess.run(["/bin/bash", "-c", install], env=unset, capture_output=True, text=True)
    assert done.returncode
    assert "set it at the top" in done.stderr


def test_the_nox_session_runs(project):
    scaffold.create(project.path, scaffold.project_files(""))
    project.write("repros/fine.py", "")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    project.command = (sys.executable, "-m", "nox", "-db", "uv", "-s", "matrix", "--")
    assert project.json("--python", "3.11.1", env=path, status=0)["cells"][0]["outcome"] == "pass"


@pytest.mark.parametrize(
    ("flag", "source", "body", "outcome"),
    [
        ("--python", "repro.py", '"""Put', "segfault"),
        ("--c", "native.c", "/* Put", "segfault"),
        ("--cython", "native.pyx", '"""Put', "abort"),
        ("--pybind11", "native.cpp", "/* Put", "segfault"),
        ("--embedding", "host.c", "/* Put", "segfault"),
    ],
)
def test_a_new_repro_passes_until_its_suggested_crash_is_put_in(
    project, flag, source, body, outcome
):
    project.crashmatrix("new", "été-1", flag, status=0)

    def outcomes(status):
        cells = project.cells("--python", "3.12", "--no-backtrace", status=status)
        return {cell["case"]: cell["outcome"] for cell in cells}

    assert outcomes(0) == {"trigger": "pass", "control": "pass"}
    path = project.path / "repros/été-1" / source
    hint = path.read_text().partition("To see a crash: ")[2].splitlines()[0]
    hint = hint.removesuffix('"""').removesuffix("*/")
    path.write_text(path.read_text().replace(body, f"{hint}\n    {body}"))
    assert outcomes(1) == {"trigger": outcome, "control": "pass"}


@pytest.mark.parametrize(
    "arguments", [["taken"], ["../out"], [".hidden"], [""], ["a b"], ["x", "--c", "--cython"]]
)
def test_new_refuses_what_it_cannot_do(project, arguments):
    project.write("repros/taken.py", "")
    project.crashmatrix("new", *arguments, status=2)
    assert list(project.path.rglob("*")) == [
        project.path / "repros",
        project.path / "repros/taken.py",
    ]
