"""Giving a report's program its packages, with the versions and the Python of the reporter."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from crashmatrix.interpreters.contents import Contents
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported, UsageError
from crashmatrix.model.requirements import at_version, is_local, name_of, pinned_version
from crashmatrix.reading.claim import Packages
from crashmatrix.reading.installs import plain
from crashmatrix.reading.modules import packages_providing
from crashmatrix.reading.versions import is_version
from crashmatrix.workflows.triage.experiments import Experiments
from crashmatrix.workflows.triage.ground import Ground, stated_among
from crashmatrix.workflows.triage.stock import Published, Stock

_MAX_LISTED = 500


class NeedsConsent(UsageError):
    """A package that nobody has named would run with the user's full rights."""


def first_guesses(
    modules: Iterable[str], report: Packages, given: Collection[str]
) -> dict[str, str]:
    """For each module, the package that is tried first."""
    return {module: _providers(module, report, given)[0] for module in modules}


def _providers(module: str, report: Packages, given: Collection[str]) -> list[str]:
    own = [each for each in packages_providing(module, given) if each in given]
    named = report.providers.get(module) or packages_providing(module, sorted(report.named))
    return list(dict.fromkeys([*own, *named]))


class Supply:
    def __init__(
        self,
        experiments: Experiments,
        ground: Ground,
        report: Packages,
        allowed: Collection[str] | None,
    ) -> None:
        """`allowed` are the packages whose names the user has seen; None if it runs apart."""
        self._experiments, self._ground, self._report = experiments, ground, report
        self._allowed, self._claim = allowed, ground.claim
        self._given = {name_of(each): each for each in ground.options.requirements}
        kinds = (ground.reported, ground.releases)
        self._stocks = [Stock(experiments.lab, each, ground.options.requirements) for each in kinds]

    def supplied(
        self, bare: Cell, installs: Sequence[str], modules: Sequence[str]
    ) -> tuple[Cell, Contents]:
        """Raises `CellStopped` if there is no way to give `bare` every module."""
        named = {name_of(each): each for each in installs if self._stocks[-1].usable(name_of(each))}
        named |= self._given
        options = {module: _providers(module, self._report, named) for module in modules}
        # A named package that resembles no import may provide any of them, so it goes first.
        waits = not named.keys() <= {each[0] for each in options.values()} | {"cython"}
        missing = [module for module in modules if options[module][0] in named or not waits]
        guesses: dict[str, str] = {}
        while True:
            guesses |= {module: self._next(module, options[module], named) for module in missing}
            wanted = {name: name for name in guesses.values()} | named
            if not wanted:
                first = next(
                    iter(stated_among(self._claim, self._ground.reported)),
                    self._ground.reported[-1],
                )
                return replace(bare, choice=first), Contents()
            cell, contents = self._installed(self._where_reported(bare, wanted))
            if not (missing := [module for module in modules if module not in contents.modules]):
                return cell, contents

    def _next(self, module: str, options: list[str], named: Collection[str]) -> str:
        while options:
            name = options.pop(0)
            if name in self._given or self._stocks[-1].usable(name):
                known = name in named or name in self._report.named
                if not (known or self._allowed is None or name in self._allowed):
                    raise NeedsConsent(
                        f"the report imports {module} and names no package for it. Where it "
                        "runs with your rights, none is installed unasked: "
                        f"if you trust {name}, pass --with {name}"
                    )
                return name
        raise Unsupported(
            f"no wheel on the index is known to provide {module}; name one with --with"
        )

    def _installed(self, cell: Cell) -> tuple[Cell, Contents]:
        """With the versions in the report's lists for all that comes along, if they can be had."""
        direct = set(map(name_of, cell.options.requirements))
        listed = (f"{name}=={v}" for name, v in self._report.listed.items() if name not in direct)
        exact = replace(cell, ceilings=tuple(each for each in listed if plain(each))[:_MAX_LISTED])
        with suppress(Unsupported):
            return exact, self._experiments.contents(exact)
        return cell, self._experiments.contents(cell)

    def _where_reported(self, bare: Cell, wanted: dict[str, str]) -> Cell:
        order = [name for name in dict.fromkeys([*self._claim.packages, *wanted]) if name in wanted]
        indexed = [name for name in order if not is_local(name) and "@" not in wanted[name]]
        stock = next((s for s in self._stocks if all(map(s.usable, indexed[:1]))), self._stocks[-1])
        pins: dict[str, Published] = {}
        for name in indexed:
            release = self._stated(stock, name, wanted[name])
            if release and stock.series_for([*pins.values(), release]):
                pins[name] = release
        days = [day for each in pins.values() if (day := each.day)]
        for name in indexed[:1]:
            if name not in pins and (release := self._likeliest(stock, wanted[name], pins, days)):
                pins[name] = release
        releases = list(pins.values())
        stated = stated_among(self._claim, stock.pythons_for(releases))
        python = next(iter(stated), None) or stock.python_for(releases) or stock.pythons[-1]
        is_old = days or any(each is not stock.usable(each.name)[-1] for each in releases)
        days = [day for each in releases if is_old and (day := each.day_on(python))]
        requirements = (
            at_version(wanted[name], pins[name].version)
            if name in pins
            else self._given.get(name)
            or (at_version(wanted[name]) if pinned_version(wanted[name]) else wanted[name])
            for name in order
        )
        day = self._ground.options.as_of or max([*days, self._claim.day or ""]) or None
        return replace(bare, choice=python).with_options(
            requirements=tuple(requirements), as_of=day
        )

    def _stated(self, stock: Stock, name: str, requirement: str) -> Published | None:
        """That release, or else the nearest that can be had: the one before it, if there is one."""
        version = self._claim.packages.get(name, self._report.listed.get(name))
        if not (version and is_version(version)):
            return None
        usable = stock.usable(name, version)
        if name in self._given and pinned_version(requirement):
            return stock.release(name, version)
        older = [each for each in usable if each.version <= Version(version)]
        return next(iter(older[-1:] or usable[:1]), None)

    def _likeliest(
        self, stock: Stock, requirement: str, pins: dict[str, Published], days: list[str]
    ) -> Published | None:
        """With no version stated: the newest that the reporter can have had."""
        if pinned_version(requirement) and name_of(requirement) in self._given:
            return None
        specifier = Requirement(requirement).specifier
        usable = [each for each in stock.usable(name_of(requirement)) if each.version in specifier]
        day = self._ground.options.as_of or self._claim.day or max(days, default=None)
        by_then = [each for each in usable if not (day and each.day and each.day > day)]
        together = [each for each in by_then or usable if stock.series_for([*pins.values(), each])]
        on_stated = [e for e in together if stated_among(self._claim, stock.pythons_for([e]))]
        return next(reversed(on_stated or together), None)
