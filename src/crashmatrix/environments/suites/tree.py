"""A copy of the project's tree in which every package is the built one.

The files of the wheel are linked over their sources, as if it had been built in place. So the
tests find their configuration and data where they expect them, and no import reaches unbuilt code.
"""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import msgspec

from crashmatrix.environments.projects.commits import checked_out
from crashmatrix.environments.projects.its_tests import is_for_tests, is_test_module
from crashmatrix.environments.projects.sources import copy_to, refuse_changed, survey
from crashmatrix.model.requirements import LocalProject
from crashmatrix.store.services import Services

_MODULE = re.compile(r"((?:.*/)?[^./]+)(\.[^/]*)?\.(py|pyx|so)")


class Tree(msgspec.Struct, frozen=True):
    """A copy of the project in the cache, where containers can read it and edits do not reach."""

    root: Path
    # The project's folder under the root: empty, or such as `bindings/python/`.
    prefix: str
    # The project's files and links, by their paths from that folder.
    names: tuple[str, ...]
    # Those of `names` that git tracks.
    tracked: tuple[str, ...]


class Overlay(msgspec.Struct, frozen=True):
    # By their names in the tree, the installed files that take their place.
    links: dict[str, str]
    # For each top-level module, the folder in the tree to import it from, or else None.
    homes: dict[str, str | None]


def sources_at(services: Services, project: LocalProject) -> Path:
    """Return a folder with the project's sources, which lasts as long as `services`."""
    if project.revision is None:
        return project.path
    checkout = checked_out(services, project.path, project.revision)
    key = ("checkout", project.path, project.revision)
    return services.once(key, lambda: services.resources.enter_context(checkout))


def tree_of(services: Services, project: LocalProject) -> Tree:
    def copy() -> Tree:
        sources = survey(services, sources_at(services, project))
        scratch = services.resources.enter_context(services.store.scratch())
        changed = copy_to(sources, scratch / "tree")
        entries, prefix = sources.entries, sources.prefix
        # An untracked file that keeps changing is a log, perhaps of this very run.
        refuse_changed(
            [name for name in changed if entries[name].is_tracked or name.endswith(".py")]
        )
        names, tracked = [], []
        for name, entry in entries.items():
            if name.startswith(prefix) and entry.kind != "folder":
                names.append(name.removeprefix(prefix))
                if entry.is_tracked:
                    tracked.append(name.removeprefix(prefix))
        return Tree(scratch / "tree", prefix, tuple(names), tuple(tracked))

    return services.once(("tree", project.path, project.revision), copy)


def overlay(
    tree: Collection[str],
    installed: Collection[str],
    tag: str,
    *,
    wheel_only: bool = False,
    for_pytest: bool = True,
) -> Overlay:
    """Decide which installed files to link into the tree, and where to import each package from.

    A package with tests inside is imported from the tree, since its wheel may lack the tests.

    `tag` is in the names of the interpreter's bytecode files. With `wheel_only`, what the wheel
    lacks is missing in the tree too, as it will be for the wheel's users.
    """
    built, present = set(filter(None, map(_module, installed))), set(tree)
    tops = {name.partition("/")[0] for name in built}
    votes: dict[str, Counter[str]] = {top: Counter() for top in tops}
    for module in filter(None, map(_module, tree)):
        parts = module.split("/")
        for depth in range(len(parts)):
            root = "".join(f"{part}/" for part in parts[:depth])
            is_root = not (depth and f"{root}__init__.py" in present) and not is_for_tests(root)
            if parts[depth] in tops and is_root and "/".join(parts[depth:]) in built:
                votes[parts[depth]][root] += 1
    roots = {
        top: min(found, key=lambda root: (-found[root], len(root)))
        for top, found in votes.items()
        if found
    }
    # Libraries that were bundled beside a package are found by their distance from it.
    usual = min(roots.values(), key=len, default=None)
    links = {}
    for name in installed:
        top = (_module(name) or name).partition("/")[0]
        place = roots.get(top, usual if "/" in name and not top.isidentifier() else None)
        if place is not None and not (is_for_tests(name) and _is_in(present, place + name)):
            links[place + name] = name
    # A tracked extension from an earlier build may have a suffix that Python prefers.
    extensions = {_module(name): links[name] for name in links if name.endswith(".so")}
    for name in tree:
        if name.endswith(".so") and _module(name) in extensions.keys() - {None}:
            links.setdefault(name, extensions[_module(name)])
    homes: dict[str, str | None] = dict.fromkeys(tops)
    for top, root in roots.items():
        inside = [name.removeprefix(root) for name in tree if name.startswith(f"{root}{top}/")]
        # Other test runners take more names for tests.
        if any(is_test_module(name) or ("/test" in name and not for_pytest) for name in inside):
            homes[top] = root
            for name in [target for target in links.values() if target.startswith(f"{top}/")]:
                compiled, is_source = re.subn(r"([^/]+)\.py$", rf"__pycache__/\1.{tag}.pyc", name)
                links |= {root + compiled: compiled} if is_source else {}
    if wheel_only:
        links = _dead_links(tree, links, homes) | links
    return Overlay(links, homes)


def _dead_links(
    tree: Collection[str], linked: Collection[str], homes: dict[str, str | None]
) -> dict[str, str]:
    """Replace the tree's extensions, and the files of each package that is imported from it."""
    packages = tuple(f"{root}{top}/" for top, root in homes.items() if root is not None)
    shipped = {Path(), *(folder for name in linked for folder in Path(name).parents)}
    test_folders = {Path(name).parent for name in tree if is_test_module(name)} - shipped
    links = {}
    for name in tree:
        is_test = is_for_tests(name) or is_for_tests(f"{Path(name).parent}/")
        is_test = is_test or not test_folders.isdisjoint(Path(name).parents)
        if not is_test and (name.endswith(".so") or name.startswith(packages)):
            links[name] = ".not-in-the-wheel"
    return links


def _is_in(tree: set[str], name: str) -> bool:
    """Tell whether the tree has a file, either itself or through a link to a parent folder."""
    return not tree.isdisjoint((name, *map(str, Path(name).parents)))


def _module(name: str) -> str | None:
    found = _MODULE.fullmatch(name)
    return found and found[1]
