"""The stand-alone repro that `why` cuts from the user's own code, for invented programs."""

import time

import pytest
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.investigate.command.cells import cell_of, in_place_of, without_modules
from crashmatrix.investigate.command.findings import (
    Explanation,
    Limitation,
    Need,
    NeedKind,
    SetSearch,
)
from crashmatrix.investigate.command.own_code import links_to_data, own_programs
from crashmatrix.investigate.command.places import modules_on_the_stacks, own_frame, package_at
from crashmatrix.investigate.command.proofs import Trials
from crashmatrix.investigate.command.standalone import StandaloneSearch
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.in_place import HookLog, ModuleLoad
from crashmatrix.model.jobs import Process
from crashmatrix.model.results import Frame
from crashmatrix.model.user_environment import Package

from support import results
from support.installed import environment_with, write_files
from support.simulated import result_of, sampler_with
from support.world import ENDINGS

PACKAGES = (
    Package(name="fast", version="1.0", modules=("fast",)),
    Package(name="blas", version="2", installer="conda", conda_name="blas", build="h0"),
    Package(name="mine", version="0.1", modules=("mine",), is_local=True),
    Package(name="unused", version="3.0", modules=("unused",)),
)
ENVIRONMENT = environment_with(
    {"/site/fast/_fast.so": "fast", "/site/libopenblas.so": "blas", "/lib/libQt6Gui.so": None},
    PACKAGES,
    prefix="/venv",
    library_folders=("/site",),
    module_owners={"fast": "fast", "mine": "mine", "unused": "unused"},
)
FAST = ModuleLoad(name="fast", file="/site/fast/__init__.py")
APP = """\
import fast
import unused
size = 3  # a remark about a customer
def main():
    print(unused)
    fast.crash(size)
main()
"""


def code_of(cell):
    return b"\n".join(cell.repro.files.values()).decode(errors="replace")


def copies(folder, files, condition=lambda cell: True, *, ending="segfault", **given):
    """Return the copies of a program that crashes if it calls `fast.crash`, under a condition."""
    write_files(folder, files)
    log = given.get("log", HookLog(modules=(FAST,)))
    process = Process(
        executable="/venv/bin/python",
        arguments=given.get("arguments", ("app.py",)),
        folder=str(folder),
        env=given.get("env", {}),
        input_file=given.get("input_file"),
    )
    command = without_modules(cell_of(process, CellOptions()), given.get("missing", ()))
    crash = ENDINGS[ending] | {"hook_log": log}

    def ending_of(cell):
        code = code_of(cell)
        is_called = "fast.crash(" in code and code.count("main()") != 1
        return crash if is_called and condition(cell) else "pass"

    trials = Trials(
        sampler=sampler_with(ending_of),
        original=result_of(command, crash),
        rate=Rate(failures=3),
        line=None,
        deadline=time.monotonic() + 600,
    )
    search = StandaloneSearch(trials, command, ENVIRONMENT)
    found = search.find(trials.deadline)
    if "needs" in given:
        return search.choose(found, given["needs"])
    return [search.choose([copy], ()) for copy in found]


def test_a_copy_keeps_what_the_crash_needs_and_the_names_that_this_uses(tmp_path):
    small, whole = copies(tmp_path, {"app.py": APP}, arguments=("app.py", "--fast"))
    code = small.files["repro.py"].decode()
    assert code == "import fast\nsize = 3\n\ndef main():\n    fast.crash(size)\nmain()\n"
    assert (small.arguments, whole.arguments) == (("repro.py",), ("repro.py", "--fast"))
    assert b"print(unused)" in whole.files["repro.py"]
    assert (small.pypi_requirements, small.data_files) == (("fast==1.0",), ())


@pytest.mark.parametrize("drifts", [False, True])
@pytest.mark.parametrize("kind", [NeedKind.TEST, NeedKind.VARIABLE])
def test_a_cut_that_brings_a_crash_of_its_own_is_not_chosen(tmp_path, kind, drifts):
    name = "test_a.py::test_close" if kind is NeedKind.TEST else "CLOSE"

    def condition(cell):
        is_freed_early = drifts and "keep" not in code_of(cell)
        return name in (*cell.case.run, *cell.case.env) or is_freed_early

    chosen = copies(
        tmp_path,
        {"app.py": "import fast, sys\nkeep = 1  # a remark\nfast.crash(sys.argv)\n", "data": ""},
        condition,
        arguments=("app.py", "test_a.py::test_close"),
        env={"CLOSE": "1"},
        needs=[Need(kind=kind, name=name)],
    )
    assert (b"keep" in chosen.files["repro.py"]) == drifts
    assert (b"remark" in chosen.files["repro.py"], chosen.data_files) == (False, ())


def test_no_copy_is_chosen_without_a_module_that_the_crash_needs(tmp_path):
    assert not copies(tmp_path, {"app.py": APP}, needs=[Need(kind=NeedKind.IMPORT, name="other")])


def test_there_is_no_copy_unless_one_was_seen_to_crash(tmp_path):
    assert copies(tmp_path, {"app.py": APP}, lambda cell: False) == []
    assert copies(tmp_path, {}, arguments=("-",)) == []


def test_a_program_that_hangs_is_not_cut(tmp_path):
    (copy,) = copies(tmp_path, {"app.py": APP}, ending="hang")
    assert b"print(unused)" in copy.files["repro.py"]
    assert b"customer" not in copy.files["repro.py"]


@pytest.mark.parametrize("is_needed", [False, True])
def test_an_import_that_the_command_did_without_stays_only_if_the_copy_needs_it(
    tmp_path, is_needed
):
    def condition(cell):
        is_there = "import unused" in code_of(cell) and not in_place_of(cell).plan.missing
        return is_there or not is_needed

    _, whole = copies(tmp_path, {"app.py": APP}, condition, missing=["unused"])
    assert (b"import unused" in whole.files["repro.py"]) == is_needed


def test_secrets_are_left_out_and_arguments_that_are_read_stay(tmp_path):
    code = "import fast, sys\nAPI_KEY = 'k3y-0f-the-u5er'\nfast.crash(API_KEY, sys.argv)\n"
    small, _ = copies(
        tmp_path,
        {"app.py": code},
        arguments=("app.py", "--token", "t0ken-0f-the-u5er"),
        env={"MODE": "fast", "DB_PASSWORD": "pa55-0f-the-u5er", "DISPLAY": ":0"},
    )
    assert "u5er" not in repr(small)
    assert small.arguments == ("repro.py", "--token", "<hidden>")
    assert small.variables == {"MODE": "fast", "DB_PASSWORD": "<hidden>"}
    assert small.needs_display


def test_variables_that_were_not_narrowed_down_are_not_listed(tmp_path):
    small, _ = copies(tmp_path, {"app.py": APP}, env={f"V{n}": "on" for n in range(9)})
    assert (small.variables, small.needs_other_variables) == ({}, True)


@pytest.mark.parametrize(
    ("argument", "opened", "named"),
    [
        ("name", ["table.csv"], "table.csv"),
        # Native code opens files unseen.
        ("'table.csv'", [], "table.csv"),
        ("name", [], "."),
    ],
)
def test_data_is_named_and_never_copied(tmp_path, argument, opened, named):
    files = {"app.py": f"import fast\nfast.crash({argument})\n", "table.csv": "1,2", "more": ""}
    log = HookLog(data_files=tuple(str(tmp_path / name) for name in opened))
    small, _ = copies(tmp_path, files, lambda cell: "table.csv" in in_place_of(cell).links, log=log)
    assert (list(small.files), small.data_files) == (["repro.py"], (named,))


@pytest.mark.parametrize("is_needed", [False, True])
def test_standard_input_is_named_only_if_it_is_needed(tmp_path, is_needed):
    def condition(cell):
        return bool(in_place_of(cell).input_file) or not is_needed

    small, _ = copies(tmp_path, {"app.py": APP}, condition, input_file="/elsewhere/input.txt")
    assert small.input_file == ("input.txt" if is_needed else None)


def test_own_modules_stay_apart_if_one_script_does_not_crash(tmp_path):
    files = {
        "app.py": "import mine.work\n",
        "mine/__init__.py": "print('hello')\n",
        "mine/work.py": "import fast\nfast.crash()\n",
        "mine/_own.so": b"\xff",
        "extra.py": "print('extra')\n",
    }
    names = {"mine": "mine/__init__.py", "mine.work": "mine/work.py", "mine._own": "mine/_own.so"}
    loads = [ModuleLoad(name=name, file=str(tmp_path / file)) for name, file in names.items()]
    loads.append(ModuleLoad(name="extra", file=str(tmp_path / "extra.py")))
    log = HookLog(modules=(*loads, FAST), library_paths=("/site/libopenblas.so",))
    small, whole = copies(
        tmp_path, files, lambda cell: "mine/work.py" in cell.repro.files, log=log, missing=["extra"]
    )
    assert set(small.files) == {"mine/work.py", "mine/_own.so"}
    assert set(whole.files) == {"repro.py", *names.values()}
    assert [package.name for package in small.packages] == ["fast", "blas"]
    assert (small.conda_specs, small.pypi_requirements) == (("blas=2",), ("fast==1.0",))


def programs(folder, *arguments, tests=None, **logged):
    found = own_programs(arguments, folder, HookLog(**logged), tests, ENVIRONMENT)
    return [(sorted(program.files), *program.arguments) for program in found]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("-c", "pass", "x"), [(["repro.py"], "repro.py", "x")] * 2),
        (("-m", "tool", "x"), [(["repro.py"], "repro.py", "x"), (["tool.py"], "-m", "tool", "x")]),
        (("-m", "app"), [(["repro.py"], "repro.py"), (["app/__main__.py"], "-m", "app")]),
        (("-m", "installed"), [([], "-m", "installed")]),
        (("missing.py",), []),
    ],
)
def test_a_program_is_copied_however_it_was_started(tmp_path, arguments, expected):
    write_files(tmp_path, {"tool.py": "pass", "app/__main__.py": "pass"})
    assert programs(tmp_path, *arguments) == expected


def test_tests_are_copied_first_with_only_those_that_are_needed(tmp_path):
    write_files(tmp_path, {"test_a.py": "pass"})
    files = (str(tmp_path / "test_a.py"), "/elsewhere/conftest.py")
    assert programs(tmp_path, "-m", "pytest", "-x", tests=("test_a.py::t",), test_files=files) == [
        (["test_a.py"], "-m", "pytest", "test_a.py::t"),
        (["test_a.py"], "-m", "pytest", "-x"),
    ]


def test_only_data_is_linked_to_a_copy(tmp_path):
    names = ("app/main.py", "app/table.csv", "other/__init__.py", "tool.py", "data/a", ".git/HEAD")
    write_files(tmp_path, dict.fromkeys(names, ""))
    assert set(links_to_data(tmp_path, ["app/main.py"])) == {"app/table.csv", "data"}


def test_the_users_own_line_is_in_no_package_and_no_console_script(tmp_path):
    write_files(tmp_path, dict.fromkeys(("app.py", "bin/tool", "site/fast.py"), ""))
    environment = replace(ENVIRONMENT, prefix=str(tmp_path), library_folders=(f"{tmp_path}/site",))
    others = [Frame(file=file) for file in ("site/fast.py", "bin/tool", "gone.py")]
    assert own_frame(others, str(tmp_path), environment) is None
    for own in (Frame(file="app.py"), Frame(file="<string>")):
        assert own_frame([*others, own], str(tmp_path), environment) == own


IN_FAST, IN_BLAS = Frame(module="_fast.so"), Frame(module="libopenblas.so")
OWN_LINE, FAST_LINE = Frame(file="app.py"), Frame(file="fast/core.py")


@pytest.mark.parametrize(
    ("frames", "python_stack", "name"),
    [
        ((Frame(module="libc.so.6"), IN_FAST), (), "fast"),
        ((IN_BLAS, IN_FAST), (), "fast"),
        ((IN_BLAS,), (OWN_LINE,), "blas"),
        ((), (FAST_LINE, OWN_LINE), "fast"),
        # The package has only called the user's code, which crashes.
        ((Frame(function="_PyEval_EvalFrameDefault"), IN_FAST), (OWN_LINE, FAST_LINE), None),
    ],
)
def test_the_package_of_a_crash_is_the_innermost_that_can_be_imported(frames, python_stack, name):
    run = results.cell("segfault", frames=frames, python_stack=python_stack)
    package = package_at(run, OWN_LINE, ENVIRONMENT)
    assert (package and package.name) == name


def test_a_module_is_on_the_stack_by_its_python_code_too():
    run = results.cell("segfault", python_stack=(FAST_LINE, Frame(file="json/decoder.py")))
    log = HookLog(modules=(FAST, ModuleLoad(name="json", file="/site/json/__init__.py")))
    assert modules_on_the_stacks(run, log, ENVIRONMENT) == ["fast"]


def test_a_crash_in_a_native_thread_is_placed_at_the_main_threads_line():
    explanation = Explanation(
        command="python app.py",
        result=results.cell("segfault"),
        own_frames=(OWN_LINE,),
        python_threads=((FAST_LINE, OWN_LINE),),
    )
    assert explanation.own_frame == OWN_LINE
    stopped = Limitation.STOPPED
    assert explanation.limited_by(stopped).limited_by(stopped).limitations == (stopped,)


def test_an_argument_that_native_code_reads_is_kept(tmp_path):
    files = {"app.py": "import fast\ndef main():\n    size = 3\n    fast.crash(size)\nmain()\n"}
    small, _ = copies(
        tmp_path, files, lambda cell: "--fast" in cell.case.run, arguments=("app.py", "--fast")
    )
    assert small.arguments == ("repro.py", "--fast")


def test_a_crash_that_needs_the_exact_text_gets_no_other_copy(tmp_path):
    text = APP.replace("\n", "\r\n")
    found = copies(tmp_path, {"app.py": text}, lambda cell: code_of(cell) == text)
    assert {copy.files["repro.py"] for copy in found} == {text.encode()}


def test_only_proved_needs_are_the_explanations():
    needed, partly = (Need(kind=NeedKind.IMPORT, name=name) for name in ("a", "b"))
    search = SetSearch(kind=NeedKind.IMPORT, needs=(needed,), partial_needs=(partly,))
    assert Explanation(command="", result=results.cell(), searches=(search,)).needs == [needed]
