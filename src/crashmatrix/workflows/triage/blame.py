"""Whose bug it is, where packages are involved: one of theirs, CPython's, or more than one.

The likeliest package is bisected first, each release with the Python and the dependencies of its
time. A boundary at which those change too is then tried with nothing else changed. If it does not
hold, or the newest of everything is fixed and the package's own releases do not explain that,
each suspect is bisected with all the rest held still.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.interpreters.contents import Contents
from crashmatrix.investigate.axes import links
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.investigate.bisect.versions import crashes_elsewhere
from crashmatrix.investigate.compare import Change, compare
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.requirements import is_local, name_of
from crashmatrix.model.results import CellResult
from crashmatrix.reading.claim import HELPERS
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.experiments import Experiments, runs_to_clear
from crashmatrix.workflows.triage.findings import looks_fixed
from crashmatrix.workflows.triage.ground import Ground
from crashmatrix.workflows.triage.pythons import bisect_pythons
from crashmatrix.workflows.triage.stock import Published, Stock, with_version

_SHARE = 0.6
_MAX_SUSPECTS = 4


def owners_of(crash: CellResult, contents: Contents) -> list[str]:
    """The packages whose code is on its stacks, innermost first."""
    native = (contents.libraries.get(frame.module or "") for frame in crash.frames)
    tops = ((frame.file or "").partition("/")[0] for frame in crash.python_stack)
    python = (contents.modules.get(each.removesuffix(".py")) for each in tops)
    return [each for each in dict.fromkeys((*native, *python)) if each]


def index_packages(cell: Cell) -> list[str]:
    """Those that it asks the index for by name."""
    return [name_of(each) for each in cell.packages()[0] if not (is_local(each) or "@" in each)]


class Blame:
    def __init__(
        self, experiments: Experiments, ground: Ground, cell: Cell, pythons: Sequence[Choice]
    ) -> None:
        """Raises `CellStopped` if the index cannot be asked."""
        self._experiments, self._ground, self._cell = experiments, ground, cell
        self._contents = experiments.contents(cell)
        # Cython writes the same C whether or not it is compiled itself.
        compiled = set(self._contents.libraries.values()) - {"cython"}
        self._stock = Stock(experiments.lab, pythons, ground.options.requirements, compiled)
        self.owners = owners_of(self._crash.result, self._contents)
        if any(name.endswith(".pyx") for each in cell.case.native for name in each.sources):
            self.owners.insert(0, "cython")
        named = dict.fromkeys([*ground.claim.packages, *index_packages(cell)])
        suspects = [
            name for name in named if name in index_packages(cell) and self._installed(name)
        ]
        suspects.sort(key=lambda name: (name not in self.owners, name in HELPERS))
        self.suspect = next(iter(suspects), None)
        # Boundaries at which something else changed too, and could not be held still.
        self.unisolated: list[Boundary] = []

    @property
    def _crash(self) -> Sample:
        return self._experiments.sample(self._cell)

    def _installed(self, name: str) -> Published | None:
        return self._stock.release(name, self._contents.versions.get(name))

    def newest(self) -> Sample | None:
        """With the newest release of the suspect, of Python and of all else."""
        assert self.suspect
        usable = self._stock.usable(self.suspect, self._contents.versions[self.suspect])
        cell = self._stock.in_its_time(self._cell, usable[-1], newest=True) if usable else None
        if cell is None:
            return None
        return self._experiments.measure([cell], runs_to_clear(self._crash), 0.2)[0]

    def packages(self, newest: Sample | None) -> Iterator[tuple[CaseBisection, ...]]:
        """The answer, each time that it gets better."""
        assert self.suspect
        others: list[str] = []
        if self.owners:
            found = self._bisect(self.suspect, held=False, newest=newest.cell if newest else None)
            refuted = [each for each in found.boundaries if not self._holds(each, found)]
            if not refuted:
                yield (found,)
            others = [name for each in refuted for name in self._changed(*self._sides(each, found))]
            is_explained = any(each.from_evidence is Evidence.BUG for each in found.boundaries)
            if not refuted and (is_explained or not looks_fixed(self._crash, newest)):
                return
        if newest and looks_fixed(self._crash, newest):
            others += self._changed(self._crash, newest)
        self.unisolated.clear()
        held: list[CaseBisection] = []
        for name in list(dict.fromkeys([self.suspect, *others]))[:_MAX_SUSPECTS]:
            if self._installed(name):
                held.append(self._bisect(name, held=True))
                yield tuple(held)

    def on_other_pythons(self) -> list[Sample]:
        """The newest release of the crash's series, and the series furthest from it."""
        own = release_of(self._cell.choice)
        series = self._stock.series_for(self._stock.pins_of(self._held(self._crash)))
        same = [each for each in series if release_of(each).series == own.series]
        ends = [*series[-1:], *series[:1]]
        ends.sort(key=lambda each: -abs(release_of(each).version.minor - own.version.minor))
        # Where no package is on the stack, CPython is as likely, and is asked more.
        chosen = [*same, *ends[:1]] if self.owners else variants.ends_of(self._pythons())
        cells = [
            variants.on(self._cell, each)
            for each in dict.fromkeys(chosen)
            if each != self._cell.choice
        ]
        return self._experiments.measure(cells, runs_to_clear(self._crash), 0.3)

    def pythons(self) -> tuple[CaseBisection, ...]:
        rules = self._experiments.rules(self._crash, self._ground.rules)
        return bisect_pythons(self._experiments, self._cell, self._pythons(), rules)

    def with_wheels(self) -> str | None:
        """As a specifier, with only the bounds beyond which a Python was seen to lack them."""
        minors, known = (
            [release_of(each).version.minor for each in choices]
            for choices in (self._pythons(), self._stock.pythons)
        )
        if not (self._ground.is_report and minors):
            return None
        bounds = [f">=3.{min(minors)}"] * (min(minors) > min(known))
        return ",".join(bounds + [f"<3.{max(minors) + 1}"] * (max(minors) < max(known))) or None

    def _pythons(self) -> list[Choice]:
        fitting = self._stock.pythons_for(self._stock.pins_of(self._cell))
        return [
            each for each in self._stock.pythons if each in fitting or each == self._cell.choice
        ]

    def _bisect(self, name: str, *, held: bool, newest: Cell | None = None) -> CaseBisection:
        version = self._contents.versions[name]
        line, usable = self._stock.line(name, version), self._stock.usable(name, version)
        points = []
        for release in line:
            cell: Cell | None
            if release.version == Version(version):
                cell = self._cell
            elif held:
                fits = release.wheels_for(self._cell.choice)
                cell = (
                    with_version(self._held(self._crash), name, release.version) if fits else None
                )
            elif newest and release is usable[-1]:
                cell = newest
            else:
                cell = self._stock.in_its_time(self._cell, release)
            where = (
                f"Python {release_of(self._cell.choice).series}" if held else "any Python at hand"
            )
            gap = "" if cell else f"it has no wheel for {where}"
            points.append(Point(name=str(release.version), cell=cell, gap=gap))
        start = [each.cell for each in points if each.cell].index(self._cell)
        addresses = self._contents.addresses.get(name, [])
        axis = Axis(
            name=name,
            points=tuple(points),
            package=name,
            compare=lambda before, after: links.between_releases(addresses, before, after),
        )
        rules = replace(self._experiments.rules(self._crash, self._ground.rules), start=start)
        return self._experiments.bisect(axis, rules, _SHARE, self._cell)

    def _held(self, sample: Sample) -> Cell:
        """The cell, with each package that has native code pinned as it ran."""
        cell = sample.cell
        for name in self._native(sample):
            if self._stock.release(name, sample.result.packages[name]):
                cell = with_version(cell, name, sample.result.packages[name])
        return replace(cell, ceilings=())

    def _native(self, sample: Sample) -> list[str]:
        """With those that the cell names, since they are there for a reason."""
        contents = self._contents
        with suppress(CellStopped):
            contents = self._experiments.contents(sample.cell)
        telling = {*contents.libraries.values(), *index_packages(sample.cell), *self.owners}
        return [name for name in sample.result.packages if name in telling]

    def _changed(self, one: Sample, other: Sample) -> list[str]:
        versions = other.result.packages
        changed = [e for e in self._native(one) if versions.get(e) != one.result.packages[e]]
        return sorted(changed, key=lambda name: name not in self.owners)

    def _sides(self, boundary: Boundary, found: CaseBisection) -> tuple[Sample, Sample]:
        """The one with the bug first."""
        before, after = found.probes[boundary.before], found.probes[boundary.after]
        return (before, after) if boundary.from_evidence is Evidence.BUG else (after, before)

    def _holds(self, boundary: Boundary, found: CaseBisection) -> bool:
        """False if the package's release alone turns out not to make the difference."""
        name, (bad, good) = boundary.axis, self._sides(boundary, found)
        same_python = bad.cell.choice == good.cell.choice
        if same_python and set(self._changed(bad, good)) <= {name}:
            return True
        for base, other in ((bad, good), (good, bad)):
            release = self._stock.release(name, other.result.packages.get(name))
            if not (release and release.wheels_for(base.cell.choice)):
                continue
            cell = with_version(self._held(base), name, release.version)
            (crossed,) = self._experiments.measure([cell], runs_to_clear(bad), 0.3)
            if crossed.standing.has_bug and not crashes_elsewhere(bad, crossed, bad.sought):
                return other is bad
            change = compare(good.tally, crossed.tally, good.sought).apparent
            is_settled = crossed.standing.has_bug or crossed.standing.runs >= runs_to_clear(bad)
            if change in (Change.SAME, Change.FLAKY) and is_settled:
                return other is good
        self.unisolated.append(boundary)
        return True
