"""Choosing a series of Python on which two environments both install as they once did."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from crashmatrix.engine.lab import Lab
from crashmatrix.investigate.axes.published import ReleaseIndex
from crashmatrix.investigate.pythons import release_of
from crashmatrix.investigate.upgrades.envs import Env
from crashmatrix.model.cells import Choice, target_of
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.requirements import name_of, pinned_version
from crashmatrix.store.threads import in_threads

_REQUESTS_AT_ONCE = 8


def best_python(lab: Lab, pythons: Sequence[Choice], envs: Sequence[Env]) -> Choice:
    """Return the newest of `pythons` that lacks the fewest wheels, and is of the packages' time."""
    names = set[str]()
    for env, python in product(envs, pythons):
        names.update(name for name, _ in _pins(env, python))
    # A pure wheel beside compiled ones lacks the native code, so it does not count.
    index = ReleaseIndex(lab, pythons, compiled=names)

    def is_listed(name: str) -> str | None:
        with suppress(CellStopped):  # installing the package will tell what is wrong
            index.releases(name)
            return name
        return None

    listed = set(in_threads(is_listed, sorted(names), _REQUESTS_AT_ONCE))

    def misfit(python: Choice) -> tuple[int, int, int]:
        minor = release_of(python).version.minor
        without_wheel = years_too_new = 0
        for env in envs:
            days = [env.day]
            for name, version in _pins(env, python):
                if name in listed and (release := index.release(name, version)):
                    without_wheel += not release.wheels_for(python)
                    days.append(release.day)
            # A series comes out each October, and other packages support it by the new year.
            if newest := max(filter(None, days), default=None):
                years_too_new += max(0, 2012 + minor - int(newest[:4]))
        return without_wheel, years_too_new, -minor

    return min(pythons, key=misfit)


def _pins(env: Env, python: Choice) -> list[tuple[str, str]]:
    markers = {
        "python_version": release_of(python).series,
        "python_full_version": python.release,
        "platform_machine": str(target_of(python.request).arch),
    }
    pins = []
    for line in env.requirements_on(markers):
        if version := pinned_version(line):
            pins.append((name_of(line), version))
    return pins
