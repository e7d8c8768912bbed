"""Reports that are a project's test run or its failed build."""

import pytest

from crashmatrix.model.repro import Origin
from crashmatrix.reading.report import NoCode, read_report, text_of
from crashmatrix.reading.statements import Topic

ADDRESS = "https://github.com/someone/sample"
DUMP = """Fatal Python error: Segmentation fault

Current thread 0x00007f01 (most recent call first):
  File "{}/tests/test_a.py", line 3 in test_dies
"""
ERROR = "sample/fast.c:5:3: error: 'struct _ts' has no member named 'use_tracing'"


def read(lines):
    return read_report(f"It segfaults.\n\n```sh\n{lines}\n```\n")


def unusable(reading):
    return [said.value for said in reading.unusable if said.topic is Topic.UNUSABLE_COMMAND]


RECIPE = f"""git clone {ADDRESS}.git
cd sample
git checkout v1.2
python3.12 -m venv env && . env/bin/activate
pip install -e '.[test]' -r requirements/ci.txt numpy==2.0
python setup.py build_ext --inplace
MODE=fast python -X dev -m pytest -x tests/test_a.py"""


def test_a_recipe_is_read_step_by_step():
    reading = read(RECIPE)
    (program,) = reading.programs
    table = program.table
    assert table.project == Origin(package="sample[test]==1.2", repository=ADDRESS, revision="v1.2")
    assert table.dependencies == ("sample[test]==1.2", "numpy==2.0")
    assert table.run == ("-X", "dev", "-m", "pytest", "-x", "tests/test_a.py")
    assert (table.env, program.requirement_files) == ({"MODE": "fast"}, ("requirements/ci.txt",))
    steps = [(said.line, said.name) for said in reading.unusable]
    assert steps == [(4, "source"), (5, "source"), (6, "source"), (8, "install"), (10, "test")]
    assert (reading.claim.python, reading.claim.packages["sample"]) == ("3.12", "1.2")


def test_a_recipe_reads_the_same_as_windows_saves_it():
    report = f"It segfaults.\n\n```sh\n{RECIPE}\n```\n"
    saved = report.replace("\n", "\r\n").encode("utf-8-sig")
    assert read_report(text_of(saved)) == read_report(report)


@pytest.mark.parametrize(
    ("lines", "package", "repository", "revision"),
    [
        ("git clone git@github.com:someone/sample.git", "sample", ADDRESS, ""),
        ("gh repo clone someone/sample", "sample", ADDRESS, ""),
        (f"git clone --depth 1 -b 1.2 {ADDRESS}", "sample==1.2", ADDRESS, "1.2"),
        (f"git clone {ADDRESS}\ngit checkout 0a1b2c3", "sample", ADDRESS, "0a1b2c3"),
        (f"wget {ADDRESS}/archive/refs/tags/v1.2.tar.gz", "sample==1.2", ADDRESS, "v1.2"),
        ("curl -O https://example.org/sample-1.2.tar.gz", "sample==1.2", "", ""),
        ("pip download --no-binary :all: sample==1.2", "sample==1.2", "", ""),
    ],
)
def test_the_sources_are_named_in_many_ways(lines, package, repository, revision):
    reading = read(f"{lines}\npytest")
    origin = Origin(package=package, repository=repository, revision=revision)
    assert (reading.programs[0].table.project, unusable(reading)) == (origin, [])


@pytest.mark.parametrize(
    "step",
    ["sed -i s/a/b/ setup.py", "git apply fix.diff", "git checkout -b mine", "cd bindings", "make"],
)
def test_a_step_that_is_not_understood_is_recorded(step):
    assert unusable(read(f"git clone {ADDRESS}\n{step}\npytest")) == [step]


@pytest.mark.parametrize(
    ("command", "run", "is_followed"),
    [
        ("python -m unittest discover -s t", ("-m", "unittest", "discover", "-s", "t"), True),
        ("python runtests.py fast", ("runtests.py", "fast"), True),
        ("tox -e py312 -- -k fast", ("-m", "pytest", "-k", "fast"), False),
        ("pytest -n 4 --cov=sample -x", ("-m", "pytest", "-x"), False),
        ("CFLAGS=-O0 pip install .\npytest", ("-m", "pytest"), False),
    ],
)
def test_a_test_command_is_kept_or_said_to_differ(command, run, is_followed):
    reading = read(f"git clone {ADDRESS}\n{command}")
    assert (reading.programs[0].table.run, not unusable(reading)) == (run, is_followed)


def test_cpythons_tests_run_on_released_builds():
    reading = read("./python -m test -R 3:3 test_index")
    assert reading.programs[0].table.run == ("-m", "test", "-R", "3:3", "test_index")
    assert unusable(reading) == ["the reporter's build of CPython"]


@pytest.mark.parametrize(
    ("first_line", "folder"),
    [
        ("", "/builddir/build/BUILD/python-sample-1.2-build/sample-1.2"),
        ("", "/var/tmp/portage/dev-python/sample-1.2/work/sample-1.2"),
        (">>> py3-sample: Building community/py3-sample 1.2-r0", "/src"),
        ("building '/nix/store/0a-python3.12-sample-1.2.drv'...", "/build/source"),
        ("Source: python-sample\nVersion: 1.2-3", "/<<PKGBUILDDIR>>"),
        ("TEST START: /out/linux-64/sample-1.2-py312h1_0.conda", "/test_tmp"),
        ("Successfully installed sample-1.2", "/home/runner/work/sample/sample"),
        ("rootdir: /tmp/sample-1.2", "/tmp/x"),
    ],
    ids=["Fedora", "Gentoo", "Alpine", "Nix", "Debian", "conda", "Actions", "pytest"],
)
def test_a_log_names_the_package_and_the_test(first_line, folder):
    reading = read_report(f"The build died.\n\n```\n{first_line}\n{DUMP.format(folder)}```\n")
    alone, whole = reading.programs
    assert reading.claim.packages == {"sample": "1.2"}
    assert alone.table.run == ("-m", "pytest", f"{folder}/tests/test_a.py", "-k", "test_dies")
    assert whole.table.run == ("-m", "pytest")
    # A distribution's patches and flags are not known, so a pass here would prove nothing.
    assert unusable(reading) == ["the reporter's build of sample"]


def test_a_log_with_margins_gives_the_id_and_the_command():
    log = """[   77s] + pytest-3.14 -v
[   77s] platform linux -- Python 3.14.0, pytest-8.4.2
[   77s] rootdir: /home/abuild/rpmbuild/BUILD/sample-1.2
[   77s] tests/test_a.py::test_dies[c] Fatal Python error: Segmentation fault"""
    reading = read_report(f"It built with 3.13.\n\n```\n{log}\n```\n")
    runs = [program.table.run[2:] for program in reading.programs]
    assert (runs, reading.claim.python) == ([("tests/test_a.py::test_dies[c]",), ("-v",)], "3.14.0")


def test_a_dump_that_names_no_package_is_no_recipe():
    with pytest.raises(NoCode):
        read_report(f"```\n{DUMP.format('.')}```\n")


@pytest.mark.parametrize(
    "lines",
    [
        f"$ pip install sample==1.2\n{ERROR}",
        f"$ pip install app\nDownloading sample-1.2.tar.gz\n{ERROR}\nFailed to build sample",
        f"$ uv sync\nFailed to build `sample==1.2`\n{ERROR}",
        f"$ tar xf sample-1.2.tar.gz\n$ python setup.py build\n{ERROR}",
    ],
)
def test_a_failed_build_is_of_the_package_that_did_not_compile(lines):
    reading = read_report(f"```\n{lines}\n```\n")
    (program,) = reading.programs
    assert program.table.from_source == "sample"
    assert (reading.claim.packages, reading.claim.symptom) == ({"sample": "1.2"}, "build-error")


@pytest.mark.parametrize("folder", ["/build/source", "/app", "/home/sam", "/root"])
def test_a_folder_that_any_project_may_be_in_names_no_package(folder):
    with pytest.raises(NoCode):
        read(f"=== test session starts ===\nrootdir: {folder}\nFatal Python error: Aborted")


def test_the_number_in_a_commands_name_is_pythons():
    reading = read("+ pytest-3.13 -v\nrootdir: /build/sample-1.2")
    assert (reading.claim.python, reading.claim.versions.get("pytest")) == ("3.13", None)


@pytest.mark.parametrize("start", ["", "pip download sample==1.2\n"])
@pytest.mark.parametrize(("limit", "matters"), [("-s 256", True), ("-c unlimited", False)])
def test_a_limit_is_not_dropped_in_silence(start, limit, matters):
    reading = read(f"{start}ulimit {limit}\npython -m {'pytest' if start else 'test test_json'}")
    assert unusable(reading) == ([f"ulimit {limit}"] if matters else [])


def test_the_compilers_python_goes_before_one_in_a_sentence():
    log = f"gcc -fPIC -I/usr/include/python3.12 -c fast.c\n{ERROR}\nFailed to build sample"
    reading = read_report(f"We once pinned this for the sake of python 3.6 users.\n```\n{log}\n```")
    assert reading.claim.python == "3.12"


def test_a_missing_header_is_a_build_error_without_its_place():
    reading = read_report("```\nfatal error: code.h: No such file\nFailed to build sample\n```")
    assert (reading.claim.symptom, reading.claim.message) == ("build-error", "code.h: No such file")
