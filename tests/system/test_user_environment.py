"""Describing real environments, and the libraries of real crashes."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import msgspec
import pytest

from crashmatrix.config.request import Request
from crashmatrix.engine.plan import plan_here
from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.user_environment import (
    describe_environment,
    installed_in,
    python_version_in,
)
from crashmatrix.investigate.clashes import find_clashes
from crashmatrix.model.errors import Unavailable, UsageError
from crashmatrix.model.jobs import Process

from support.index import CRASH
from support.installed import install_wheel, write_files

SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


@pytest.fixture
def prefix(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    return tmp_path / "venv"


def describe(services, prefix, *flags, libraries=(), **env):
    process = Process(
        executable=f"{prefix}/bin/python",
        arguments=(*flags, "app.py"),
        folder=str(prefix.parent),
        env={"HOME": str(prefix.parent), **env},
    )
    return describe_environment(services, process, list(map(str, libraries)))


def versions_of(environment):
    return {package.name: package.version for package in environment.public.packages}


def test_the_packages_are_those_that_the_flags_and_variables_let_python_see(services, prefix):
    install_wheel(prefix / SITE, "fast", "1.0", {"quick/core.so": ""})
    install_wheel(prefix.parent / "extra", "fast", "2.0", {"quick/core.so": ""})
    extra, core = str(prefix.parent / "extra"), prefix / SITE / "quick/core.so"
    environment = describe(services, prefix, libraries=[core], PYTHONPATH=extra)
    assert versions_of(environment) == {"fast": "2.0"}
    assert environment.public.kind == "venv"
    assert environment.public.variables == {"PYTHONPATH": "~/extra"}
    assert environment.package_of_library("core.so") == "fast"
    assert environment.package_of_module("quick.core.deep") == "fast"
    assert environment.modules_of("fast") == ("quick",)
    assert str(prefix / SITE) in environment.library_folders
    assert extra not in environment.library_folders
    assert str(prefix.parent) not in msgspec.json.encode(environment.public).decode()
    assert versions_of(describe(services, prefix, "-uE", PYTHONPATH=extra)) == {"fast": "1.0"}
    assert versions_of(describe(services, prefix, "-S")) == {}


def test_the_users_site_counts_in_a_venv_with_the_systems_packages(services, prefix):
    install_wheel(prefix.parent / ".local" / SITE, "of-the-user", "1.0", {})
    assert "of-the-user" not in versions_of(describe(services, prefix))
    venv.create(prefix, symlinks=True, system_site_packages=True)
    assert "of-the-user" in versions_of(describe(services, prefix))
    assert "of-the-user" not in versions_of(describe(services, prefix, PYTHONNOUSERSITE="1"))


def test_none_of_the_users_code_runs_and_nothing_is_written(services, prefix):
    folder, abort = prefix.parent, "import os; os.abort()\n"
    write_files(prefix / SITE, {"a.pth": f"{abort}{folder}/sources\n", "sitecustomize.py": abort})
    write_files(folder, {"site.py": abort, "sources/a.egg-info/PKG-INFO": "Name: a\nVersion: 1\n"})
    before = sorted(folder.rglob("*"))
    (package,) = describe(services, prefix).public.packages
    assert (package.name, package.is_local) == ("a", True)
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize("python", ["3.7", "latest"])
def test_the_oldest_and_the_newest_python_run_no_start_up_file(project, services, python):
    project.write("a.py", "")
    (cell,) = plan_here(services, Request.of({"path": project.path / "a.py", "python": python}))
    interpreter, prefix = interpreter_for(services, cell.choice), project.path / "venv"
    command = [interpreter.installation.executable, "-Bm", "venv", "--without-pip", prefix]
    subprocess.run(command, check=True)
    site = prefix / f"lib/python{interpreter.markers['python_version']}/site-packages"
    install_wheel(site, "a", "1", {"a.pth": "import os; os.abort()", "b.start": "os:abort"})
    environment = describe(services, prefix)
    assert (environment.public.python, environment.prefix) == (
        interpreter.facts.version,
        str(prefix),
    )
    assert versions_of(environment) == {"a": "1"}


def test_an_environment_is_read_by_its_folder_or_its_python(services, prefix):
    install_wheel(prefix / SITE, "fast", "1.0", {})
    assert [package.name for package in installed_in(services, prefix)] == ["fast"]
    assert python_version_in(services, prefix / "bin/python") == sys.version.split()[0]
    with pytest.raises(UsageError, match="has no bin/python"):
        installed_in(services, prefix / "lib")
    with pytest.raises(Unavailable, match="does not start as Python"):
        installed_in(services, Path(shutil.which("false")))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "LD_PRELOAD", None])
def test_a_variable_displaces_the_library_of_a_wheel(services, prefix, variable):
    def compiled(path, source, *options):
        path.parent.mkdir(exist_ok=True)
        command = ["cc", "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", *options]
        subprocess.run(command, input=source, text=True, check=True)

    own, other = prefix / SITE / "fast", prefix.parent / "other"
    install_wheel(prefix / SITE, "fast", "1.0", {"fast/core.so": "", "fast/libfoo.so.1": ""})
    compiled(own / "libfoo.so.1", "int foo = 1;", "-Wl,-soname,libfoo.so.1")
    compiled(other / "libfoo.so.1.5", "int foo = 2;", "-Wl,-soname,libfoo.so.1")
    (other / "libfoo.so.1").symlink_to("libfoo.so.1.5")
    linking = (own / "libfoo.so.1", "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
    compiled(own / "core.so", "extern int foo; int get(void) { return foo; }", *linking)
    values = {"LD_LIBRARY_PATH": str(other), "LD_PRELOAD": f"{other}/libfoo.so.1"}
    env = {variable: values[variable]} if variable else {"LD_LIBRARY_PATH": str(own)}
    script = f"import ctypes; ctypes.CDLL('{own}/core.so'); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", script], env=os.environ | env, text=True)
    libraries = [word for word in maps.split() if ".so" in word]
    clashes = find_clashes(describe(services, prefix, libraries=libraries, **env), None, (), "")
    found = [(clash.variable, *clash.packages, clash.libraries[0].name) for clash in clashes]
    assert found == ([(variable, "fast", "libfoo.so.1.5")] if variable else [])


def owners_in(cell):
    return {library["name"].partition(".")[0]: library["package"] for library in cell["libraries"]}


def test_a_crashed_cell_has_its_libraries_in_load_order(project, where):
    project.write("bug/repro.toml", 'conda = "brotli=1.1.0"\ndependencies = "markupsafe"')
    script = "import markupsafe, ctypes, sys; ctypes.CDLL(sys.base_prefix + '/lib/libbrotlidec.so')"
    project.write("bug/repro.py", f"{script}\n{CRASH}")
    owners = owners_in(project.cell("bug", "--python", "3.12", *where))
    expected = {"libc": None, "_speedups": "markupsafe", "_ctypes": None, "libbrotlidec": "brotli"}
    assert [pair for pair in owners.items() if pair[0] in expected] == list(expected.items())


def test_a_hung_cell_has_its_libraries_and_one_that_passes_has_none(project):
    project.write("hangs.py", "import markupsafe, time; time.sleep(600)")
    project.write("passes.py", "import markupsafe")
    options = ("--python", "3.12", "--with", "markupsafe")
    assert (
        owners_in(project.cell("hangs.py", *options, "--timeout", 3))["_speedups"] == "markupsafe"
    )
    assert project.cell("passes.py", *options)["libraries"] == []
