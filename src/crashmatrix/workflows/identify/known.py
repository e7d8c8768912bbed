"""Load the known repros and recorded runs, and find those that have a given crash."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config.repros import is_repro, load_repro, repros_in
from crashmatrix.engine.evidence import shows
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import Expectation, Repro
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.merge import SUFFIXES, files_in
from crashmatrix.reports.runs import read_run
from crashmatrix.workflows.identify.answer import Basis, Match, ObservedCrash
from crashmatrix.workflows.identify.matching import agreement, can_compare_stacks, fit

USUAL_PLACES = (Path("repros"), Path("results"))


class KnownCrashes(msgspec.Struct, frozen=True):
    repros: list[Repro]
    runs: dict[Path, Sequence[CellResult]]
    # What could not be read.
    notes: list[str]


def load_known(paths: Sequence[Path]) -> KnownCrashes:
    """Load repros and results. An unreadable file is an error if named, and else only noted."""
    known = KnownCrashes([], {}, [])

    def load(path: Path) -> None:
        if path.suffix in SUFFIXES and not path.is_dir():
            known.runs[path] = read_run(path, _slim).cells
        else:
            known.repros.append(load_repro(path))

    for path in paths or [place for place in USUAL_PLACES if place.is_dir()]:
        if is_repro(path) or not path.is_dir():
            load(path)
            continue
        inside = repros_in(path)
        with suppress(UsageError):
            for results_file in files_in([path]):
                if set(inside).isdisjoint(results_file.parents):
                    inside.append(results_file)
        if paths and not inside:
            raise UsageError(f"--against: {path} holds neither repros nor results")
        for child in inside:
            try:
                load(child)
            except UsageError as error:
                known.notes.append(f"left out: {error}")
    return known


def matches_of(seen: ObservedCrash, known: KnownCrashes) -> list[Match]:
    """Return one match for each repro that has the crash, the strongest first."""
    repros = {repro.name: repro for repro in known.repros}
    recorded: dict[str, list[tuple[Path, CellResult]]] = {name: [] for name in repros}
    for path, cells in known.runs.items():
        for cell in cells:
            recorded.setdefault(cell.repro, []).append((path, cell))
    found = (_match(seen, name, repros.get(name), runs) for name, runs in recorded.items())
    return sorted(filter(None, found), key=lambda match: (list(Basis).index(match.by), match.repro))


def _match(
    seen: ObservedCrash, name: str, repro: Repro | None, recorded: list[tuple[Path, CellResult]]
) -> Match | None:
    """Compare the crash with one repro's expectations and recorded runs."""
    # The runs that have the crash, and the expectations that describe it, each with its basis.
    agreeing: list[tuple[Path, CellResult, Basis]] = []
    entries: list[tuple[str, Expectation, Basis]] = []
    for path, run in recorded:
        if basis := agreement(seen, run):
            agreeing.append((path, run, basis))
    for case in repro.cases if repro else ():
        case_runs = [(path, run) for path, run in recorded if run.case == case.name]
        for entry in case.expect:
            runs = [(path, run) for path, run in case_runs if shows(run, entry)]
            bases = [by for _, run, by in agreeing if run.case == case.name and shows(run, entry)]
            basis = fit(seen, entry)
            # Many faults end in one message, so stacks that differ outweigh it.
            has_only_message = basis is Basis.MESSAGE and not bases
            if has_only_message and any(can_compare_stacks(seen, run) for _, run in runs):
                continue
            if basis:
                agreeing += [(path, run, basis) for path, run in runs]
                entries.append((case.name, entry, basis))
            entries += [(case.name, entry, by) for by in bases]
    if not (agreeing or entries):
        return None
    bad = [run for _, run, _ in agreeing]
    cases = dict.fromkeys([case for case, _, _ in entries] + [run.case for run in bad])
    own = [run for _, run in recorded if run.case in cases]
    failing = _releases(run for run in own if not (run.outcome.skipped or _passes(run)))
    passing = _releases(filter(_passes, own))
    paths = [repro.path] if repro else []
    paths += [path for path, _, _ in agreeing]
    return Match(
        repro=name,
        by=min((by for _, _, by in (*agreeing, *entries)), key=list(Basis).index),
        cases=tuple(cases),
        title=repro.title if repro else "",
        links=repro.links if repro else (),
        expected=tuple(dict.fromkeys(_where(entry) for _, entry, _ in entries)),
        releases=_releases(bad),
        passed=tuple(release for release in passing if release not in failing),
        packages=_packages(bad),
        cells=tuple(dict.fromkeys(run.id for run in bad)),
        paths=tuple(dict.fromkeys(map(shareable_path, paths))),
    )


def _passes(run: CellResult) -> bool:
    return run.outcome is Outcome.PASS


def _releases(runs: Iterable[CellResult]) -> tuple[str, ...]:
    return tuple(map(str, sorted({run.environment.release for run in runs if run.environment})))


def _packages(runs: Sequence[CellResult]) -> dict[str, tuple[str, ...]]:
    versions: dict[str, dict[str, None]] = {}
    for run in runs:
        for name in run.packages.keys() & set(map(name_of, run.requested_packages)):
            versions.setdefault(name, {})[run.packages[name]] = None
    return {name: tuple(seen_versions) for name, seen_versions in sorted(versions.items())}


def _where(entry: Expectation) -> str:
    """Describe the environments to which an expectation applies."""

    def conditions() -> Iterator[str]:
        yield f"Python {' or '.join(entry.python)}" if entry.python else "any Python"
        yield from (f"{name} {versions}" for name, versions in entry.packages.items())
        if entry.free_threaded is not None:
            yield "free-threaded" if entry.free_threaded else "with the GIL"
        kinds = (entry.build, " build"), (entry.libc, ""), (entry.arch, "")
        yield from (" or ".join(values) + noun for values, noun in kinds if values)

    return ", ".join(conditions())


def _slim(cell: CellResult) -> CellResult:
    """Drop the parts of a result that matching does not use, to save memory."""
    stderr = cell.stderr if cell.outcome.crashed else ""
    return replace(cell, stdout="", stderr=stderr, threads=(), package_builds={})
