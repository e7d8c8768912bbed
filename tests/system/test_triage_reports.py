"""Each kind of report, from its text to a saved repro, with an index on loopback."""

import platform
import tomllib

import pytest

from support.index import CRASH, Index
from support.short_triage import with_short_triage

PYTHON = ("--python", "3.11.1")
NATIVE_TAG = f"cp311-cp311-linux_{platform.machine()}"


@pytest.fixture
def project(project):
    return with_short_triage(project)


@pytest.fixture
def index(monkeypatch):
    with Index() as served:
        monkeypatch.setenv("CRASHMATRIX_PROVIDERS", "conda-forge")
        monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
        yield served


@pytest.fixture(autouse=True)
def _confined_unless_an_engine_is_asked_for(request, tmp_path, monkeypatch):
    if "engine" not in request.fixturenames:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")


def working(statement):
    return f"def work():\n    {statement}\n"


def broken_in_1_1(good, bad):
    return {"1.0": working(good), "1.1": working(bad), "1.2": working(good)}


def fenced(text, language="python"):
    return f"```{language}\n{text}\n```"


def write_report(project, *paragraphs):
    return project.write("report.md", "\n\n".join(paragraphs) + "\n")


def triage_and_save(project, source, *options, pythons=PYTHON):
    return project.json("triage", source, *pythons, *options, "--yes", "--save", "kept", status=0)


def headline(found):
    return found["markdown"].partition("\n")[0]


def summary(found):
    return found["markdown"].partition("<details>")[0]


def boundaries(found):
    return [(edge["axis"], edge["before"], edge["after"]) for edge in found["boundaries"]]


def assert_saved_repro_is_expected(project, failure, pythons=PYTHON):
    cells = project.cells("kept", *pythons, status=0)
    assert {cell["verdict"] for cell in cells} == {"expected"}
    assert {cell["outcome"] for cell in cells} == {failure, "pass"}


def triage_an_edited_plan(project, index):
    """The report forgets the call, which is added to the plan. So is a write outside the cell."""
    index.publish_module("cm-plan", broken_in_1_1("pass", CRASH))
    report = write_report(project, "# Segfault", "With cm-plan 1.1.", fenced("import cm_plan"))
    project.crashmatrix("triage", report, "--extract-only", "--save", "plan", status=0)
    report.unlink()
    outside = project.path / "outside"
    edited = f"""
        import contextlib
        import cm_plan
        with contextlib.suppress(OSError):
            open({str(outside)!r}, "w").close()
        cm_plan.work()
    """
    project.write("plan/repro.py", edited)
    found = project.json("triage", "plan", *PYTHON, status=0)
    assert headline(found) == "**Reproduced: segfault with cm-plan 1.1. Fixed in 1.2.**"
    assert not outside.exists()
    return found


def test_an_edited_plan_stays_confined(project, index):
    found = triage_an_edited_plan(project, index)
    assert "confined" in found["markdown"]


def test_an_edited_plan_runs_in_a_container(project, index, engine):
    found = triage_an_edited_plan(project, index)
    runtimes = {cell["environment"]["runtime"] for cell in found["cells"] if cell["environment"]}
    assert runtimes == {"container"}


def test_a_system_error(project, index):
    misuse = "import ctypes; ctypes.pythonapi.PyList_Size(ctypes.py_object(None))"
    index.publish_module("cm-misuse", broken_in_1_1("pass", misuse))
    report = write_report(
        project,
        "# SystemError from work()",
        fenced("import cm_misuse\ncm_misuse.work()"),
        fenced("SystemError: Objects/listobject.c:220: bad argument to internal function", ""),
        "With cm-misuse 1.1.",
    )
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: SystemError with cm-misuse 1.1. Fixed in 1.2.**"
    assert boundaries(found) == [("cm-misuse", "1.0", "1.1"), ("cm-misuse", "1.1", "1.2")]
    assert_saved_repro_is_expected(project, "fail")


def test_a_wrong_output(project, index):
    index.publish_module("cm-sum", broken_in_1_1("return [1, 2, 3]", "return [1, 2, 0]"))
    report = write_report(
        project,
        "# The last item is wrong",
        fenced("import cm_sum\nprint(cm_sum.work())"),
        "Output:",
        fenced("[1, 2, 0]", ""),
        "Expected output:",
        fenced("[1, 2, 3]", ""),
        "With cm-sum 1.1.",
    )
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: wrong output with cm-sum 1.1. Fixed in 1.2.**"
    assert boundaries(found) == [("cm-sum", "1.0", "1.1"), ("cm-sum", "1.1", "1.2")]
    assert_saved_repro_is_expected(project, "fail")


READS_DIGITS = """\
#include <Python.h>
static PyObject *lowest(PyObject *self, PyObject *number) {
    return PyLong_FromLong(((PyLongObject *)number)->ob_digit[0]);
}
static PyMethodDef methods[] = {{"lowest", lowest, METH_O}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "digits", NULL, -1, methods};
PyMODINIT_FUNC PyInit_digits(void) { return PyModule_Create(&module); }"""


def test_a_compiler_error(project, index):
    report = write_report(
        project,
        "# The extension does not compile on Python 3.12.1",
        fenced(READS_DIGITS, "c"),
        fenced("digits.c:3:52: error: 'PyLongObject' has no member named 'ob_digit'", ""),
    )
    pythons = (*PYTHON, "--python", "3.12.1")
    found = triage_and_save(project, report, pythons=pythons)
    assert headline(found).startswith("**Reproduced: build error on CPython 3.12.1")
    assert boundaries(found) == [("python", "3.11.1", "3.12.1")]
    assert_saved_repro_is_expected(project, "build-error", pythons)


def test_a_leak_in_an_endless_loop(project, index):
    leak = "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytearray(100)))"
    index.publish_module("cm-leaky", broken_in_1_1("pass", leak))
    report = write_report(
        project,
        "# Memory leak in work()",
        fenced("import cm_leaky\nwhile True:\n    cm_leaky.work()"),
        "With cm-leaky 1.1.",
    )
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: leak with cm-leaky 1.1. Fixed in 1.2.**"
    assert boundaries(found) == [("cm-leaky", "1.0", "1.1"), ("cm-leaky", "1.1", "1.2")]
    assert_saved_repro_is_expected(project, "sanitizer")


def test_the_input_of_a_console_script(project, index):
    for month, version in enumerate(["1.0", "1.1", "1.2"], start=1):
        tool = "import sys\ndef main():\n    if 'Tree = Tree' in open(sys.argv[1]).read():\n"
        tool += f"        {CRASH if version == '1.1' else 'pass'}\n"
        entry_points = "[console_scripts]\ncm-lint = cm_lint:main\n"
        files = {"cm_lint.py": tool, f"cm_lint-{version}.dist-info/entry_points.txt": entry_points}
        index.publish("cm-lint", version, f"2023-{month:02}-10", files)
    report = write_report(
        project,
        "# Segfault on an alias of itself",
        "`trees.py`:",
        fenced("Tree = Tree"),
        fenced("$ pip install cm-lint==1.1\n$ cm-lint trees.py\nSegmentation fault", "console"),
    )
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: segfault with cm-lint 1.1. Fixed in 1.2.**"
    assert boundaries(found) == [("cm-lint", "1.0", "1.1"), ("cm-lint", "1.1", "1.2")]
    assert_saved_repro_is_expected(project, "segfault")
    assert "NameError" not in summary(found), "the tool's input is no script"


def test_a_package_moves_with_the_native_half_that_it_pins(project, index):
    for month, (version, code) in enumerate(broken_in_1_1("pass", CRASH).items(), start=1):
        day, native = f"2023-{month:02}-10", {"cm_frame_core.py": code, "cm_frame_native.so": ""}
        index.publish("cm-frame-core", version, day, native, tag=NATIVE_TAG)
        front = {"cm_frame.py": "from cm_frame_core import work"}
        index.publish("cm-frame", version, day, front, [f"cm-frame-core=={version}"])
    report = write_report(
        project,
        "# Segfault",
        fenced("import cm_frame\ncm_frame.work()"),
        "With cm-frame 1.1 and cm-frame-core 1.1.",
    )
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: segfault with cm-frame 1.1. Fixed in 1.2.**"
    assert boundaries(found) == [("cm-frame", "1.0", "1.1"), ("cm-frame", "1.1", "1.2")]
    assert_saved_repro_is_expected(project, "segfault")


def test_an_innocent_package_on_the_stack_is_not_blamed(project, index):
    reader = "import ctypes\ndef read(address):\n    ctypes.string_at(address, 1)\n"
    index.publish_module("cm-reader", dict.fromkeys(["1.0", "1.1", "1.2"], reader))
    index.publish_module("cm-guilty", broken_in_1_1("return id(None)", "return 8"))
    project.write("app.py", "import cm_guilty, cm_reader\ncm_reader.read(cm_guilty.work())\n")
    project.write("pins.txt", "cm-reader==1.1\ncm-guilty==1.1\n")
    found = triage_and_save(project, "app.py", "--with-requirements", "pins.txt")
    assert headline(found) == "**Reproduced: segfault with cm-guilty 1.1. Fixed in 1.2.**"
    assert "The release of cm-reader does not matter (1.0 to 1.2)" in found["markdown"]
    assert_saved_repro_is_expected(project, "segfault")


def test_a_package_that_is_held_back_moves_with_the_one_that_holds_it(project, index):
    index.publish_module("cm-array", broken_in_1_1("pass", CRASH))
    index.publish("cm-plot", "1.0", "2023-01-10", {"cm_plot.py": "name = 1"}, ["cm-array<1.2"])
    index.publish("cm-plot", "2.0", "2023-03-10", {"cm_plot.py": "name = 1"}, ["cm-array"])
    report = write_report(
        project,
        "# Segfault",
        fenced("import cm_array, cm_plot\nprint(cm_plot.name)\ncm_array.work()"),
        "With cm-array 1.1 and cm-plot 1.0.",
    )
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: segfault with cm-array 1.1. Fixed in 1.2.**"
    assert_saved_repro_is_expected(project, "segfault")


def test_a_package_that_is_held_back_for_good_has_an_open_end(project, index):
    index.publish_module("cm-array", broken_in_1_1("pass", CRASH))
    index.publish_module("cm-plot", {"1.0": "name = 1"}, ["cm-array<1.2"])
    report = write_report(
        project,
        "# Segfault",
        fenced("import cm_array, cm_plot\nprint(cm_plot.name)\ncm_array.work()"),
        "With cm-array 1.1 and cm-plot 1.0.",
    )
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: segfault with cm-array 1.1 (or later).**"
    reason = "cm-array 1.2 cannot be installed with the other packages"
    assert f"It may go on after cm-array 1.1. {reason}" in found["markdown"]
    saved = project.cell("kept", *PYTHON, status=0)
    assert (saved["outcome"], saved["verdict"]) == ("segfault", "expected")


def test_a_crash_that_needs_an_unused_import_first(project, index):
    clash = f"import sys\nif 'cm_first' in sys.modules:\n    {CRASH}\n"
    index.publish_module("cm-first", {"1.0": ""})
    index.publish_module("cm-second", {"1.0": "", "1.1": clash, "1.2": ""})
    report = write_report(
        project,
        "# Segfault on import",
        fenced("import cm_first\nimport cm_second"),
        "With cm-first 1.0 and cm-second 1.1.",
    )
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: segfault with cm-second 1.1. Fixed in 1.2.**"
    assert "**Needs `import cm_first` first**, before `cm_second`" in found["markdown"]
    assert_saved_repro_is_expected(project, "segfault")


def test_code_that_does_not_parse_asks_the_index_for_nothing(project, index):
    index.publish_module("cm-unasked", {"1.0": working(CRASH)})
    code = fenced("import cm_unasked\ncm_unasked.work(1 2)")
    report = write_report(project, "# Segfault", code, "With cm-unasked 1.0.")
    found = project.json("triage", report, *PYTHON, "--yes", status=3)
    assert headline(found).startswith("**No answer**: its code is not valid Python")
    assert "Could you attach the exact script" in found["markdown"]
    assert not index.requests


def test_the_stated_version_of_a_package_that_is_not_imported_is_used(project, index):
    """By the day of `cm-table` 1.0, the `cm-engine` that it would get is a fixed one."""
    index.publish_module("cm-engine", broken_in_1_1("pass", CRASH))
    front = {"cm_table.py": "from cm_engine import work"}
    index.publish("cm-table", "1.0", "2023-06-10", front, ["cm-engine"])
    code = fenced("import cm_table\ncm_table.work()")
    report = write_report(project, "# Segfault", code, "With cm-table 1.0 and cm-engine 1.1.")
    found = triage_and_save(project, report)
    assert headline(found) == "**Reproduced: segfault with cm-engine 1.1. Fixed in 1.2.**"
    saved = tomllib.loads((project.path / "kept/repro.toml").read_text(encoding="utf-8"))
    assert "1.1" in saved["versions"]["cm-engine"]
    assert_saved_repro_is_expected(project, "segfault")
    (rate,) = [line for line in summary(found).splitlines() if line.startswith("- Rate:")]
    assert "cm-engine 1.1" in rate


def test_an_exception_in_a_thread_is_reproduced_bisected_and_saved(project, index):
    index.publish_module("cm-thread", broken_in_1_1("pass", "raise OverflowError('int too big')"))
    code = "import threading, cm_thread\nthreading.Thread(target=cm_thread.work).start()"
    said = (
        "Exception in thread Thread-1 (work):\nTraceback (most recent call last):\n"
        '  File "cm_thread.py", line 2, in work\nOverflowError: int too big'
    )
    report = write_report(project, "With cm-thread 1.1.", fenced(code), fenced(said, ""))
    project.crashmatrix("triage", report, "--extract-only", "--save", "plan", status=0)
    assert "fails-on" not in (project.path / "plan/repro.toml").read_text()
    found = triage_and_save(project, "plan")
    assert headline(found) == "**Reproduced: OverflowError with cm-thread 1.1. Fixed in 1.2.**"
    assert_saved_repro_is_expected(project, "fail")
