"""`test` and `--against` agree with plain pytest in a virtual environment, on odd projects.

CRASHMATRIX_TEST_PROJECTS says how many seeds are tried.
"""

import os
import signal
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from uv import find_uv_bin

from support.odd_projects import CRASHES, OUTCOMES, VARIABLE, OddProject
from support.project import Project
from support.trees import NO_FURTHER_RUNS, git

SEEDS = range(1, 1 + int(os.environ.get("CRASHMATRIX_TEST_PROJECTS", "3")))
SIGNALS = {-signal.SIGSEGV: "segfault", -signal.SIGABRT: "abort"}


def uv(*arguments, **options):
    done = subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The `python` of a virtual environment, on the interpreter that the cells get."""
    folder = tmp_path_factory.mktemp("venv")
    asker = Project(tmp_path_factory.mktemp("asker"))
    asker.write("where.py", f"import os, sys; os.symlink(sys.executable, '{asker.path}/python')")
    asker.cell("where.py", "--python", "3.12", status=0)
    uv("venv", "--python", (asker.path / "python").resolve(), folder)
    uv("pip", "install", "--compile-bytecode", "--python", folder, "pytest", "setuptools")
    return folder / "bin/python"


def plain_outcomes(python, folder, planted, variables):
    """Build in place, and return each test's outcome. Those planted to crash are run alone."""
    options = {"cwd": folder, "env": os.environ | variables}
    install = ("install", "--no-build-isolation", "--no-cache", "--reinstall", "--editable=.")
    uv("pip", *install, "--python", python, **options)

    def pytest_with(*arguments):
        return subprocess.run([python, "-m", "pytest", *arguments], capture_output=True, **options)

    crashing = [f"test_{way}" for way, number in planted.items() if OUTCOMES[number] in CRASHES]
    outcomes = {name: SIGNALS[pytest_with("-k", name).returncode] for name in crashing}
    report = python.with_name("report.xml")
    done = pytest_with("-k", " and ".join(f"not {name}" for name in crashing), "--junitxml", report)
    assert done.returncode in (0, 1), done.stdout
    for case in ElementTree.parse(report).iter("testcase"):
        tag = next((child.tag for child in case), "pass")
        outcomes[case.get("name")] = {"failure": "fail"}.get(tag, tag)
    return outcomes


def assert_agrees(cell, outcomes):
    assert cell["tests"], cell["message"]
    failed = {name: outcome for name, outcome in outcomes.items() if outcome in OUTCOMES[1:]}
    failures = cell["tests"]["failures"]
    assert {test["id"].rpartition("::")[2]: test["outcome"] for test in failures} == failed
    assert cell["tests"]["counts"] == Counter(outcomes.values())


def expected_effects(old, new):
    effects = {}
    for name, outcome in new.items():
        if outcome != old[name]:
            effects[name] = "fixes" if outcome == "pass" else "breaks"
        elif outcome in OUTCOMES[1:]:
            effects[name] = "still fails"
    # That number is in the tests' own folder, and editing a test fixes nothing.
    if effects.get("test_data") == "fixes":
        effects["test_data"] = "changes"
    return effects


@pytest.mark.parametrize("seed", SEEDS)
def test_an_odd_project_has_the_results_of_plain_pytest(tmp_path, python, seed):
    odd = OddProject(tmp_path, seed)
    print(odd)
    variables = {VARIABLE: str(odd.old["variable"])}
    test = ("test", "--python", "3.12", NO_FURTHER_RUNS)
    compared = odd.project.json(*test, "--against", odd.revision, env=variables)

    # One more edit, which the cache must not hide.
    way = odd.ways[seed % len(odd.ways)]
    edited = odd.new | {way: 0 if odd.new[way] else 2}
    edited_variables = {VARIABLE: str(edited["variable"])}
    odd.plant(odd.project, way, edited[way])
    (after_edit,) = odd.project.json(*test, env=edited_variables)["cells"]
    assert_agrees(after_edit, plain_outcomes(python, odd.project.path, edited, edited_variables))

    odd.plant(odd.project, way, odd.new[way])
    if odd.kind == "sparse":
        git(odd.top, "sparse-checkout", "disable")
    new = plain_outcomes(python, odd.project.path, odd.new, variables)
    old = plain_outcomes(python, odd.plain_checkout(), odd.old, variables)
    assert_agrees(compared["cells"][0], new)
    assert_agrees(compared["against"]["cells"][0], old)
    differences = compared["against"]["differences"]
    effects = {found["test"].rpartition("::")[2]: found["effect"] for found in differences}
    assert effects == expected_effects(old, new)
