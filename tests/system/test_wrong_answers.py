"""Real programs on which a command once gave a wrong answer, and their relatives."""

import json
import sys

import pytest

from support.mirror import Mirror
from support.project import Project
from support.short_triage import with_short_triage
from support.trees import git

OWN = ("--python", sys.executable)
SEGFAULT = "import ctypes; ctypes.string_at(0)"


def expecting(project, source, expect, name="bug"):
    project.write(f"{name}/repro.py", source)
    return project.write(f"{name}/repro.toml", f"expect = [{{ {expect} }}]").parent


def test_a_crash_among_expected_failures_is_a_change_everywhere(project):
    """The counter is of whole runs, and goes round after the ten."""
    counter = project.write("count", "")
    source = f"""
        import sys
        with open({str(counter)!r}, "a") as file:
            run = file.tell() % 10
            file.write("x")
        if run in CRASHING:
            {SEGFAULT}
        sys.exit(run < 9 and "wrong")
    """
    flags = ("run", "bug", *OWN, "--repeat", 10, "--no-backtrace", "--name")
    expecting(project, source.replace("CRASHING", "()"), 'outcome = "fail", flaky = true')
    project.crashmatrix(*flags, "old", status=0)
    project.write("bug/repro.py", source.replace("CRASHING", "range(5, 9)"))
    assert "unexpected: " in project.crashmatrix(*flags, "new", status=1).stdout
    old, new = "results/old.jsonl", "results/new.jsonl"
    told = [project.crashmatrix("report", new, f"--format={f}") for f in ("markdown", "junit")]
    told.append(project.crashmatrix("diff", old, new, status=1))
    told.append(project.crashmatrix("watch", new, "--state=known", "--baseline", old, status=1))
    for done in told:
        assert "segfault, flaky: 4 of 10 runs (40%), fail in 5" in done.stdout


SAYING_OR_QUOTING = [
    ('import sys\nassert sys.gettotalrefcount() < 5, "leaked"', "changed"),
    ('import sys\nassert (\n    sys.missing("leaked"),\n)[0]', "changed"),
    ("def leaked():\n    1 / 0\nleaked()", "changed"),
    ('import sys, warnings\nwarnings.warn("x"); "leaked"\nsys.exit(1)', "changed"),
    (
        'def f(): 1 / 0, "leaked"\ntry: f()\nexcept Exception as e:\n'
        '    raise ExceptionGroup("", [e])',
        "changed",
    ),
    ('assert False, "leaked"', "expected"),
    ('import sys\nprint("  it leaked", file=sys.stderr)\n1 / 0', "expected"),
    (
        'import os\nfor t in b"x\\n" * 50_000, b"it leaked\\n", b"y\\n" * 50_000:\n'
        "    os.write(2, t)\n1/0",
        "expected",
    ),
    (
        'import os, traceback\nos.write(2, b"x\\n" * 50_000)\ntry: 1 / 0, "leaked"\n'
        'except Exception: traceback.print_exc()\nos.write(2, b"y\\n" * 50_000)\n1 / 0',
        "changed",
    ),
]


@pytest.fixture(scope="module")
def cells_that_say_or_quote(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("messages"))
    for number, (source, _) in enumerate(SAYING_OR_QUOTING):
        expecting(project, source, 'outcome = "fail", message = "leaked"', f"repros/bug-{number}")
    return {cell["repro"]: cell for cell in project.cells("--python", "3.13")}


@pytest.mark.parametrize("number", range(len(SAYING_OR_QUOTING)))
def test_a_message_counts_where_it_was_said_and_not_where_it_is_quoted(
    cells_that_say_or_quote, number
):
    cell, verdict = cells_that_say_or_quote[f"bug-{number}"], SAYING_OR_QUOTING[number][1]
    assert (cell["outcome"], cell["verdict"]) == ("fail", verdict), cell["stderr"][-2000:]


def test_a_compiler_quoting_the_source_does_not_say_the_message(project):
    project.write("bug/f.c", "int f(void) { return missing; /* use_tracing */ }")
    config = (
        expecting(project, "", 'outcome = "build-error", message = "use_tracing"') / "repro.toml"
    )
    native = '\n[[native]]\nname = "f"\nkind = "library"\nsources = "f.c"'
    config.write_text(config.read_text() + native)
    assert project.cell("bug", "--python", "3.11.2")["verdict"] == "changed"


@pytest.mark.parametrize(
    "source", [b'raise SystemExit("caf\xe9")', b'import os; os.write(2, b"caf\\xe9"); os._exit(1)']
)
def test_a_message_in_another_encoding_is_not_the_expected_one(project, source):
    expecting(project, source, 'outcome = "fail", message = "caf\u00e9"')
    cell = project.cell("bug", *OWN)
    assert cell["verdict"] == "changed"
    assert "the expected message is missing: caf\u00e9" in cell["notes"]


@pytest.mark.parametrize(
    ("source", "flags", "signature"),
    [
        (
            "logging.warning('%s %s', time.ctime(), random.random()); os.abort()",
            [],
            "abort: os_abort",
        ),
        (
            "logging.basicConfig(format='%(asctime)s pid %(process)d')\n"
            "logging.error(''); os.abort()",
            ["--no-backtrace"],
            "abort: DATE TIME pid N",
        ),
        (
            "raise OSError(f'{tempfile.mkdtemp()} {uuid.uuid4()} after {time.process_time()} s')",
            [],
            "fail: OSError: <scratch>/ID ID after N s",
        ),
        (
            "def test_slow(): time.sleep(random.random() / 5)\ndef test_bad(): assert 0",
            ["--python-arg=-mpytest"],
            "fail: a.py::test_bad",
        ),
        (
            "class T(unittest.TestCase):\n    def test_bad(self): 1 / 0\nunittest.main()",
            [],
            "fail: test_bad",
        ),
    ],
)
def test_a_signature_holds_nothing_that_varies_between_runs(project, source, flags, signature):
    project.write("a.py", f"import logging, os, random, tempfile, time, unittest, uuid\n{source}")
    # This interpreter has pytest, but may be stripped of its symbols.
    python = ("--python", "3.12") if "os_abort" in signature else OWN
    for name in ("old", "new"):
        cell = project.cell("a.py", *python, *flags, "--name", name)
        assert cell["signature"].replace("<scratch>ID", "<scratch>/ID") == signature
    project.crashmatrix("diff", "results/old.jsonl", "results/new.jsonl", status=0)


def without_its_end(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


@pytest.fixture
def own_project(project):
    project.write(
        "proj/setup.py", "import setuptools; setuptools.setup(name='p', py_modules=['p'])"
    )
    project.write("proj/p.py", "answer = 1")
    project.write("a.py", "import p; print(p.answer)")
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(project.path / "proj", *command)


@pytest.mark.parametrize("named", ["./proj", "./proj@HEAD"])
def test_resume_starts_anew_after_a_project_changed(project, own_project, named):
    run = ("run", "a.py", "--python", "3.12", "--with", named, "--resume")
    project.crashmatrix(*run, status=0)
    (results,) = project.path.glob("results/*")
    without_its_end(results)
    assert "resuming" in project.crashmatrix(*run, status=0).stderr
    without_its_end(results)
    project.write("proj/p.py", "answer = 2")
    git(project.path / "proj", "commit", "-am", "Edit")
    done = project.crashmatrix(*run, "--json", status=0)
    assert f"a change to {named} since" in done.stderr
    assert json.loads(done.stdout)["cells"][0]["stdout"] == "2\n"


def test_resume_starts_anew_after_a_cpython_checkout_changed(project):
    project.write("cpython/Include/patchlevel.h", "")
    project.write("a.py", "")
    run = ("run", "a.py", "--python", "./cpython", "--resume")
    project.crashmatrix(*run, status=3)
    without_its_end(*project.path.glob("results/*"))
    project.write("cpython/Include/patchlevel.h", "edited")
    assert "a change to ./cpython since" in project.crashmatrix(*run, status=3).stderr


def test_two_versions_of_one_project_are_refused(project, own_project):
    run = ("run", "a.py", "--python", "3.12", "--with", "./proj@HEAD", "--with")
    assert "given twice" in project.crashmatrix(*run, "./proj", status=2).stderr
    git(project.path, "clone", "proj", "copy")
    for other in ("./copy", "p==1.0"):
        assert "two versions of p" in project.crashmatrix(*run, other, status=3).stdout


def test_a_shard_from_before_an_edit_does_not_complete_a_run(project):
    def run(shard):
        project.crashmatrix("run", "a.py", "--python", ">=3.11.1,<=3.11.2", "--shard", shard)

    project.write("a.py", "")
    run("1/2"), run("2/2")
    project.crashmatrix("report", "results", "--strict", status=0)
    project.write("a.py", SEGFAULT)
    run("1/2")
    said = project.crashmatrix("report", "results", "--strict", status=3).stdout
    assert "INCOMPLETE RUN: shard 2/2 predates a change to the repros" in said
    run("2/2")
    project.crashmatrix("report", "results", "--strict", status=0)


@pytest.mark.parametrize("left", ["state.json", "baseline.jsonl"])
def test_what_watch_compares_with_is_no_run(project, left):
    project.write("a.py", "")
    project.crashmatrix("run", "a.py", *OWN, "--name", "baseline", status=0)
    project.crashmatrix("run", "a.py", *OWN, "--name", "tonight", status=0)
    watch = ("watch", "results", "--state", "results/state.json")
    project.crashmatrix(*watch, status=0)
    for path in project.path.glob("results/*"):
        if path.name != left:
            path.unlink()
    assert "nothing ran" in project.crashmatrix(*watch, status=3).stdout


@pytest.mark.parametrize(
    ("page", "outcome"),
    [
        (b'<html><h1>Sign in</h1><form></form><a href="/help">Help</a></html>', "error"),
        (b"<html><script>location = '/login'</script></html>", "error"),
        (b"<html><h1>Links for tiny</h1></html>", "unsupported"),
        (404, "unsupported"),
    ],
)
@pytest.mark.parametrize("requirement", ["tiny", "tiny==1.0"])
def test_a_sign_in_page_is_no_list_of_versions(project, page, outcome, requirement):
    project.write("a.py", "")
    with Mirror() as mirror:
        mirror.answers["/simple/.*"] = page
        env = {"UV_DEFAULT_INDEX": f"{mirror.address}/simple"}
        cell = project.cell("a.py", *OWN, "--with", requirement, "--refresh", env=env)
    assert cell["outcome"] == outcome, cell["message"]


NEEDS_THE_GIL = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "old"};
PyMODINIT_FUNC PyInit_old(void) { return PyModule_Create(&module); }
"""


def test_a_module_that_turns_the_gil_on_is_noted_and_triage_keeps_it_off(project):
    project = with_short_triage(project, "GIL", "free-threading")
    project.write("bug/old.c", NEEDS_THE_GIL)
    project.write("bug/repro.toml", '[[native]]\nname = "old"\nsources = "old.c"')
    source = "import old, os, sys\nif not sys._is_gil_enabled():\n    os.abort()"
    project.write("bug/repro.py", source)
    cell = project.cell("bug", "--python", "3.14t", status=0)
    release = cell["environment"]["python"]
    assert (cell["outcome"], cell["gil_enabled"]) == ("pass", True)
    for form in ("table", "markdown", "html", "junit"):
        assert (
            "old turned the GIL back on" in project.crashmatrix("report", "--format", form).stdout
        )
    env = {"CRASHMATRIX_PROVIDERS": "conda-forge"}
    found = project.json("triage", "bug", "--python", release, "--save", "kept", env=env, status=0)
    assert found["markdown"].startswith(f"**Reproduced: abort on CPython {release}t.**")
    cells = project.cells(
        "kept", "--case=default", f"--python={release}", f"--python={release}t", status=0
    )
    assert {cell["outcome"] for cell in cells} == {"unsupported", "abort"}


def test_a_range_says_what_it_leaves_out(project):
    project.write("a.py", "")
    run = ("run", "a.py", "--python", ">=3.9", "--build", "debug")
    assert "apt lacks 3.9.0 to " in project.crashmatrix(*run, status=0).stdout
    for form in ("table", "markdown", "html", "junit"):
        assert "apt lacks 3.9.0 to " in project.crashmatrix("report", "--format", form).stdout


def test_a_link_to_a_script_imports_the_script_s_neighbours(project):
    project.write("real/helper.py", "print('found')")
    project.write("links/helper.py", "print('the wrong one')")
    (project.path / "links/a.py").symlink_to(project.write("real/b.py", "import helper"))
    cell = project.cell("links/a.py", *OWN, status=0)
    assert (cell["repro"], cell["stdout"]) == ("a", "found\n")
