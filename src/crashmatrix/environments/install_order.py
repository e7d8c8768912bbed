"""Which wheel gets a file that several of them have. This is pure.

pip installs one wheel at a time, dependencies first, so the last one wins. uv installs them all at
once, so any may win, and the winners must be installed again.
"""

from collections.abc import Sequence

from crashmatrix.environments.installed import InstalledPackage


def overwriting_packages(packages: Sequence[InstalledPackage]) -> list[InstalledPackage]:
    """Return the packages whose files must replace those of others, in pip's order."""
    ordered = _in_pips_order(packages)
    hashes: dict[str, str] = {}
    winners: dict[str, str] = {}
    for package in ordered:
        for path, digest in package.files.items():
            if path in winners or (path in hashes and not (digest and digest == hashes[path])):
                winners[path] = package.name
            hashes[path] = digest
    names = set(winners.values())
    return [package for package in ordered if package.name in names]


def _in_pips_order(packages: Sequence[InstalledPackage]) -> list[InstalledPackage]:
    """Put dependencies first. Ties, and packages in a cycle, go by name from z to a."""
    waiting = {package.name: package for package in packages}
    ordered = []
    while waiting:
        ready = []
        for name, package in waiting.items():
            if (package.requires.keys() - {name}).isdisjoint(waiting):
                ready.append(name)
        for name in sorted(ready or waiting, reverse=True):
            ordered.append(waiting.pop(name))
    return ordered
