"""Finding which of a report's programs has the crash, or what kept it from showing."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence, why_no_evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.text import in_prose
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.triage import details
from crashmatrix.workflows.triage.conditions import unmet
from crashmatrix.workflows.triage.discover import Discovery, discover
from crashmatrix.workflows.triage.experiments import Experiments, runs_to_clear
from crashmatrix.workflows.triage.findings import OtherBlock
from crashmatrix.workflows.triage.ground import Ground
from crashmatrix.workflows.triage.journal import Journal
from crashmatrix.workflows.triage.likeness import likeness
from crashmatrix.workflows.triage.start import Start, start_of
from crashmatrix.workflows.triage.subject import Program, Subject
from crashmatrix.workflows.triage.supply import Supply


class Reproduction:
    def __init__(
        self,
        experiments: Experiments,
        ground: Ground,
        journal: Journal,
        subject: Subject,
        allowed: Collection[str] | None,
    ) -> None:
        self._experiments, self._ground, self._journal = experiments, ground, journal
        self._programs = subject.programs
        self._supply = Supply(experiments, ground, subject.packages, allowed)
        self._starts: dict[int, Start] = {}

    def first_runs(self) -> Start:
        """Each program in turn where the reporter stood, until one crashes as reported."""
        crashing = []
        for number in range(len(self._programs)):
            start = self._start(number)
            if (sample := self._experiments.sample(start.cell)).standing.has_bug:
                crashing.append(start)
                if not likeness(self._ground.claim, sample).reported:
                    return self._taking(start)
            elif number == 0 and sample.was_tried:
                self._journal.tell(f"No crash yet: {details.ending(sample)}.")
        starts = list(self._starts.values())
        if all(each.problem for each in starts) and starts[0].needs_consent:
            raise UsageError(starts[0].problem)
        ran = [each for each in starts if self._experiments.sample(each.cell).standing.has_run]
        return self._taking([*crashing, *ran, *starts][0])

    def find(self) -> Discovery:
        ground, first = self._ground, self.first_runs()
        if self._experiments.sample(first.cell).standing.has_bug:
            kind = ground.reported if first.cell.choice in ground.reported else ground.releases
            return Discovery(cell=first.cell, releases=tuple(kind))
        ready = [each for each in self._starts.values() if not each.problem]
        found: dict[str, Discovery] = {}
        claimed = self._claimed()
        for quick, starts in ((True, ready), (False, [each for each in claimed if each in ready])):
            for start in starts:
                if not quick and (
                    start.program.read.is_inert or found[start.cell.case.name].obstacle
                ):
                    continue
                own = replace(
                    self._experiments,
                    case=start.cell.case,
                    sought=self._experiments.sample(start.cell).sought,
                )
                found[start.cell.case.name] = result = discover(
                    own, start.cell, ground, quick=quick
                )
                if result.cell:
                    self._taking(start)
                    return result
        return self._without_a_crash(claimed, found)

    def other_blocks(self) -> tuple[OtherBlock, ...]:
        """A report may hold several crashes, and the fix of one need not be that of the others."""
        known, blocks = self._journal.known, []
        assert known.crash
        fixes = (
            each.probes[boundary.after].cell
            for each in known.bisections
            for boundary in each.boundaries
            if boundary.from_evidence is Evidence.BUG
            and each.probes[boundary.after].standing.has_run
        )
        fix = next(fixes, None)
        for program in self._programs:
            read = program.read
            if known.block in (None, read.block) or read.is_inert or not read.is_claimed:
                continue
            if (
                there := self._like(program, known.crash.cell, runs_to_clear(known.crash))
            ).was_tried:
                fixed = None
                if fix and there.standing.has_bug:
                    fixed = self._like(program, fix, runs_to_clear(known.crash))
                blocks.append(OtherBlock(number=read.block, there=there, fixed=fixed))
        return tuple(blocks)

    def _like(self, program: Program, cell: Cell, runs: int) -> Sample:
        repro = replace(program.repro, dependencies=(), conda=cell.repro.conda)
        return self._experiments.measure(
            [replace(cell, repro=repro, case=repro.cases[0])], runs, 0.1
        )[0]

    def _start(self, number: int) -> Start:
        start = start_of(self._programs[number], self._experiments, self._ground, self._supply)
        self._starts[number] = start
        return start

    def _taking(self, start: Start) -> Start:
        several = len({each.read.block for each in self._programs}) > 1
        block = start.program.read.block if several else None
        self._journal.note(cell=start.cell, mends=start.mends, block=block)
        return start

    def _claimed(self) -> list[Start]:
        starts = list(self._starts.values())
        return [each for each in starts if each.program.read.is_claimed] or starts[:1]

    def _without_a_crash(self, claimed: Sequence[Start], found: dict[str, Discovery]) -> Discovery:
        """It is not reproduced only if each block that should crash passed where it should have."""
        for start in claimed:
            self._taking(start)
            result = found.get(start.cell.case.name, Discovery(obstacle=start.problem))
            if start.program.read.is_inert and not start.problem:
                return replace(
                    result, obstacle="nothing calls what the code defines, so it never ran"
                )
            samples = [
                e for e in self._experiments.samples() if e.cell.case.name == start.cell.case.name
            ]
            passes = [
                each.result
                for each in samples
                if each.standing.counts.get((Evidence.CLEAN, Outcome.PASS))
            ]
            first = self._experiments.sample(start.cell)
            ran = [each.result for each in samples if each.standing.runs]
            if passes and (lacks := unmet(self._ground.claim, ran)):
                self._journal.note(lacks=tuple(lacks))
                return replace(
                    result, obstacle=f"{in_prose([each.what for each in lacks])} could not be had"
                )
            if result.obstacle:
                return result
            if not passes or unmet(self._ground.claim, passes):
                ending = why_no_evidence(first.result)
                return replace(
                    result, obstacle=f"where it should crash, it ends in another way ({ending})"
                )
        return found[self._taking(claimed[0]).cell.case.name]
