"""What is read from a published package's tree: where its tests are, and what they need."""

import shlex

import pytest

from crashmatrix.config.declared_needs import declared_needs
from crashmatrix.config.suite_layout import pytest_options
from crashmatrix.config.suites import checked_package
from crashmatrix.model.errors import UsageError

TEST = "def test_it(): pass\n"


@pytest.mark.parametrize(
    ("files", "paths", "has_patterns"),
    [
        (["tests/test_a.py", "examples/test_b.py", "vendor/x/tests/test_c.py"], "tests", False),
        (["pkg/test_pkg.py", "pkg/sub/tests/test_a.py"], "pkg/sub/tests pkg/test_pkg.py", False),
        (["tests.py"], "tests.py", True),
        (["tests/tests.py", "tests/test_more.py"], "tests", True),
        (["test/test.py"], "test", True),
        (["tests/parsing.py"], "tests", True),
    ],
)
def test_tests_are_found_where_packages_keep_them(project, files, paths, has_patterns):
    for name in files:
        project.write(name, TEST)
    options = shlex.split(pytest_options(project.path, files))
    assert options[-1] == f"testpaths={paths}"
    assert options[1].startswith("python_files=") == has_patterns


def test_a_file_without_a_test_is_no_suite(project):
    project.write("pkg/testing.py", "def assert_close(a, b): pass")
    assert pytest_options(project.path, ["pkg/testing.py"]) is None


@pytest.mark.parametrize(("named", "options"), [("checks", ""), ("gone", "-o testpaths=tests")])
def test_its_own_testpaths_count_if_they_were_shipped(project, named, options):
    files = ["checks/test_a.py", "tests/test_b.py"][named == "gone" :]
    for name in files:
        project.write(name, TEST)
    project.write("pyproject.toml", f'[tool.pytest.ini_options]\ntestpaths = ["{named}"]')
    assert pytest_options(project.path, files) == options


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[dependency-groups]\na = ["six"]\nTests = [{include-group = "a"}]'},
        {"pyproject.toml": '[dependency-groups]\ntest = ["pkg[more]", "ruff"]'},
        {"pyproject.toml": '[tool.cibuildwheel]\ntest-requires = "-r {package}/a.txt"'},
        {"pyproject.toml": '[tool.cibuildwheel.linux]\ntest-extras = ["more"]'},
        {"pyproject.toml": '[tool.tox]\nlegacy_tox_ini = """[testenv]\ndeps = six"""'},
        {"pyproject.toml": '[tool.poetry.group.test.dependencies]\nsix = "^1"'},
        {"tox.toml": '[env_run_base]\ndeps = ["six", "sphinx"]'},
        {"tox.ini": "[testenv]\ndeps =\n  py27: mock\n  -r{toxinidir}/a.txt\n"},
        {"setup.cfg": "[options]\ntests_require =\n  six\n  flake8\n"},
        {"setup.py": "needs = ['six']\nsetup(tests_require=needs)"},
        {"requirements/test.txt": "\ufeff-r ../a.txt  # the rest\r\n-e .\r\n"},
        {"tests/requirements.txt": "six \\\n  --hash=sha256:00\n"},
    ],
)
def test_requirements_are_found_where_projects_keep_them(project, files):
    for name, text in (files | {"a.txt": "six"}).items():
        project.write(name, text.encode())
    assert declared_needs(project.path, "pkg", {"more": ["six"]}).for_tests == ("six",)


def test_a_strangers_file_gives_only_plain_requirements(project):
    outside = project.write("private.txt", "secret-name")
    lines = ["--index-url https://example.org", f"-r {outside}", "${HOME}", "../other", "a.whl"]
    lines += ["b @ https://example.org/b.zip", "six"]
    project.write("tree/test-requirements.txt", "\n".join(lines))
    assert declared_needs(project.path / "tree", "pkg", {}).named == ("six",)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("https://example.org/a.git", "clone it"),
        ("a @ https://example.org/a.zip", "clone it"),
        ("./project", "without --package"),
        ("a-1.0.tar.gz", "without --package"),
        ("a=1.0", "name==1.2"),
    ],
)
def test_what_is_no_package_gets_a_remedy(text, remedy):
    with pytest.raises(UsageError, match=remedy):
        checked_package(text)
