"""What a build could have read, and so whether it can be used again.

The project's own sources always count. Its tests, its repros, the rest of its repository, git's
state, the order of file times and the machine's files count if the build is seen to use them.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from inotify_simple import INotify, flags

from crashmatrix.environments.native.steps import stamp_of
from crashmatrix.environments.projects.its_tests import is_for_tests, is_test_module
from crashmatrix.environments.projects.sources import Sources
from crashmatrix.model.requirements import PROJECT_FILES
from crashmatrix.store.files import digest

_USE = flags.OPEN | flags.ATTRIB | flags.MOVE_SELF | flags.DONT_FOLLOW | flags.ONESHOT
# Signs of a build that remakes a file only if it is older than another.
_RULES = re.compile(
    r"(^|/)((GNU)?[Mm]akefile[^/]*|CMakeLists\.txt|meson\.build|SConstruct|wscript|Cargo\.toml)$"
    r"|\.(mk|ninja|pyx|i)$"
)
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|h|hpp|md|rst)$")
_ASKS_FOR_TIMES = re.compile(rb"[mc]time|newer|stat\(|\b(g?make|ninja|scons)\b| -[no]t ")


class Reads(msgspec.Struct, frozen=True, kw_only=True):
    """What one build was seen to use."""

    # The files and folders of the copy that it opened, as bytes since a name need not be UTF-8.
    opened: tuple[bytes, ...] = ()
    # Files elsewhere on the machine.
    outside: tuple[str, ...] = ()
    asked_git: bool = False
    compared_times: bool = False


def is_test_or_repro(sources: Sources, name: str) -> bool:
    return sources.is_repro(name) or is_for_tests(name.removeprefix(sources.prefix))


def sources_digest(sources: Sources) -> str:
    """Digest what counts for every build: the sources, and which other files are there."""
    counted = {}
    for name, entry in sources.entries.items():
        if sources.is_repro(name) or is_test_module(name):
            continue
        is_source = sources.is_in_project(name) and not is_test_or_repro(sources, name)
        counted[ascii(name)] = entry.digest if is_source or entry.kind == "link" else entry.kind
    return digest(sources.prefix, counted)


def reads_digest(reads: Reads, sources: Sources, variables: dict[str, str]) -> str:
    """Digest the present state of what a build used."""
    opened = set(map(os.fsdecode, reads.opened))
    entries, parts = sources.entries, dict[str, object]()
    parts["opened"] = [(name, entries[name].digest) for name in entries if name in opened]
    parts["listed"] = [name for name in entries if os.path.dirname(name) in opened]
    parts["outside"] = [stamp_of(path) for path in reads.outside]
    # Any of the build's tools may have read a file that a variable names.
    named = sorted(value for value in variables.values() if value.startswith("/"))
    parts["named"] = [stamp_of(path) for path in named if os.path.isfile(path)]
    relevant = [name for name in entries if name in opened or not is_test_or_repro(sources, name)]
    if reads.asked_git:
        parts["git"] = [repository.state for repository in sources.repositories.values()]
        parts["edits"] = [entries[name].digest for name in relevant]
    if reads.compared_times:
        times = [entries[name].modified_ns for name in relevant if entries[name].kind == "file"]
        ranks = {time: rank for rank, time in enumerate(sorted(set(times)))}
        parts["order"] = [ranks[time] for time in times]
    return digest(ascii(parts))


def may_compare_times(sources: Sources, root: Path, opened: Iterable[str]) -> bool:
    """Tell whether a build that opened these files may have compared their modification times."""
    for name in opened:
        entry, path = sources.entries.get(name), root / name
        if entry is None or entry.kind != "file" or _COMPILED.search(name):
            continue
        if _RULES.search(name) or not path.is_file() or _ASKS_FOR_TIMES.search(path.read_bytes()):
            return True
    return False


@contextmanager
def watching(root: Path, names: list[str]) -> Iterator[Callable[[], set[str]]]:
    """Yield a function that tells which of the names were opened. If that is unknown, all were."""
    with ExitStack() as held:
        try:
            events = held.enter_context(INotify())
            watched = {events.add_watch(root / name, _USE): name for name in names}
        except OSError:  # a limit of the kernel's
            watched = {}

        def opened() -> set[str]:
            seen = {event.wd for event in events.read(timeout=0)} if watched else set()
            found = {watched[watch] for watch in seen if watch in watched}
            # No event comes from a container engine that runs in a virtual machine.
            saw_the_build = any(os.path.basename(name) in PROJECT_FILES for name in found)
            has_overflowed = -1 in seen
            return found if saw_the_build and not has_overflowed else set(names)

        yield opened
