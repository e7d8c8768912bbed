"""Reports that are a project's test run or its failed build, with an index and git on loopback."""

import io
import os
import subprocess
import tarfile
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.environments.projects import clones
from crashmatrix.model.errors import Unavailable
from crashmatrix.runtimes.local import open_services

from support.index import CRASH, Index, wheel_of
from support.short_triage import with_short_triage

PYTHON = ("--python", "3.12.1")
# A back end that needs no package: it compiles `fast.c` if there is one, and packs the modules.
BACKEND = """
import glob, os, subprocess, sysconfig, zipfile
def build_wheel(folder, *_, **__):
    if os.path.exists("fast.c"):
        module = "fast" + sysconfig.get_config_var("EXT_SUFFIX")
        include = "-I" + sysconfig.get_path("include")
        compiler = [*os.environ["CC"].split(), "-shared", "-fPIC", include]
        subprocess.run([*compiler, "fast.c", "-o", module], check=True)
    name, files = open("STEM").read(), glob.glob("cm_*.py") + glob.glob("*.so")
    project, version = name.split("-")
    with zipfile.ZipFile(f"{folder}/{name}-py3-none-any.whl", "w") as wheel:
        for file in files:
            wheel.write(file)
        info = f"{name}.dist-info/"
        metadata = f"Metadata-Version: 2.1\\nName: {project}\\nVersion: {version}\\n"
        wheel.writestr(info + "METADATA", metadata)
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
        wheel.writestr(info + "RECORD", "".join(file + ",,\\n" for file in files))
    return f"{name}-py3-none-any.whl"
"""
MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) { %s return PyModuleDef_Init(&module); }
"""
TESTS = """import unittest, cm_suite
class Case(unittest.TestCase):
    def test_a_arms(self): cm_suite.armed = True
    def test_b_is_sound(self): pass
    def test_c_works(self): cm_suite.work()
"""


def code(*, crashes):
    return f"armed = False\ndef work():\n    if armed:\n        {CRASH if crashes else 'pass'}\n"


def sources(name, version, files):
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project = f'[project]\nname = "{name}"\nversion = "{version}"\n'
    stem = f"{name.replace('-', '_')}-{version}"
    return {"pyproject.toml": build + project, "backend.py": BACKEND, "STEM": stem, **files}


def publish_sources(index, name, version, files, day=None):
    packed, files = io.BytesIO(), sources(name, version, files)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{files['STEM']}/{path}")
            member.size, member.mtime = len(text), 1_700_000_000
            archive.addfile(member, io.BytesIO(text.encode()))
    index.publish_file(name, f"{files['STEM']}.tar.gz", packed.getvalue(), day)


@pytest.fixture(scope="module")
def served():
    with Index() as index:
        # 1.2 only drops the test, and 1.3 has the fix. Neither of those has a wheel.
        for version in ("1.0", "1.1", "1.2", "1.3", "1.4"):
            files = {"cm_suite.py": code(crashes=version in ("1.1", "1.2"))}
            if version not in ("1.2", "1.3"):
                wheel = wheel_of("cm-suite", version, files)
                index.publish_file("cm-suite", f"cm_suite-{version}-py3-none-any.whl", wheel)
            tests = {"test_it.py": TESTS} if version == "1.1" else {}
            publish_sources(index, "cm-suite", version, files | tests)
        bodies = {"1.0": "other_name;", "1.1": "PyThreadState_Get()->curexc_type;", "1.3": ""}
        for version, body in bodies.items():
            publish_sources(index, "cm-fast", version, {"fast.c": MODULE % body})
        publish_sources(index, "cm-fast", "1.2", {"fast.c": MODULE % bodies["1.1"]})
        # Neither a wheel nor a build without the extension shows that the sources compile.
        index.publish("cm-fast", "1.2", None, {"fast.py": ""})
        publish_sources(index, "cm-fast", "1.2.1", {"cm_fast.py": ""})
        publish_makers(index)
        yield index


def publish_makers(index):
    """Publish a project whose dependency crashes, and one whose C a stand-in for Cython writes."""
    crash = "*(volatile int *)0 = 1;"
    tests = {"test_it.py": "import unittest\nclass Case(unittest.TestCase):\n"}
    tests["test_it.py"] += "    def test_loads(self): import fast\n"
    publish_sources(index, "cm-user", "1.0", tests)
    for version, body in {"1.0": "", "1.1": crash, "1.2": ""}.items():
        publish_sources(index, "cm-native", version, {"fast.c": MODULE % body})
    bodies = {"3.0": "", "3.1": crash, "3.2": crash, "3.3": "", "4.0": "unknown_name;"}
    for version, body in bodies.items():
        day = "2025-01-10" if version == "4.0" else f"2023-0{int(version[-1]) + 1}-10"
        index.publish("cython", version, day, {"cython.py": f"C = {MODULE % body!r}"})
    write = '    import cython; open("fast.c", "w").write(cython.C)\n'
    for name, needs in {"cm-made": '["cython<4"]', "cm-open": '["cython"]'}.items():
        for version, day in {"1.0": "2023-01-01", "1.1": "2023-06-01"}.items():
            files = sources(name, version, tests)
            files["pyproject.toml"] = files["pyproject.toml"].replace("[]", needs)
            files["backend.py"] = BACKEND.replace("    if os.path", write + "    if os.path")
            publish_sources(index, name, version, files, day)


@pytest.fixture
def project(project):
    return with_short_triage(project)


@pytest.fixture
def index(served, monkeypatch, tmp_path):
    monkeypatch.setenv("CRASHMATRIX_PROVIDERS", "conda-forge")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    # The front end `build` comes from the usual index.
    monkeypatch.setenv("UV_INDEX", served.url)
    return served


class GitServer(ThreadingHTTPServer):
    """Serves the repositories in a folder through `git http-backend`, and notes each request."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), GitHandler)
        self.root, self.requests = root, []
        self.address = f"http://127.0.0.1:{self.server_port}"

    def git(self, name, *arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        command = ("git", *identity, "-C", self.root / f"owner/{name}.git", *arguments)
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, name, files):
        folder = self.root / f"owner/{name}.git"
        folder.mkdir(parents=True, exist_ok=True)
        self.git(name, "init")
        for path, text in files.items():
            (folder / path).write_text(text, encoding="utf-8")
        self.git(name, "add", *files)
        self.git(name, "commit", "-m", "A change")
        return self.git(name, "rev-parse", "HEAD")


class GitHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(dict(self.headers))
        path, _, query = self.path.partition("?")
        env = {"PATH": os.environ["PATH"], "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"GIT_PROJECT_ROOT": str(self.server.root), "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"REQUEST_METHOD": self.command, "GIT_PROTOCOL": self.headers["Git-Protocol"] or ""}
        env["CONTENT_TYPE"] = self.headers["Content-Type"] or ""
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        backend = ("git", "http-backend")
        answer = subprocess.run(backend, input=body, env=env, capture_output=True, check=False)
        status = b"404 Not Found" if b"Status: 404" in answer.stdout[:20] else b"200 OK"
        self.wfile.write(b"HTTP/1.0 " + status + b"\r\n" + answer.stdout)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        """Keep the tests' output clean."""


@pytest.fixture
def server(tmp_path, monkeypatch):
    with GitServer(tmp_path / "served") as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("GITHUB_SERVER_URL", server.address)
        yield server
        server.shutdown()


def triage(project, lines, *more, status=0):
    report = project.write("report.md", f"It segfaults.\n\n```\n{lines}\n```\n")
    return project.json("triage", report, *PYTHON, *more, status=status)


def headline(found):
    return found["markdown"].partition("\n")[0]


FOUND = "**Reproduced: segfault with cm-suite 1.1 to 1.2. Fixed in 1.3.**"


def test_the_crashing_test_is_held_still_across_releases_and_saved(project, index):
    lines = "pip download cm-suite==1.1\ncd cm_suite-1.1\npip install .\npython -m unittest"
    project.write("report.md", f"It segfaults.\n\n```\n{lines}\n```\n")
    project.json("triage", "report.md", "--extract-only", "--save", "plan", status=0)
    found = project.json("triage", "plan", *PYTHON, "--save", "kept", status=0)
    assert headline(found) == FOUND
    (finding,) = found["findings"]
    assert finding["test"] == "test_it.py::Case::test_c_works"
    assert finding["after"] == ["test_it.py::Case::test_a_arms"]
    assert "python -m unittest\n```\n\nOf its tests, only" in found["markdown"]
    saved = (project.path / "kept/repro.toml").read_text(encoding="utf-8")
    assert tomllib.loads(saved)["project"] == {"package": "cm-suite==1.1"}
    assert "store/" not in saved
    cells = project.cells("kept", *PYTHON, status=0)
    endings = {(cell["outcome"], cell["verdict"]) for cell in cells}
    assert endings == {("segfault", "expected"), ("pass", "expected")}


def test_a_commit_is_cloned_and_built(project, index, server):
    files = {"cm_suite.py": code(crashes=True), "test_it.py": TESTS}
    commit = server.commit("suite", sources("cm-suite", "2.0", files))
    server.commit("suite", {"cm_suite.py": code(crashes=False)})
    steps = f"git clone {server.address}/owner/suite\ngit checkout {commit[:8]}\npython -m unittest"
    found = triage(project, steps, "--save", "kept")
    assert found["status"] == "reproduced"
    assert f"at `{commit[:12]}`" in found["markdown"]
    (cell,) = project.cells("kept", *PYTHON, status=0)
    assert cell["outcome"] == "segfault"


def test_the_tests_come_from_the_tag_if_the_release_lacks_them(project, index, server):
    server.commit("cm-suite", sources("cm-suite", "1.2", {"test_it.py": TESTS}))
    server.git("cm-suite", "tag", "v1.2")
    steps = f"git clone -b v1.2 {server.address}/owner/cm-suite\npython -m unittest"
    assert headline(triage(project, steps)) == FOUND


def test_a_release_stands_in_for_a_clone_that_cannot_be_had(project, index, server):
    steps = f"git clone {server.address}/owner/cm-suite\ngit checkout main\n"
    steps += "pip install cm-suite==1.1\npython -m unittest test_it.Case.test_b_is_sound"
    found = triage(project, steps, status=3)
    assert found["status"] == "no-answer"
    assert "cm-suite cannot be cloned" in headline(found)


def test_only_known_hosts_are_cloned(project, index, server, monkeypatch):
    monkeypatch.delenv("GITHUB_SERVER_URL")
    found = triage(project, f"git clone {server.address}/owner/cm-absent\npytest", status=3)
    assert "not on GitHub or GitLab" in headline(found)
    assert not server.requests


def test_a_clone_has_limits_and_nothing_of_the_users(server, tmp_path, monkeypatch):
    inner = server.commit("inner", {"inner.txt": "x"})
    modules = ""
    server.commit("outer", {"big.txt": "x" * 5000})
    # `localhost` is this same server, under a name that makes it another host.
    elsewhere = server.address.replace("127.0.0.1", "localhost")
    for path, url in {"near": "../inner.git", "far": f"{elsewhere}/owner/inner.git"}.items():
        server.git("outer", "update-index", "--add", "--cacheinfo", f"160000,{inner},{path}")
        modules += f'[submodule "{path}"]\npath = {path}\nurl = {url}\n'
    server.commit("outer", {".gitmodules": modules})
    (tmp_path / "config").write_text("[http]\nextraHeader = X-Mine: 1\n", encoding="utf-8")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    address = f"{server.address}/owner/outer"
    with open_services(Settings(cache_dir=tmp_path / "cache")) as services:
        clones.clone(services, address, ("absent", "HEAD"), tmp_path / "clone")
        assert (tmp_path / "clone/near/inner.txt").exists()
        assert not any((tmp_path / "clone/far").iterdir())
        assert not any("X-Mine" in headers for headers in server.requests)
        monkeypatch.setattr(clones, "MAX_BYTES", 4096)
        with pytest.raises(Unavailable, match="limit"):
            clones.clone(services, address, ("HEAD",), tmp_path / "large")
        assert not (tmp_path / "large/big.txt").exists()


def test_a_failed_build_is_bisected_by_its_error(project, index):
    error = "fast.c:3:5: error: 'PyThreadState' has no member named 'curexc_type'"
    project.write("report.md", f"```\n$ pip install cm-fast==1.1\n{error}\n```\n")
    found = project.json("triage", "report.md", *PYTHON, "--python", "3.11.1", "--save", "kept")
    assert found["status"] == "reproduced"
    assert "build error with cm-fast 1.1 (or earlier) to 1.2" in headline(found)
    assert "on CPython 3.12.1" in headline(found)
    assert "after 1.2 (by 1.3)" in headline(found)
    cells = project.cells("kept", *PYTHON, status=0)
    assert {cell["outcome"] for cell in cells} == {"build-error", "pass"}
    bisected = project.json("bisect", "report.md", *PYTHON, "--package", "cm-fast", "--min-rate=1")
    assert ("1.2", "1.3") in [(end["before"], end["after"]) for end in bisected["boundaries"]]


def test_a_dependency_without_wheels_is_bisected(project, index):
    lines = "pip download cm-user==1.0\npip install . cm-native==1.1\npython -m unittest"
    found = triage(project, lines)
    assert headline(found) == "**Reproduced: segfault with cm-native 1.1. Fixed in 1.2.**"


def test_the_reporters_cython_is_tried_and_bisected(project, index):
    found = triage(project, "pip download cm-made==1.0\npython -m unittest\nCython 3.2")
    assert "the Cython that builds it, and comes with 3.1 to 3.2" in headline(found)
    assert "not proven" not in found["markdown"]


def test_an_old_release_is_also_built_with_the_newest_tools(project, index):
    error = "fast.c:3:5: error: 'unknown_name' undeclared (first use in this function)"
    project.write("report.md", f"```\n$ pip install cm-open==1.0\n{error}\n```\n")
    found = project.json("triage", "report.md", *PYTHON)
    assert "the Cython that builds it, and comes with 4.0" in headline(found)
