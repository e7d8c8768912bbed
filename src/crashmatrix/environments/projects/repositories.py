"""Reading the user's git repository, and lending its history to a copy. It is never written to."""

import codecs
import os
import shutil
from collections.abc import Container
from pathlib import Path

import msgspec

from crashmatrix.environments.providers.source.checkouts import git, try_git
from crashmatrix.model.errors import HarnessError
from crashmatrix.store.files import digest
from crashmatrix.store.services import Services

SUBMODULE_MODE, LINK_MODE = "160000", "120000"


class Tracked(msgspec.Struct, frozen=True):
    """A line of git's index."""

    mode: str
    object_id: str
    # Whether a sparse checkout leaves the file out of the working tree.
    is_skipped: bool
    line: str


class Repository(msgspec.Struct, frozen=True, kw_only=True):
    """What git knows of a working tree at one moment."""

    top: Path
    git_folder: Path
    objects: Path
    object_format: str
    # Empty before the first commit.
    commit: str
    # Such as `refs/heads/main`, and empty on a detached HEAD.
    branch: str
    refs: str
    # The commits at which a shallow clone's history ends.
    shallow: str
    index: dict[str, Tracked]

    @property
    def state(self) -> str:
        """A digest of all that git can tell a build, apart from the files' contents."""
        staged = [tracked.line for tracked in self.index.values()]
        return digest(self.commit, self.branch, self.refs, self.shallow, staged)


def ask_git(services: Services, folder: Path, *arguments: str) -> str:
    """Return what git prints, or nothing if it fails or is not installed."""
    if not shutil.which("git"):
        return ""
    report = try_git(services, folder, *arguments)
    return report.stdout.removesuffix("\n") if report.ok else ""


def unquoted(name: str) -> str:
    """Undo git's quoting of a file's name, which may hold any bytes."""
    if not name.startswith('"'):
        return name
    return os.fsdecode(codecs.decode(name[1:-1], "unicode_escape").encode("latin-1"))


def untracked(services: Services, top: Path, *options: str) -> list[str]:
    """List untracked files. A folder that git does not enter has a slash at its end."""
    listed = git(services, top, "--literal-pathspecs", "ls-files", "--others", *options)
    return [unquoted(line) for line in listed.splitlines()]


def repository_around(services: Services, folder: Path) -> Repository | None:
    """Read the repository whose working tree holds the folder, if there is one."""
    if not (top := ask_git(services, folder, "rev-parse", "--show-toplevel")):
        return None
    git_folder = ask_git(services, folder, "rev-parse", "--absolute-git-dir")
    return read_repository(services, Path(git_folder), Path(top))


def read_repository(services: Services, git_folder: Path, top: Path) -> Repository:
    """Read the repository in `git_folder`, such as `.git`, with `top` as its working tree."""
    place = (f"--git-dir={git_folder}", f"--work-tree={top}")
    questions = ("--git-path", "objects", "--git-path", "shallow", "--show-object-format")
    answers = git(services, top, *place, "rev-parse", *questions)
    objects, shallow, object_format = answers.splitlines()
    index = {}
    for line in git(services, top, *place, "ls-files", "--stage", "-t").splitlines():
        details, _, name = line.partition("\t")
        status, mode, object_id, _ = details.split()
        index[unquoted(name)] = Tracked(mode, object_id, status == "S", line[2:])
    return Repository(
        top=top,
        git_folder=git_folder,
        objects=(top / objects).resolve(),
        object_format=object_format,
        commit=ask_git(services, top, *place, "rev-parse", "--verify", "--quiet", "HEAD"),
        branch=ask_git(services, top, *place, "symbolic-ref", "--quiet", "HEAD"),
        refs=git(services, top, *place, "for-each-ref", "--format=%(objectname) %(refname)"),
        shallow=(top / shallow).read_text(encoding="ascii") if (top / shallow).exists() else "",
        index=index,
    )


def borrow(services: Services, repository: Repository, folder: Path, head: str) -> None:
    """Make the folder a repository with the same history, and an empty index.

    `git clone --shared` cannot do this: of a shallow clone it takes only what a branch leads to.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # As variables, which an older git ignores.
    formats = {"GIT_DEFAULT_HASH": repository.object_format, "GIT_DEFAULT_REF_FORMAT": "files"}
    git(services, folder, "init", "--template=", **formats)
    own = folder / ".git"
    (own / "objects/info/alternates").write_bytes(os.fsencode(f"{repository.objects}\n"))
    (own / "packed-refs").write_text(repository.refs, encoding="utf-8")
    (own / "HEAD").write_text(f"{head}\n", encoding="utf-8")
    if repository.shallow:
        (own / "shallow").write_text(repository.shallow, encoding="ascii")


def lend_history(
    services: Services, repository: Repository, copy: Path, overlooked: Container[str]
) -> None:
    """Give a copy of the working tree its history and its index, for builds that ask git.

    git takes the `overlooked` files as unchanged, so that they have no part in a version.
    """
    head = f"ref: {repository.branch}" if repository.branch else repository.commit
    borrow(services, repository, copy, head)
    index = repository.index
    staged = "".join(f"{tracked.line}\n" for tracked in index.values())
    unchanged = (name for name in index if name in overlooked or index[name].is_skipped)
    script = """
        unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
        update() { git -C "$0" -c core.hooksPath=/dev/null -c core.fsmonitor= update-index "$@"; }
        update --index-info <staged || exit
        update --assume-unchanged -z --stdin <unchanged
        update -q --refresh || true
    """
    files = {"staged": staged.encode(), "unchanged": os.fsencode("\0".join(unchanged))}
    report = services.run_tool("sh", "-c", script, copy, files=files)
    if not report.ok:
        raise HarnessError(f"cannot copy git's index of {repository.top.name}", report.output)
