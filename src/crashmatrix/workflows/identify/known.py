"""The repros and recorded runs that a crash is compared with, and which of them have it."""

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
from crashmatrix.workflows.identify.answer import Basis, Match, Sighting
from crashmatrix.workflows.identify.matching import agreement, can_compare_stacks, fit

USUAL_PLACES = (Path("repros"), Path("results"))


class Known(msgspec.Struct, frozen=True):
    repros: list[Repro]
    runs: dict[Path, Sequence[CellResult]]
    # What could not be read.
    notes: list[str]


def load_known(paths: Sequence[Path]) -> Known:
    """What is named must be readable. What merely lies in a folder is passed over, with a note."""
    known = Known([], {}, [])

    def load(path: Path) -> None:
        if path.suffix in SUFFIXES and not path.is_dir():
            known.runs[path] = read_run(path, _slim).cells
        else:
            known.repros.append(load_repro(path))

    for path in paths or [each for each in USUAL_PLACES if each.is_dir()]:
        if is_repro(path) or not path.is_dir():
            load(path)
            continue
        inside = repros_in(path)
        with suppress(UsageError):
            inside += (e for e in files_in([path]) if not set(inside) & set(e.parents))
        if paths and not inside:
            raise UsageError(f"--against: {path} holds neither repros nor results")
        for each in inside:
            try:
                load(each)
            except UsageError as error:
                known.notes.append(f"left out: {error}")
    return known


def matches_of(seen: Sighting, known: Known) -> list[Match]:
    """One for each repro, the best founded first."""
    repros = {each.name: each for each in known.repros}
    recorded: dict[str, list[tuple[Path, CellResult]]] = {name: [] for name in repros}
    for path, cells in known.runs.items():
        for cell in cells:
            recorded.setdefault(cell.repro, []).append((path, cell))
    found = (_match(seen, name, repros.get(name), each) for name, each in recorded.items())
    return sorted(filter(None, found), key=lambda each: (list(Basis).index(each.by), each.repro))


def _match(
    seen: Sighting, name: str, repro: Repro | None, recorded: list[tuple[Path, CellResult]]
) -> Match | None:
    agreeing = [(path, run, by) for path, run in recorded if (by := agreement(seen, run))]
    entries = []
    for case, entry in ((c, e) for c in (repro.cases if repro else ()) for e in c.expect):
        runs = [
            (path, run) for path, run in recorded if run.case == case.name and shows(run, entry)
        ]
        bases = [by for _, run, by in agreeing if run.case == case.name and shows(run, entry)]
        by = fit(seen, entry)
        # Many faults end in one message, so stacks that differ outweigh it.
        if by is Basis.MESSAGE and not bases and any(can_compare_stacks(seen, r) for _, r in runs):
            continue
        if by:
            agreeing += ((path, run, by) for path, run in runs)
        entries += [(case.name, entry, each) for each in (by, *bases) if each]
    if not (agreeing or entries):
        return None
    bad = [run for _, run, _ in agreeing]
    cases = dict.fromkeys([*(case for case, _, _ in entries), *(run.case for run in bad)])
    own = [run for _, run in recorded if run.case in cases]
    failing = _releases(run for run in own if not (run.outcome.skipped or _passes(run)))
    paths = [*([repro.path] if repro else []), *(path for path, _, _ in agreeing)]
    return Match(
        repro=name,
        by=min((each[2] for each in (*agreeing, *entries)), key=list(Basis).index),
        cases=tuple(cases),
        title=repro.title if repro else "",
        links=repro.links if repro else (),
        expected=tuple(dict.fromkeys(_where(entry) for _, entry, _ in entries)),
        releases=_releases(bad),
        passed=tuple(each for each in _releases(filter(_passes, own)) if each not in failing),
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
    return {name: tuple(each) for name, each in sorted(versions.items())}


def _where(entry: Expectation) -> str:
    def conditions() -> Iterator[str]:
        yield f"Python {' or '.join(entry.python)}" if entry.python else "any Python"
        yield from (f"{name} {versions}" for name, versions in entry.packages.items())
        if entry.free_threaded is not None:
            yield "free-threaded" if entry.free_threaded else "with the GIL"
        kinds = (entry.build, " build"), (entry.libc, ""), (entry.arch, "")
        yield from (" or ".join(values) + noun for values, noun in kinds if values)

    return ", ".join(conditions())


def _slim(cell: CellResult) -> CellResult:
    stderr = cell.stderr if cell.outcome.crashed else ""
    return replace(cell, stdout="", stderr=stderr, threads=(), package_builds={})
