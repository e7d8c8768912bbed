"""Whole triages on real interpreters, narrowed with --python to the releases around each bug."""

import os
import pty
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from support import DATA, ROOT
from support.project import with_landlock
from support.short_triage import with_short_triage

REPORTS = DATA / "triage"
REPROS = ROOT / "repros"
# Leaves out the debug and arm64 builds of 3.11.2, where a test is about neither.
PREBUILT = {"CRASHMATRIX_PROVIDERS": "conda-forge"}


def boundaries(document):
    return [(b["before"], b["after"], b["from"], b["to"]) for b in document["boundaries"]]


def variations(document):
    (findings,) = document["findings"]
    return {
        variation["changed_to"]: variation
        for variation in findings["variations"]
        if variation["factor"] != "allocator"
    }


def summary(document):
    return document["markdown"].partition("<details>")[0]


def verdicts(project, *arguments, **options):
    return {cell["verdict"] for cell in project.cells(*arguments, status=0, **options)}


@pytest.fixture
def no_engine(tmp_path):
    return PREBUILT | {"DOCKER_HOST": f"unix://{tmp_path}/no.sock"}


def test_both_windows_of_a_deadlock_are_found(project):
    project = with_short_triage(project, "build")
    shutil.copy(REPROS / "exit-deadlock-threadlocal/repro.py", project.path)
    around = ("--python", ">=3.10.9,<=3.10.11", "--python", ">=3.11.1,<=3.11.3")
    found = project.json("triage", "repro.py", *around, "--timeout", 4, status=0)
    assert boundaries(found) == [
        ("3.10.9", "3.10.10", "pass", "timeout"),
        ("3.10.10", "3.10.11", "timeout", "pass"),
        ("3.11.1", "3.11.2", "pass", "timeout"),
        ("3.11.2", "3.11.3", "timeout", "pass"),
    ]
    assert "timeout on CPython 3.10.10 and 3.11.2." in summary(found)
    # Debian's 3.11.2 has the fix as a patch, so its debug build passing says nothing.
    assert variations(found)["debug"]["effect"] == "not tested"


def test_the_debug_allocator_is_discovered_and_saved(project):
    project = with_short_triage(project, "layouts", "allocator")
    shutil.copy(REPROS / "tokenizer-long-last-line/repro.py", project.path)
    around = ("--python", ">=3.11.0,<=3.11.1")
    found = project.json("triage", "repro.py", *around, "--save", "kept", status=0)
    assert boundaries(found) == [("3.11.0", "3.11.1", "abort", "pass")]
    assert "Needs `PYTHONMALLOC=debug`" in summary(found)
    assert "bad trailing pad byte" in summary(found)
    assert (project.path / "kept/repro.py").read_bytes() == (project.path / "repro.py").read_bytes()
    cells = project.cells("kept", *around, status=0)
    assert {c["request"]["python"]: c["outcome"] for c in cells} == {
        "3.11.0": "abort",
        "3.11.1": "pass",
    }


def test_a_failed_assertion_needs_assertions_and_no_particular_libc(project, engine):
    project = with_short_triage(project, "build", "libc", "free-threading")
    env = {"CRASHMATRIX_PROVIDERS": "conda-forge,apt,source", "CRASHMATRIX_PYTHON_MIRROR": "none"}
    arguments = (REPROS / "longjmp-frame-pop", "--case", "jump", "--python", "3.11.2")
    found = project.json(
        "triage", *arguments, "--budget", 3000, "--save", "kept", env=env, status=0
    )
    assert "Needs assertions enabled" in summary(found)
    assert "The libc does not matter (glibc and musl)" in summary(found)
    assert variations(found)["free-threaded"]["effect"] == "not tested"
    ran = {(c["environment"]["libc"], c["outcome"]) for c in found["cells"] if c["environment"]}
    assert ran == {("glibc", "pass"), ("glibc", "assert"), ("musl", "assert")}
    builds = ("--build", "debug", "--build", "release")
    assert verdicts(project, "kept", "--python", "3.11.2", *builds, env=env) == {"expected"}


def test_a_report_is_triaged_in_containers_and_saved(project, engine):
    project = with_short_triage(project, "allocator")
    around = ("--python", ">=3.12.1,<=3.12.2")
    report = (REPORTS / "template.md").read_text(encoding="utf-8")
    found = project.json("triage", "-", *around, "--save", "repros/view", input=report, status=0)
    assert boundaries(found) == [("3.12.1", "3.12.2", "segfault", "pass")]
    assert {c["environment"]["runtime"] for c in found["cells"] if c["environment"]} == {
        "container"
    }
    assert "Fixed in 3.12.2" in summary(found)
    assert "8 of 8 runs" in summary(found)
    assert len(summary(found).splitlines()) < 15
    assert "bytesiobuf_releasebuffer at bytesio.c" in found["markdown"]
    assert str(Path.home()) not in found["markdown"]
    table = tomllib.loads((project.path / "repros/view/repro.toml").read_text(encoding="utf-8"))
    assert table["title"] == "Segfault at exit with a BytesIO view"
    assert table["cases"]["default"]["expect"] == [
        {"python": "==3.12.1", "outcome": "segfault", "frame": "bytesiobuf_releasebuffer"}
    ]
    assert verdicts(project, *around) == {"expected"}
    again = project.crashmatrix("triage", "-", "--save", "repros/view", input=report, status=2)
    assert "nothing is overwritten" in again.stderr


@pytest.mark.parametrize(
    ("names", "environment", "signature"),
    [
        (
            ["untagged", "indented", "prompt", "ipython", "command", "heredoc"],
            ["--python", "3.12.1"],
            "segfault: bytesiobuf_releasebuffer",
        ),
        (["cat"], ["--python", "3.12.2"], "segfault: PyFrame_GetBack"),
        (["extension"], ["--python", "latest", "--build", "debug"], "datastack_top"),
        (["cython"], ["--python", "3.11.1", "--env", "PYTHONMALLOC=debug"], "PyFrame_GetBack"),
    ],
    ids=["scripts and transcripts", "packages", "C", "Cython"],
)
def test_what_is_extracted_has_the_bug(project, names, environment, signature):
    for name in names:
        windows = b"\xef\xbb\xbf" + (REPORTS / f"{name}.md").read_bytes().replace(b"\n", b"\r\n")
        report = project.write(f"my r\u00e9ports/{name}.md", windows)
        project.crashmatrix(
            "triage", report, "--extract-only", "--save", f"repros/{name}", status=0
        )
    cells = project.cells(*environment)
    assert len(cells) == len(names)
    for cell in cells:
        assert signature in (cell["signature"] or ""), cell


def test_a_flaky_crash_is_found_by_repeats_and_nothing_is_said_to_matter(project):
    project = with_short_triage(project, "repeats", "layouts", "allocator")
    project.write("rare.py", "import os\nif os.urandom(1)[0] < 100:\n    os.abort()\n")
    arguments = ("rare.py", "--python", "3.11.1", "--save", "kept")
    found = project.json("triage", *arguments, env=PREBUILT, status=0)
    assert "flaky" in summary(found)
    assert "Layout-sensitive" not in summary(found)
    assert "The allocator does not matter" in summary(found)
    assert "flaky = true" in (project.path / "kept/repro.toml").read_text(encoding="utf-8")


def test_a_crash_that_follows_the_path_length_is_layout_sensitive(project):
    project = with_short_triage(project, "layouts")
    code = """
        import os
        if len(os.getcwd()) > 100 or os.environ.get("PYTHONMALLOC") == "debug":
            os.abort()
    """
    project.write("moved.py", code)
    found = project.json("triage", "moved.py", "--python", "3.11.1", env=PREBUILT, status=0)
    assert "Layout-sensitive" in summary(found)
    assert "`PYTHONMALLOC=debug` makes it certain" in summary(found)


def test_not_reproduced_is_an_answer_after_every_way_was_tried(project):
    project.write("fine.py", "print('fine')")
    found = project.json("triage", "fine.py", "--python", "3.11.2", status=0)
    assert found["findings"][0]["reproduced"] is False
    assert max(cell["counts"]["pass"] for cell in found["cells"]) >= 50
    assert summary(found).startswith("**Not reproduced**")
    for words in ("PYTHONMALLOC=debug", "with a debug build", "Tried many times over"):
        assert words in summary(found)


def test_a_missing_import_names_the_option_and_installs_nothing(project):
    project.write("needs.py", "import six")
    done = project.crashmatrix("triage", "needs.py", "--python", "3.11.1", status=2)
    assert "imports six" in done.stderr
    assert "--with" in done.stderr


@pytest.mark.parametrize(
    ("code", "more", "reason"),
    [
        ("print(undefined)", [], "NameError"),
        ("# /// script\n# requires-python = '>=3.12'\n# ///\n", [], "requires Python"),
        ("import time\ntime.sleep(25)", ["--budget", "1"], "--budget"),
    ],
)
def test_no_run_is_no_answer(project, code, more, reason):
    project.write("x.py", code)
    done = project.crashmatrix(
        "triage", "x.py", "--python", "3.11.1", "--save", "d", *more, status=3
    )
    assert done.stdout.startswith("**No answer**")
    assert reason in done.stderr
    assert not (project.path / "d").exists()


@pytest.fixture
def touching_report(project):
    """Its code leaves a file behind if it runs on this machine; so would its shell line."""
    mark = project.path / "ran"
    text = f"```\n$ touch {mark}-shell\n$ python -c \"open('{mark}', 'w'); undefined\"\n```\n"
    return project.write("report.md", text), mark


def test_with_nothing_to_confine_it_a_report_needs_yes(project, no_engine, touching_report):
    project = with_landlock(project, 0)
    report, mark = touching_report
    for source, piped in ((report, None), ("-", report.read_text(encoding="utf-8"))):
        done = project.crashmatrix("triage", source, input=piped, env=no_engine, status=2)
        assert "--yes" in done.stderr
        assert "| open(" in done.stderr
    assert not mark.exists()
    project.crashmatrix("triage", report, "--python", "3.11.1", "--yes", env=no_engine, status=3)
    assert [path.name for path in project.path.glob("ran*")] == ["ran"]


@pytest.mark.parametrize(("answer", "runs"), [(b"\n", False), (b"y\n", True)])
def test_at_a_terminal_the_user_is_asked(project, no_engine, touching_report, answer, runs):
    project = with_landlock(project, 0)
    report, mark = touching_report
    keyboard, terminal = pty.openpty()
    arguments = ("triage", report, "--python", "3.11.1")
    with project.start(
        *arguments, env=no_engine, stdin=terminal, stderr=subprocess.STDOUT
    ) as process:
        os.write(keyboard, answer)
        said, _ = process.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert "Run it?" in said
    assert mark.exists() is runs


def test_in_a_container_a_report_cannot_touch_this_machine(project, engine, touching_report):
    report, _ = touching_report
    done = project.crashmatrix("triage", report, "--python", "3.11.1", "--yes", status=3)
    assert "FileNotFoundError" in done.stderr
    assert not list(project.path.glob("ran*"))
