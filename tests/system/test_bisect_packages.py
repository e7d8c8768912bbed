"""A package's releases, from an index on loopback that serves either form of its page."""

import http.server
import json
import threading
import zipfile

import pytest
from packaging.version import Version

from crashmatrix.config.repros import load_repro
from crashmatrix.environments.package_releases import releases_for
from crashmatrix.environments.package_sources import user_sources
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.investigate.axes.packages import package_axis, parse_package
from crashmatrix.model.cells import Cell
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import Outage
from crashmatrix.model.machine import host_arch
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.package_index import distributions_of

CRASH = "import ctypes; ctypes.string_at(0)"
RELEASES = {
    "1.0": "",
    "1.1": "import not_there",
    "1.2rc1": CRASH,
    "1.2": CRASH,
    "1.3": "",  # yanked
    "1.4": CRASH,
    "1.5": "raise ValueError('wrong result')",
}


def wheel(folder, version, code):
    path, info = folder / f"cm_sample-{version}-py3-none-any.whl", f"cm_sample-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("cm_sample.py", code)
        archive.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: cm-sample\nVersion: {version}\n"
            f"Project-URL: Notes, https://github.com/example/sample/releases/tag/v{version}\n",
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return path.name


@pytest.fixture
def index(tmp_path, monkeypatch):
    names = [wheel(tmp_path, version, code) for version, code in RELEASES.items()]
    files = [{"filename": n, "url": f"/{n}", "hashes": {}, "yanked": "-1.3-" in n} for n in names]
    anchors = (f"<a href='{f['url']}' {'data-yanked' * f['yanked']}>x</a>" for f in files)
    pages = {
        "/json/cm-sample/": ("application/vnd.pypi.simple.v1+json", json.dumps({"files": files})),
        "/html/cm-sample/": ("text/html", "".join(anchors)),
        "/broken/cm-sample/": ("application/json", '{"files": ['),
    }

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path)

        def do_GET(self):
            if self.path not in pages:
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", pages[self.path][0])
            self.end_headers()
            return self.wfile.write(pages[self.path][1].encode())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield lambda form: monkeypatch.setenv("UV_DEFAULT_INDEX", f"{address}/{form}")
        server.shutdown()


@pytest.mark.parametrize("form", ["json", "html"])
def test_both_forms_of_an_index_tell_what_is_yanked(index, services, form):
    index(form)
    listed = {
        str(distribution.version): distribution.yanked
        for distribution in distributions_of(services, user_sources(services), "cm-sample")
    }
    assert listed == {version: version == "1.3" for version in RELEASES}
    assert distributions_of(services, user_sources(services), "cm-other") == []


def test_a_folder_of_wheels_is_an_index(tmp_path, monkeypatch, services):
    wheel(tmp_path, "2.0", "")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_NO_INDEX", "1")
    (only,) = distributions_of(services, user_sources(services), "cm-sample")
    assert only.version == Version("2.0")


def test_a_broken_page_is_an_outage_and_not_an_empty_list(index, services):
    index("broken")
    with pytest.raises(Outage):
        distributions_of(services, user_sources(services), "cm-sample")


def test_a_crash_that_turns_into_a_wrong_result_is_no_fix(index, project):
    index("html")
    project.write("use.py", "import cm_sample")
    arguments = ("--python", "3.12", "--package", "CM_Sample", "--min-rate", "0.5")
    found = project.json("bisect", "use.py", *arguments, status=0)
    keys = ("axis", "before", "after", "from", "to", "untested")
    assert [[boundary[key] for key in keys] for boundary in found["boundaries"]] == [
        ["cm-sample", "1.0", "1.2", "pass", "segfault", ["1.1"]],
        ["cm-sample", "1.4", "1.5", "segfault", "fail", []],
    ]
    assert "https://github.com/example/sample/compare/v1.4...v1.5" in found["text"]
    assert "changed: cm-sample 1.4 -> 1.5" in found["text"]


def test_an_import_error_that_expect_names_is_a_result(index, project):
    index("json")
    project.write("r/repro.py", "import cm_sample")
    project.write(
        "r/repro.toml",
        """
        [versions]
        cm-sample = ["1.0", "1.5"]
        [cases.load]
        run = ["repro.py"]
        expect = [{ outcome = "fail", message = "not_there" }]
        """,
    )
    arguments = ("--python", "3.12", "--package", "cm-sample>=1.1,<=1.2rc1", "--min-rate", "0.5")
    (boundary,) = project.json("bisect", "r", *arguments, status=0)["boundaries"]
    assert (boundary["before"], boundary["after"], boundary["from"]) == ("1.1", "1.2rc1", "fail")


def test_a_conda_package_varies_over_conda_forge_s_releases(services, project):
    project.write("r/repro.py", "")
    repro = load_repro(project.write("r/repro.toml", 'conda = ["typing_extensions >=4"]'))
    (choice,) = resolver_for(services).resolve(EnvRequest(python="3.12"))
    cell = Cell(repro=repro, case=repro.cases[0], choice=choice)
    wanted = parse_package("typing-extensions>=4.9,<=4.11")
    axis = package_axis(cell, wanted, releases_for(services, cell, wanted))
    offered = {
        build.version for build in conda.builds_of(services, "typing_extensions", host_arch())
    }
    assert [point.cell.packages() for point in axis.points] == [
        ((), (f"typing_extensions=={version}",))
        for version in sorted(wanted.specifier.filter(offered), key=Version)
    ]
