"""`doctor` tries things, and names the remedy for what fails."""

import pytest

from support.project import NO_NAMESPACES, in_namespace, with_landlock

ONE_PROVIDER = {"CRASHMATRIX_PROVIDERS": "conda-forge"}


def findings(project, **env):
    found = project.json("doctor", env=ONE_PROVIDER | env, status=0)["findings"]
    return {entry["name"]: (entry["available"], entry["detail"]) for entry in found}


@pytest.fixture
def no_engine(project, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/none.sock")


def test_on_the_host_it_compiles_traces_and_unwinds(project, no_engine):
    found = findings(project)
    assert found["C compiler"][1].startswith("built a module with ")
    assert found["backtraces"][1].startswith("traced a crash and unwound it")
    assert found["limits"][0]
    assert found["confinement"][1].startswith("a confined program's writes were")
    assert list(project.path.iterdir()) == []


def test_it_runs_a_crash_in_a_glibc_container(project, engine):
    assert findings(project)["containers and musl"][1].endswith("and unwound its crash")


def test_an_engine_that_answers_and_starts_nothing(project, engine):
    # Less than any engine accepts.
    available, detail = findings(project, CRASHMATRIX_CONTAINER_MEMORY_MB=1)["containers and musl"]
    assert not available
    assert "answers, but a trial ended in error" in detail


def test_a_compiler_that_tells_its_version_and_builds_nothing(project, no_engine):
    compiler = project.write("cc", '#!/bin/sh\n[ "$1" = --version ] && echo cc 1.0\n')
    compiler.chmod(0o755)
    found = findings(project, CC=compiler)
    assert (found["C compiler"][0], found["backtraces"][0]) == (False, False)
    assert "install gcc and libc6-dev" in found["C compiler"][1]


def test_without_namespaces(project, no_engine):
    found = findings(in_namespace(project, NO_NAMESPACES))
    names = ("backtraces", "read-only cache", "shared memory")
    assert [found[name][0] for name in names] == [True, False, False]
    assert found["limits"][0]
    assert found["confinement"][1].startswith("a confined program's writes were refused")


def test_without_landlock(project, no_engine):
    available, detail = findings(with_landlock(project, 0))["confinement"]
    assert not available
    assert detail.startswith("it needs Landlock")
