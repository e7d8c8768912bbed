"""The provider `source`, on a tiny tree that builds as CPython's does, and on musl for real."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.settings import Settings
from crashmatrix.environments.providers import provider_named
from crashmatrix.environments.providers.source import libraries
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import HarnessError, Unavailable, UsageError
from crashmatrix.model.machine import host_arch, host_libc
from crashmatrix.model.vocabulary import Arch, Build, Libc
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.channels import debian

from support.mirror import tarball

HERE = Target(libc=host_libc(), arch=host_arch())
# Its Makefile knows nothing of value.h, as CPython's knows nothing of many headers.
TREE = {
    "Include/patchlevel.h": "",
    "Include/value.h": '#define VALUE "one"\n',
    "Lib/kept/module.py": "",
    "main.c": '#include <stdio.h>\n#include "value.h"\nint main(void) { puts(VALUE); }\n',
    "other.c": "int other;\n",
    "configure": """#!/bin/sh
for argument; do case $argument in
    --prefix=*) prefix=${argument#*=};;
    --with-nonsense) echo "configure: error: unrecognized options: $argument"; exit 1;;
esac; done
echo configure >> ../steps
{ echo "prefix=$prefix"; cat Makefile.pre.in; } > Makefile
""",
    "Makefile.pre.in": """
python: main.o other.o ; $(CC) -o $@ $^
%.o: %.c ; echo $< >> ../steps; sh -c ". ./hook"; $(CC) $(CFLAGS_NODIST) -IInclude -c $<
libinstall: ; mkdir -p $(DESTDIR)$(prefix)/lib && cp -r Lib $(DESTDIR)$(prefix)/lib/python3.99
install: libinstall
\tmkdir $(DESTDIR)$(prefix)/bin && cp python $(DESTDIR)$(prefix)/bin/python3
\techo $(prefix) > $(DESTDIR)$(prefix)/bin/python3-config
\tmv ../steps $(DESTDIR)$(prefix) || touch $(DESTDIR)$(prefix)/steps
""",
    "hook": "",
    ".gitignore": "*.o\n",
}
EVERYTHING = {"configure", "main.c", "other.c"}


class Checkout:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init")
        self.first = self.commit(TREE)

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *who, "-c", "commit.gpgsign=false", *arguments]
        done = subprocess.run(command, cwd=self.path, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "-m", "change")
        return f"{self.path}@{self.git('rev-parse', 'HEAD')}"


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "my cpythön")


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setattr(libraries, "_LIBRARIES", ())

    def in_a_run_of_its_own(source, target=HERE):
        with open_services(Settings(cache_dir=tmp_path / "the cache")) as cold:
            return provider_named("source").install(
                cold, str(source), target, lambda: host_runtime(cold)
            )

    return in_a_run_of_its_own


def value(text):
    return {"Include/value.h": f'#define VALUE "{text}"\n'}


def says(installation):
    return subprocess.check_output(installation.executable, text=True).strip()


def steps(installation):
    return set((installation.entry / "steps").read_text().split())


@pytest.mark.skipif((debian.distribution() or [""])[0] != "debian", reason="needs Debian's sources")
def test_from_3_15_the_compiler_is_given_libmpdec(checkout, services, monkeypatch):
    monkeypatch.setattr(libraries, "_LIBRARIES", ())
    program = "#include <mpdecimal.h>\nint main(void) { puts(mpd_version()); }\n"
    flags = "-I../libraries/include -L../libraries/lib"
    makefile = TREE["Makefile.pre.in"].replace("$^", "$^ -lmpdec -lm")
    checkout.write(
        {
            "Include/patchlevel.h": "#define PY_MINOR_VERSION 15\n",
            "main.c": program,
            "Makefile.pre.in": makefile.replace("$(CC)", f"$(CC) {flags}"),
        }
    )
    built = provider_named("source").install(
        services, str(checkout.path), HERE, lambda: host_runtime(services)
    )
    assert Version(says(built)) >= Version("2.5")


def test_commits_build_incrementally_each_into_its_own_entry(checkout, install):
    second = checkout.commit(value("two"))
    third = checkout.commit({"other.c": "int another;\n"})
    two, one, three = install(second), install(checkout.first), install(third)
    assert [says(commit) for commit in (one, two, three)] == ["one", "two", "two"]
    assert (steps(two), steps(one), steps(three)) == (EVERYTHING, {"main.c"}, {"main.c", "other.c"})
    assert three.distribution == checkout.git("rev-parse", "HEAD")
    assert install(f"{checkout.path}@HEAD~1") == two
    assert (one.entry / "bin/python3-config").read_text() == f"{one.entry}\n"
    assert checkout.git("status", "--porcelain", "--ignored") == ""


def test_no_source_looks_older_than_what_it_was_generated_from(checkout, install):
    names = [f"generated{number}" for number in range(300)]
    rules = f"python: | {' '.join(names)}\n{' '.join(names[1:])}: {names[0]} ; false\n"
    files = dict.fromkeys(names, "") | {"Makefile.pre.in": TREE["Makefile.pre.in"] + rules}
    assert says(install(checkout.commit(files))) == "one"


def test_commits_built_at_once_do_not_mix(checkout, install):
    commits = [checkout.commit(value(number)) for number in range(3)]
    with ThreadPoolExecutor() as pool:
        assert list(map(says, pool.map(install, commits))) == ["0", "1", "2"]


def test_a_change_to_the_build_system_builds_afresh(checkout, install):
    install(checkout.first)
    assert steps(install(checkout.commit({"configure": TREE["configure"] + "\n"}))) == EVERYTHING


def test_a_file_that_a_commit_lacks_is_not_installed(checkout, install):
    later = install(checkout.commit({"Lib/new/module.py": ""}))
    assert (later.entry / "lib/python3.99/new/module.py").exists()
    assert [
        entry.name for entry in (install(checkout.first).entry / "lib/python3.99").iterdir()
    ] == ["kept"]


def test_a_failed_incremental_build_is_tried_clean(checkout, install):
    install(checkout.commit({"hook": "touch leftover"}))
    choking = {"hook": "test ! -e leftover || echo x > Include/value.h"}
    clean = install(checkout.commit(choking | value("two")))
    assert (says(clean), steps(clean)) == ("two", EVERYTHING)


def test_a_killed_build_is_an_error_and_its_tree_is_not_trusted(checkout, install):
    install(checkout.first)
    fatal = checkout.commit({"hook": "echo half > main.o; kill -KILL 0"} | value("two"))
    with pytest.raises(HarnessError, match="it was killed"):
        install(fatal)
    mended = install(checkout.commit({"hook": ""}))
    assert (says(mended), steps(mended)) == ("two", EVERYTHING)


def test_a_commit_that_does_not_build_is_unavailable_and_keeps_its_log(checkout, install):
    with pytest.raises(Unavailable, match=r"compiling commit .* error: #error no good") as raised:
        install(checkout.commit({"other.c": "#error no good\n"}))
    log = Path(str(raised.value).rpartition("the log is ")[2])
    assert log.parent.name == "logs"
    assert "$ sh ./configure" in log.read_text()
    assert "no good" in log.read_text()
    assert says(install(checkout.first)) == "one"


def test_a_working_tree_is_cached_by_content(checkout, install):
    checkout.write(value("edited") | {"Lib/untracked.py": "", "main.o": "the user's own"})
    before = checkout.git("status", "--porcelain", "--ignored")
    edited = install(checkout.path)
    assert says(edited) == "edited"
    assert (edited.entry / "lib/python3.99/untracked.py").exists()
    assert checkout.git("status", "--porcelain", "--ignored") == before
    checkout.write(value("edited"))
    assert install(checkout.path) == edited
    checkout.write(value("EDITED"))
    (checkout.path / "Lib/kept/module.py").unlink()
    assert says(install(checkout.path)) == "EDITED"
    assert says(install(checkout.first)) == "one"


def test_the_folder_counts_and_not_the_repository_of_a_git_hook(checkout, install, monkeypatch):
    monkeypatch.setenv("GIT_DIR", "/nonexistent")
    assert says(install(checkout.first)) == "one"


@pytest.mark.parametrize("compression", ["gz", "xz", "bz2"])
def test_a_tarball(install, tmp_path, compression):
    path = tmp_path / f"Python 3.tar.{compression}"
    for text in ("old", "new"):
        path.write_bytes(tarball(TREE | value(text), "Python-3", compression))
        assert says(install(path)) == text
    assert list((tmp_path / "the cache/store/scratch").iterdir()) == []


def test_wrong_sources_are_named(checkout, install, tmp_path):
    path = tmp_path / "python.tar.gz"
    with pytest.raises(UsageError, match="cannot read"):
        install(path)
    path.write_bytes(tarball(TREE, "top", "gz")[:-30])
    with pytest.raises(UsageError, match="not a whole tar archive"):
        install(path)
    path.write_bytes(tarball({"README": ""}, "top", "gz"))
    with pytest.raises(Unavailable, match="not CPython's sources"):
        install(path)
    for revision in ("nowhere", "--output=x", ""):
        with pytest.raises(UsageError, match="has no commit"):
            install(f"{checkout.path}@{revision}")
    with pytest.raises(Unavailable, match="unrecognized options: --with-nonsense"):
        install(checkout.first, replace(HERE, configure=("--with-nonsense",)))
    checkout.write({"configure": TREE["configure"].replace("\n", "\r\n")})
    with pytest.raises(Unavailable, match="Windows line endings"):
        install(checkout.path)


def test_what_cannot_be_built_here_says_what_can(checkout, install):
    (foreign,) = set(Arch) - {host_arch()}
    with pytest.raises(Unavailable, match=r"no compiler under emulation.*standalone"):
        install(checkout.first, replace(HERE, arch=foreign))
    with pytest.raises(Unavailable, match="only for glibc"):
        install(checkout.first, replace(HERE, build=Build.ASAN, libc=Libc.MUSL))


def test_a_musl_debug_build_has_ctypes_and_zlib_and_line_numbers(project, engine):
    project.write(
        "crash.py",
        """
        import ctypes, json, os, sysconfig, zlib, _testcapi
        assert zlib.decompress(zlib.compress(b"x" * 99)) == b"x" * 99
        assert ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda n: n + 1)(1) == 2
        assert os.path.exists(json.__cached__)
        assert os.path.exists(sysconfig.get_config_var("INCLUDEPY") + "/Python.h")
        ctypes.string_at(0)
        """,
    )
    where = ("--python", "3.11.2", "--libc", "musl", "--build", "debug")
    env = {"CRASHMATRIX_PROVIDERS": "source", "CRASHMATRIX_PYTHON_MIRROR": "none"}
    cell = project.cell("crash.py", *where, env=env)
    assert cell["outcome"] == "segfault", cell["message"]
    wanted = {"libc": "musl", "build": "debug", "provider": "source", "runtime": "container"}
    assert wanted.items() <= cell["environment"].items()
    assert any(frame["function"] == "string_at" and frame["line"] for frame in cell["frames"])
