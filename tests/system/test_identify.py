"""`identify` on what real crashes leave behind."""

import shutil
from pathlib import Path

import pytest

import crashmatrix

from support import DATA, ROOT
from support.project import Project

PYTHON = ("--python", "3.12.3")
PROGRAMS = {
    "wild": "import ctypes\ndef read():\n    ctypes.string_at(8)\nread()\n",
    "twice": """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        block = ctypes.c_void_p(libc.malloc(24))
        libc.free(block), libc.free(block)
    """,
    "deep": "it = iter([1])\nfor _ in range(10**6):\n    it = filter(None, it)\nnext(it)\n",
}
writes_cores = pytest.mark.skipif(
    not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"),
    reason="this machine sends its core files elsewhere",
)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    for name, code in PROGRAMS.items():
        project.write(f"repros/{name}.py", code)
    return project.path, project.cells(*PYTHON, status=1)


@pytest.fixture
def recorded(project, first_run):
    """Give the project the programs and the results of their run, and return its cells."""
    folder, cells = first_run
    shutil.copytree(folder, project.path, dirs_exist_ok=True)
    return {cell["repro"]: cell for cell in cells}


def in_shell(project, name, commands):
    return project.crashmatrix("shell", f"repros/{name}.py", *PYTHON, input=commands)


def core_of(project, name, python="python"):
    commands = f"ulimit -c unlimited; {python} {name}.py; mv core* {project.path}/core\n"
    assert in_shell(project, name, commands).returncode == 0
    return "core"


def test_a_faulthandler_dump_finds_its_run(project, recorded):
    dump = in_shell(project, "wild", "python -X faulthandler wild.py\n").stderr
    found = project.json("identify", "-", input=dump, status=0)
    assert [frame["function"] for frame in found["python_stack"]] == [
        "string_at",
        "read",
        "<module>",
    ]
    (match,) = found["matches"]
    assert (match["repro"], match["by"], match["releases"]) == ("wild", "python-stack", ["3.12.3"])


@writes_cores
@pytest.mark.parametrize(
    ("name", "python"),
    [
        ("wild", "python"),
        ("wild", "python -X faulthandler"),
        ("twice", "python"),
        ("deep", "python"),
    ],
)
def test_a_core_has_the_signature_and_stacks_of_its_run(project, recorded, name, python):
    found = project.json("identify", core_of(project, name, python), status=0)
    assert found["signature"] == recorded[name]["signature"]
    assert found["frames"][:5] == recorded[name]["frames"][:5] or name == "deep"
    lines = [[frame["line"] for frame in one["python_stack"]] for one in (found, recorded[name])]
    assert lines[0] == lines[1]
    assert [match["repro"] for match in found["matches"]] == [name]


@writes_cores
def test_a_core_is_not_read_with_another_builds_symbols(project):
    shutil.copytree(DATA / "checks", project.path / "faulty")
    native = '[[native]]\nname = "faulty"\nsources = ["faulty.c"]\n'
    project.write("faulty/repro.toml", f'run = ["call.py", "null", "faulty"]\n{native}')
    commands = f"cp faulty.*.so call.py {project.path}; cd {project.path}; ulimit -c unlimited\n"
    project.crashmatrix("shell", "faulty", *PYTHON, input=f"{commands}python call.py null faulty\n")
    (core,), (module,) = project.path.glob("core*"), project.path.glob("faulty.*.so")
    assert project.json("identify", core)["signature"] == "segfault: null"

    shutil.copy("/bin/true", module)
    found = project.json("identify", core, status=0)
    assert [(frame["function"], frame["module"]) for frame in found["frames"]] == [
        (None, module.name)
    ]
    assert module.name in found["notes"][0]

    for size in (30, 3000, core.stat().st_size // 2):
        project.write("cut", core.read_bytes()[:size])
        done = project.crashmatrix("identify", "cut")
        assert "cannot be read as a core" in done.stderr or "cut short" in done.stdout


def test_a_stack_of_a_founding_bug_is_known_with_its_versions(project):
    trace = project.write(
        "bt.txt",
        """
        Program received signal SIGSEGV, Segmentation fault.
        #0  PyFrame_GetBack (frame=0x7ffff7b1) at Objects/frameobject.c:1312
        #1  0x00007ffff7fb in CTracer_trace (self=0x7ffff76f) at tracer.c:340
        """,
    )
    found = crashmatrix.identify(trace, against=[ROOT / "repros", ROOT / "results/baseline.jsonl"])
    match, other = found.matches
    assert (other.repro, other.by) == ("greenlet-suspended-fback", "frame")
    assert (match.repro, match.expected) == ("frame-getback", ("Python >=3.11.0,<3.11.2",))
    assert match.releases == ("3.11.1",)
    assert "3.11.2" in match.passed


def test_triage_identifies_a_report_with_a_stack_and_no_code(project):
    shutil.copytree(ROOT / "repros/frame-getback", project.path / "repros/frame-getback")
    stack = "#0  PyFrame_GetBack (frame=0x1) at frameobject.c:1312\n#1  trace () at tracer.c:3"
    project.write("report.md", f"# Segfault on Python 3.11.1 @someone\n\n```\n{stack}\n```\n")
    found = project.json("triage", "report.md", status=3)
    assert (found["status"], found["cells"], found["claim"]["python"]) == (
        "no-answer",
        [],
        "3.11.1",
    )
    assert found["identified"]["matches"][0]["repro"] == "frame-getback"
    assert "Signature: `segfault: PyFrame_GetBack < trace`" in found["markdown"]
    assert ">=3.11.0,<3.11.2" in found["markdown"]
    assert crashmatrix.triage(project.path / "report.md").status == "no-answer"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"It crashes.\nSegmentation fault\n", (), "has no stack"),
        (b"", (), "has no stack"),
        ("#0 f () at a.c:1".encode("utf-16"), (), "save it as UTF-8"),
        (b"\x28\xb5\x2f\xfd...", (), "coredumpctl dump"),
        (Path("/bin/true").read_bytes(), (), "a program or a library"),
        (b"#" * (9 << 20), (), "limit of 8 MiB"),
        (b"#0 f () at a.c:1", ("--against", "nowhere"), "nowhere"),
    ],
    ids=["prose", "empty", "UTF-16", "packed", "program", "large", "against"],
)
def test_what_cannot_be_read_is_refused(project, content, options, message):
    project.write("input", content)
    assert message in project.crashmatrix("identify", "input", *options, status=2).stderr
