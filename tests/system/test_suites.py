"""`crashmatrix test`: a project's own tests, each accounted for."""

import json
import shlex
from xml.etree import ElementTree

import pytest

import crashmatrix

from support.trees import NO_FURTHER_RUNS, edit, kiln, snapshot

MIXED = """
    import os
    import pytest
    import kiln

    def test_first(): assert kiln.answer() == 42
    def test_wrong(): assert kiln.answer() == 41
    def test_crash(): kiln.crash()
    def test_between(): pass
    def test_abort(): os.abort()
    @pytest.mark.skip(reason="not today")
    def test_skipped(): pass
    @pytest.mark.xfail
    def test_known(): assert False
    @pytest.mark.parametrize("text", ["a b", "<é>&$(x)"])
    def test_last(text): pass
"""
MIXED_COUNTS = {"pass": 4, "fail": 1, "segfault": 1, "abort": 1, "skipped": 1, "xfailed": 1}
FINE = "import kiln\ndef test_answer(): assert kiln.answer() == 42\n"


@pytest.fixture
def project(project):
    return kiln(project)


def suite(project, *options, python="3.12", pytest_args=(), **expected):
    arguments = ("test", "--python", python, "--json", *options, "--", *pytest_args)
    done = project.crashmatrix(*arguments, **expected)
    (cell,) = json.loads(done.stdout)["cells"]
    return cell


def failures(cell):
    return {failure["id"].rpartition("::")[2]: failure for failure in cell["tests"]["failures"]}


def assert_mixed(cell):
    assert cell["tests"] and cell["tests"]["counts"] == MIXED_COUNTS, cell["message"]
    found = failures(cell)
    assert {name: failure["outcome"] for name, failure in found.items()} == {
        "test_crash": "segfault",
        "test_abort": "abort",
        "test_wrong": "fail",
    }
    crash = found["test_crash"]
    assert crash["id"] == "tests/test_it.py::test_crash"
    assert (crash["frames"][0]["file"], crash["frames"][0]["line"]) == ("boom.c", 6)
    assert crash["python_stack"][0]["function"] == "test_crash"
    assert (crash["signature"], crash["alone"]) == ("segfault: crash", "segfault")
    assert found["test_wrong"]["message"] == "assert 42 == 41"


def test_every_test_has_its_result_and_the_tree_stays_clean(project):
    project.write("tests/test_it.py", MIXED)
    before = snapshot(project.path)
    cell = suite(project, status=1)
    assert_mixed(cell)
    assert (cell["id"], cell["outcome"]) == ("kiln/tests@3.12", "segfault")
    assert snapshot(project.path) == before


def test_with_xdist(project):
    project.write("tests/test_it.py", MIXED)
    assert_mixed(suite(project, "--with", "pytest-xdist", pytest_args=["-n2"]))


def test_a_crash_fails_nothing_in_a_busy_worker_beside_it(project):
    project.write(
        "tests/test_it.py",
        """
        import kiln, pytest
        @pytest.mark.parametrize("number", range(400))
        def test_it(number):
            if number % 200 == 30: kiln.crash()
        """,
    )
    cell = suite(project, NO_FURTHER_RUNS, "--with", "pytest-xdist", pytest_args=["-n2"])
    assert cell["tests"]["counts"] == {"pass": 398, "segfault": 2}


def test_in_a_container(project, engine):
    project.write("tests/test_it.py", MIXED)
    assert_mixed(suite(project, "--container"))


def test_under_emulation(project):
    project.write("tests/test_it.py", MIXED)
    assert_mixed(suite(project, "--arch", "arm64"))


def test_on_the_oldest_python(project):
    project.write("tests/test_it.py", MIXED)
    edit(project.path / "pyproject.toml", ">=3.12", ">=3.7")
    assert_mixed(suite(project, python="3.7"))


def test_every_format_has_the_tests(project):
    project.write("tests/test_it.py", MIXED)
    said = project.crashmatrix("test", "--python", "3.12", "--python", "3.14t", status=1).stdout
    assert said.count("4 pass, 1 fail, 1 segfault, 1 abort, 1 skipped, 1 xfailed") == 2
    assert said.count("tests/test_it.py::test_crash: 3.12, 3.14t") == 1
    assert "it also crashes alone" in said

    def report(kind):
        return project.crashmatrix("report", "--format", kind).stdout

    cases = list(ElementTree.fromstring(report("junit")).iter("testcase"))
    assert len(cases) == 18
    assert len({(case.get("classname"), case.get("name")) for case in cases}) == 18
    failed = [case.get("name") for case in cases if case.find("failure") is not None]
    assert len(failed) == 6
    assert sum("test_crash" in name for name in failed) == 2
    for kind in ("markdown", "html"):
        assert "test_crash" in report(kind)
        assert "test_wrong" in report(kind)


def test_the_projects_own_configuration_conftest_and_data_apply(project):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error\ntestpaths = tests\n")
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef word(): return 'clay'\n")
    project.write("data/word.txt", "clay")
    project.write("elsewhere/test_not_asked_for.py", "def test_no(): assert False\n")
    project.write(
        "tests/test_it.py",
        """
        import pathlib, warnings
        def test_data(word): assert pathlib.Path("data/word.txt").read_text() == word
        def test_warning(): warnings.warn("old", DeprecationWarning)
        """,
    )
    cell = suite(project, NO_FURTHER_RUNS, status=1)
    assert cell["tests"]["counts"] == {"pass": 1, "fail": 1}
    assert list(failures(cell)) == ["test_warning"]

    project.write(
        "tests/repro.toml", 'dependencies = ["..", "pytest"]\n[cases.suite]\nrun = "-m pytest"\n'
    )
    edit(project.path / "tests/test_it.py", "data/word", "../data/word")
    cell = project.cell("tests", "--python", "3.12", NO_FURTHER_RUNS, status=1)
    assert cell["id"] == "tests/suite@3.12"
    assert (cell["outcome"], cell["tests"]["counts"]) == ("fail", {"pass": 1, "fail": 1})


def test_tests_inside_the_package_get_the_built_one(project):
    project.write("kiln/tests/__init__.py", "")
    project.write("kiln/tests/test_in.py", FINE + "from .. import boom\n")
    assert suite(project, status=0)["tests"]["counts"] == {"pass": 1}


def test_a_module_that_the_build_leaves_out_is_missed(project):
    project.write("kiln/extra/__init__.py", "")
    project.write("tests/test_fine.py", FINE)
    project.write("tests/test_extra.py", "def test_it(): import kiln.extra\n")
    assert list(failures(suite(project, NO_FURTHER_RUNS, status=1))) == ["test_it"]


def test_a_hang_is_charged_to_its_test(project):
    project.write(
        "tests/test_it.py",
        """
        import threading
        def test_hang(): threading.Event().wait()
        def test_after(): pass
        """,
    )
    cell = suite(project, "--timeout", 3, status=1)
    assert cell["tests"]["counts"] == {"pass": 1, "timeout": 1}
    hang = failures(cell)["test_hang"]
    assert hang["alone"] == "timeout"
    assert "test_hang" in [frame["function"] for frame in hang["python_stack"]]


def test_a_crash_outside_any_test_is_named_as_that(project):
    project.write("tests/test_a.py", "import kiln\nkiln.crash()\ndef test_never(): pass\n")
    project.write("tests/test_b.py", "import atexit, os\natexit.register(os.abort)\n" + FINE)
    cell = suite(project, status=1)
    assert {
        (failure["id"], failure["during"], failure["outcome"])
        for failure in failures(cell).values()
    } == {
        ("tests/test_a.py", "collection", "segfault"),
        ("(exit)", "exit", "abort"),
    }
    assert cell["tests"]["counts"]["pass"] == 1
    assert cell["test"] is None


def test_a_crash_that_needs_an_earlier_test_says_so(project):
    project.write(
        "tests/test_it.py",
        """
        import os, kiln
        state = []
        def test_arm(): state.append(1)
        def test_victim(): state and kiln.crash()
        def test_leave(): os._exit(0)
        def test_after(): pass
        """,
    )
    cell = suite(project, status=1)
    assert cell["tests"]["counts"] == {"pass": 2, "fail": 1, "segfault": 1}
    victim = failures(cell)["test_victim"]
    assert victim["alone"] == "pass"
    assert victim["after"] == ["tests/test_it.py::test_arm"]
    assert victim["rerun"].endswith(f" -- {victim['after'][0]} {victim['id']}")
    assert "exit status 0" in failures(cell)["test_leave"]["message"]


def test_the_tests_that_x_leaves_out_are_not_passes(project):
    project.write("tests/test_it.py", MIXED)
    counts = suite(project, NO_FURTHER_RUNS, pytest_args=["-x"], status=1)["tests"]["counts"]
    assert counts == {"pass": 1, "fail": 1, "not-run": 7}


@pytest.mark.parametrize(
    ("content", "arguments", "outcome", "told"),
    [
        ("", [], "error", "found no test"),
        (FINE, ["-k", "nothing"], "error", "found no test"),
        (FINE, ["--no-such-option"], "error", "--no-such-option"),
        (FINE, ["tests/test_absent.py"], "error", "test_absent.py"),
        ("import absent_module\n" + FINE, [], "error", "--group"),
        ("import pytest\ndef test_it(): pytest.skip()\n", [], "unsupported", "skipped"),
    ],
)
def test_where_no_test_ran_there_is_no_result(project, content, arguments, outcome, told):
    project.write("tests/test_it.py", content)
    cell = suite(project, pytest_args=arguments, status=3)
    assert (cell["outcome"], cell["tests"]) == (outcome, None)
    assert told in cell["message"]


def test_a_fault_of_the_harness_inside_pytest_is_no_result(project):
    project.write("conftest.py", "import crashmatrix_suite\ncrashmatrix_suite.START = 0\n")
    project.write("tests/test_it.py", FINE)
    cell = suite(project, status=3)
    assert cell["outcome"] == "error"
    assert "could not follow" in cell["message"]


def test_a_project_that_does_not_compile_fails(project):
    project.write("tests/test_it.py", FINE)
    edit(project.path / "kiln/boom.c", "42", "undeclared")
    cell = suite(project, status=1)
    assert cell["outcome"] == "build-error"
    assert "undeclared" in cell["message"]


def test_an_edited_test_is_run_and_nothing_is_built_again(project):
    edit(project.path / "setup.py", "from setuptools", f"# {project.path}\nfrom setuptools")

    def run(number):
        project.write("tests/test_it.py", FINE.replace("42", str(number)))
        done = project.crashmatrix("test", "--python", "3.12")
        return done.returncode, "building" in done.stderr

    assert [run(42), run(43), run(42)] == [(0, True), (1, False), (0, False)]


def test_a_build_that_reads_a_test_is_made_again_after_its_edit(project):
    reading = "open('kiln/copy.py', 'w').write(open('tests/number.py').read())\nfrom setuptools"
    edit(project.path / "setup.py", "from setuptools", reading)
    project.write("tests/test_it.py", "from kiln.copy import N\ndef test_it(): assert N == 1\n")
    for number, status in ((1, 0), (2, 1)):
        project.write("tests/number.py", f"N = {number}\n")
        suite(project, status=status)


def test_by_default_each_series_of_requires_python_and_a_free_threaded_build(project):
    edit(project.path / "pyproject.toml", ">=3.12", ">=3.12,<3.15")
    cells = project.json("list", "--tests", status=0)["cells"]
    assert [cell["id"].partition("@")[2] for cell in cells] == ["3.12", "3.13", "3.14", "3.14t"]


def test_what_the_tests_need_is_taken_from_where_it_is_written(project):
    def installed(*options):
        packages = suite(project, *options, status=0)["packages"]
        assert {"kiln", "pytest"} <= packages.keys()
        return packages.keys() & {"six", "idna", "mdurl"}

    project.write("needs.txt", "# frozen\n-e .\nsix==1.16.0 \\\n  --hash=sha256:00\n")
    project.write("tests/test_it.py", "import six\n" + FINE)
    kiln(project, '[project.optional-dependencies]\ntests = ["six"]')
    assert installed() == {"six"}
    kiln(
        project,
        """
        [dependency-groups]
        test = ["six"]
        qa = [{include-group = "b"}]
        b = ["idna"]
        [project.optional-dependencies]
        more = ["mdurl"]
        """,
    )
    assert installed() == {"six"}
    options = ("--group=qa", "--extra=more", "--with-requirements=needs.txt")
    assert installed(*options) == {"six", "idna", "mdurl"}


def test_repeats_add_up_for_each_test(project, tmp_path_factory):
    mark = tmp_path_factory.mktemp("marks") / "mark"
    project.write(
        "tests/test_it.py",
        FINE + f"def test_once():\n    import os\n    os.mkdir({str(mark)!r})\n",
    )
    cell = suite(project, NO_FURTHER_RUNS, "--repeat", 3, status=1)
    assert cell["tests"]["counts"] == {"pass": 1, "fail": 1}
    assert failures(cell)["test_once"]["counts"] == {"pass": 1, "fail": 2}


@pytest.mark.parametrize(
    ("check", "fault", "kind"),
    [
        ("address", "overflow", "overflow"),
        ("leaks", "leak", "leak"),
    ],
)
def test_a_finding_is_charged_to_its_test(project, check, fault, kind):
    """`test_checks_of_suites.py` has the case of valgrind, under which each start is slow."""
    project.write(
        "tests/test_it.py",
        f"""
        from kiln import faulty
        def test_before(): faulty.{fault}(False)
        def test_faulty(): faulty.{fault}(True)
        def test_after(tmp_path): faulty.{fault}(False)
        """,
    )
    cell = suite(project, NO_FURTHER_RUNS, "--check", check, status=1)
    assert cell["tests"]["counts"] == {"pass": 2, "sanitizer": 1}
    finding = failures(cell)["test_faulty"]
    assert finding["cause"]["kind"] == kind
    assert check == "leaks" or fault in [frame["function"] for frame in finding["frames"][:2]]


def test_the_commands_that_are_printed_rerun_bisect_and_reduce_one_test(project):
    project.write(
        "tests/test_it.py",
        """
        import os, sys
        import kiln

        def test_abort(): os.abort()

        def test_crash():
            unrelated = [1, 2, 3]
            if sys.version_info >= (3, 11, 2):
                kiln.crash()
        """,
    )
    edit(project.path / "pyproject.toml", ">=3.12", ">=3.7")
    said = project.crashmatrix("test", "--python", "3.11.2", status=1).stdout
    lines = [line for line in said.splitlines() if "crashmatrix " in line and "test_crash" in line]
    rerun, bisect, reduce = (shlex.split(line)[1:] for line in lines)

    def as_json(arguments):
        return json.loads(project.crashmatrix(arguments[0], "--json", *arguments[1:]).stdout)

    assert as_json(rerun)["cells"][0]["tests"]["counts"] == {"segfault": 1}
    bisect[bisect.index("3.11")] = ">=3.11.1,<=3.11.2"
    (boundary,) = as_json(bisect)["boundaries"]
    assert (boundary["before"], boundary["after"]) == ("3.11.1", "3.11.2")
    project.crashmatrix(*reduce, status=0)
    reduced = (project.path / "tests/test_it_reduced.py").read_text()
    assert "crash()" in reduced
    assert "unrelated" not in reduced
    assert "abort" not in reduced


def test_a_shell_is_in_the_built_project(project):
    project.write("tests/test_it.py", FINE)
    typed = "python -m pytest -q -p crashmatrix_suite\n"
    done = project.crashmatrix(
        "shell", "tests/test_it.py::test_answer", "--python", "3.12", input=typed
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_the_api(project, monkeypatch):
    project.write("tests/test_it.py", MIXED)
    monkeypatch.chdir(project.path)
    (cell,) = crashmatrix.test(python="3.12", pytest_args=["-k", "first or crash"]).cells
    assert cell.tests.counts == {"pass": 1, "segfault": 1}


def test_candidates_that_lose_a_parametrized_test_do_not_stop_a_reduction(project):
    project.write(
        "tests/test_it.py",
        """
        import kiln, pytest
        @pytest.mark.parametrize("url", ["aaa://one", "bbb://two", "ccc://three"])
        def test_url(url):
            if url.startswith("b"):
                kiln.crash()
        """,
    )
    test = "tests/test_it.py::test_url[bbb://two]"
    reduced = project.json("reduce", test, "--python", "3.12", "--budget", 20, status=0)
    assert reduced["ended"] != "error"
