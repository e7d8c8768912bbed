"""What a copy of the user's project holds, and when a build of it is stale."""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from crashmatrix.config.settings import Settings
from crashmatrix.environments.projects import listing
from crashmatrix.environments.projects.build_copy import BuildCopy
from crashmatrix.environments.projects.commits import checked_out
from crashmatrix.environments.projects.reads import Reads, reads_digest, sources_digest
from crashmatrix.environments.projects.repositories import lend_history
from crashmatrix.environments.projects.sources import copy_to, survey
from crashmatrix.environments.projects.variables import machine_digest
from crashmatrix.model.errors import HarnessError
from crashmatrix.runtimes.local import open_services

from support.project import Project
from support.trees import CLONES, clone, commit, git, snapshot

PRODUCTS = [
    *("build/lib/pkg/a.py", "build/temp.linux-x86_64/a.c", "dist/pkg-1.whl", "a.o"),
    *("pkg/a.abi3.so", "pkg/a.cpython-312-x86_64-linux-gnu.so", "src/pkg.egg-info/PKG-INFO"),
    *("out/CMakeCache.txt", "out/config.h", "out2/meson-private/x", "out2/config.h"),
    *("env/pyvenv.cfg", "env/lib/a.py", "CMakeCache.txt", "CMakeFiles/a.c", "__pycache__/a.pyc"),
]


@pytest.fixture(scope="module")
def opened_services(tmp_path_factory):
    settings = replace(Settings.from_environment(), cache_dir=tmp_path_factory.mktemp("cache"))
    with open_services(settings) as services:
        yield services


@pytest.fixture
def services(opened_services):
    opened_services.once.forget()
    return opened_services


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "mine")
    project.write("setup.py", "")
    return project


@pytest.fixture
def copy_of(services, tmp_path_factory):
    def copy(folder, **options):
        sources, root = survey(services, folder, **options), tmp_path_factory.mktemp("copy")
        assert copy_to(sources, root) == []
        return root / sources.prefix

    return copy


def described(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = set(folders) - {".git"}
        for path in (Path(parent, name) for name in {*folders, *files} - {".git"}):
            content = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()
            found[str(path.relative_to(folder))] = content
    return found


def test_untracked_build_products_are_left_out(project, services):
    kept = ["build/generate.py", "setup.py", "src/dist/a.c", "tests/a.o", "vendor/libfoo.so"]
    for name in kept + PRODUCTS:
        project.write(name, "")
    assert list(survey(services, project.path).digests) == kept


def test_all_that_is_tracked_is_copied_with_its_mode_and_time(project, copy_of):
    names = [*PRODUCTS, "repros/a.py", ".hidden/a", 'a "b"\n\\é', os.fsdecode(b"caf\xe9")]
    for seconds, name in enumerate(names):
        os.utime(project.write(name, os.fsencode(name)), (seconds, seconds))
    (project.path / "a.o").chmod(0o440)
    for name, target in {
        "up": "..",
        "pkg/up": "..",
        "loop": "loop",
        "gone": "no",
        "p": "pkg",
    }.items():
        (project.path / name).symlink_to(target)
    commit(project.path, "all")
    (project.path / "empty/inside").mkdir(parents=True)
    copy = copy_of(project.path)
    assert described(copy) == described(project.path)
    for name in names:
        original, copied = (project.path / name).stat(), (copy / name).stat()
        assert (copied.st_mode, copied.st_mtime_ns) == (original.st_mode, original.st_mtime_ns)


def test_an_ignored_file_is_copied_only_if_a_link_leads_to_it(project, copy_of):
    project.write(".gitignore", "*.log\n/fetched\n")
    project.write("out/a.log", "")
    project.write("fetched/data", "data")
    (project.path / "data").symlink_to("fetched")
    commit(project.path, "all")
    copy = copy_of(project.path)
    assert (copy / "data/data").read_text() == "data"
    assert list((copy / "out").iterdir()) == []


def test_no_link_leads_from_the_copy_to_the_users_files(project, copy_of):
    project.write("../lib/src/a.c", "outside")
    project.write("../lib/include/a.h", "header")
    (project.path.parent / "lib/src/back").symlink_to(project.path)
    (project.path / "src").symlink_to("../lib/src")
    (project.path / "include").symlink_to(project.path.parent / "lib/include")
    (project.path / "absolute").symlink_to(project.path / "setup.py")
    copy = copy_of(project.path)
    for name in ("src/a.c", "src/../include/a.h", "include/a.h", "absolute", "src/back/setup.py"):
        assert (copy / name).read_text() == (project.path / name).read_text()
        assert (copy / name).resolve().is_relative_to(copy)


def test_a_link_to_too_much_leads_to_the_original(project, copy_of, monkeypatch):
    monkeypatch.setattr(listing, "MAX_BYTES", 10)
    large = project.write("../large", "x" * 11)
    (project.path / "data").symlink_to("../large")
    assert (copy_of(project.path) / "data").resolve() == large.resolve()


def test_a_project_in_a_subfolder_has_its_repository_around_it(project, copy_of):
    project.write("python/setup.py", "")
    project.write("core/a.c", "old")
    commit(project.path, "all")
    for name in ("core/new.c", ".env", "other/notes", "added/a.h"):
        project.write(name, "new")
    around = described(copy_of(project.path / "python").parent)
    assert set(around) == {
        "setup.py",
        "python",
        "python/setup.py",
        "core",
        "core/a.c",
        "core/new.c",
        "added",
        "added/a.h",
    }


def test_a_submodule_is_copied_by_its_own_rules(project, copy_of):
    project.write("vendor/.gitignore", "ignored")
    project.write("vendor/fixture.o", "")
    commit(project.path / "vendor", "inner")
    commit(project.path, "outer")
    project.write("vendor/ignored", "")
    project.write("vendor/new.c", "")
    assert set(described(copy_of(project.path) / "vendor")) == {".gitignore", "fixture.o", "new.c"}


def test_a_build_that_asks_git_gets_the_users_answers(project, services, copy_of):
    commit(project.path, "v1")
    project.write("staged.txt", "")
    git(project.path, "add", ".")
    copy = copy_of(project.path)
    lend_history(services, survey(services, project.path).repositories["."], copy, ())
    for question in ("describe --tags --dirty", "ls-files", "branch", "status --short"):
        assert git(copy, *question.split()) == git(project.path, *question.split())


@pytest.mark.parametrize(
    ("change", "reads"),
    [
        ("echo edit >> a.c", Reads()),
        ("echo edit >> ../outside.h", Reads()),
        ("chmod +x a.c", Reads()),
        ("mkdir empty", Reads()),
        ("touch new.c", Reads()),
        ("touch tests/new.dat", Reads()),
        ("echo edit >> tests/test_a.py", Reads(opened=(b"tests/test_a.py",))),
        ("touch tests/test_b.py", Reads(opened=(b"tests",))),
        ("touch -d tomorrow a.c", Reads(compared_times=True)),
        ("git checkout -qb other", Reads(asked_git=True)),
        ("git rm -q --cached a.c", Reads(asked_git=True)),
    ],
)
def test_a_change_counts_if_the_build_could_have_seen_it(project, services, change, reads):
    for name in ("a.c", "tests/test_a.py", "../outside.h"):
        project.write(name, "")
    os.utime(project.path / "a.c", (0, 0))
    (project.path / "linked.h").symlink_to("../outside.h")
    commit(project.path, "all")
    before = survey(services, project.path)
    assert services.run_tool("sh", "-c", change, cwd=project.path).ok
    services.once.forget()
    after = survey(services, project.path)

    def key(sources, reads):
        return sources_digest(sources), reads_digest(reads, sources, {})

    assert key(before, reads) != key(after, reads)
    assert (key(before, Reads()) == key(after, Reads())) == (reads != Reads())


def test_a_finished_build_keeps_only_code_and_small_tracked_files(project, services, tmp_path):
    for name in ("a.c", "unused.c", "table.in"):
        project.write(name, name)
    project.write("large.bin", "x" * (2 << 20))
    commit(project.path, "all")
    for name in (".env", "new.h", "vendor/libx.so.1", "../linked/data.csv", "../linked/b.c"):
        project.write(name, name)
    (project.path / "linked").symlink_to("../linked")
    copy = BuildCopy(services, survey(services, project.path), tmp_path / "copy")
    build = """
        cat setup.py a.c table.in large.bin .env new.h vendor/* linked/*
        mkdir out; cp .env linked/data.csv out; echo made > out/made.txt
        ln -s "$0" out/original
    """
    with copy.watched():
        assert services.run_tool("sh", "-ec", build, project.path, cwd=copy.project).ok
    before = snapshot(project.path)
    copy.tidy()
    kept = [name for name, found in described(copy.project).items() if isinstance(found, bytes)]
    assert sorted(map(os.path.basename, kept)) == [
        *("a.c", "b.c", "libx.so.1", "made.txt", "new.h", "setup.py", "table.in")
    ]
    assert snapshot(project.path) == before


def test_the_path_counts_by_its_programs(project):
    folder = project.write("bin/protoc", "1").parent
    before = machine_digest(f"{folder}")
    assert machine_digest(f"/nowhere:{folder}:{folder}") == before
    project.write("bin/protoc", "newer")
    assert machine_digest(f"{folder}") != before


@pytest.fixture
def history(project):
    """Commit twice, and return what the first commit holds."""
    project.write(".gitattributes", "tests export-ignore\nsetup.py export-subst\n*.bat eol=crlf\n")
    project.write("setup.py", "# $Format:%H$")
    project.write("make.bat", b"rem\r\n")
    project.write("tests/test_a.py", "old")
    project.write("docs/only_then.txt", "old")
    (project.path / "link").symlink_to("tests")
    commit(project.path, "old")
    then = described(project.path)
    project.write("tests/test_a.py", "new")
    (project.path / "docs/only_then.txt").rename(project.path / "docs/only_now.txt")
    project.write("docs/only_now.txt", "new")
    commit(project.path, "new")
    return then


@pytest.mark.parametrize("kind", CLONES)
def test_a_commit_is_whole_from_any_clone(project, services, history, kind):
    folder, revision = clone(project.path, kind, "old")
    before = snapshot(folder)
    with checked_out(services, folder, revision) as checkout:
        assert described(checkout) == history
        assert git(checkout, "status", "--short") == ""
    assert snapshot(folder) == before


@pytest.mark.parametrize("kind", ["blobless", "treeless"])
def test_a_commit_that_cannot_be_fetched_is_refused(project, services, history, kind):
    folder, revision = clone(project.path, kind, "old")
    project.path.rename(project.path.with_name("gone"))
    refusal = pytest.raises(HarnessError, match="cannot be checked out whole")
    with refusal, checked_out(services, folder, revision):
        pass


def test_a_sparse_tree_is_made_whole_for_a_comparison(project, copy_of, history):
    folder, _ = clone(project.path, "sparse", "old")
    assert not (folder / "docs").exists()
    assert described(copy_of(folder, for_comparison=True)) == described(project.path)


def test_a_checkout_has_what_no_commit_can(project, services):
    project.write(".gitignore", "/fetched")
    project.write("fetched/data", "ignored")
    project.write("../shared", "outside")
    for name, target in {"a": "fetched/data", "b": "../shared", "c": project.path / "v.in"}.items():
        (project.path / name).symlink_to(target)
    os.utime(project.write("v.h", ""), (1, 1))
    project.write("v.in", "old")
    commit(project.path, "old")
    project.write("v.in", "new")
    (project.path / "empty").mkdir()
    with checked_out(services, project.path, "old") as checkout:
        assert [(checkout / name).read_text() for name in "abc"] == ["ignored", "outside", "old"]
        assert (checkout / "empty").is_dir()
        assert (checkout / "v.h").stat().st_mtime == 1 < (checkout / "v.in").stat().st_mtime


@pytest.mark.parametrize("since", ["updated", "removed", "lost"])
def test_a_submodule_is_as_the_commit_has_it(project, services, since):
    library, local = project.write("../library/a.h", "old").parent, "protocol.file.allow=always"
    commit(library, "old")
    git(project.path, "init")
    git(project.path, "-c", local, "submodule", "add", library.resolve().as_uri(), "vendor")
    commit(project.path, "old")
    project.write("../library/a.h", "new")
    commit(library, "new")
    if since == "updated":
        git(project.path / "vendor", "pull")
    else:
        git(project.path, "rm", "vendor")
    commit(project.path, "new")
    folder = project.path
    if since != "removed":
        folder, _ = clone(project.path, "whole", "old")
        git(folder, "-c", local, "submodule", "update", "--init", "--depth=1")
    before = snapshot(folder)
    if since == "lost":
        refusal = pytest.raises(HarnessError, match="lacks its submodule vendor")
        with refusal, checked_out(services, folder, "old"):
            pass
    else:
        with checked_out(services, folder, "old") as checkout:
            assert (checkout / "vendor/a.h").read_text() == "old"
    assert snapshot(folder) == before
