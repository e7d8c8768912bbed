"""Reading the user's sources: a tarball, a working tree or a commit. Nothing there is written."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crashmatrix.environments.providers.source import archives
from crashmatrix.model.errors import HarnessError, Unavailable, UsageError
from crashmatrix.model.jobs import JobReport
from crashmatrix.store.services import Services

# Relative path to a digest of what the file holds.
FileDigests = dict[str, str]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_of(path: Path) -> str:
    if path.is_symlink():
        return f"link to {os.readlink(path)}"
    return file_digest(path) + ("x" if path.stat().st_mode & 0o100 else "")


def folder_contents(folder: Path) -> FileDigests:
    return _contents(folder, [str(path.relative_to(folder)) for path in folder.rglob("*")])


def working_tree(services: Services, folder: Path) -> FileDigests:
    """Digest a working tree, with edits and new files but without what git ignores.

    It is read once, so that all cells of a run have the same sources.
    """
    return services.once(("working tree", folder), lambda: _working_tree(services, folder))


def _working_tree(services: Services, folder: Path) -> FileDigests:
    if (folder / ".git").exists():
        wanted = ("--cached", "--others", "--exclude-standard")
        return _contents(folder, git(services, folder, "ls-files", "-z", *wanted).split("\0"))
    if (folder / "pyconfig.h").exists():
        raise Unavailable(
            f"{folder} holds a build, and is no git checkout that could tell it from the sources; "
            "run `make distclean` there, or name the interpreter that it built"
        )
    return folder_contents(folder)


def commit_of(services: Services, folder: Path, revision: str) -> str:
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    report = try_git(services, folder, *verify)
    if not report.ok:
        reason = report.stderr.partition("\n")[0].removeprefix("fatal: ")
        raise UsageError(f"{folder} has no commit {revision!r}: {reason}".removesuffix(": "))
    return report.stdout.strip()


@contextmanager
def exported(services: Services, folder: Path, commit: str) -> Iterator[Path]:
    with services.store.scratch() as scratch:
        archive = scratch / "commit.tar"
        git(services, folder, "archive", "--prefix=tree/", f"--output={archive}", commit)
        archives.unpack(services, archive, scratch / "tree")
        yield scratch / "tree"


def _contents(folder: Path, names: list[str]) -> FileDigests:
    paths = {name: folder / name for name in names}
    return {
        name: content_of(path)
        for name, path in paths.items()
        # A name that is not UTF-8 cannot be stored as JSON, and is none of CPython's.
        if name.isprintable() and (path.is_symlink() or path.is_file())
    }


def git(services: Services, folder: Path, *arguments: str, **variables: str) -> str:
    report = try_git(services, folder, *arguments, **variables)
    if not report.ok:
        reason = report.stderr.partition("\n")[0]
        command = next(word for word in arguments if not word.startswith("-"))
        raise HarnessError(f"git {command} failed in {folder}: {reason}", report.output)
    return report.stdout


def try_git(services: Services, folder: Path, *arguments: str, **variables: str) -> JobReport:
    if not shutil.which("git"):
        raise Unavailable("reading a checkout needs git: run `sudo apt-get install git`")
    # `git bisect run` and hooks set these, and they would outweigh the folder.
    unset = ("-u", "GIT_DIR", "-u", "GIT_WORK_TREE", "-u", "GIT_INDEX_FILE")
    settings = ("-c", "core.autocrlf=false", "-c", "core.eol=lf", "-c", "core.quotePath=true")
    assigned = (f"{name}={value}" for name, value in variables.items())
    return services.run_tool("env", *unset, *assigned, "git", "-C", folder, *settings, *arguments)
