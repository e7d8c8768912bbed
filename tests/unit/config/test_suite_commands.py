"""Reading `--command`, and choosing unittest where pytest would miss tests."""

import shlex

import pytest

from crashmatrix.config.request import Request
from crashmatrix.config.suite_commands import needs_load_tests, unittest_command
from crashmatrix.config.suites import SuiteRequest, load_suite
from crashmatrix.environments.suites.cells import pytest_variables
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.suite_commands import SHELL, text_of, with_arguments, words_of

CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"


def write(folder, files):
    for name, text in {"setup.py": "", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("make  test\r\n", ("make", "test")),
        ("A='x y' python -c \"f(); g('')\"", ("A=x y", "python", "-c", "f(); g('')")),
        ("run -p 'a*.py'", ("run", "-p", "a*.py")),
    ],
)
def test_a_plain_command_is_split_and_can_be_typed_again(text, words):
    assert words_of(text) == words == words_of(text_of(words))


@pytest.mark.parametrize(
    "text", ["cd t && make", "a | b", "a > log", "a t/*.py", 'a "$B"', "a\nb", "a # b", ". ./run"]
)
def test_shell_syntax_is_left_to_a_shell(text):
    assert words_of(text) == (*SHELL, text)
    assert text_of(words_of(text)) == text


def test_added_words_stay_text_and_ids_are_not_added():
    words = with_arguments(words_of("a && b"), ["$(x)", "t.py::T::test", "t.py::"])
    assert words == (*SHELL, "a && b '$(x)'")


@pytest.mark.parametrize("text", ["", "A=1", "python 'x", "python3.11 t.py", "./python -m test"])
def test_a_command_that_cannot_be_meant_is_refused(text, tmp_path):
    with pytest.raises(UsageError, match="--command: "):
        Request.of({"path": write(tmp_path, {}), "command": text})


@pytest.mark.parametrize("text", ["pytest -x", "python3 -m pytest -x"])
def test_plain_pytest_is_the_usual_suite(text, tmp_path):
    usual = load_suite(write(tmp_path, {}), SuiteRequest(arguments=("-x", "-q")))
    assert load_suite(tmp_path, SuiteRequest(command=text, arguments=("-q",))).cases == usual.cases


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"tests.py": CASE}, ""),
        ({"tests/testfoo.py": "\ufeff" + CASE, "tests/test_bar.py": CASE}, " -s tests"),
        ({"src/a/__init__.py": "", "src/a/tests.py": CASE}, " -s src"),
        ({"tests/__init__.py": "def load_tests(loader, tests, pattern): ..."}, ""),
        ({"tests/test_foo.py": CASE, "tests/testutils.py": "import unittest"}, None),
        ({"tests.py": CASE, "test_more.py": "def test_b(): pass"}, None),
        ({"tests.py": CASE, "more_test.py": CASE}, None),
        ({"tests.py": CASE, "tox.ini": "[pytest]\npython_files = tests.py"}, None),
        ({"env/pyvenv.cfg": "", "env/lib/tests.py": CASE}, None),
    ],
)
def test_unittest_is_chosen_only_if_it_finds_more_and_misses_nothing(files, options, tmp_path):
    expected = "" if options is None else f"python -m unittest discover{options}"
    assert unittest_command(write(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (f"{CASE}\ndef load_tests(loader, tests, pattern): ...", True),
        (f"{CASE}\ndef load_tests(loader, tests, pattern): ...\ndef test_plain(): ...", False),
        (CASE, False),
    ],
)
def test_load_tests_decides_unless_some_tests_need_pytest(source, expected, tmp_path):
    assert needs_load_tests([write(tmp_path, {"tests.py": source}) / "tests.py"]) is expected


@pytest.mark.parametrize(
    ("files", "asked"),
    [
        ({"tests/test_new.py": "def test_b(): pass"}, SuiteRequest()),
        ({}, SuiteRequest(arguments=("-x",))),
        ({}, SuiteRequest(needs_pytest=True)),
    ],
)
def test_pytest_keeps_the_modules_that_only_unittest_would_find(files, asked, tmp_path):
    others = {"tests/testutils.py": "import unittest", "examples/testdemo.py": CASE}
    project = write(tmp_path, {"tests/tests.py": CASE, **others, **files})
    (case,) = load_suite(project, asked).cases
    assert case.env == {
        "PYTEST_ADDOPTS": shlex.join(["-o", "python_files='test_*.py' '*_test.py' tests/tests.py"])
    }


def test_a_script_with_the_name_of_a_test_module_is_not_collected(tmp_path):
    project = write(tmp_path, {"test.py": CASE, "examples/test.py": "exit(1)"})
    (case,) = load_suite(project, SuiteRequest(needs_pytest=True)).cases
    assert case.env["PYTEST_ADDOPTS"].endswith(" --ignore=examples/test.py")


@pytest.mark.parametrize("name", ["pytest.ini", "tests/conftest.py"])
def test_a_project_that_has_set_pytest_up_keeps_its_own_choice_of_tests(name, tmp_path):
    project = write(tmp_path, {"tests/tests.py": CASE, name: ""})
    assert load_suite(project, SuiteRequest()).cases[0].env == {}


def test_the_users_options_for_pytest_do_not_replace_those_that_find_tests(tmp_path):
    repro = load_suite(write(tmp_path, {"tests/tests.py": CASE}), SuiteRequest(needs_pytest=True))
    (case,) = repro.cases
    plain = Cell(repro=repro, case=case, choice=Choice(request=EnvRequest()))
    given = plain.with_options(env=(("PYTEST_ADDOPTS", "-x"),))
    assert pytest_variables(plain, ()) == case.env
    assert pytest_variables(given, ()) == {"PYTEST_ADDOPTS": f"{case.env['PYTEST_ADDOPTS']} -x"}
