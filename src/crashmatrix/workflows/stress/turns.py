"""Sharing the budget: each explorer gets turns, and after each its candidates are confirmed."""

import time
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from crashmatrix.engine.sampler import DeadlinePassed, Sampler
from crashmatrix.investigate.stress.blame import are_one_fault
from crashmatrix.investigate.stress.confirm import BuiltProject, ConfirmedFinding, Confirmer
from crashmatrix.investigate.stress.explorers import Explorer, exploring_cell, report_in
from crashmatrix.investigate.stress.records import (
    CandidateCrash,
    Coverage,
    Hindrance,
    Plan,
    Report,
    SetAside,
    Status,
    StressFinding,
)
from crashmatrix.model.progress import Progress
from crashmatrix.model.vocabulary import Check, StressMode
from crashmatrix.workflows.stress.request import StressRequest
from crashmatrix.workflows.stress.targets import Obstacle

# Short turns show progress, and leave little to be lost to Ctrl-C.
_LONGEST_TURN, _SHORTEST_TURN = 30.0, 2.0
# The rest of the time is kept for confirming.
_SHARE_FOR_EXPLORING = 0.7
_TEST_SECONDS, _LEAST_GRACE = 10.0, 15.0


class Exploration:
    """One explorer's state between its turns."""

    def __init__(self, explorer: Explorer, target: BuiltProject | Obstacle) -> None:
        self.explorer = explorer
        self.target = target if isinstance(target, BuiltProject) else None
        self.obstacle = target if isinstance(target, Obstacle) else _obstacle_in(explorer, target)
        self.report = Report()
        self.waiting: list[CandidateCrash] = []
        # By the key of its candidates, a fault's index among the findings, or why it is none.
        self.verdicts: dict[str, int | SetAside] = {}

    @property
    def is_unfinished(self) -> bool:
        total = self.report.total
        return not self.obstacle and (total is None or len(self.report.units) < total)

    def coverage(self, *, was_stopped: bool = False) -> Coverage:
        report, statuses = self.report, Counter(self.report.units.values())
        set_aside = Counter(report.set_aside)
        for verdict in self.verdicts.values():
            if isinstance(verdict, SetAside):
                set_aside[verdict] += 1
        obstacle = self.obstacle
        if not (obstacle or statuses[Status.TRIED] or self.verdicts):
            hindrance = Hindrance.NOTHING_TRIED
            if self.is_unfinished:
                hindrance = Hindrance.STOPPED if was_stopped else Hindrance.OUT_OF_TIME
            if report.total == 0:
                hindrance = (
                    Hindrance.NO_TESTS if self.explorer.unit == "test" else Hindrance.NO_TYPES
                )
            obstacle = Obstacle(hindrance)
        return Coverage(
            mode=self.explorer.mode,
            explorer=self.explorer.name,
            python=self.target.python if self.target else "",
            hindrance=obstacle.hindrance if obstacle else None,
            detail=obstacle.detail if obstacle else "",
            unit=self.explorer.unit,
            total=report.total or 0,
            statuses=dict(statuses),
            left_out=max(0, (report.total or 0) - len(report.units)),
            counts=report.counts,
            set_aside=dict(set_aside),
            crashing_calls=report.crashing_calls,
            unconfirmed=len({candidate.key for candidate in self.waiting} - self.verdicts.keys()),
        )


def _obstacle_in(explorer: Explorer, target: BuiltProject) -> Obstacle | None:
    environment = target.survey.environment
    if explorer.mode is StressMode.THREADS and not (environment and environment.free_threaded):
        return Obstacle(Hindrance.NO_FREE_THREADING)
    return None


class ExplorerTurns:
    def __init__(
        self,
        sampler: Sampler,
        request: StressRequest,
        progress: Progress,
        tell: Callable[[StressFinding], None],
    ) -> None:
        """Prepare the explorers' turns. `tell` is called with each new finding."""
        self._sampler, self._request, self._progress, self._tell = sampler, request, progress, tell
        self.explorations: list[Exploration] = []
        self.confirmed: list[ConfirmedFinding] = []
        self._end = 0.0

    def run(self) -> None:
        """Go round the explorers until all are finished, or the budget is spent."""
        budget = self._request.budget
        self._end = time.monotonic() + budget
        is_first_round = True
        while active := [entry for entry in self.explorations if entry.is_unfinished]:
            for position, exploration in enumerate(active):
                left, later = self._end - time.monotonic(), len(active) - position - 1
                seconds = min(_LONGEST_TURN, _SHARE_FOR_EXPLORING * left / (later + 1))
                # Every mode gets one turn, however late. The second half of one need not.
                is_owed = is_first_round and not exploration.explorer.requirements
                if not is_owed and left < 0.15 * budget:
                    return self._confirm_all()
                self._explore(exploration, max(seconds, _SHORTEST_TURN))
                # Those that have had no turn yet must get one.
                self._confirm(exploration, self._end - is_first_round * later * 0.1 * budget)
            is_first_round = False
        return self._confirm_all()

    def _confirm_all(self) -> None:
        # A crash that has been seen is worth a little more time than was given.
        deadline = max(self._end, time.monotonic()) + max(0.1 * self._request.budget, _LEAST_GRACE)
        for exploration in self.explorations:
            self._confirm(exploration, deadline)

    def _explore(self, exploration: Exploration, seconds: float) -> None:
        explorer, target, request = exploration.explorer, exploration.target, self._request
        assert target
        plan = Plan(
            explorer=explorer.name,
            distribution=target.distribution,
            extensions=target.extensions,
            seed=request.seed,
            seconds=seconds,
            timeout=request.options.timeout or max(3.0, min(_TEST_SECONDS, request.budget / 15)),
            report=replace(exploration.report, candidates=()),
        )
        done, total = len(plan.report.units), plan.report.total
        extent = f", after {done} of {total} {explorer.unit}s" if total else ""
        name = explorer.mode + (" (each test in parallel)" if explorer.requirements else "")
        cell = exploring_cell(target.suite, explorer, plan)
        started = time.monotonic()
        with self._progress.activity(f"{name} on Python {target.python}{extent}"):
            result = self._sampler.measure(cell)
        # The probe and the plugin are part of the build, which the budget does not count.
        self._end += max(0.0, time.monotonic() - started - result.seconds)
        self._sampler.ledger.release(cell)
        if (report := report_in(result)) and report.obstacle:
            exploration.obstacle = Obstacle(Hindrance.DID_NOT_START, report.obstacle)
        elif report:
            exploration.report = report
            exploration.waiting += report.candidates
        else:
            detail = result.message or result.signature or "pytest ran no test"
            exploration.obstacle = Obstacle(Hindrance.DID_NOT_START, detail)

    def _confirm(self, exploration: Exploration, deadline: float) -> None:
        if not (exploration.waiting and exploration.target):
            return
        mode = exploration.explorer.mode
        confirmer = Confirmer(
            sampler=self._sampler,
            target=exploration.target,
            mode=mode,
            check=next(iter(self._request.selection.entry.check), Check.MEMORY),
            deadline=deadline,
        )
        with self._progress.activity(f"{mode}: confirming what crashed"):
            while exploration.waiting:
                # Each fault gets its first try before any gets a second.
                candidate = min(
                    exploration.waiting, key=lambda waiting: waiting.key in exploration.verdicts
                )
                try:
                    self._decide(exploration, candidate, confirmer)
                except DeadlinePassed:
                    return
                exploration.waiting.remove(candidate)

    def _decide(
        self, exploration: Exploration, candidate: CandidateCrash, confirmer: Confirmer
    ) -> None:
        if isinstance(index := exploration.verdicts.get(candidate.key), int):
            self._merge(index, confirmer.mode, candidate)
            return
        findings = [confirmed.finding for confirmed in self.confirmed]
        verdict = confirmer.confirm(candidate, findings)
        if isinstance(verdict, SetAside):
            exploration.verdicts[candidate.key] = verdict
            return
        index = 0
        while index < len(findings) and not are_one_fault(verdict.finding, findings[index]):
            index += 1
        exploration.verdicts[candidate.key] = index
        if index < len(findings):
            self._merge(index, confirmer.mode, candidate)
        else:
            self.confirmed.append(verdict)
            self._tell(verdict.finding)

    def _merge(self, index: int, mode: StressMode, candidate: CandidateCrash) -> None:
        """Note on a finding what else has reached its fault."""
        finding = self.confirmed[index].finding
        if mode is not finding.mode:
            finding = replace(finding, also_in=tuple(dict.fromkeys((*finding.also_in, mode))))
        elif candidate.way is finding.way and candidate.subject:
            finding = replace(
                finding,
                subjects=tuple(dict.fromkeys((*finding.subjects, candidate.subject))),
                reached_by=tuple(dict.fromkeys((*finding.reached_by, *candidate.reached_by))),
            )
        self.confirmed[index] = replace(self.confirmed[index], finding=finding)
