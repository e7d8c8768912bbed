"""What is to be triaged: the user's own script or repro, or a stranger's report."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config.files import STANDARD_INPUT, Files, read_up_to
from crashmatrix.config.repro_file import DEFAULT_CASE, CaseTable, make_repro
from crashmatrix.config.repros import REPRO_FILE, load_repro
from crashmatrix.config.settings import Settings
from crashmatrix.config.tables import located
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded, shareable_path
from crashmatrix.model.repro import Repro
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim, Packages, read_claim
from crashmatrix.reading.mending import runs_for_ever
from crashmatrix.reading.report import (
    MAX_REPORT_BYTES,
    Extraction,
    NoCode,
    read_report,
    text_of,
)
from crashmatrix.workflows.identify.answer import Sighting
from crashmatrix.workflows.identify.traces import sighting_in
from crashmatrix.workflows.triage.issue import address_in, fetch_issue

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


class OnlyAStack(UsageError):
    """A report with no code. A triage can still say what its crash is like."""

    def __init__(self, message: str, seen: Sighting, claim: Claim) -> None:
        super().__init__(message)
        self.seen, self.claim = seen, claim


def is_own(path: Path) -> bool:
    return path.is_dir() or path.suffix in (".py", ".pyw") or path.name == REPRO_FILE


def spelled(path: Path) -> str:
    """As a command that others may run gives it."""
    return "-" if path == STANDARD_INPUT else str(address_in(path) or shareable_path(path))


def load_subject(
    path: Path, blocks: Sequence[int], destination: Path | None, settings: Settings
) -> Subject:
    """A report's repro takes its name and path from the folder that it will be saved in."""
    piped, address = path == STANDARD_INPUT, address_in(path)
    path, day, notes = expanded(path), None, list[str]()
    if address:
        text, day, notes = fetch_issue(address, settings)
        path = Path(f"issue-{address.number}")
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
            if not (seen := sighting_in(text)):
                raise
            raise OnlyAStack(str(lack), seen, read_claim(text, (), ())[0]) from None
        programs, ways = list[Program](), Counter[int]()
        for each in reading.programs:
            ways[each.block] += 1
            case = f"block-{each.block}" + (f".{ways[each.block]}" if ways[each.block] > 1 else "")
            table = replace(
                each.table,
                links=(str(address),) if address else (),
                cases={case if programs else DEFAULT_CASE: _limits(each, reading.claim)},
            )
            files = Files({name: code.encode() for name, code in each.files.items()})
            repro = make_repro(home.name if destination else home.stem, home, table, files, None)
            programs.append(Program(repro, replace(each, notes=(*each.notes, *notes))))
    return Subject(
        repro=programs[0].repro,
        programs=tuple(programs),
        claim=replace(reading.claim, day=day),
        packages=reading.packages,
    )


def _limits(program: Extraction, claim: Claim) -> CaseTable:
    if claim.symptom == Outcome.TIMEOUT:
        return CaseTable(timeout=SHORT_TIMEOUT)
    if any(runs_for_ever(code) for name, code in program.files.items() if name.endswith(".py")):
        return CaseTable(timeout=SHORT_TIMEOUT, endless=True)
    return CaseTable()
