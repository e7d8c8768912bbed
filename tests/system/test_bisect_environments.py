"""`bisect --good ENV --bad ENV`, on packages from an index on loopback."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from uv import find_uv_bin

from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import EnvRequest

from support.index import CRASH, Index

QUICK = ("--min-rate", "0.9")
PYTHON = ("--python", "3.12")


@pytest.fixture(scope="module")
def served():
    with Index() as index:
        index.publish_module("cm-guilty", {"1.0": "", "1.1": "", "1.2": CRASH, "1.3": CRASH})
        index.publish_module("cm-calm", {"1.0": "", "2.0": ""})
        index.publish_module("cm-core", {"1.0": "", "2.0": CRASH, "3.0": CRASH})
        for month in (1, 2, 3):
            version, files = f"{month}.0", {"cm_front.py": "import cm_core"}
            index.publish("cm-front", version, f"2023-0{month}-10", files, [f"cm-core=={version}"])
        yield index
        index.shutdown()


@pytest.fixture
def index(served, project, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
    project.write("app.py", "import cm_calm, cm_guilty")
    return served


def uv(folder, *arguments):
    cache = {"UV_CACHE_DIR": str(folder / ".uv")}
    command = [find_uv_bin(), "-q", *map(str, arguments)]
    subprocess.run(command, cwd=folder, env=os.environ | cache, check=True)


def venv(project, name, *pins, python=sys.executable):
    uv(project.path, "venv", "--python", os.path.realpath(python), name)
    uv(project.path, "pip", "install", "--python", name, "--no-deps", *pins)


def bisect(project, good, bad, *more, path="app.py", status=0):
    return project.json("bisect", path, "--good", good, "--bad", bad, *QUICK, *more, status=status)


def boundaries(answer):
    return [(found["axis"], found["before"], found["after"]) for found in answer["boundaries"]]


def test_a_day_and_a_uv_lock_lead_to_the_guilty_release(index, project):
    project.write(
        "pyproject.toml",
        """
        [project]
        name = "app"
        version = "1"
        requires-python = ">=3.11"
        dependencies = ["cm-guilty", "cm-calm", "cm-absent; python_version < '3'"]
        """,
    )
    uv(project.path, "lock", "--python", os.path.realpath(sys.executable))
    answer = bisect(project, "2023-01-20", "uv.lock")
    assert boundaries(answer) == [("cm-guilty", "1.1", "1.2")]
    assert answer["text"].startswith(
        "The upgrade of cm-guilty from 1.0 to 1.3 brings the segfault; the other change does not"
    )
    assert index.address not in json.dumps(answer)
    cell = project.cell("app.py", *PYTHON, "--with-requirements", "uv.lock")
    assert cell["packages"] == {"cm-calm": "2.0", "cm-guilty": "1.3"}


def test_a_day_on_which_the_packages_cannot_be_had_is_not_taken_for_today(index, project):
    answer = bisect(
        project, "2023-01-20", "cm-calm==2.0", *PYTHON, "--with=cm-guilty>1.1", status=3
    )
    assert answer["environments"][0]["problem"] == "good-does-not-install"


def test_packages_that_pin_each_other_move_together(index, project):
    project.write("app.py", "import cm_front")
    project.write("old.txt", "cm-front==1.0\ncm-calm==1.0")
    project.write("new.txt", "-r more.txt\ncm-calm==2.0")
    project.write("more.txt", "CM_Front")
    answer = bisect(project, "old.txt", "new.txt", *PYTHON)
    assert boundaries(answer) == [("cm-front", "1.0", "2.0"), ("cm-core", "1.0", "2.0")]


def test_mixtures_do_not_see_the_packages_of_the_venv_whose_python_they_use(index, project):
    project.write("app.py", "try: import cm_guilty\nexcept ImportError: pass")
    venv(project, "new", "cm-guilty==1.3", "cm-calm==2.0")
    project.write("empty.txt", "")
    answer = bisect(project, "empty.txt", "new", "--python", "new/bin/python")
    assert boundaries(answer) == [("cm-guilty", "none", "1.3")]


def test_a_venv_whose_pins_conflict_is_taken_as_it_is(index, project):
    project.write("app.py", "import cm_front")
    venv(project, "old", "cm-front==1.0", "cm-core==1.0", "cm-calm==1.0")
    venv(project, "new", "cm-front==1.0", "cm-core==3.0", "cm-calm==2.0")
    answer = bisect(project, "old", "new")
    assert boundaries(answer) == [("cm-core", "1.0", "2.0")]
    assert {probe["environment"]["provider"] for probe in answer["probes"]} == {"path"}


def test_a_crash_that_comes_of_a_venv_s_python_blames_no_package(index, project, services):
    for name, python, pin in (("old", "3.11.2", "cm-calm==1.0"), ("new", "3.12", "cm-calm==2.0")):
        (choice,) = resolver_for(services).resolve(EnvRequest(python=python))
        venv(project, name, pin, python=interpreter_for(services, choice).facts.base_executable)
    project.write("app.py", f"import sys\nif sys.version_info >= (3, 12): {CRASH}")
    answer = bisect(project, "old", "new", status=3)
    assert not answer["boundaries"]
    assert answer["text"].startswith("The interpreter makes the difference")


def test_the_command_that_diff_offers_finds_the_upgrade(index, project):
    project.write("r.txt", "cm-calm==1.0\ncm-guilty==1.0")
    run = ("run", "app.py", *PYTHON, "--with-requirements", "r.txt", "--name")
    project.crashmatrix(*run, "old", status=0)
    project.write("r.txt", "cm-calm==2.0\ncm-guilty==1.3")
    project.crashmatrix(*run, "new", status=1)
    (change,) = project.json("diff", "results/old.jsonl", "results/new.jsonl", status=1)["changes"]
    (command,) = change["commands"]
    answer = project.json(*shlex.split(command)[1:], *QUICK, status=0)
    assert boundaries(answer) == [("cm-guilty", "1.1", "1.2")]


@pytest.mark.parametrize(
    ("good", "told"),
    [
        ("absent.txt", "absent.txt does not exist"),
        ("2023-02-30", "is no day"),
        (".", "no virtual environment"),
    ],
)
def test_what_is_no_environment_is_refused(project, good, told):
    project.write("app.py", "")
    said = project.crashmatrix("bisect", "app.py", "--good", good, "--bad", "2024-01-01", status=2)
    assert told in said.stderr
