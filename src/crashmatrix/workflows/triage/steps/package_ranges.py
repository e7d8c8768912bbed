"""Whose bug it is, where packages are involved: one of theirs, CPython's, or more than one.

The likeliest package is bisected first, with all else held still. Where a release cannot run that
way, the Python and the other packages move with it, and a boundary there is tried again with one
change alone. If that package does not explain what was seen, the others have their turn.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from crashmatrix.engine.evidence import exception_name
from crashmatrix.engine.ledger import key_of
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.axes import links
from crashmatrix.investigate.axes.packages import unbuilt_between
from crashmatrix.investigate.axes.published import (
    PublishedRelease,
    ReleaseIndex,
    named_packages,
    with_release,
    with_version,
)
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.bisect.ends import with_open_end
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, EndKind
from crashmatrix.investigate.conditions import moved_to
from crashmatrix.investigate.experiments import goal_for, runs_to_clear
from crashmatrix.investigate.findings import Failure, Ranges
from crashmatrix.investigate.pythons import ends_of, release_of
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.requirements import name_of
from crashmatrix.model.text import from_to
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import HELPERS
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.builds import built_release
from crashmatrix.workflows.triage.steps.packages import conda_packages_of
from crashmatrix.workflows.triage.steps.python_ranges import bisect_pythons

_SHARE = 0.8
_MAX_SUSPECTS = 4
# Of the releases before one that had to be built, so many may be built too.
_OLDER_BUILDS = 2


class PackageSearch:
    def __init__(self, context: Context, failing: Sample) -> None:
        """Raise `CellStopped` if the packages cannot be installed or listed."""
        self._context, self._failure, self._cell = context, Failure(sample=failing), failing.cell
        self._failing, self._experiments = failing, context.following(failing)
        self._contents = contents = self._experiments.contents(self._cell)
        # Cython writes the same C whether or not it is compiled itself.
        compiled = set(contents.libraries.values()) - {"cython"}
        self._index = ReleaseIndex(context.lab, context.pythons.like(self._cell), compiled)
        # Each Python then takes a build of its own.
        self._is_built = bool(built := built_release(context, self._cell))
        if built:
            self._index.allow_builds(built.name)
        for name in compiled if self._cell.options.builds_sdists else ():
            release = self._index.release(name, contents.versions.get(name))
            if release and not release.wheels_for(self._cell.choice):
                self._index.allow_builds(name)
        self._from_conda = conda_packages_of(self._cell)
        self._owners = self._packages_on_the_stacks()
        named = named_packages(self._cell)
        ordered = dict.fromkeys([*(context.claim.packages if context.claim else ()), *named])
        leaders = dict.fromkeys(self._leader_of(name) for name in ordered if name in named)
        self.suspects = sorted(
            filter(self._has_releases, leaders),
            key=lambda name: (name not in self._owners, name in HELPERS),
        )

    def ranges(self) -> Iterator[Ranges]:
        """Yield the answer each time that it gets better."""
        origin = self._cell.case.origin
        ranges = Ranges(
            owners=tuple(self._owners),
            project=name_of(origin.package) if origin else None,
            requires_python=self._requires_python(),
        )
        waiting, done, crash = self.suspects[:1], list[str](), self._failing.result
        while waiting and len(done) < _MAX_SUSPECTS:
            done.append(waiting.pop(0))
            found, leads = self._bisect_alone(done[-1])
            yield (ranges := replace(ranges, bisections=(*ranges.bisections, found)))
            if found.fixes and not leads:
                break
            newest, is_gone = self._newest_of_everything()
            yield (ranges := replace(ranges, newest=newest, is_gone_in_the_newest=is_gone))
            if newest and is_gone:
                leads += self._changed(self._failing, newest)
            leads = [name for name in leads if name not in done and self._has_releases(name)]
            waiting = list(dict.fromkeys([*waiting, *leads]))
            if not (waiting or ranges.is_explained):
                waiting = self._another_that_matters(done)
        pythons = self._on_other_pythons(is_explained=ranges.is_explained)
        yield (ranges := replace(ranges, other_pythons=tuple(pythons)))
        # A package that has only Python frames on the stack may just have led CPython astray.
        is_in_a_library = any(frame.module in self._contents.libraries for frame in crash.frames)
        has_an_owner = is_in_a_library or (self._owners and not crash.outcome.is_fatal)
        is_open = not (has_an_owner or ranges.is_explained or self._from_conda)
        if is_open or any(map(self._failure.is_gone_in, pythons)):
            rules, cell = self._context.rules_for(self._failing), self._cell
            of_python = bisect_pythons(self._experiments, cell, self._pythons(), rules)
            yield replace(ranges, bisections=(*ranges.bisections, *of_python))

    def _packages_on_the_stacks(self) -> list[str]:
        result, contents = self._failing.result, self._contents
        names = [contents.libraries.get(frame.module or "") for frame in result.frames]
        names.append(contents.modules.get((exception_name(result) or "").partition(".")[0]))
        for frame in self._failing.sought.stack:
            path = (frame.file or "").rpartition("site-packages/")[2]
            names.append(contents.modules.get(path.partition("/")[0].removesuffix(".py")))
        if any(name.endswith(".pyx") for built in self._cell.case.native for name in built.sources):
            names.insert(0, "cython")
        names.append(contents.scripts.get(self._cell.case.console_script or ""))
        if result.outcome is Outcome.BUILD_ERROR:
            names.append(self._cell.options.must_build)
        if self._cell.case.origin:
            names = [name for name in names if name not in ("pytest", "pluggy")]
        return list(dict.fromkeys(map(self._leader_of, filter(None, names))))

    def _leader_of(self, name: str) -> str:
        """Return the package that pins this one exactly, and so decides its version, or itself."""
        for leader, pinned in self._contents.pins.items():
            if name in pinned and leader not in self._contents.pins.get(name, ()):
                return leader
        return name

    def _has_releases(self, name: str) -> bool:
        version = self._contents.versions.get(name)
        if self._from_conda and name not in named_packages(self._cell):
            return False  # conda chose it, and its releases are not the index's
        return bool(version and (name in self._from_conda or self._index.release(name, version)))

    def _bisect_alone(self, name: str) -> tuple[CaseBisection, list[str]]:
        """Bisect the package. Also return others that may have made a boundary in its place."""
        # A release that is built needs no other Python, and each would cost a build.
        may_move = name not in self._index.buildable
        found = self._bisect(name, may_move_others=may_move)
        if gaps := unbuilt_between(found):
            found = self._bisect(name, may_move_others=may_move, building=gaps)
        for boundary in found.boundaries:
            if not boundary.clean_side:
                continue
            bad, good = _sides(boundary, found)
            is_its_doing = self._makes_the_difference(name, bad, good)
            if is_its_doing is None:
                found = with_open_end(found, boundary, EndKind.OTHER_CONDITIONS)
            elif not is_its_doing:
                return self._bisect(name, may_move_others=False), self._changed(bad, good)
        return found, []

    def _bisect(
        self, name: str, *, may_move_others: bool, building: Collection[str] = ()
    ) -> CaseBisection:
        version = self._contents.versions[name]
        if name in self._from_conda:
            points = self._conda_points(name)
        else:
            releases = self._index.releases(name, version)
            older = [release for release in releases if release.version < Version(version)]
            points = []
            for release in releases:
                is_near = release.may_build and release not in older[:-_OLDER_BUILDS]
                release = replace(release, may_build=is_near or str(release.version) in building)
                points.append(self._point(release, may_move_others))
        addresses = self._contents.addresses.get(name, [])
        axis = Axis(
            name=name,
            points=tuple(points),
            package=name,
            compare=lambda before, after: links.between_releases(addresses, before, after),
        )
        start = [point.cell for point in points if point.cell].index(self._cell)
        rules = replace(self._context.rules_for(self._failing), start=start)
        return self._experiments.bisect(axis, rules, _SHARE, self._cell)

    def _point(self, release: PublishedRelease, may_move_others: bool) -> Point:
        """Offer the release with all else held, then with the rest of its day, then with any."""
        name, current = str(release.version), Version(self._contents.versions[release.name])
        if release.version == current:
            return Point(name=name, cell=self._cell)
        options = [self._held_but_for(self._failing, release)]
        if may_move_others:
            followers = self._contents.pins.get(release.name, ())
            given = self._context.options.requirements
            kept = [line for line in given if name_of(line) not in followers]
            options.append(self._index.as_released(self._cell, release, kept))
            options.append(
                self._index.as_released(self._cell, release, newest=release.version > current)
            )
        if cells := list({key_of(cell): cell for cell in options if cell}.values()):
            return Point(name=name, cell=cells[0], fallbacks=tuple(cells[1:]))
        pythons = self._index.pythons if may_move_others else [self._cell.choice]
        series = from_to(release_of(pythons[0]).series, release_of(pythons[-1]).series)
        gap = f"no wheel for Python {series}"
        if release.name in self._index.buildable:
            gap += ", and only the nearest releases are built"
        return Point(name=name, gap=gap, gap_kind=EndKind.NO_WHEEL)

    def _conda_points(self, name: str) -> list[Point]:
        releases = self._context.lab.package_releases(self._cell, Requirement(name))
        current, points = Version(self._contents.versions[name]), []
        for version, text in sorted(releases.versions.items()):
            cell = self._cell if version == current else with_version(self._cell, name, text)
            points.append(Point(name=text, cell=cell))
        return points

    def _held_but_for(self, sample: Sample, release: PublishedRelease) -> Cell | None:
        """Return the sample's cell with this release, and the other packages pinned as they ran."""
        cell, day = sample.cell, release.day_on(sample.cell.choice)
        if not release.files_for(cell.choice):
            return None
        named, held = named_packages(cell), []
        for name in self._worth_varying(sample):
            version = sample.result.packages[name]
            if name in self._from_conda or not self._index.release(name, version):
                continue
            if name in named:
                cell = with_version(cell, name, version)
            elif name != release.name:
                held.append(f"{name}=={version}")
        for name in set(self._contents.pins.get(release.name, ())).intersection(named):
            cell = with_version(cell, name, None)
        # A newer release may need newer dependencies.
        as_of = cell.options.as_of and max(cell.options.as_of, day or "")
        cell = with_release(cell, release).with_options(as_of=as_of)
        return replace(cell, ceilings=tuple(held))

    def _worth_varying(self, sample: Sample) -> list[str]:
        """Return the sample's packages that are native, named or on the stack. Owners go first."""
        contents = self._contents
        with suppress(CellStopped):
            contents = self._experiments.contents(sample.cell)
        telling = {*contents.libraries.values(), *named_packages(sample.cell), *self._owners}
        followers = {name for pinned in contents.pins.values() for name in pinned}
        names = [name for name in sample.result.packages if name in telling]
        names = [name for name in names if name not in followers or name in self.suspects]
        return sorted(names, key=lambda name: (name not in self._owners, name not in self.suspects))

    def _changed(self, sample: Sample, other: Sample) -> list[str]:
        before, after = sample.result.packages, other.result.packages
        return [name for name in self._worth_varying(sample) if before[name] != after.get(name)]

    def _makes_the_difference(self, name: str, bad: Sample, good: Sample) -> bool | None:
        """Tell whether the package's release alone decides. Return None if that cannot be tried."""
        is_alone = bad.cell.choice == good.cell.choice and set(self._changed(bad, good)) <= {name}
        if is_alone or name in self._from_conda:
            return True
        for base, other in ((bad, good), (good, bad)):
            release = self._index.release(name, other.result.packages.get(name))
            if cell := release and self._held_but_for(base, release):
                runs = runs_to_clear(self._failing)
                (crossed,) = self._experiments.measure([cell], runs, 0.3)
                if self._failure.is_in(crossed):
                    return other is bad
                if self._failure.is_gone_in(crossed) and crossed.standing.runs >= runs:
                    return other is good
        return None

    def _newest_of_everything(self) -> tuple[Sample | None, bool]:
        """Run the newest packages. Return the runs, and whether they prove the failure gone."""
        name, failing = self.suspects[0], self._failing
        version = self._contents.versions[name]
        usable = [] if self._from_conda else self._index.usable(name, version)
        cell = self._index.as_released(self._cell, usable[-1], newest=True) if usable else None
        if cell is None:
            return None, False
        runs = max(runs_to_clear(failing), self._context.rules_for(failing).blind_runs)
        (newest,) = self._experiments.measure([cell], runs, 0.2)
        is_settled = goal_for(cell, runs)(newest.standing) and not newest.standing.is_stuck
        return newest, is_settled and self._failure.is_gone_in(newest)

    def _another_that_matters(self, done: list[str]) -> list[str]:
        """Find a package of which another release is without the failure, all else held still."""
        failing, python = self._failing, self._cell.choice
        others = [name for name in self._worth_varying(failing) if name not in done]
        for name in list(filter(self._has_releases, others))[:_MAX_SUSPECTS]:
            if name in self._from_conda:
                return [name]
            current = Version(self._contents.versions[name])
            usable = [found for found in self._index.releases(name) if found.files_for(python)]
            older = [release for release in usable if release.version < current]
            newer = [release for release in usable if release.version > current]
            releases = dict.fromkeys([*older[-1:], *newer[-1:], *older[:1]])
            cells = filter(None, [self._held_but_for(failing, release) for release in releases])
            samples = self._experiments.measure(list(cells), runs_to_clear(failing), 0.2)
            if any(map(self._failure.is_gone_in, samples)):
                return [name]
        return []

    def _pythons(self) -> list[Choice]:
        fitting = self._index.pythons_for(self._index.pins_of(self._cell))
        if self._is_built:
            tried = {release_of(sample.cell.choice).series for sample in self._on_nearby_pythons}
            tried.add(release_of(self._cell.choice).series)
            fitting = [choice for choice in fitting if release_of(choice).series in tried]
        return [choice for choice in self._index.pythons if choice in (*fitting, self._cell.choice)]

    @cached_property
    def _on_nearby_pythons(self) -> list[Sample]:
        """Build for the next series, and for older ones until one is without the failure."""
        own, samples = release_of(self._cell.choice).version.minor, list[Sample]()
        # The next is left out if it would take a build of a dependency, which may be NumPy.
        with_wheels = self._index.series_for(self._installed_releases())
        for choice in reversed(self._index.series_for(self._index.pins_of(self._cell))):
            minor = release_of(choice).version.minor
            if minor < own or (minor == own + 1 and choice in with_wheels):
                runs = runs_to_clear(self._failing)
                samples += self._experiments.measure([moved_to(self._cell, choice)], runs, 0.3)
                if minor < own and not self._failure.is_in(samples[-1]):
                    break
        return samples

    def _installed_releases(self) -> list[PublishedRelease]:
        """Return the failing cell's pinned releases, and those of packages worth varying."""
        releases = self._index.pins_of(self._cell)
        for name in self._worth_varying(self._failing):
            releases += filter(None, [self._index.release(name, self._contents.versions.get(name))])
        return releases

    def _on_other_pythons(self, *, is_explained: bool) -> list[Sample]:
        """Try the series furthest from the failure's; the less is known, the more besides."""
        if self._is_built:
            return self._on_nearby_pythons
        own = release_of(self._cell.choice)
        releases = self._installed_releases()
        series = [] if self._from_conda else self._index.series_for(releases)
        series.sort(key=lambda choice: abs(release_of(choice).version.minor - own.version.minor))
        chosen = series[-1:] if is_explained else [*series[:1], *series[-1:]]
        if series and not (self._owners or is_explained):
            chosen = ends_of(self._pythons())
        others = [choice for choice in dict.fromkeys(chosen) if choice != self._cell.choice]
        cells = [moved_to(self._cell, choice) for choice in others]
        return self._experiments.measure(cells, runs_to_clear(self._failing), 0.3)

    def _requires_python(self) -> str | None:
        """Return a specifier with only the bounds beyond which a Python was seen to lack wheels."""
        if not self._context.claim or self._is_built:
            return None
        usable = [release_of(choice).version.minor for choice in self._pythons()]
        known = [release_of(choice).version.minor for choice in self._index.pythons]
        bounds = []
        if min(usable) > min(known):
            bounds.append(f">=3.{min(usable)}")
        if max(usable) < max(known):
            bounds.append(f"<3.{max(usable) + 1}")
        return ",".join(bounds) or None


def _sides(boundary: Boundary, found: CaseBisection) -> tuple[Sample, Sample]:
    """Return the side with the bug, and then the other."""
    before, after = found.probes[boundary.before], found.probes[boundary.after]
    return (before, after) if boundary.ends_bug else (after, before)
