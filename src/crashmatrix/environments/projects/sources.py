"""The user's project as it is when a run starts, and copies of it to build and to test in."""

import os
import shutil
import stat
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from crashmatrix.config.selection import DEFAULT_REPROS
from crashmatrix.environments.projects.commits import cloned
from crashmatrix.environments.projects.listing import LINKED, Listing
from crashmatrix.environments.projects.repositories import Repository, ask_git
from crashmatrix.environments.projects.strangers import description_of
from crashmatrix.environments.providers.source import archives
from crashmatrix.environments.providers.source.checkouts import file_digest
from crashmatrix.model.errors import HarnessError, Unsupported
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.requirements import is_project
from crashmatrix.store.files import digest
from crashmatrix.store.services import Services
from crashmatrix.store.strangers_files import is_strangers, members_of


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    kind: Literal["file", "link", "folder"]
    origin: Path
    # A file's digest, or a link's text.
    content: str = ""
    mode: int
    modified_ns: int
    is_tracked: bool = False

    @property
    def digest(self) -> str:
        """Digest the entry. As in git, only the executable bit of the mode counts."""
        return f"{self.kind} {self.content!a} {self.mode & stat.S_IXUSR}"


class Sources(msgspec.Struct, frozen=True, kw_only=True):
    # A folder, a source distribution or a wheel.
    project: Path
    # By their names in the copy, sorted. An archive is the one entry ".".
    entries: dict[str, Entry]
    # The project's folder in the copy: empty, or such as `bindings/python/`.
    prefix: str = ""
    # The project's own and its submodules', by their folders' names in the copy.
    repositories: dict[str, Repository] = {}
    # The files that are left out only because git ignores them.
    ignored: list[str] = []
    # What `git describe` says, for projects that take their version from a tag.
    description: str = ""
    # For people: the commit, with a digest after it if there are edits; without git, a digest.
    state: str = ""
    is_strangers: bool = False

    @property
    def digests(self) -> dict[str, str]:
        """Map the path of each file and link, except the repros, to its digest."""
        return {
            _printable(os.path.relpath(f"/{name}", f"/{self.prefix}")): entry.digest
            for name, entry in self.entries.items()
            if entry.kind != "folder" and not self.is_repro(name)
        }

    def is_repro(self, name: str) -> bool:
        return f"{name}/".startswith((f"{self.prefix}{DEFAULT_REPROS}/", f"{DEFAULT_REPROS}/"))

    def is_in_project(self, name: str) -> bool:
        """Tell whether an entry is in the project's folder or linked from there."""
        return name.startswith((self.prefix, LINKED))


def survey(services: Services, project: Path, *, for_comparison: bool = False) -> Sources:
    """List the project's files. The first answer stands, so all cells have the same sources.

    A commit is checked out whole. So `for_comparison` adds what a sparse checkout leaves out.
    """
    return services.once(("project", project), lambda: _survey(services, project, for_comparison))


def _survey(services: Services, project: Path, for_comparison: bool) -> Sources:
    if is_strangers(services, project):
        return _survey_strangers(services, project)
    try:
        if not project.is_dir():
            archive = _entry(project.resolve(), None, is_tracked=False)
            state = f"sources {archive.content[:8]}"
            return Sources(project=project, entries={".": archive}, state=state)
        listing = Listing(services, project)
        entries = _entries(listing)
        if for_comparison:
            entries = _skipped_entries(services, listing) | entries
    except OSError as error:
        path = shareable_path(Path(error.filename or project))
        raise HarnessError(f"cannot read {path}: {error.strerror}") from error
    sources = Sources(
        project=project,
        entries=dict(sorted(entries.items())),
        prefix=f"{listing.name_of(listing.project)}/".removeprefix("./"),
        repositories=listing.repositories,
        ignored=listing.ignored_files,
        description=ask_git(services, project, "describe", "--tags", "--long"),
    )
    return replace(sources, state=_state(services, sources))


def _survey_strangers(services: Services, tree: Path) -> Sources:
    """Take every file as it was published. git would obey a tree that poses as a repository."""
    entries = {}
    for member in members_of(tree):
        entries[member.name] = _entry(tree / member.name, member.link or None, is_tracked=False)
    sources = Sources(
        project=tree,
        entries=dict(sorted(entries.items())),
        description=description_of(tree),
        is_strangers=True,
    )
    return replace(sources, state=_state(services, sources))


def _entries(listing: Listing) -> dict[str, Entry]:
    entries = {}
    for name, path in listing.paths.items():
        is_tracked = path in listing.tracked
        is_usable = (path.is_file() or path.is_dir()) and (is_tracked or os.access(path, os.R_OK))
        if name in listing.links or is_usable:
            entries[name] = _entry(path, listing.links.get(name), is_tracked=is_tracked)
    return entries


def _entry(path: Path, link: str | None, *, is_tracked: bool) -> Entry:
    status = path.lstat()
    entry = Entry(
        kind="folder",
        origin=path,
        mode=stat.S_IMODE(status.st_mode),
        modified_ns=status.st_mtime_ns,
        is_tracked=is_tracked,
    )
    if link is not None:
        return replace(entry, kind="link", content=link)
    return entry if path.is_dir() else replace(entry, kind="file", content=file_digest(path))


def _skipped_entries(services: Services, listing: Listing) -> dict[str, Entry]:
    """Take the files that a sparse checkout leaves out from a whole checkout of HEAD."""
    if not (repository := listing.repositories.get(".")):
        return {}
    skipped = {
        name
        for name, tracked in repository.index.items()
        if tracked.is_skipped and not os.path.lexists(repository.top / name)
    }
    if not skipped:
        return {}
    whole = services.resources.enter_context(cloned(services, repository.top, repository.commit))
    entries = _entries(Listing(services, whole / listing.name_of(listing.project)))
    return {
        name: entry
        for name, entry in entries.items()
        if name.startswith(LINKED) or not skipped.isdisjoint(map(str, (name, *Path(name).parents)))
    }


def _state(services: Services, sources: Sources) -> str:
    content = digest(sources.digests)[:8]
    repository = sources.repositories.get(".")
    if not (repository and repository.commit):
        return f"sources {content}"
    has_new_files = any(
        not (entry.is_tracked or entry.kind == "folder" or name.startswith(LINKED))
        for name, entry in sources.entries.items()
        if not sources.is_repro(name)
    )
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    has_edits = has_new_files or ask_git(services, repository.top, *status)
    return repository.commit[:12] + (f" with edits {content}" if has_edits else "")


def _printable(name: str) -> str:
    """Escape the bytes of a name that are not UTF-8, since JSON cannot hold them."""
    return name.encode(errors="backslashreplace").decode()


def copy_to(sources: Sources, root: Path) -> list[str]:
    """Copy the entries with their modes and times. Return those that changed since the survey."""
    changed = []
    for name, entry in sources.entries.items():
        copy = root / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "folder":
            copy.mkdir(exist_ok=True)
            copy.chmod(entry.mode | stat.S_IRWXU)  # it has yet to be filled, and removed
        elif entry.kind == "link":
            copy.symlink_to(entry.content)
        elif not _copy_file(entry, copy):
            changed.append(name)
    # Last, since filling a folder changes its time.
    for name, entry in sources.entries.items():
        os.utime(root / name, ns=(entry.modified_ns, entry.modified_ns), follow_symlinks=False)
    return changed


def _copy_file(entry: Entry, copy: Path) -> bool:
    """Return whether the file still holds what the survey found."""
    try:
        shutil.copyfile(entry.origin, copy)
    except FileNotFoundError:
        copy.touch()
    is_unchanged = file_digest(copy) == entry.content
    copy.chmod(entry.mode | stat.S_IRUSR)
    return is_unchanged


def refuse_changed(names: list[str]) -> None:
    if names:
        raise HarnessError(f"{_printable(names[0])} changed during the run; run again")


def unpack(services: Services, archive: Path, folder: Path) -> Path:
    """Unpack a source distribution, and return the folder from which it is built."""
    if archive.suffix == ".zip":
        try:
            shutil.unpack_archive(archive, folder)
        except Exception as error:  # each kind of compression has errors of its own
            raise HarnessError(f"cannot unpack {archive.name}: {error}") from error
    else:
        archives.unpack(services, archive, folder)
    for place in (folder, *sorted(folder.glob("*/"))):
        if is_project(place):
            return place
    raise Unsupported(f"{archive.name} holds no pyproject.toml or setup.py")
