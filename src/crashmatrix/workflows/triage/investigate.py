"""The steps of a triage: find the crash, make it steady, find whose it is, see what matters."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_FAILURE, ANY_FINDING, Sought
from crashmatrix.engine.sampler import Sample, until
from crashmatrix.investigate.bisect.findings import CaseBisection
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.repro import DEFAULT_TIMEOUT
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.reading.mending import runs_for_ever
from crashmatrix.store.threads import in_threads
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.blame import Blame, index_packages
from crashmatrix.workflows.triage.cause import made_certain, misses_the_crash
from crashmatrix.workflows.triage.discover import Discovery, discover
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.experiments import RATE_BUGS, Experiments
from crashmatrix.workflows.triage.factors import Factors
from crashmatrix.workflows.triage.findings import Investigation, holds, looks_fixed
from crashmatrix.workflows.triage.ground import Ground, mentioned_among
from crashmatrix.workflows.triage.journal import Journal
from crashmatrix.workflows.triage.layout import examine_layouts, fix_that_only_hides
from crashmatrix.workflows.triage.likeness import Likeness, likeness
from crashmatrix.workflows.triage.pythons import bisect_pythons, sweep
from crashmatrix.workflows.triage.sought import sought_after
from crashmatrix.workflows.triage.stock import Stock


def find_in_own(experiments: Experiments, ground: Ground, journal: Journal) -> Discovery:
    """For a script or a case of the user's."""
    given, releases = journal.known.cell, ground.releases
    with suppress(CellStopped):
        stock = Stock(experiments.lab, releases)
        if pins := stock.pins_of(given):
            given = replace(given, choice=stock.python_for(pins) or given.choice)
    found = discover(experiments, given, ground)
    if found.cell or found.obstacle:
        return found
    outcomes = {each.standing.outcome for each in found.attempts[0].samples if each.standing.runs}
    if Outcome.PASS in outcomes and len(outcomes) > 1:
        # No crash, but an exception or a failed build on some releases: that has a range too.
        any_failure = replace(experiments, sought=Sought(symptoms=(ANY_FAILURE,)))
        journal.note(bisections=bisect_pythons(any_failure, given, releases, Rules()))
    # Those further runs may have shown it after all.
    own = (each for each in experiments.samples() if each.cell.check is given.check)
    crashed = (each.cell for each in own if each.standing.has_bug)
    return replace(found, cell=next(crashed, None), releases=tuple(releases))


def examine(
    experiments: Experiments, ground: Ground, journal: Journal, found: Discovery
) -> Experiments:
    """All that follows the first crash, up to its ranges. The result seeks that very crash."""
    assert found.cell
    cell, releases = found.cell, list(found.releases)
    _note_crash(journal, experiments.sample(cell))
    experiments = replace(experiments, sought=sought_after(experiments.rated(cell)))
    usual = next((each for each in ground.releases if each.release == cell.choice.release), None)
    if usual and releases == ground.reported != ground.releases:
        # The reporter's kind of build may be beside the point, and the usual one has more releases.
        (there,) = experiments.measure([variants.on(cell, usual)], 2, 0.1)
        if there.standing.has_bug:
            cell, releases = experiments.rated(there.cell).cell, ground.releases
    cell = _steadied(experiments, journal, cell)
    left_out = journal.known.left_out
    if checking := _find_ranges_with_valgrind(experiments, ground, journal, releases):
        return checking
    _find_ranges(experiments, ground, journal, releases)
    if hiding := fix_that_only_hides(experiments, journal.known):
        cell = experiments.rated(variants.with_allocator(cell, "debug")).cell
        journal.note(cell=cell, hiding=hiding, bisections=(), newest=None, left_out=left_out)
        _note_crash(journal, experiments.sample(cell))
        _find_ranges(experiments, ground, journal, releases)
    journal.note(cell=experiments.timed(cell))
    _note_crash(journal, experiments.sample(cell))
    if (
        ground.is_report
        and journal.known.crash
        and journal.known.crash.result.outcome is Outcome.TIMEOUT
    ):
        journal.note(obstacle=_why_no_hang(experiments, journal.known))
    return experiments


def vary(experiments: Experiments, journal: Journal, releases: Sequence[Choice]) -> None:
    known = journal.known
    spans = [span for bisection in known.of_python for span in bisection.spans_with_bug]
    affected = [each for each in releases if any(holds(s, release_of(each)) for s in spans)]
    assert known.crash
    factors = Factors(experiments, known.crash.cell, affected)
    # Each further kind of interpreter would need the packages once more.
    journal.note(variations=tuple(factors.variations(only_unusual=bool(known.of_packages))))
    _note_crash(journal, experiments.sample(known.crash.cell))


def _note_crash(journal: Journal, crash: Sample) -> None:
    claim = journal.known.claim
    journal.note(crash=crash, likeness=likeness(claim, crash) if claim else Likeness())


def _steadied(experiments: Experiments, journal: Journal, cell: Cell) -> Cell:
    """The cell without a setting that it does not need, or with one that makes it certain."""
    crash, given = experiments.sample(cell), journal.known.cell.options
    plain = cell.with_options(env=given.env, python_args=given.python_args, padding=given.padding)
    if variants.with_gil_kept_off(plain).id == cell.id:
        plain = cell
    if cell.id != plain.id and (rate := crash.standing.rate).passes:
        # A flaky crash may have turned up under a setting by chance.
        (without,) = experiments.measure([plain], rate.runs, 0.1, bugs=RATE_BUGS)
        if without.standing.has_bug and without.standing.rate.share >= rate.share / 2:
            crash = without
    layout = None
    if crash.standing.outcome.is_fatal and crash.cell.check is Check.NONE:
        layout, steady = examine_layouts(experiments, plain, crash)
        crash = crash if steady.id == crash.cell.id else experiments.rated(steady)
    cell = crash.cell.with_options(timeout=given.timeout)
    journal.note(cell=cell, layout=layout)
    _note_crash(journal, experiments.sample(cell))
    return cell


def _find_ranges_with_valgrind(
    experiments: Experiments, ground: Ground, journal: Journal, releases: list[Choice]
) -> Experiments | None:
    """None unless it makes a flaky crash certain, and is right about the fixes."""
    before = journal.known
    if not (diagnosis := made_certain(experiments, before)):
        return None
    symptoms = (*experiments.sought.symptoms, ANY_FINDING)
    checking = replace(experiments, sought=replace(experiments.sought, symptoms=symptoms))
    journal.note(cell=diagnosis.checked.cell, diagnosis=diagnosis)
    _find_ranges(checking, ground, journal, releases)
    if misses_the_crash(experiments, journal.known):
        journal.known = replace(before, diagnosis=replace(diagnosis, is_certain=False))
        return None
    return checking


def _find_ranges(
    experiments: Experiments, ground: Ground, journal: Journal, releases: list[Choice]
) -> None:
    cell = journal.known.cell
    try:
        blame = Blame(experiments, ground, cell, releases) if index_packages(cell) else None
    except CellStopped as stop:
        blame = None
        journal.note(left_out=(*journal.known.left_out, f"other releases of its packages: {stop}"))
    if blame and blame.suspect:
        _over_packages(experiments, journal, blame)
    else:
        _over_pythons(experiments, ground, journal, releases)


def _over_pythons(
    experiments: Experiments, ground: Ground, journal: Journal, releases: list[Choice]
) -> None:
    cell = journal.known.cell
    is_sparing = ground.is_report or cell.check is Check.MEMORY

    def bisections() -> tuple[CaseBisection, ...]:
        rules = experiments.rules(experiments.sample(cell), ground.rules)
        return bisect_pythons(experiments, cell, releases, rules if is_sparing else Rules())

    mentioned = [replace(cell, choice=each) for each in mentioned_among(ground.claim, releases)]
    experiments.measure(mentioned, 1, 0.2)
    journal.note(bisections=bisections())
    left_out = [*journal.known.left_out, *_series_without(releases, ground.releases)]
    if not sweep(experiments, cell, releases, nearby=is_sparing):
        left_out.append("some releases in the middle of a series: time ran out")
    journal.note(bisections=bisections(), left_out=tuple(left_out))


def _over_packages(experiments: Experiments, journal: Journal, blame: Blame) -> None:
    newest = blame.newest()
    journal.note(newest=newest, owners=tuple(blame.owners), pythons_with_wheels=blame.with_wheels())
    for found in blame.packages(newest):
        journal.note(bisections=found, unisolated=tuple(blame.unisolated))
    pythons = blame.on_other_pythons()
    journal.note(pythons=tuple(pythons))
    crash = experiments.sample(journal.known.cell)
    if not blame.owners or any(looks_fixed(crash, sample) for sample in pythons):
        journal.note(bisections=(*journal.known.bisections, *blame.pythons()))


def _series_without(tested: Sequence[Choice], asked: Sequence[Choice]) -> tuple[str, ...]:
    """The crash needs a kind of build that not every series has."""
    covered = {release_of(each).series for each in tested}
    series = [
        s for s in dict.fromkeys(release_of(each).series for each in asked) if s not in covered
    ]
    text = f"Python {', '.join(series)}: no provider has the build that the crash needs prebuilt"
    return (text,) if series else ()


def _why_no_hang(experiments: Experiments, known: Investigation) -> str | None:
    """A report's hang is given little time, and may be a slow program or an endless one."""
    assert known.crash
    crash, cell = known.crash.result, known.crash.cell
    if experiments.is_surely_hung(crash):
        return None
    code = (content.decode() for name, content in cell.repro.files.items() if name.endswith(".py"))
    at_work = any(each.running for each in crash.threads) or "sleep" in (crash.signature or "")
    if at_work and any(map(runs_for_ever, code)):
        return "it has a loop with no way out, which cannot be told from a hang"
    if cell.options.timeout:
        return None
    probes = [probe for each in known.bisections for probe in each.probes.values()]
    hung = [cell, *[each.cell for each in probes if each.standing.has_bug][-1:]]
    patient = [each.with_options(timeout=DEFAULT_TIMEOUT, backtrace=False) for each in hung]

    def again(cell: Cell) -> Sample:
        return experiments.lab.sampler.further(cell, experiments.sought, until(1))

    for sample in in_threads(again, patient, len(patient), experiments.end):
        # A run that ends quickly shows only that the hang does not come every time.
        is_slow = sample.result.seconds >= crash.seconds / 2
        if sample.standing.has_run and not sample.standing.has_bug and is_slow:
            return f"it is slow, and ended after {sample.result.seconds:.0f} s; raise --timeout"
    return None
