"""Private packages, from indexes on loopback. `public` has a namesake of each, which exits with 7.

HTTPS goes through a proxy on loopback that reaches nothing, and shows any attempt on PyPI itself.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from crashmatrix.environments.package_sources import user_sources
from crashmatrix.environments.packages import harness_interpreter, packages_for, python_with
from crashmatrix.model.errors import Unsupported
from crashmatrix.store.channels.package_index import distributions_of, pypi

from support.index import CRASH, Index
from support.mirror import Mirror, tarball
from support.sources import forget_configuration

PYTHON = ("--python", os.path.realpath(sys.executable))
LOGIN = "me:s3cret"
# Without this header, the indexes here forbid uv to keep what it fetches.
CACHEABLE = {"Cache-Control": "max-age=3600"}
# A build back end with no needs of its own, which packs the project's one module.
BACKEND = """
import tomllib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with open("pyproject.toml", "rb") as file:
        project = tomllib.load(file)["project"]
    stem = f"{project['name']}-{project['version']}"
    lines = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}"]
    lines += [f"Requires-Dist: {line}" for line in project["dependencies"]]
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{project['name']}.py", "built = True")
        wheel.writestr(f"{stem}.dist-info/METADATA", "\\n".join(lines))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{stem}-py3-none-any.whl"
"""
# Stands in for the package `build`.
FRONT_END = """
import sys

class ProjectBuilder:
    def __init__(self, folder):
        sys.path.insert(0, folder)
    def get_requires_for_build(self, kind, settings):
        return []
    def build(self, kind, folder, settings):
        __import__("backend").build_wheel(folder)
"""


def pyproject(name, dependencies=(), build_requires=()):
    return (
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {list(dependencies)}\n'
        f"[build-system]\nrequires = {list(build_requires)}\n"
        'build-backend = "backend"\nbackend-path = ["."]\n'
    )


def with_releases(index):
    index.publish("secret", "1.0", None, {"secret.py": ""})
    index.publish("secret", "1.1", None, {"secret.py": CRASH})
    return index


@pytest.fixture(autouse=True)
def outside(project, monkeypatch, tmp_path_factory):
    """The proxy. No test may send it a request."""
    forget_configuration(monkeypatch, project.path)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(project.write("pip.conf", "")))
    monkeypatch.setenv("CRASHMATRIX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    project.write("use.py", "import secret")
    with Mirror() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield proxy
        assert proxy.requests == []


@pytest.fixture
def public(monkeypatch):
    with Index() as index:
        index.publish("secret", "9.0", "2020-01-01", {"secret.py": "raise SystemExit(7)"})
        index.publish("build", "1.0", "2020-01-01", {"build.py": FRONT_END})
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


@pytest.fixture
def private():
    with Index() as index:
        yield with_releases(index)


def run(project, *arguments, **options):
    arguments = arguments or ("--with", "secret")
    return project.cell("use.py", *PYTHON, "--no-backtrace", *arguments, **options)


def assert_installs_and_lists(project, *arguments):
    quickly = ("--min-rate=1", "--confidence=0.5", "--no-backtrace", "--jobs=1")
    found = project.json(
        "bisect", "use.py", *PYTHON, "--package", "secret", *quickly, *arguments, status=0
    )
    assert [(edge["before"], edge["after"]) for edge in found["boundaries"]] == [("1.0", "1.1")]
    assert "s3cret" not in str(found)


def asked_for_secret(index):
    return [path for path in index.requests if "secret" in path]


def files_with_the_password():
    files = Path(os.environ["CRASHMATRIX_CACHE_DIR"]).rglob("*")
    return [path for path in files if path.is_file() and b"s3cret" in path.read_bytes()]


def test_with_no_setting_the_name_goes_to_pypi(project, outside):
    """Shows that the proxy would notice, for installing and for listing."""
    assert run(project)["outcome"] == "error"
    assert outside.requests
    outside.requests.clear()
    project.crashmatrix("bisect", "use.py", *PYTHON, "--package", "secret", status=3)
    assert outside.requests
    outside.requests.clear()


def test_index_url_in_pip_conf(project, private):
    private.login = LOGIN
    project.write("pip.conf", f"[global]\nindex-url = {private.url.replace('//', f'//{LOGIN}@')}")
    assert_installs_and_lists(project)
    assert files_with_the_password() == []


def test_pip_no_index(project, private, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert run(project)["outcome"] == "unsupported"
    for path, content in private.answers.items():
        if path.endswith(".whl"):
            project.write(f"wheels{path}", content)
    monkeypatch.setenv("PIP_FIND_LINKS", "wheels")
    assert_installs_and_lists(project)


def test_pips_extra_index_is_searched_as_pip_does(project, public, private, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.url)
    assert run(project, "--with", "secret<2")["packages"] == {"secret": "1.1"}
    assert run(project)["packages"] == {"secret": "9.0"}


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL"])
def test_uv_index_keeps_a_namesake_out(project, public, private, monkeypatch, variable):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", public.url)
    monkeypatch.setenv(variable, private.url)
    monkeypatch.setenv("UV_INDEX", private.url)
    assert run(project)["packages"] == {"secret": "1.1"}
    assert asked_for_secret(public) == []


def test_first_index_asks_pips_index_url_first(project, public, private, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", public.url)
    monkeypatch.setenv("UV_INDEX_STRATEGY", "first-index")
    assert run(project)["packages"] == {"secret": "1.1"}
    assert_installs_and_lists(project)
    assert asked_for_secret(public) == []


@pytest.mark.parametrize("place", ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "needs.txt"])
def test_pypi_is_asked_last_wherever_it_is_named(project, private, monkeypatch, request, place):
    url = pypi(request.getfixturevalue("services")).url
    options = f"-i {private.url}\n--extra-index-url {url}\n" if place == "needs.txt" else ""
    project.write("needs.txt", f"{options}secret")
    if not options:
        for variable in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
            monkeypatch.setenv(variable, url if variable == place else private.url)
        monkeypatch.setenv("UV_INDEX_STRATEGY", "first-index")
    assert run(project, "--with-requirements", "needs.txt")["packages"] == {"secret": "1.1"}


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX"])
def test_a_refusal_is_not_answered_from_an_old_copy(project, private, monkeypatch, variable):
    private.login = LOGIN
    with Index() as empty:
        monkeypatch.setenv("PIP_INDEX_URL", empty.url)
        monkeypatch.setenv(variable, private.url.replace("//", f"//{LOGIN}@"))
        assert_installs_and_lists(project)
        assert run(project)["outcome"] == "segfault"
        private.login = "me:renewed"
        refusal = f"{variable} answered 401; check its credentials"
        assert refusal in run(project, "--with", "secret", "--refresh", status=3)["message"]
        bisect = ("bisect", "use.py", *PYTHON, "--package", "secret", "--refresh")
        assert refusal in " ".join(project.crashmatrix(*bisect, status=3).stderr.split())


def test_an_index_that_is_down_is_named(project, public, private, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.url)
    assert run(project, "--with", "secret<1.1")["outcome"] == "pass"
    private.stop()
    cell = run(project, status=3)
    listing = project.crashmatrix("bisect", "use.py", *PYTHON, "--package", "secret", status=3)
    renewal = project.crashmatrix("run", "use.py", *PYTHON, "--with=secret<1.1", "--refresh")
    assert renewal.returncode == 0
    for text in (cell["message"], listing.stderr, renewal.stderr):
        assert "cannot reach PIP_EXTRA_INDEX_URL" in " ".join(text.split())
        assert "Connection refused" in " ".join(text.split())
        assert "127.0.0.1" not in text


def test_a_failed_download_names_its_setting(project, private, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    private.fault, private.faulty = "500", ".whl"
    assert "PIP_INDEX_URL answered 500" in run(project)["message"]
    requirement = f"secret @ {private.address}/secret-1.0-py3-none-any.whl"
    assert "the URL of secret answered 500" in run(project, "--with", requirement)["message"]


def test_an_open_extra_index_does_not_turn_a_conflict_into_an_error(project, public, monkeypatch):
    with Mirror() as picky:
        picky.answers[".*"] = 403
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{picky.address}/simple")
        assert run(project, "--with", "secret<1")["outcome"] == "unsupported"


@pytest.mark.parametrize("setting", ["PIP_CONSTRAINT", "UV_CONSTRAINT", "pip.conf"])
def test_a_constraint_setting_is_followed(project, private, monkeypatch, setting):
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    private.publish("middle", "1.0", None, {"middle.py": ""}, ["secret"])
    if setting == "pip.conf":
        project.write(setting, "[global]\nconstraint = limits.txt")
    else:
        monkeypatch.setenv(setting, "limits.txt")
    project.write("limits.txt", "secret<1.1\nunneeded==1")
    assert run(project, "--with", "middle")["packages"] == {"middle": "1.0", "secret": "1.0"}
    project.write("limits.txt", "secret<2")
    assert run(project, "--with", "middle")["packages"]["secret"] == "1.1"


def test_a_constraint_gives_way_only_to_an_exact_version(project, private, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    monkeypatch.setenv("PIP_CONSTRAINT", str(project.write("limits.txt", "secret==1.0")))
    assert run(project)["packages"] == {"secret": "1.0"}
    assert "PIP_CONSTRAINT asks for secret==1.0" in run(project, "--with", "secret>1")["message"]
    assert_installs_and_lists(project)


def test_a_constraint_does_not_limit_a_projects_build(project, public, private, monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", str(project.write("limits.txt", "secret==1.0")))
    library(project, private, '{ index = "corp" }', build_requires=["secret>1"])
    project.write("use.py", "import lib")
    assert run(project, "--with", "./lib", status=0)["build_packages"] == {"secret": "1.1"}


def test_a_constraints_file_has_its_index_and_its_hashes(project, public, private, monkeypatch):
    limits = f"-i {private.url}\nsecret==1.0 --hash=sha256:{'0' * 64}"
    monkeypatch.setenv("PIP_CONSTRAINT", str(project.write("limits.txt", limits)))
    assert "Hash mismatch" in run(project)["message"]
    assert asked_for_secret(public) == []


def test_a_constraint_setting_without_a_file(project, private, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    assert run(project, env={"PIP_CONSTRAINT": os.devnull})["packages"] == {"secret": "1.1"}
    absent = {"PIP_CONSTRAINT": "absent.txt"}
    assert "PIP_CONSTRAINT" in run(project, env=absent, status=3)["message"]
    assert project.cell(project.write("plain.py", ""), *PYTHON, env=absent)["outcome"] == "pass"
    remote = {"PIP_CONSTRAINT": f"{private.address}/limits.txt"}
    said = project.crashmatrix("run", "use.py", *PYTHON, "--with=secret<1.1", env=remote, status=0)
    assert "a URL in PIP_CONSTRAINT is not followed" in said.stderr


def test_an_index_that_refuses_the_user_is_not_passed_over(project, public, private, monkeypatch):
    private.login = "me:other"
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.url.replace("//", f"//{LOGIN}@"))
    cell = run(project)
    assert cell["outcome"] == "error"
    assert "PIP_EXTRA_INDEX_URL answered 401" in cell["message"]
    assert "s3cret" not in str(cell)
    assert asked_for_secret(public) == []


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_an_extra_index_in_a_folder_adds_to_the_others(project, private, monkeypatch, variable):
    wheel = "secret-0.9-py3-none-any.whl"
    with Index() as scratch:
        project.write(f"disk/{wheel}", scratch.publish("secret", "0.9", None, {"secret.py": ""}))
    project.write("disk/simple/secret/index.html", f'<a href="../../{wheel}">{wheel}</a>')
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (project.path / "disk/simple").as_uri())
    monkeypatch.setenv(variable, private.url)
    assert run(project)["packages"] == {"secret": "1.1"}
    assert run(project, "--with", "secret<1")["packages"] == {"secret": "0.9"}


def test_a_change_of_index_changes_the_packages(project, private, monkeypatch):
    with Index() as other:
        other.publish("secret", "1.1", None, {"secret.py": ""})
        assert run(project, env={"PIP_INDEX_URL": private.url})["outcome"] == "segfault"
        assert run(project, env={"PIP_INDEX_URL": other.url})["outcome"] == "pass"


@pytest.mark.parametrize("place", ["variables", "netrc", "uv auth", "keyring"])
def test_credentials_of_an_index_in_uv_toml(project, public, private, monkeypatch, place):
    private.login = LOGIN
    url = private.url.replace("//", "//me@") if place == "keyring" else private.url
    project.write(".config/uv/uv.toml", f'[[index]]\nname = "my-corp"\nurl = "{url}"')
    if place == "variables":
        monkeypatch.setenv("UV_INDEX_MY_CORP_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_MY_CORP_PASSWORD", "s3cret")
    elif place == "netrc":
        project.write(".netrc", "machine 127.0.0.1 login me password s3cret").chmod(0o600)
    elif place == "uv auth":
        login = ("auth", "login", private.address, "--username=me", "--password=s3cret")
        subprocess.run([find_uv_bin(), *login], check=True)
    else:
        project.write("bin/keyring", "#!/bin/sh\necho s3cret\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{project.path}/bin:{os.environ['PATH']}")
        monkeypatch.setenv("UV_KEYRING_PROVIDER", "subprocess")
    assert_installs_and_lists(project)
    assert asked_for_secret(public) == []
    assert files_with_the_password() == []


def test_a_password_in_a_requirement_stays_out_of_the_cache(project, private):
    private.login = LOGIN
    url = f"{private.address.replace('//', f'//{LOGIN}@')}/secret-1.0-py3-none-any.whl"
    assert run(project, "--with", f"secret @ {url}")["outcome"] == "pass"
    assert files_with_the_password() == []


def test_a_token_in_a_query_stays_out_of_the_cache(project, private):
    wheel = "/secret-1.0-py3-none-any.whl"
    private.answers[rf"{wheel}\?token=s3cret"] = private.answers.pop(wheel)
    private.headers[f"{wheel}?token=s3cret"] = CACHEABLE
    project.write("needs.txt", f"secret @ {private.address}{wheel}?token=s3cret")
    assert run(project, "--with-requirements", "needs.txt")["outcome"] == "pass"
    assert files_with_the_password() == []


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "PIP_FIND_LINKS"])
def test_a_token_in_a_path_stays_out_of_the_cache(project, private, monkeypatch, variable):
    folder, wheel = "/s3cretAbCdEfGh/simple", "secret-1.0-py3-none-any.whl"
    private.answers[f"{folder}/{wheel}"] = private.answers[f"/{wheel}"]
    private.headers[f"{folder}/{wheel}"] = CACHEABLE
    private.answers[f"{folder}/(secret/)?"] = f'<a href="{folder}/{wheel}">{wheel}</a>'.encode()
    with Index() as empty:
        monkeypatch.setenv("PIP_INDEX_URL", empty.url)
        monkeypatch.setenv(variable, f"{private.address}{folder}/")
        assert run(project)["packages"] == {"secret": "1.0"}
    assert files_with_the_password() == []
    assert run(project, "--with", "secret", "--offline")["outcome"] == "pass"


def test_ignore_error_codes(project, public, private):
    with Mirror() as picky:
        picky.answers[".*"] = 403
        first, second = (f'[[index]]\nurl = "{s.address}/simple"\n' for s in (picky, private))
        project.write("uv.toml", first + second)
        said = project.crashmatrix("bisect", "use.py", *PYTHON, "--package", "secret", status=3)
        assert "an index in uv.toml answered 403" in " ".join(said.stderr.split())
        project.write("uv.toml", f"{first}ignore-error-codes = [403]\n{second}")
        assert_installs_and_lists(project)
    assert asked_for_secret(public) == []


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A folder with an authority, `ca.pem`, and with `own.pem`: a certificate and its key."""
    folder = tmp_path_factory.mktemp("certificates")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=index -keyout own.key -out own.crt -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    parts = [(folder / name).read_text() for name in ("own.crt", "own.key")]
    (folder / "own.pem").write_text("".join(parts))
    return folder


@pytest.mark.parametrize(
    "variables",
    [
        {"SSL_CERT_FILE": "{}/ca.pem"},
        {"PIP_CERT": "{}/ca.pem"},
        {"PIP_TRUSTED_HOST": "127.0.0.1"},
        {"PIP_CERT": "{}/ca.pem", "PIP_CLIENT_CERT": "{}/own.pem"},
    ],
    ids="+".join,
)
def test_an_index_with_its_own_authority(project, certificates, monkeypatch, variables):
    clients = certificates / "ca.pem" if "PIP_CLIENT_CERT" in variables else None
    with Index(certificate=certificates / "own.pem", clients=clients) as index:
        monkeypatch.setenv("PIP_INDEX_URL", with_releases(index).url)
        assert run(project)["outcome"] == "error"
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(certificates))
        assert_installs_and_lists(project)


def test_an_unknown_authority_is_named(project, certificates, monkeypatch):
    with Index(certificate=certificates / "own.pem") as index:
        monkeypatch.setenv("PIP_INDEX_URL", with_releases(index).url)
        listing = project.crashmatrix("bisect", "use.py", *PYTHON, "--package", "secret", status=3)
        for text in (run(project)["message"], " ".join(listing.stderr.split())):
            assert "cannot reach PIP_INDEX_URL" in text
            assert "name your certificate authority in SSL_CERT_FILE" in text


def test_pips_proxy(project, private, monkeypatch):
    """A proxy is asked for whole URLs, so the index itself can play one."""
    monkeypatch.delenv("NO_PROXY")
    with Mirror() as unused:
        for table in (private.answers, private.headers):
            table.update({unused.address + path: value for path, value in table.items()})
        settings = f"[global]\nindex-url = {unused.address}/simple\nproxy = {private.address}"
        project.write("pip.conf", settings)
        assert_installs_and_lists(project)
        assert unused.requests == []


def commit_all(folder):
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for command in ("init -q", "add .", "commit -qm first", "tag v1"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True)


def library(project, private, source, **needs):
    corp = f'[[tool.uv.index]]\nname = "corp"\nurl = "{private.url}"\nexplicit = true\n'
    table = f'[tool.uv.sources]\nsecret = {source}\nunneeded = {{ path = "../unneeded" }}\n'
    project.write("lib/pyproject.toml", pyproject("lib", **needs) + corp + table)
    project.write("lib/backend.py", BACKEND)


@pytest.mark.parametrize("dependency", ["secret", "middle"])
def test_a_projects_package_comes_from_its_own_index(project, public, private, dependency):
    public.publish("middle", "1.0", None, {"middle.py": ""}, ["secret>=1"])
    library(project, private, '{ index = "corp" }', dependencies=[dependency])
    assert run(project, "--with", "./lib")["packages"]["secret"] == "1.1"
    assert_installs_and_lists(project, "--with", "./lib")
    assert asked_for_secret(public) == []
    assert all("secret" in path for path in private.requests)


@pytest.mark.parametrize("assigned", [True, False])
def test_a_scripts_own_index(project, public, private, assigned):
    block = f'dependencies = ["secret"]\n[[tool.uv.index]]\nname = "corp"\nurl = "{private.url}"'
    if assigned:
        block += '\nexplicit = true\n[tool.uv.sources]\nsecret = { index = "corp" }'
    comments = "".join(f"# {line}\n" for line in block.splitlines())
    project.write("use.py", f"# /// script\n{comments}# ///\nimport secret")
    assert project.cell("use.py", *PYTHON)["packages"] == {"secret": "1.1"}
    assert_installs_and_lists(project)
    project.write("saved/repro.toml", 'dependencies = ["secret"]')
    project.write("saved/use.py", (project.path / "use.py").read_text())
    assert "[tool.uv] in use.py is not followed" in project.cell("saved", *PYTHON)["message"]
    assert asked_for_secret(public) == []


@pytest.mark.parametrize("variable", ["UV_PROJECT", "UV_WORKING_DIR"])
def test_a_project_that_a_variable_names(project, public, private, variable):
    project.write("app/uv.toml", f'[[index]]\nurl = "{private.url}"')
    assert run(project, env={variable: "app"})["packages"] == {"secret": "1.1"}
    assert f"{variable} names absent" in run(project, env={variable: "absent"})["message"]
    assert asked_for_secret(public) == []


@pytest.mark.parametrize("place", ["find-links", "index", "url"])
def test_a_wheel_in_a_folder_is_built_again(project, private, monkeypatch, place):
    name = "secret-2.0-py3-none-any.whl"
    wheel = project.write(f"disk/secret/{name}", "")
    project.write("disk/secret/index.html", f'<a href="{name}">{name}</a>')
    monkeypatch.setenv("PIP_INDEX_URL", str(project.path / "disk") if place == "index" else "none")
    if place == "find-links":
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    requirement = f"secret @ {wheel.as_uri()}" if place == "url" else "secret"
    for code, outcome in ((CRASH, "segfault"), ("", "pass")):
        wheel.write_bytes(private.publish("secret", "2.0", None, {"secret.py": code}))
        assert run(project, "--with", requirement)["outcome"] == outcome
    offline = ("run", "use.py", *PYTHON, "--with", requirement, "--offline")
    assert "installing" not in project.crashmatrix(*offline, status=0).stderr
    shutil.rmtree(Path(os.environ["CRASHMATRIX_CACHE_DIR"], "store/packages"))
    assert "installing" in project.crashmatrix(*offline, status=0).stderr


@pytest.mark.parametrize("place", ["index", "index with hashes", "url"])
def test_refresh_notices_a_file_that_a_server_has_replaced(project, private, monkeypatch, place):
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    path = "/secret-2.0-py3-none-any.whl"
    private.headers[path] = CACHEABLE
    requirement = f"secret @ {private.address}{path}" if place == "url" else "secret"
    for code, outcome in ((CRASH, "segfault"), ("", "pass")):
        content = private.publish("secret", "2.0", None, {"secret.py": code})
        link = f"{path}#sha256={hashlib.sha256(content).hexdigest()}" if "hash" in place else path
        private.answers["/simple/secret/"] = f'<a href="{link}">{path[1:]}</a>'.encode()
        del private.headers["/simple/secret/"]
        assert run(project, "--with", requirement, "--refresh")["outcome"] == outcome
    again = project.crashmatrix("run", "use.py", *PYTHON, "--with", requirement, "--refresh")
    assert (again.returncode, "installing" in again.stderr) == (0, False)


def test_a_space_in_a_password(project, private, monkeypatch):
    private.login = "me:s3cret word"
    monkeypatch.setenv("PIP_INDEX_URL", private.url.replace("//", f"//{private.login}@"))
    assert_installs_and_lists(project)


def test_a_tool_that_the_sources_lack(project, private, monkeypatch, request):
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    monkeypatch.setattr("crashmatrix.environments.packages._PYTHON_OF_TOOLS", PYTHON[1])
    with pytest.raises(Unsupported, match="crashmatrix itself needs shrinkray"):
        python_with(request.getfixturevalue("services"), "shrinkray")


def test_a_build_requirement_comes_from_its_own_index(project, public, private):
    library(project, private, '{ index = "corp" }', build_requires=["secret"])
    project.write("use.py", "import lib")
    assert run(project, "--with", "./lib", status=0)["build_packages"] == {"secret": "1.1"}
    assert asked_for_secret(public) == []


def test_a_commit_keeps_the_sources_that_the_working_tree_has_dropped(project, public, private):
    library(project, private, '{ index = "corp" }', dependencies=["secret"])
    commit_all(project.path / "lib")
    project.write("lib/pyproject.toml", pyproject("lib"))
    assert run(project, "--with", "./lib@HEAD")["packages"]["secret"] == "1.1"
    assert asked_for_secret(public) == []


def test_a_source_that_is_a_repository(project, public, private):
    project.write("secret/pyproject.toml", pyproject("secret"))
    repository = project.write("secret/backend.py", BACKEND).parent
    commit_all(repository)
    source = f'{{ git = "{repository.as_uri()}", tag = "v1" }}'
    library(project, private, source, dependencies=["secret"])
    assert run(project, "--with", "./lib")["packages"]["secret"] == "1.0"
    bisect = ("bisect", "use.py", *PYTHON, "--with", "./lib", "--package", "secret")
    assert "tool.uv.sources.secret" in project.crashmatrix(*bisect, status=3).stderr
    assert asked_for_secret(public) == []


def test_a_source_that_is_a_url_is_followed_and_a_path_is_refused(project, public, private):
    url = f"{private.address}/secret-1.0-py3-none-any.whl"
    library(project, private, f'{{ url = "{url}" }}', dependencies=["secret"])
    assert run(project, "--with", "./lib")["packages"]["secret"] == "1.0"
    library(project, private, '{ path = "../secret" }', dependencies=["secret"])
    cell = run(project, "--with", "./lib")
    assert cell["outcome"] == "error"
    assert "cannot follow tool.uv.sources.secret in lib/pyproject.toml" in cell["message"]
    project.write("secret/pyproject.toml", pyproject("secret"))
    project.write("secret/backend.py", BACKEND)
    assert run(project, "--with", "./lib", "--with", "./secret")["outcome"] == "pass"
    assert asked_for_secret(public) == []


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url"])
def test_an_index_in_a_requirements_file(project, public, private, option):
    project.write("needs.txt", f"{option} {private.url}\nsecret\n")
    assert_installs_and_lists(project, "--with-requirements", "needs.txt")
    assert asked_for_secret(public) == []


def test_hashes_are_checked_also_after_an_install_without_them(project, private, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    assert run(project, "--with", "secret==1.0")["outcome"] == "pass"
    right = hashlib.sha256(private.answers["/secret-1.0-py3-none-any.whl"]).hexdigest()
    project.write("needs.txt", f"secret==1.0 --hash=sha256:{right}")
    required = {"PIP_REQUIRE_HASHES": "1"}
    assert run(project, "--with-requirements", "needs.txt", env=required)["outcome"] == "pass"
    assert "require-hashes" in run(project, env=required)["message"]
    project.write("needs.txt", f"secret==1.0 --hash=sha256:{'0' * 64}")
    cell = run(project, "--with-requirements", "needs.txt")
    assert cell["outcome"] == "error"
    assert cell["message"].startswith("Hash mismatch for `secret==1.0`: the file is not the one")


@pytest.mark.parametrize("requirement", ["secret", "middle"])
@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_a_date_does_not_let_an_older_namesake_in(project, public, private, variable, requirement):
    public.publish("middle", "1.0", "2020-01-01", {"middle.py": ""}, ["secret"])
    wheel = "secret-10.0-py3-none-any.whl"
    project.write(f"disk/{wheel}", private.publish("secret", "10.0", None, {"secret.py": ""}))
    project.write("disk/simple/secret/index.html", f'<a href="../../{wheel}">{wheel}</a>')
    env = {variable: public.url, "PIP_EXTRA_INDEX_URL": project.path / "disk/simple"}
    cell = run(project, "--with", requirement, "--as-of", "2022-01-01", env=env)
    assert cell["packages"]["secret"] == "10.0"


def test_a_pinned_package_needs_no_upload_time(project, public, private, monkeypatch):
    public.publish("build", "2.0", "2024-01-01", {"build.py": ""})
    monkeypatch.setenv("UV_INDEX", private.url)
    cell = run(project, "--with", "secret==1.0", "--with", "build", "--as-of", "2022-01-01")
    assert cell["packages"] == {"secret": "1.0", "build": "1.0"}


@pytest.fixture
def hostile(project, monkeypatch):
    """An index whose packages write the file `ran` when their code runs, built or installed."""
    mark = f"import pathlib; pathlib.Path({str(project.path / 'ran')!r}).touch()\n"
    source = {"pyproject.toml": pyproject("secret"), "backend.py": mark + BACKEND}
    with Index() as index:
        index.publish("secret", "1.0", None, {"secret.py": "built = False"})
        index.publish_file("secret", "secret-1.0.tar.gz", tarball(source, "secret-1.0", "gz"))
        index.publish("pytest", "1.0", None, {"start.pth": mark, "pytest.py": mark})
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


NO_BINARY = [
    ("PIP_NO_BINARY", ":all:"),
    ("UV_NO_BINARY", "1"),
    ("UV_NO_BINARY_PACKAGE", "secret"),
    (".config/uv/uv.toml", 'no-binary-package = ["secret"]'),
    (".config/uv/uv.toml", '[pip]\nno-binary = ["secret"]'),
]


COMPILE = [("UV_COMPILE_BYTECODE", "1"), (".config/uv/uv.toml", "compile-bytecode = true")]


def configure(project, monkeypatch, place, value):
    if place.endswith(".toml"):
        project.write(place, value)
    else:
        monkeypatch.setenv(place, value)


@pytest.mark.parametrize(("place", "value"), NO_BINARY)
def test_no_binary_builds_the_users_own_package(project, hostile, monkeypatch, place, value):
    configure(project, monkeypatch, place, value)
    project.write("use.py", "import secret\nassert secret.built")
    assert run(project)["outcome"] == "pass"


def test_only_binary_builds_nothing(project, hostile):
    hostile.publish_file("secret", "secret-2.0.tar.gz", b"never read")
    project.write("needs.txt", "--only-binary :all:\nsecret")
    assert run(project, "--with-requirements", "needs.txt")["packages"] == {"secret": "1.0"}


@pytest.mark.parametrize(("place", "value"), [*NO_BINARY, *COMPILE])
def test_installing_for_a_report_runs_no_code(project, hostile, monkeypatch, request, place, value):
    configure(project, monkeypatch, place, value)
    hostile.publish_file("secret", "secret-2.0.tar.gz", hostile.answers["/secret-1.0.tar.gz"])
    services = request.getfixturevalue("services")
    interpreter, sources = harness_interpreter(services), user_sources(services)
    packages = packages_for(services, interpreter, ("secret", "pytest"), sources, wheels_only=True)
    assert packages.versions == {"secret": "1.0", "pytest": "1.0"}
    assert list(packages.site.glob("__pycache__/secret.*.pyc"))
    assert not (project.path / "ran").exists()


def test_a_file_that_two_places_have_is_listed_once(project, public, monkeypatch, request):
    project.write("wheels/secret-9.0-py3-none-any.whl", "")
    monkeypatch.setenv("PIP_FIND_LINKS", str(project.path / "wheels"))
    services = request.getfixturevalue("services")
    (file,) = distributions_of(services, user_sources(services), "secret")
    assert file.day == "2020-01-01"


def test_a_bad_setting_does_not_stop_a_cell_that_only_compiles(project):
    project.write("native/f.c", "int f(void) { return 0; }")
    project.write("native/repro.py", "")
    native = '[[native]]\nname = "f"\nkind = "library"\nsources = ["f.c"]'
    project.write("native/repro.toml", native)
    env = {"PIP_INDEX_URL": "ftp://127.0.0.1/simple"}
    assert project.cell("native", *PYTHON, env=env)["outcome"] == "pass"
    assert "PIP_INDEX_URL" in project.cell("native", *PYTHON, "--with", "x", env=env)["message"]
