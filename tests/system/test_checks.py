"""The checks, with real tools, on a module in which each fault has a sound twin."""

import json
import os
import shutil
import subprocess
from functools import cache

import pytest

from support import DATA, ROOT
from support.project import Project

FUNCTIONS = (
    *("use_after_free", "overflow", "double_free", "null", "undefined"),
    *("leak", "lose_reference", "lose_buffer", "race"),
)
PYTHON = ("--python", "3.12.3")
TOKENIZER = ROOT / "repros/tokenizer-long-last-line"
builds_interpreters = pytest.mark.skipif(
    not os.environ.get("CRASHMATRIX_TEST_SANITIZED_BUILDS"),
    reason="compiles CPython; set CRASHMATRIX_TEST_SANITIZED_BUILDS",
)


def write_repro(project, keys="", native="", cases=""):
    """Write the repro, with further keys for it and for its module, and further cases."""
    shutil.copytree(DATA / "checks", project.path / "faulty", dirs_exist_ok=True)
    for name in FUNCTIONS:
        for twin in ("faulty", "sound"):
            cases += f'[cases.{name}-{twin}]\nrun = ["call.py", "{name}", "{twin}"]\n'
    # One run for all the twins, since valgrind takes seconds to start.
    calls = f"import faulty; [getattr(faulty, name)(False) for name in {FUNCTIONS}]"
    cases += f'[cases.sound]\nrun = ["-c", "{calls}"]\n'
    module = f'[[native]]\nname = "faulty"\nsources = ["faulty.c"]\n{native}\n'
    project.write("faulty/repro.toml", f"{keys}\n{module}{cases}")


@pytest.fixture
def faulty(project):
    write_repro(project)


def findings(project, cases, *options, sound="sound"):
    """Return the cases' cells by name, once each has a finding and the sound case passes."""
    chosen = (f"--case={case}" for case in (*cases, sound))
    cells = {cell["case"]: cell for cell in project.cells("faulty", *chosen, *options, status=1)}
    passed = cells.pop(sound)
    assert (passed["outcome"], passed["cause"]) == ("pass", None), passed["message"]
    for cell in cells.values():
        assert cell["outcome"] == "sanitizer", cell["message"]
    return cells


def twins(project, name, *options):
    """Return the faulty twin's cell, once the sound one is seen to pass."""
    return findings(project, [f"{name}-faulty"], *options, sound=f"{name}-sound")[f"{name}-faulty"]


@pytest.fixture(scope="module")
def on_the_host(tmp_path_factory):
    """Return a function that gives the project and the cells of a check's one run."""

    @cache
    def run(check):
        write_repro(project := Project(tmp_path_factory.mktemp(check)))
        names = ["use_after_free", "overflow", "double_free", "null"]
        if check == "address":
            names.append("undefined")
        cases = [f"{name}-faulty" for name in names]
        return project, findings(project, cases, *PYTHON, "--check", check)

    return run


@pytest.fixture(scope="module", params=["memory", "address"])
def in_a_container(request, engine, tmp_path_factory):
    """The cells of an overflow: alone, under pytest, and in a child whose output is captured."""
    project = Project(tmp_path_factory.mktemp("container"))
    project.write("faulty/test_it.py", "import faulty\ndef test_it(): faulty.overflow(True)")
    child = "[sys.executable, 'call.py', 'overflow', 'faulty']"
    project.write(
        "faulty/parent.py", f"import subprocess, sys\nsubprocess.run({child}, capture_output=True)"
    )
    cases = '[cases.suite]\nrun = "-m pytest -q test_it.py"\n[cases.parent]\nrun = "parent.py"\n'
    write_repro(project, 'dependencies = ["pytest"]', cases=cases)
    options = (*PYTHON, "--check", request.param, "--container")
    return findings(project, ("overflow-faulty", "suite", "parent"), *options)


def top(frames):
    return frames[0]["function"], frames[0]["file"], frames[0]["line"]


@pytest.mark.parametrize("check", ["memory", "address"])
def test_a_use_after_free_is_told_with_its_history(on_the_host, check):
    project, cells = on_the_host(check)
    found = cells["use_after_free-faulty"]
    assert found["signature"] == "sanitizer: use after free in use_after_free"
    assert found["cause"]["kind"] == "use-after-free"
    assert top(found["frames"]) == ("use_after_free", "faulty.c", 17)
    assert top(found["cause"]["freed"]) == ("drop", "faulty.c", 11)
    assert "make" in [frame["function"] for frame in found["cause"]["allocated"]]
    sentence = "use after free: read in use_after_free (faulty.c:17); freed in drop (faulty.c:11); "
    assert found["message"].startswith(f"{sentence}allocated in make (faulty.c:7)")
    assert f"--check {check}" in found["rerun"]
    for form in ("table", "markdown", "html"):
        assert sentence in project.crashmatrix("report", "--format", form).stdout


@pytest.mark.parametrize(
    ("check", "name", "kind", "line"),
    [
        *((check, "overflow", "overflow", 24) for check in ("memory", "address")),
        *((check, "double_free", "double-free", 32) for check in ("memory", "address")),
        *((check, "null", "null", 38) for check in ("memory", "address")),
        ("address", "undefined", "undefined-behaviour", 43),
    ],
)
def test_each_kind_of_fault(on_the_host, check, name, kind, line):
    found = on_the_host(check)[1][f"{name}-faulty"]
    assert (found["cause"]["kind"], top(found["frames"])) == (kind, (name, "faulty.c", line))


def test_in_a_container(in_a_container):
    found = in_a_container["overflow-faulty"]
    assert (found["cause"]["kind"], found["environment"]["runtime"]) == ("overflow", "container")


def test_a_leak_in_a_container(project, faulty, engine):
    found = twins(project, "leak", *PYTHON, "--check", "leaks", "--container")
    assert (found["cause"]["kind"], found["environment"]["runtime"]) == ("leak", "container")


def test_a_matrix_entry_multiplies_by_its_checks(project):
    project.write("repros/fine.py", "print()\n")
    project.write(
        "matrix.toml",
        """
        [[sets.default]]
        python = ["3.12.3", "3.12.4"]
        check = ["none", "leaks"]
        exclude = [{ python = "3.12.4", check = "leaks" }]
        """,
    )
    ids = {cell["id"].partition("@")[2] for cell in project.cells(status=0)}
    assert ids == {"3.12.3", "3.12.4", "3.12.3[check=leaks]"}


def test_a_leak_is_counted_with_its_type_and_line(project, faulty):
    cause = twins(project, "leak", *PYTHON, "--check", "leaks")["cause"]
    assert (cause["kind"], cause["blocks"], cause["references"]) == ("leak", 100, None)
    assert (cause["types"], cause["lines"]) == ({"list": 100}, {"call.py:6": 100})


def test_a_lost_reference_shows_on_a_debug_build(project, faulty):
    found = twins(
        project, "lose_reference", "--python", "3.11", "--build", "debug", "--check=leaks"
    )
    assert (found["cause"]["blocks"], found["cause"]["references"]) == (0, 100)


def test_a_leak_keeps_its_types_where_tracing_it_crashes(project):
    repro = ROOT / "repros/longjmp-frame-pop"
    cell = project.cell(repro, "--case", "jump", *PYTHON, "--check", "leaks")
    assert (cell["signal"], cell["frames"], cell["cause"]["lines"]) == (None, [], {})
    assert "function" in cell["cause"]["types"]


def test_a_crash_at_exit_outranks_a_leak(project):
    leaking = "import atexit, os, sys\nsys.kept = [vars(sys).get('kept')]\n"
    project.write("leak.py", leaking)
    project.write("both.py", f"{leaking}atexit.register(os.abort)\n")
    assert project.cell("leak.py", *PYTHON, "--check", "leaks")["outcome"] == "sanitizer"
    assert project.cell("both.py", *PYTHON, "--check", "leaks")["outcome"] == "abort"


def test_a_pointer_that_was_never_set_is_named(project):
    options = ("--case", "frame-new", "--python", "3.11.1", "--check", "memory")
    cell = project.cell(ROOT / "repros/frame-getback", *options, status=0)
    assert cell["cause"]["kind"] == "uninitialised-pointer"


def test_a_crash_under_the_leaks_check_has_only_its_own_stack(project):
    project.write("crash.py", "import ctypes\nctypes.string_at(8)\n")
    cell = project.cell("crash.py", *PYTHON, "--check", "leaks")
    assert [frame["function"] for frame in cell["python_stack"]] == ["string_at", "<module>"]


def test_a_project_is_built_for_the_address_check(project):
    shutil.copytree(DATA / "checks", project.path / "proj")
    project.write(
        "proj/setup.py",
        """
        from setuptools import Extension, setup
        modules = [Extension("faulty", ["faulty.c"], extra_compile_args=["-O0"])]
        setup(name="faulty", version="1", ext_modules=modules, py_modules=[])
        """,
    )
    project.write("use.py", "import faulty\nfaulty.overflow(True)\n")
    cells = project.cells("use.py", *PYTHON, "--with", "./proj", "--check=none", "--check=address")
    assert {cell["check"]: cell["signature"] for cell in cells} == {
        None: None,
        "address": "sanitizer: overflow in overflow",
    }


@pytest.mark.parametrize("case", ["suite", "parent"])
def test_no_test_runner_or_parent_swallows_the_report(in_a_container, case):
    cell = in_a_container[case]
    assert cell["signature"] == "sanitizer: overflow in overflow"
    assert cell["child"] == (case == "parent")
    assert top(cell["cause"]["allocated"]) == ("overflow", "faulty.c", 23)
    assert cell["check"] == "memory" or "heap-buffer-overflow" in cell["stderr"]


def test_a_silent_overflow_in_cpython_is_named_and_bisected(project):
    shutil.copy(TOKENIZER / "repro.py", project.path)
    options = ("--python", ">=3.11.0,<=3.11.1", "--check", "memory", "--python-arg=-S")
    # The fewest runs, since each takes seconds.
    found = project.json("bisect", "repro.py", *options, "--confidence=0.6", "--min-rate=0.9")
    (boundary,) = found["boundaries"]
    assert [boundary[key] for key in ("before", "from", "to")] == ["3.11.0", "sanitizer", "pass"]
    bad = next(probe for probe in found["probes"] if probe["cause"])
    assert (bad["cause"]["kind"], bad["cause"]["access"]) == ("overflow", "write")
    assert "tok_nextc" in bad["message"].partition(";")[0]
    assert "allocated in tok_reserve_buf" in bad["message"]
    assert bad["message"] in found["text"]
    assert "under the memory check" in found["text"]


def test_a_finding_is_expected_compared_and_reduced(project, faulty):
    project.write(
        "faulty/long.py",
        "import faulty, json\nnoise = json.dumps([1, 2])\nfaulty.overflow(True)\nprint(noise)\n",
    )
    expect = (
        '[{ check = "address", outcome = "sanitizer", message = "overflow", frame = "overflow" }]'
    )
    with (project.path / "faulty/repro.toml").open("a") as file:
        file.write(f'[cases.long]\nrun = ["long.py"]\ncheck = "address"\nexpect = {expect}\n')
    for name in ("old", "new"):
        options = ("--case", "long", *PYTHON, "--no-backtrace", "--name", name)
        cell = project.cell("faulty", *options, status=0)
        assert (cell["outcome"], cell["check"]) == ("sanitizer", "address")
    project.crashmatrix("diff", "results/old.jsonl", "results/new.jsonl", status=0)
    command = ("reduce", "faulty", "--case", "long", *PYTHON, "--json")
    reduced = json.loads(project.stopped_at("it fails without importing json", *command))
    assert reduced["verified"], reduced["notes"]
    assert "overflow(True)" in reduced["source"]
    assert "json" not in reduced["source"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--check", "threads"), "needs --build tsan"),
        (("--check", "memory", "--python-arg", "-I"), "-E and -I ignore"),
        (("--check", "address", "--arch", "aarch64"), "emulation"),
        (("--check", "memory", "--libc", "musl"), "use --libc glibc"),
        (("--check", "leaks", "--env", "EXIT=1"), "cannot be repeated"),
    ],
)
def test_a_check_that_cannot_work_does_not_pass(project, options, reason):
    project.write("ends.py", "import os\nif 'EXIT' in os.environ:\n    os._exit(0)\n")
    cell = project.cell("ends.py", "--python", "3.12", *options, status=3)
    assert cell["outcome"] == "unsupported"
    assert reason in cell["message"]


@pytest.mark.parametrize("python", ["3.9", "3.14"])
def test_a_sound_program_raises_no_alarm(project, python):
    shutil.copy(DATA / "checks/sound.py", project.path)
    checks = ("--check=memory", "--check=address", "--check=leaks")
    cells = project.cells("sound.py", "--python", python, "--with", "numpy", *checks)
    assert [(cell["outcome"], cell["message"]) for cell in cells] == [("pass", "")] * 3


def test_thread_sanitizer_preloaded_by_hand(project):
    write_repro(project, native='cflags = ["-fsanitize=thread"]')
    runtime = subprocess.check_output(["cc", "-print-file-name=libtsan.so"], text=True).strip()
    options = ("--case", "race-faulty", "--env", f"LD_PRELOAD={os.path.realpath(runtime)}")
    cell = project.cell("faulty", *PYTHON, *options)
    assert cell["signature"] == "sanitizer: data race in count", cell["message"]
    assert top(cell["cause"]["other"]) == ("count", "faulty.c", 70)


def test_leak_sanitizer_turned_on_by_hand(project, faulty):
    options = ("--case", "lose_buffer-faulty", "--env", "ASAN_OPTIONS=detect_leaks=1")
    cell = project.cell("faulty", *PYTHON, "--check", "address", *options)
    assert cell["signature"] == "sanitizer: leak in lose_buffer", cell["message"]


def test_valgrind_in_a_shell_checks_the_interpreter(project, faulty, engine):
    done = project.crashmatrix(
        *("shell", "faulty", "--case", "overflow-faulty", *PYTHON, "--check", "memory"),
        "--container",
        input="valgrind -q --undef-value-errors=no python call.py overflow faulty\n",
    )
    assert "Invalid write of size 1" in done.stderr


@builds_interpreters
@pytest.mark.parametrize(
    ("options", "name"),
    [
        (("--python=3.13.5", "--build=asan"), "use_after_free"),
        (("--python=3.13.5t", "--build=tsan", "--check=threads"), "race"),
    ],
)
def test_a_sanitized_interpreter_with_a_dependency(project, monkeypatch, options, name):
    monkeypatch.setenv("CRASHMATRIX_PROVIDERS", "source")
    write_repro(project, 'dependencies = ["markupsafe"]')
    with (project.path / "faulty/call.py").open("a") as file:
        file.write("import markupsafe._speedups\n")
    assert twins(project, name, *options)["frames"][0]["file"] == "faulty.c"
