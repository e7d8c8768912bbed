"""Downloads that fail or are interrupted. Each test has an empty cache and its own mirror."""

import json
import os
import signal
import time

import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.channels import conda

from support.mirror import WHEEL, Mirror, conda_package

RUN = ("a.py", "--python", "3.11", "--with", "tiny")


@pytest.fixture
def mirror(project, monkeypatch):
    project.write("a.py", "import tiny; print(tiny.answer)")
    with Mirror() as server:
        env = server.serve_packages()
        for name, value in (env | {"CRASHMATRIX_CACHE_DIR": project.path / "a caché"}).items():
            monkeypatch.setenv(name, str(value))
        yield server


def assert_recovers(project, mirror):
    mirror.fault = None
    assert project.cell(*RUN, status=0)["stdout"] == "42\n"


@pytest.mark.parametrize(
    ("fault", "path"),
    [
        ("500", "repodata.json"),
        ("stall", "repodata.json"),
        ("truncate", "repodata.json"),
        ("500", ".tar.bz2"),
        ("stall", ".tar.bz2"),
        ("truncate", ".tar.bz2"),
        ("500", "/simple"),
        ("403", "/simple"),
        ("500", WHEEL),
        ("stall", WHEEL),
        ("truncate", WHEEL),
    ],
)
def test_a_failed_download_is_an_error_and_leaves_nothing_trusted(project, mirror, fault, path):
    mirror.fault, mirror.faulty = fault, path
    patience = {"CRASHMATRIX_NETWORK_TIMEOUT": 1} if fault == "stall" else {}
    cell = project.cell(*RUN, env=patience, status=3)
    assert (cell["outcome"], cell["verdict"]) == ("error", "skipped"), cell
    assert any(path in request for request in mirror.requests)
    assert "127.0.0.1" not in json.dumps(cell)
    assert_recovers(project, mirror)


@pytest.mark.parametrize("path", ["64/repodata.json", "python-3"])
def test_a_slow_link_is_no_silent_one(project, mirror, path):
    mirror.fault, mirror.faulty = "slow", path
    assert project.cell(*RUN, env={"CRASHMATRIX_NETWORK_TIMEOUT": 1}, status=0)["stdout"] == "42\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("path", [".tar.bz2", WHEEL])
def test_a_signal_during_a_download(project, mirror, path, number):
    mirror.fault, mirror.faulty = "stall", path
    with project.start("run", *RUN) as run:
        assert mirror.stalled.wait(120)
        run.send_signal(number)
        _, said = run.communicate()
    assert run.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in said
    assert_recovers(project, mirror)


def test_an_archive_with_another_checksum_is_an_error(project, mirror):
    (path,) = (path for path in mirror.answers if "python-3" in path)
    genuine = mirror.answers[path]
    mirror.answers[path], _ = conda_package("python", "3.11.2", {"bin/python3": "#!/bin/sh\n"})
    assert "cannot install from conda-forge" in project.cell(*RUN, status=3)["message"]
    mirror.answers[path] = genuine
    assert_recovers(project, mirror)


def test_a_stalled_download_does_not_hold_up_another_install(project, mirror):
    mirror.fault, mirror.faulty = "stall", "python-3"
    with project.start("run", *RUN) as run:
        assert mirror.stalled.wait(120)
        with open_services(Settings.from_environment()) as beside:
            other = conda.tools(beside, "another package", ["other"])
        still_stalled = run.poll() is None
        run.kill()
        run.communicate()
    assert ((other / "share/other").read_text(), still_stalled) == ("text", True)


def test_a_warm_run_makes_no_request_and_survives_an_outage(project, mirror):
    assert_recovers(project, mirror)
    mirror.requests.clear()
    assert_recovers(project, mirror)
    assert mirror.requests == []
    project.crashmatrix("run", *RUN, "--refresh", status=0)
    assert mirror.requests

    mirror.stop()
    for listing in project.path.glob("a caché/listings/*"):
        os.utime(listing, (time.time() - 7200,) * 2)
    assert "could not renew" in project.crashmatrix("run", *RUN, status=0).stderr
    assert "could not renew" not in project.crashmatrix("run", *RUN, "--offline", status=0).stderr


@pytest.mark.parametrize("offline", [(), ("--offline",)])
def test_no_network_and_a_cold_cache_is_an_error(project, mirror, offline):
    mirror.stop()
    cell = project.cell(*RUN, *offline, env={"CRASHMATRIX_PROVIDERS": "conda-forge,apt"}, status=3)
    assert (cell["outcome"], cell["environment"]) == ("error", None)


def test_four_runs_at_once_install_everything_once(project, mirror):
    runs = [project.start("run", *RUN) for _ in range(4)]
    said = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0] * 4, said
    assert said.count("from conda-forge ...") == 1
    assert said.count("installing tiny for Python 3.11.2 ...") == 1
    assert len(list(project.path.glob("results/*.jsonl"))) == 4


def test_size_prune_and_clear(project, mirror):
    assert_recovers(project, mirror)
    assert project.json("cache", "size")["kinds"]["interpreters"] > 1 << 20
    half_made = project.write("a caché/store/builds/0123456789abcdef/built.so", "")
    assert project.crashmatrix("cache", "prune", status=0).stdout == "removed 1 entry\n"
    assert not half_made.exists()
    assert "installing" not in project.crashmatrix("run", *RUN, status=0).stderr
    project.crashmatrix("cache", "clear", status=0)
    assert project.json("cache", "size")["bytes"] == 0
    assert_recovers(project, mirror)
