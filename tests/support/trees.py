"""A user's files: editing them, committing them, and seeing that nothing else did."""

import shutil
import subprocess

from support import DATA

PYPROJECT = """
    [build-system]
    requires = ["setuptools"]
    build-backend = "setuptools.build_meta"

    [project]
    name = "kiln"
    version = "1.0"
    requires-python = ">=3.12"
"""
# Without stacks, no failing test is run alone or after others, each in a new start of pytest.
NO_FURTHER_RUNS = "--no-backtrace"
_SETUP = """
    from setuptools import Extension, setup

    modules = [Extension(f"kiln.{name}", [f"kiln/{name}.c"]) for name in ("boom", "faulty")]
    setup(name="kiln", version="1.0", packages=["kiln"], ext_modules=modules)
"""


def kiln(project, pyproject=""):
    """A package with two extensions, laid out so that its unbuilt sources are in the way.

    setuptools lists `tests/`, so only projects whose test files have the same names share a build.
    """
    project.write("pyproject.toml", PYPROJECT + pyproject)
    project.write("setup.py", _SETUP)
    project.write("kiln/__init__.py", "from kiln.boom import answer, crash\n")
    for source in ("projects/boom.c", "checks/faulty.c"):
        shutil.copy(DATA / source, project.path / "kiln")
    return project


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, tag):
    for arguments in (["init"], ["add", "."], ["commit", "-m", tag], ["tag", tag]):
        git(folder, *arguments)


# The options of `git clone` for each kind of working tree.
CLONES = {
    "whole": (),
    "shallow": ("--depth=1",),
    "blobless": ("--filter=blob:none",),
    "treeless": ("--filter=tree:0",),
    "sparse": ("--filter=blob:none", "--sparse"),
    "worktree": ("--bare",),
}


def clone(origin, kind, tag):
    """Clone a repository into a folder beside it. Return that, and the commit of the tag.

    A sparse checkout leaves out `docs/`.
    """
    folder, revision = origin.with_name(kind), git(origin, "rev-parse", tag).strip()
    git(origin, "config", "uploadpack.allowFilter", "true")
    place = origin.with_name("bare") if kind == "worktree" else folder
    git(origin, "clone", *CLONES[kind], origin.resolve().as_uri(), place)
    if kind == "shallow":  # as CI fetches a pull request's base: no branch leads to it
        git(folder, "fetch", "--depth=1", "--no-tags", "origin", revision)
    elif kind == "sparse":
        git(folder, "sparse-checkout", "set", "--no-cone", "/*", "!docs/")
    elif kind == "worktree":
        git(place, "worktree", "add", "--detach", folder)
    return folder, revision
