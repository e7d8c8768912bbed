"""`why` on real programs that crash, in a virtual environment with planted packages."""

import json
import os
import subprocess
import sys

import pytest

import crashmatrix

from support.index import Index
from support.short_triage import with_short_triage

CRASH = "import ctypes; ctypes.string_at(0)"
# `victim.work()` crashes if `poison` was loaded before `victim`.
PACKAGES = {
    "poison": "",
    "innocent": "def double(number):\n    return 2 * number\n",
    "switch": "import builtins\ndef arm():\n    builtins.armed = True\n",
    "victim": (
        "import builtins, os, sys\n"
        "IS_POISONED = 'cm_poison' in sys.modules\n"
        "def work():\n"
        "    if IS_POISONED or hasattr(builtins, 'armed') or os.environ.get('VICTIM_MODE'):\n"
        f"        {CRASH}\n"
    ),
}


@pytest.fixture(scope="module")
def index():
    with Index() as served:
        for name, code in PACKAGES.items():
            served.publish_module(f"cm-{name}", {"1.0": code})
        served.publish_module("cm-upgraded", {"1.0": "", "1.1": "", "1.2": CRASH, "1.3": CRASH})
        yield served


@pytest.fixture(scope="module")
def python(index, tmp_path_factory):
    venv = tmp_path_factory.mktemp("why") / "venv"
    uv, env = (sys.executable, "-m", "uv", "-q"), os.environ | index.env
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    names = [f"cm-{name}" for name in (*PACKAGES, "upgraded")]
    subprocess.run([*uv, "pip", "install", "-n", "--python", venv, *names], check=True, env=env)
    return venv / "bin/python"


def why(project, *arguments, status=1, **options):
    done = project.crashmatrix("why", "--json", *arguments, status=status, **options)
    return json.loads(done.stdout)


def needs_of(answer):
    return [(need["kind"], need["name"]) for need in answer["needs"]]


def test_an_import_order_behind_an_application_is_found_saved_and_triaged(project, python, index):
    project.write("shop/__init__.py", "")
    project.write("shop/images.py", "import cm_poison\nAPI_KEY = 'sk-8f7a6b5c4d3e2f1a'\n")
    project.write("shop/model.py", "import cm_victim\ndef train(rows):\n    cm_victim.work()\n")
    project.write("rows.txt", "private rows")
    project.write(
        "main.py",
        """
        import cm_innocent
        from shop import images, model
        open("ran.log", "a").write("ran\\n")
        assert cm_innocent.double(2)
        model.train(None)
        """,
    )
    env = index.env | {"SERVICE_TOKEN": "t0ken-1234567890"}
    answer = why(project, "--save", "kept", "-o", "report.md", "--", python, "main.py", env=env)
    assert answer["headline"] == "segfault in cm-victim 1.0; only if cm_poison is imported first"
    assert needs_of(answer) == [("import", "cm_poison"), ("order", "cm_poison")]
    assert "own line: `train at shop/model.py:3`" in answer["markdown"]
    assert answer["packages"]["cm-victim"] == "1.0"
    assert any(library["name"].startswith("libc.so") for library in answer["libraries"])
    assert (project.path / "ran.log").read_text() == "ran\n"

    saved = {path.name: path.read_text() for path in (project.path / "kept").iterdir()}
    assert sorted(saved) == ["README.md", "repro.py", "repro.toml"]
    assert "cm-poison==1.0" in saved["repro.toml"]
    assert "innocent" not in saved["repro.toml"] + saved["repro.py"]
    for private in ("sk-8f7a", "t0ken", "private rows"):
        assert private not in "".join(saved.values()) + str(answer)
    series = "{}.{}".format(*sys.version_info)
    cell = project.cell("kept", "--python", series, env=index.env, status=0)
    assert cell["outcome"] == "segfault"

    release = cell["environment"]["python"]
    triaged = with_short_triage(project).json("triage", "report.md", "--python", release, env=env)
    assert triaged["status"] == "reproduced"
    assert triaged["cells"][0]["packages"] == {"cm-poison": "1.0", "cm-victim": "1.0"}


def test_a_variable_that_a_shell_wrapper_sets(project, python):
    project.write("app.py", "import cm_innocent, cm_victim\ncm_victim.work()\n")
    project.write("run.sh", f"export VICTIM_MODE=fast\n{python} app.py || true\n")
    answer = why(project, "sh", "run.sh")
    assert answer["headline"] == "segfault in cm-victim 1.0; only with VICTIM_MODE=fast"
    assert "the command hid that" in answer["markdown"]


def test_a_package_is_not_blamed_because_the_program_stops_short_without_it(project, python):
    project.write(
        "app.py",
        """
        import cm_innocent, cm_switch, cm_victim
        cm_switch.arm()
        if cm_innocent.double(2) == 4:
            cm_victim.work()
        """,
    )
    answer = why(project, python, "app.py")
    assert answer["headline"] == "segfault in cm-victim 1.0; only if cm_switch is used"


def test_of_two_imports_that_each_bring_the_crash_neither_is_said_to_be_needed(project, python):
    project.write("arming.py", "import builtins\nbuiltins.armed = True\n")
    project.write("app.py", "import arming, cm_poison, cm_victim\ncm_victim.work()\n")
    answer = why(project, python, "app.py")
    assert answer["needs"] == []
    assert "Lead: the smallest program needs `import arming`" in answer["markdown"]


def test_a_like_crash_for_lack_of_a_variable_does_not_hide_the_import(project, python):
    project.write(
        "app.py",
        f"""
        import os, sys, cm_poison
        if "APP_HOME" not in os.environ or "cm_poison" in sys.modules:
            {CRASH}
        """,
    )
    answer = why(project, python, "app.py", env={"APP_HOME": "/srv"})
    assert needs_of(answer) == [("import", "cm_poison")]


def test_a_crash_at_another_line_after_the_first_runs_changes_is_not_studied(project, python):
    project.write(
        "app.py",
        f"""
        import os, cm_poison
        if os.path.exists("out.txt"):
            {CRASH}
        open("out.txt", "w")
        {CRASH}
        """,
    )
    answer = why(project, python, "app.py")
    assert "at another line, so nothing more was tried" in answer["markdown"]
    assert "still comes" not in answer["markdown"]


def test_secrets_in_arguments_and_needed_variables_stay_out(project, python):
    project.write(
        "app.py", "import sys, cm_victim\nprint(sys.argv, file=sys.stderr)\ncm_victim.work()"
    )
    env = {"VICTIM_MODE": "db7.internal.example"}
    answer = why(project, python, "app.py", "--password", "hunter2-77", env=env)
    assert answer["headline"].endswith("only with VICTIM_MODE set")
    assert "hunter2" not in str(answer)
    assert "internal" not in str(answer)


def test_the_earlier_test_that_did_it(project):
    project.write(
        "test_state.py",
        """
        import ctypes, pytest
        BUFFER = ctypes.create_string_buffer(b"text")
        STATE = {"address": ctypes.addressof(BUFFER)}

        @pytest.mark.parametrize("number", range(8))
        def test_early(number):
            if number == 5:
                STATE["address"] = 8

        def test_late():
            assert ctypes.string_at(STATE["address"]) == b"text"
        """,
    )
    pytest_command = (sys.executable, "-m", "pytest", "-q")
    answer = why(project, *pytest_command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})
    assert needs_of(answer) == [("test", "test_state.py::test_early[5]")]


def test_the_upgrade_that_did_it(project, python, index):
    project.write("app.py", "import cm_innocent, cm_upgraded\n")
    project.write("old.txt", "cm-innocent==1.0\ncm-upgraded==1.0\n")
    answer = why(project, "--good", "old.txt", "--", python, "app.py", env=index.env)
    assert answer["headline"].endswith("it came with cm-upgraded 1.2")
    (boundary,) = answer["boundaries"]
    assert (boundary["axis"], boundary["before"], boundary["after"]) == (
        "cm-upgraded",
        "1.1",
        "1.2",
    )


def test_a_rare_crash_is_found_by_confined_repeats(project, python):
    project.write(
        "app.py",
        f"""
        import os
        if os.path.exists("first-run"):
            {CRASH}
        open("first-run", "w")
        """,
    )
    answer = why(project, "--repeat", "5", "--", python, "app.py")
    assert answer["outcome"] == "segfault"
    assert "It first came in run 2" in answer["markdown"]


def test_a_crash_that_does_not_come_again_gets_its_stacks_and_no_blame(project, python):
    project.write("app.py", f"import cm_poison, sys\nif sys.stdin.read():\n    {CRASH}\n")
    answer = why(project, python, "app.py", input="rows")
    assert (answer["outcome"], answer["needs"]) == ("segfault", [])
    assert answer["python_stack"][-1] == {
        "function": "<module>", "file": "app.py", "line": 3, "module": None
    }  # fmt: skip
    assert "Its input was a pipe" in answer["markdown"]


def test_a_hang_has_every_threads_stack(project, python):
    project.write(
        "app.py",
        """
        import threading
        lock = threading.Lock()
        lock.acquire()
        def worker():
            lock.acquire()
        thread = threading.Thread(target=worker)
        thread.start()
        thread.join()
        """,
    )
    answer = why(project, "--once", "--timeout", "3", "--", python, "app.py")
    assert answer["outcome"] == "timeout"
    assert len(answer["threads"]) == 2
    assert "worker at app.py:6" in answer["markdown"]
    assert "<module> at app.py:9" in answer["markdown"]


def test_the_users_own_line_is_shown_below_many_frames_of_a_library(project, python):
    project.write(
        "app.py",
        """
        import copy, os
        class Fatal:
            def __reduce_ex__(self, protocol):
                return os.abort, ()
        nested = Fatal()
        for _ in range(15):
            nested = [nested]
        copy.deepcopy(nested)
        """,
    )
    done = project.crashmatrix("why", "--once", python, "app.py", status=1)
    assert " more\n<module> at app.py:9\n" in done.stdout


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        (("true",), 0, "No crash: the command, which is not Python, passed"),
        ((sys.executable, "-c", "print('own output')"), 0, "No crash: the command passed"),
        ((sys.executable, "-c", "1 / 0"), 1, "failed with exit status 1 (`ZeroDivisionError"),
        (("sh", "-c", "kill -SEGV $$"), 1, "sh, which is not Python"),
        (("no-such-program",), 3, "cannot run no-such-program: no such command"),
        ((), 2, "name the command to run"),
    ],
)
def test_plain_answers(project, command, status, said):
    done = project.crashmatrix("why", "--", *command, status=status)
    assert said in done.stdout + done.stderr
    if status == 0:
        assert done.stdout in ("", "own output\n")


def test_wrong_options_are_refused_before_the_command_runs(project):
    project.write("taken/file", "")
    for options in (("--save", "taken"), ("--good", "missing.txt"), ("--once", "--repeat", "3")):
        project.crashmatrix("why", *options, "--", "touch", "ran", status=2)
    assert not (project.path / "ran").exists()


def test_the_api(project, monkeypatch):
    monkeypatch.chdir(project.path)
    answer = crashmatrix.why([sys.executable, "-c", CRASH], once=True)
    assert isinstance(answer, crashmatrix.Why)
    assert answer.outcome == "segfault"
