"""Reports about packages, on real interpreters, with an index on loopback."""

import json
import platform
import signal
import subprocess
import tomllib

import pytest

from support.index import CRASH, Index
from support.project import Project, with_landlock
from support.short_triage import with_short_triage

PYTHON = ("--python", "3.11.1")
TWO_SERIES = (*PYTHON, "--python", "3.12.1")
MACHINE = platform.machine()
USE = "import cm_sample\ncm_sample.work()"
# Each release's day, and what its `work` does.
SAMPLE = {
    "1.0": ("2023-01-10", "pass"),
    "1.1": ("2023-02-10", CRASH),
    "1.2": ("2023-03-10", CRASH),
    "1.3": ("2023-04-10", "pass"),
    "2.0": ("2024-06-10", "pass"),
}
FOUND = "**Reproduced: segfault with cm-sample 1.1 to 1.2. Fixed in 1.3.**"


@pytest.fixture(scope="module")
def served():
    """Today's `cm-base` breaks each `cm-sample` before 2.0."""
    with Index() as index:
        index.publish("cm-base", "1.0", "2022-01-01", {"cm_base.py": "old = True"})
        index.publish("cm-base", "2.0", "2024-01-01", {"cm_base.py": ""})
        for version, (day, work) in SAMPLE.items():
            head = "from cm_base import old\n" * (version < "2")
            code = {"cm_sample/__init__.py": f"{head}def work():\n    {work}\n"}
            index.publish("cm-sample", version, day, code, ["cm-base"])
        yield index


@pytest.fixture
def index(served, monkeypatch):
    monkeypatch.setenv("CRASHMATRIX_PROVIDERS", "conda-forge")
    monkeypatch.setenv("UV_DEFAULT_INDEX", served.env["UV_DEFAULT_INDEX"])
    return served


@pytest.fixture
def project(project):
    return with_short_triage(project)


@pytest.fixture(autouse=True)
def _without_an_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")


def report(project, prose, code=USE):
    return project.write("report.md", f"# Crash\n\n{prose}\n\n```python\n{code}\n```\n")


def triage(project, prose, code=USE, *more, status=0):
    arguments = (report(project, prose, code), *PYTHON, "--yes", *more)
    return project.json("triage", *arguments, status=status)


def headline(found):
    return found["markdown"].partition("\n")[0]


def test_a_package_is_blamed_and_its_range_is_saved(project, index):
    project = Project(project.path)  # the whole triage
    found = triage(project, "With cm-sample 1.2 on Python 3.11.1.", USE, "--save", "kept")
    assert headline(found) == FOUND
    assert found["status"] == "reproduced"
    assert found["claim"]["packages"] == {"cm-sample": "1.2"}
    assert [(e["axis"], e["before"], e["after"]) for e in found["boundaries"]] == [
        ("cm-sample", "1.0", "1.1"),
        ("cm-sample", "1.2", "1.3"),
    ]
    (crash,) = [cell for cell in found["cells"] if cell["id"] == found["findings"][0]["cell"]]
    assert crash["packages"] == {"cm-sample": "1.2", "cm-base": "1.0"}
    table = tomllib.loads((project.path / "kept/repro.toml").read_text(encoding="utf-8"))
    (expected,) = table["cases"]["default"]["expect"]
    assert expected["packages"] == {"cm-sample": ">=1.1,<=1.2"}
    cells = project.cells("kept", *PYTHON, status=0)
    assert {cell["outcome"] for cell in cells} == {"segfault", "pass"}
    assert {cell["verdict"] for cell in cells} == {"expected"}


@pytest.mark.parametrize(
    ("prose", "code", "said"),
    [
        ("No version is stated.", USE, "cm-sample (no version)"),
        ("It came after cm-sample 1.0.", USE, "It was not seen with cm-sample 1.0"),
        ("cm-sample 1.2", "def test_it():\n    cm_sample.work()\nimport cm_sample", "`test_it`"),
        (
            "cm-sample 1.2",
            "import importlib\nimportlib.import_module('cm_sample').work()",
            "run time",
        ),
    ],
    ids=["no version", "the version that works", "a bare test", "missing at run time"],
)
def test_the_range_is_found_from_little(project, index, prose, code, said):
    found = triage(project, prose, code)
    assert headline(found) == FOUND
    assert said in found["markdown"]


def test_the_module_is_confirmed_from_the_wheel(project, index):
    index.publish("py-cm-twin", "1.0", "2023-01-01", {"something_else.py": ""})
    index.publish("cm-twin", "1.0", "2023-01-01", {"cm_twin.py": CRASH})
    found = triage(project, "py-cm-twin 1.0", "import cm_twin")
    assert headline(found).startswith("**Reproduced: segfault with cm-twin 1.0")


def test_a_dependency_is_blamed_for_its_own_bug(project, index):
    for version, day, work in [("1", "2023-01-01", CRASH), ("2", "2023-06-01", "pass")]:
        index.publish("cm-inner", f"{version}.0", day, {"cm_inner.py": f"def work():\n {work}"})
    for version, day in [("1.0", "2023-02-01"), ("1.1", "2023-07-01")]:
        code = {"cm_outer.py": "import cm_inner\ndef work():\n cm_inner.work()"}
        index.publish("cm-outer", version, day, code, ["cm-inner"])
    found = triage(project, "cm-outer 1.0", "import cm_outer\ncm_outer.work()")
    assert headline(found) == "**Reproduced: segfault with cm-inner 1.0. Fixed in 2.0.**"


def test_cpython_is_blamed_though_a_package_is_imported(project, index):
    code = "import cm_sample, io, sys\ndef f():\n s = io.BytesIO(b'ab')\n v = s.getbuffer()\n"
    path = report(project, "cm-sample 2.0, Python 3.12.1", f"{code} c = sys._getframe()\nf()")
    found = project.json("triage", path, "--python", ">=3.12.1,<=3.12.2", "--yes", status=0)
    assert headline(found) == "**Reproduced: segfault on CPython 3.12.1. Fixed in 3.12.2.**"


def test_a_pure_fallback_is_no_fix_of_cpythons(project, index):
    compiled = {"cm_fast.py": CRASH, "cm_speedups.so": ""}
    index.publish("cm-fast", "1.0", "2024-02-01", compiled, tag=f"cp311-cp311-linux_{MACHINE}")
    for version in ("1.0", "1.1"):
        index.publish("cm-fast", version, "2024-02-01", {"cm_fast.py": ""})
    path = report(project, "cm-fast 1.0", "import cm_fast")
    found = project.json("triage", path, *TWO_SERIES, "--yes", status=0)
    assert headline(found) == "**Reproduced: segfault with cm-fast 1.0. Fixed in 1.1.**"


def test_a_wheel_for_a_newer_glibc_is_passed_over(project, index):
    for tag in ("cp311-cp311-manylinux_2_17", "cp312-cp312-manylinux_2_99"):
        index.publish("cm-new", "1.0", "2024-02-01", {"cm_new.py": CRASH}, tag=f"{tag}_{MACHINE}")
    path = report(project, "With cm-new 1.0.", "import cm_new")
    found = project.json("triage", path, *TWO_SERIES, "--yes", status=0)
    assert headline(found).startswith("**Reproduced: segfault with cm-new 1.0.")


def test_a_saved_message_is_the_one_that_each_python_has(project, index):
    code = "import ctypes, sys\nmore = b' at last' * (sys.version_info >= (3, 12))\n"
    code += "ctypes.pythonapi.Py_FatalError(b'it is gone' + more)"
    index.publish("cm-fatal", "1.0", "2024-02-01", {"cm_fatal.py": code})
    path = report(project, "cm-fatal 1.0 on Python 3.12.1", "import cm_fatal")
    project.json("triage", path, *TWO_SERIES, "--yes", "--save", "kept", status=0)
    table = tomllib.loads((project.path / "kept/repro.toml").read_text(encoding="utf-8"))
    assert [entry["message"] for entry in table["cases"]["default"]["expect"]] == ["it is gone"]


USE_AFTER_FREE = """
import ctypes
block = bytes(400)
kind = ctypes.c_void_p.from_address(id(block) + 8)
del block
ctypes.string_at(kind.value, 1)
"""


def test_a_release_that_only_hides_a_use_after_free_is_no_fix(project, index):
    project = with_short_triage(project, "layouts")
    for version, code in [("1.0", CRASH), ("1.1", USE_AFTER_FREE), ("1.2", "")]:
        index.publish("cm-lucky", version, "2023-02-01", {"cm_lucky.py": code})
    found = triage(project, "cm-lucky 1.0", "import cm_lucky")
    assert headline(found) == "**Reproduced: segfault with cm-lucky 1.0 to 1.1. Fixed in 1.2.**"
    assert "**Hidden, not fixed**: pass in" in found["markdown"]


def test_an_exception_from_the_crashing_line_of_a_test_case_is_a_fix(project, index):
    for version, work in [("1.0", CRASH), ("1.1", "raise ValueError")]:
        index.publish("cm-strict", version, "2023-02-01", {"cm_strict.py": f"def work():\n {work}"})
    code = "import cm_strict, unittest\nclass T(unittest.TestCase):\n def test_it(self):\n"
    found = triage(project, "cm-strict 1.0", f"{code}  cm_strict.work()")
    assert headline(found) == "**Reproduced: segfault with cm-strict 1.0. Fixed in 1.1.**"


def test_unconfined_an_unnamed_package_needs_more_than_yes(project, index):
    project = with_landlock(project, 0)
    path = report(project, "It dies.")
    index.requests.clear()
    done = project.crashmatrix("triage", path, *PYTHON, "--yes", status=2)
    assert "--with cm-sample" in done.stderr
    assert not [path for path in index.requests if path.endswith(".whl")]
    assert headline(triage(project, "It dies.", USE, "--with", "cm-sample")) == FOUND


def test_not_reproduced_names_the_versions(project, index):
    found = triage(project, "cm-base 1.0", "import cm_base")
    assert found["status"] == "not-reproduced"
    assert "with cm-base 1.0 and 2.0 on 3.11.1" in headline(found)


@pytest.mark.parametrize(
    ("prose", "code", "lacking"),
    [
        (
            "cm-base 1.5",
            "import cm_base",
            "cm-base 1.5 could not be had. No crash with cm-base 1.0",
        ),
        ("cm-base 1.0 on macOS", "import cm_base", "macOS could not be had"),
        ("cm-absent 1.0", "import cm_absent", "no wheel on the index"),
        ("cm-base 1.0", "import cm_base\ndef work(data):\n    pass", "it never ran"),
        ("cm-base 1.0", "import cm_base\nopen('data.bin')\ncm_base.x()", "FileNotFoundError"),
    ],
)
def test_unmet_conditions_are_no_answer(project, index, prose, code, lacking):
    found = triage(project, prose, code, status=3)
    assert found["status"] == "no-answer"
    assert lacking in headline(found)
    assert "settle it" in found["markdown"]


def test_a_crash_unlike_the_reported_one_is_said_to_be_different(project, index):
    found = triage(project, "cm-sample 1.2 ends in `Fatal Python error: lost the lock`")
    assert found["status"] == "different-crash"
    assert headline(found).startswith("**A different crash: segfault with cm-sample 1.1 to 1.2.")


def test_ctrl_c_gives_the_best_comment_so_far(project, index):
    index.fault, index.faulty = "stall", "cm_slow-2.0"
    index.publish("cm-slow", "1.0", "2023-01-01", {"cm_slow.py": CRASH})
    index.publish("cm-slow", "2.0", "2023-02-01", {"cm_slow.py": ""})
    path = report(project, "cm-slow 1.0", "import cm_slow")
    try:
        with project.start("triage", path, *PYTHON, "--yes", "--json") as process:
            assert index.stalled.wait(300)
            process.send_signal(signal.SIGINT)
            printed, told = process.communicate()
    finally:
        index.fault = None
    first = "Reproduced: segfault with cm-slow 1.0 on CPython 3.11.1."
    assert process.returncode == 130
    assert f"so far: {first}" in told
    assert headline(json.loads(printed)) == f"**{first}**"
    assert "It was stopped" in printed


@pytest.mark.parametrize("more", [(), ("--package", "cm-sample", "--min-rate", "0.5")])
def test_bisect_takes_a_report(project, index, more):
    path = report(project, "cm-sample 1.2")
    found = project.json("bisect", path, *PYTHON, "--yes", *more, status=0)
    assert [(e["axis"], e["after"], e["to"]) for e in found["boundaries"]] == [
        ("cm-sample", "1.1", "segfault"),
        ("cm-sample", "1.3", "pass"),
    ]


def test_a_script_with_a_pin_does_not_blame_python(project, index):
    project.write("use.py", USE)
    arguments = ("use.py", *PYTHON, "--with", "cm-sample==1.2")
    assert headline(project.json("triage", *arguments, "--as-of", "2023-03-10", status=0)) == FOUND


def test_an_index_with_a_password_is_listed_too(project, index, monkeypatch):
    monkeypatch.setattr(index, "login", "me:s3cret")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"corp={index.url}")
    monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", "s3cret")
    found = triage(project, "cm-sample 1.2")
    assert headline(found) == FOUND
    assert "s3cret" not in str(found)


def test_as_of_chooses_the_dependencies_of_that_day(project, index):
    project.write("use.py", USE)
    arguments = ("use.py", *PYTHON, "--with", "cm-sample")
    then = project.cell(*arguments, "--as-of", "2023-02-10")
    assert (then["packages"], then["outcome"]) == (
        {"cm-sample": "1.1", "cm-base": "1.0"},
        "segfault",
    )
    assert project.cell(*arguments)["packages"] == {"cm-sample": "2.0", "cm-base": "2.0"}


def test_an_index_with_no_upload_times_gives_todays(project, index):
    for version in ("1.0", "2.0"):
        index.publish("cm-undated", version, None, {"cm_undated.py": ""})
    project.write("use.py", "import cm_undated")
    found = project.cell("use.py", *PYTHON, "--with", "cm-undated", "--as-of", "2023-02-10")
    assert (found["packages"], found["outcome"]) == ({"cm-undated": "2.0"}, "pass")


BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = "cm_sample-1.2-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.write("cm_sample.py")
        info = "cm_sample-1.2.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: cm-sample\\nVersion: 1.2")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "cm-sample"
version = "1.2"
"""


def test_with_a_checkout_it_goes_on_to_the_commit(project, index, monkeypatch):
    # The build's own tools come from the usual index.
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("UV_INDEX", index.env["UV_DEFAULT_INDEX"])

    def git(*arguments):
        who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        subprocess.run(["git", "-C", project.path / "clone", *who, *arguments], check=True)

    project.write("clone/backend.py", BACKEND)
    project.write("clone/pyproject.toml", PYPROJECT)
    git("init")
    history = [("v1.2", CRASH), ("Tidy", CRASH), ("Check the pointer", "pass"), ("v1.3", "pass")]
    for subject, work in history:
        project.write("clone/cm_sample.py", f"def work():\n    {work}\n# {subject}\n")
        git("add", "--all")
        git("commit", "--message", subject)
        if subject.startswith("v"):
            git("tag", subject)
    found = triage(project, "cm-sample 1.2", USE, "--git", "clone")
    assert headline(found) == FOUND
    assert [boundary["subject"] for boundary in found["boundaries"][2:]] == ["Check the pointer"], (
        found["markdown"]
    )
    assert "Fixed by commit" in found["markdown"]
    assert "the checkout has no tag for 1.0" in found["markdown"]
