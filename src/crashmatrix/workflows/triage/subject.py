"""What is to be triaged: the user's own script or repro, or a stranger's report."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config import suites
from crashmatrix.config.files import STANDARD_INPUT, Files, read_up_to
from crashmatrix.config.repro_file import DEFAULT_CASE, CaseTable, ReproTable, make_repro
from crashmatrix.config.repros import REPRO_FILE, load_repro
from crashmatrix.config.settings import Settings
from crashmatrix.config.tables import located
from crashmatrix.investigate.conditions import with_conditions
from crashmatrix.investigate.symptoms import exception_mark, reported_failure
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded, shareable_path, with_credentials_marked
from crashmatrix.model.repro import DEFAULT_TIMEOUT, Repro
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim, Packages, claim_of, read_claim
from crashmatrix.reading.report import (
    MAX_REPORT_BYTES,
    Extraction,
    NoCode,
    Reading,
    read_report,
    text_of,
)
from crashmatrix.reading.statements import Statement
from crashmatrix.reading.symptoms import WRONG_OUTPUT
from crashmatrix.workflows.identify.answer import ObservedCrash
from crashmatrix.workflows.identify.traces import sighting_in
from crashmatrix.workflows.triage.issue import address_in, fetch_issue
from crashmatrix.workflows.triage.plan_folder import plan_at, read_plan

# For a hang, and for a loop that is meant to be endless: each such run takes all of its time.
SHORT_TIMEOUT = 10.0


class Program(msgspec.Struct, frozen=True):
    """A way to run a block of a report, as a repro with one case."""

    repro: Repro
    read: Extraction


class Subject(msgspec.Struct, frozen=True, kw_only=True):
    # Of a report, its likeliest program.
    repro: Repro
    programs: tuple[Program, ...] = ()
    claim: Claim = Claim()
    packages: Packages = Packages()

    @property
    def is_report(self) -> bool:
        return bool(self.programs)


class NothingToRun(UsageError):
    """A report with no code. A triage can still say what its stack is like, and what to ask."""

    def __init__(
        self, message: str, seen: ObservedCrash | None, claim: Claim, notes: list[str]
    ) -> None:
        super().__init__(message)
        self.seen, self.claim, self.notes = seen, claim, notes


def is_own(path: Path) -> bool:
    """Tell whether `path` is the user's own script or repro, and not a report or a plan."""
    is_repro = path.is_dir() or path.suffix in (".py", ".pyw") or path.name == REPRO_FILE
    return is_repro and not plan_at(path)


def spelled(path: Path) -> str:
    """Return the path or address as a command for others to run would give it."""
    return "-" if path == STANDARD_INPUT else str(address_in(path) or shareable_path(path))


def load_subject(
    path: Path, blocks: Sequence[int], destination: Path | None, settings: Settings
) -> Subject:
    """Load a script, repro, plan or report. `destination` is where it will be saved, if at all."""
    piped, address = path == STANDARD_INPUT, address_in(path)
    path, day, notes = expanded(path), None, list[str]()
    if address:
        text, day, notes = fetch_issue(address, settings)
        path = Path(f"issue-{address.number}")
    elif plan := plan_at(path):
        reading, home = read_plan(plan, blocks), Path(os.path.abspath(destination or plan))
        with located(plan):
            reading = replace(reading, claim=with_conditions(reading.claim, ""))
            return _subject_of(reading, home.name, home, _overruled_claims(reading))
    elif is_own(path):
        if blocks:
            raise UsageError("--block chooses among a report's blocks; --case chooses a case")
        return Subject(repro=load_repro(path))
    home = Path(os.path.abspath(destination or ("report" if piped else path)))
    data = text.encode(errors="replace") if address else read_up_to(MAX_REPORT_BYTES, path, path)
    with located(address or ("standard input" if piped else path)):
        try:
            reading = read_report(text := text_of(data), blocks)
        except NoCode as lack:
            if not ((seen := sighting_in(text)) or lack.unusable):
                raise NoCode("\n  ".join([str(lack), *notes])) from None
            claim = _completed(read_claim(text, (), ())[0], lack.unusable, text)
            raise NothingToRun(str(lack), seen, claim, notes) from None
        claim = replace(_completed(reading.claim, reading.unusable, text), day=day)
        links, name = (str(address),) if address else (), home.name if destination else home.stem
        return _subject_of(replace(reading, claim=claim), name, home, notes, links)


def _completed(claim: Claim, unusable: Sequence[Statement], report: str) -> Claim:
    """Add the commands that cannot be run, without their logins, and the report's conditions."""
    commands = [replace(stated, value=with_credentials_marked(stated.value)) for stated in unusable]
    return with_conditions(replace(claim, statements=(*claim.statements, *commands)), report)


def _subject_of(
    reading: Reading, name: str, home: Path, notes: Sequence[str], links: tuple[str, ...] = ()
) -> Subject:
    programs, ways = list[Program](), Counter[int]()
    for read in reading.programs:
        ways[read.block] += 1
        case = f"block-{read.block}" + (f".{ways[read.block]}" if ways[read.block] > 1 else "")
        table = replace(_fitted_to_claim(read, reading.claim), links=links or read.table.links)
        # This is set in the case, which a plan leaves out, so that it follows an edited claim.
        mark = exception_mark(reading.claim) if table.fails_on is None else None
        # A long log is cut, but keeps the line that an expectation names.
        expect = (
            tuple(reported_failure(reading.claim)[:1]) if table.from_source and not mark else ()
        )
        cases = {case if programs else DEFAULT_CASE: CaseTable(fails_on=mark, expect=expect)}
        files = {path: code.encode(errors="surrogateescape") for path, code in read.files.items()}
        repro = make_repro(name, home, replace(table, cases=cases), Files(files), None)
        programs.append(Program(repro, replace(read, table=table, notes=(*read.notes, *notes))))
    return Subject(
        repro=programs[0].repro,
        programs=tuple(programs),
        claim=reading.claim,
        packages=reading.packages,
    )


def _fitted_to_claim(program: Extraction, claim: Claim) -> ReproTable:
    """Return the program's table with the output and timeout that the symptom calls for."""
    table, hangs = program.table, claim.symptom == Outcome.TIMEOUT
    if claim.symptom == WRONG_OUTPUT:
        table = replace(table, prints=table.prints or claim.expected_output)
    if program.is_endless and not hangs:
        table = replace(table, endless=True)
    if table.project and table.timeout == DEFAULT_TIMEOUT:
        # Tests of crash handlers crash their children on purpose.
        timeout = DEFAULT_TIMEOUT if hangs else suites.DEFAULT_TIMEOUT
        return replace(table, timeout=timeout, child_crashes=False)
    if (hangs or table.endless) and table.timeout == DEFAULT_TIMEOUT:
        table = replace(table, timeout=SHORT_TIMEOUT)
    return table


def _overruled_claims(plan: Reading) -> list[str]:
    """Return a note for each package whose pin is not the version that a plan claims first."""
    claimed = claim_of(plan.claim.statements, (), (), "")[1].listed
    return [
        f"{REPRO_FILE} pins {name} {version}, which goes before the claimed {claimed[name]}"
        for name, version in plan.packages.listed.items()
        if claimed.get(name, version) != version
    ]
