"""One case or one report, from its first run to all that is known of it."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from crashmatrix.engine.lab import Lab
from crashmatrix.engine.plan import notes_of
from crashmatrix.model.cells import Cell, version_axes
from crashmatrix.model.repro import Case
from crashmatrix.model.vocabulary import Check
from crashmatrix.workflows.triage.blame import index_packages
from crashmatrix.workflows.triage.cause import diagnose
from crashmatrix.workflows.triage.experiments import Experiments
from crashmatrix.workflows.triage.findings import Investigation
from crashmatrix.workflows.triage.ground import Ground
from crashmatrix.workflows.triage.investigate import examine, find_in_own, vary
from crashmatrix.workflows.triage.journal import Journal
from crashmatrix.workflows.triage.reproduce import Reproduction
from crashmatrix.workflows.triage.sought import sought_at_first, sought_in
from crashmatrix.workflows.triage.subject import Subject
from crashmatrix.workflows.triage.to_commit import Checkout


class Inquiry:
    def __init__(
        self,
        lab: Lab,
        ground: Ground,
        subject: Subject,
        case: Case,
        seconds: float,
        allowed: Collection[str] | None,
    ) -> None:
        """`allowed` are the unnamed packages that may be installed; None allows all."""
        axes = version_axes(subject.repro, ground.options)
        cell = Cell(
            repro=subject.repro,
            case=case,
            choice=ground.releases[-1],
            versions=tuple(axis[0] for axis in axes),
            options=ground.options,
        )
        left_out = tuple(
            f"{name} other than {version}: choose another with --with"
            for (name, version), *others in axes
            if others
        )
        claim = ground.claim if subject.is_report else None
        self._ground, self._releases = ground, tuple(ground.releases)
        self._journal = Journal(
            lab.progress, Investigation(cell=cell, claim=claim, left_out=left_out)
        )
        self._experiments = Experiments(
            lab, case, sought_at_first(cell), time.monotonic() + seconds
        )
        self.reproduction = None
        if claim:
            self._experiments = replace(self._experiments, case=None, sought=sought_in(claim))
            self.reproduction = Reproduction(
                self._experiments, ground, self._journal, subject, allowed
            )

    def find_ranges(self) -> None:
        ground, journal = self._ground, self._journal
        if self.reproduction:
            found = self.reproduction.find()
        else:
            found = find_in_own(self._experiments, ground, journal)
        journal.note(attempts=found.attempts, obstacle=found.obstacle)
        cell = found.cell or journal.known.cell
        self._experiments = replace(
            self._experiments, case=cell.case, sought=self._experiments.sample(cell).sought
        )
        if found.cell:
            self._experiments = examine(self._experiments, ground, journal, found)
            usual = journal.known.cell.choice in ground.releases
            self._releases = tuple(ground.releases) if usual else found.releases

    def look_closer(self, checkout: Checkout | None) -> None:
        """In order of value: its cause, the report's other blocks, the commit, and what matters."""
        experiments, journal = self._experiments, self._journal
        if journal.known.obstacle or not (crash := journal.known.crash):
            return
        if not journal.known.diagnosis:
            journal.note(diagnosis=diagnose(experiments, journal.known))
        if self.reproduction:
            journal.note(other_blocks=self.reproduction.other_blocks())
        if checkout:
            rules = experiments.rules(journal.known.followed or crash, self._ground.rules)
            checkout.go_on(experiments, journal, rules)
        if crash.cell.check is Check.NONE:
            vary(experiments, journal, self._releases)

    def findings(self, *, is_partial: bool = False) -> Investigation:
        known = self._journal.known
        # Where two providers' builds share an id, the one that showed most stands for it.
        samples = sorted(self._experiments.samples(), key=lambda each: each.standing.rank)
        if known.of_python or not index_packages(known.cell):
            known = replace(known, left_out=(*known.left_out, *notes_of(self._ground.releases)))
        if known.newest:
            # The bisection may have run it further.
            known = replace(known, newest=self._experiments.sample(known.newest.cell))
        if is_partial and not (known.crash or known.obstacle):
            known = replace(known, obstacle="it was stopped before a crash showed")
        return replace(
            known, samples={each.cell.id: each for each in samples}, is_partial=is_partial
        )
