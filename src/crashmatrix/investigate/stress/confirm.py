"""From a candidate to a finding: one of its programs fails repeatedly, and its control passes."""

import itertools
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import luck
from crashmatrix.engine.classify.frames import function_name, without_numbering
from crashmatrix.engine.evidence import ANY_CRASH, ANY_FINDING, Evidence, Sought, evidence
from crashmatrix.engine.sampler import Goal, Sample, Sampler, until
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.stress.blame import are_one_fault, location_in, why_not_own
from crashmatrix.investigate.stress.explorers import program_cell
from crashmatrix.investigate.stress.records import (
    CandidateCrash,
    SetAside,
    StressFinding,
    StressProgram,
    StressStep,
)
from crashmatrix.model.cells import Cell
from crashmatrix.model.privacy import shareable
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Check, Outcome, StressMode

# Three failures against three passes of the control are just this unlikely to be luck.
_MAX_LUCK, _FAILURES, _MAX_RUNS = 0.05, 3, 12
_TIMEOUT, _HANG_SECONDS = 60.0, 8.0
# What a run under valgrind may take.
_CHECK_SECONDS = 20.0
_CRASH = Expectation(outcome=tuple(outcome for outcome in Outcome if outcome.crashed))
_RESTART = """\
import os
import sys
{imports}
if {condition}"{name}" not in os.environ:  # {reason}
    os.environ["{name}"] = "{value}"
    os.execv(sys.executable, [sys.executable, *getattr(sys, "orig_argv", [0, *sys.argv])[1:]])

"""
# The fields of `_RESTART`, for each environment variable that a program needs.
_Variables = tuple[dict[str, str], ...]
_DEBUG_ALLOCATOR = {
    "name": "PYTHONMALLOC",
    "value": "debug",
    "reason": "so that a use of freed memory crashes",
    "imports": "",
    "condition": "",
}
_GIL_OFF = {
    "name": "PYTHON_GIL",
    "value": "0",
    "reason": "force it off",
    "imports": "import sysconfig\n",
    "condition": 'sysconfig.get_config_var("Py_GIL_DISABLED") and ',
}


class BuiltProject(msgspec.Struct, frozen=True, kw_only=True):
    """The project, as it has been built for one Python."""

    # The cell that would run its tests.
    suite: Cell
    # A run that has imported its extension modules.
    survey: CellResult
    distribution: str
    extensions: tuple[str, ...]

    @property
    def python(self) -> str:
        return str(self.survey.environment.release) if self.survey.environment else ""

    def libraries_in(self, run: CellResult) -> set[str]:
        """Return the project's libraries, as `library_of` names them."""
        names = {extension.rpartition(".")[2] for extension in self.extensions}
        for library in run.libraries:
            if library.package == self.distribution:
                names.add(library.name.partition(".")[0].partition("-")[0])
        return names


class ConfirmedFinding(msgspec.Struct, frozen=True):
    finding: StressFinding
    result: CellResult


class Confirmer(msgspec.Struct, frozen=True, kw_only=True):
    sampler: Sampler
    target: BuiltProject
    mode: StressMode
    # What looks for the cause of a crash that may come of damage done earlier.
    check: Check
    # A `time.monotonic()`, after which `DeadlinePassed` is raised.
    deadline: float

    def confirm(
        self, candidate: CandidateCrash, found: Sequence[StressFinding]
    ) -> ConfirmedFinding | SetAside:
        """Try the candidate's programs in turn. A fault among `found` is not proved anew."""
        needs_gil_off = self.mode is StressMode.THREADS and self.target.survey.gil_enabled
        needed: _Variables = (_GIL_OFF,) if needs_gil_off else ()
        choices = needed, (*needed, _DEBUG_ALLOCATOR)
        scripts = [program for program in candidate.programs if not program.file]
        in_project = [program for program in candidate.programs if program.file]
        reasons = [SetAside.NO_PROGRAM]
        for programs, variables in itertools.product((scripts, in_project), choices):
            for program in programs:
                verdict = self._try(candidate, program, variables, found)
                if isinstance(verdict, ConfirmedFinding) or verdict is SetAside.DELIBERATE:
                    return verdict
                reasons.append(verdict)
                # The later scripts do less, which helps only if this one failed in another way.
                if verdict in (SetAside.NOT_REPEATED, SetAside.NO_PROGRAM):
                    break
        return min(reasons, key=list(SetAside).index)

    def _cell(
        self, candidate: CandidateCrash, program: StressProgram, text: str, variables: _Variables
    ) -> Cell:
        suite = self.target.suite
        if not program.file:
            # A script is for pasting, so it sets its variables itself.
            restarts = "".join(_RESTART.format(**variable) for variable in variables)
            text = restarts + shareable(text, suite.secrets)
        timeout = _HANG_SECONDS if candidate.may_hang else _TIMEOUT
        cell = program_cell(suite, self.mode, replace(program, text=text), candidate.test, timeout)
        if program.file:
            env = [(variable["name"], variable["value"]) for variable in variables]
            return cell.with_options(env=(*cell.options.env, *env))
        return cell

    def _try(
        self,
        candidate: CandidateCrash,
        program: StressProgram,
        variables: _Variables,
        found: Sequence[StressFinding],
    ) -> ConfirmedFinding | SetAside:
        cell = self._cell(candidate, program, program.text, variables)
        control = self._cell(candidate, program, program.control, variables)
        symptom = ANY_CRASH if candidate.may_hang else _CRASH
        if candidate.error:
            symptom = Expectation(outcome=(Outcome.FAIL,), message=candidate.error)
        sought, is_race = Sought(symptoms=(symptom,)), self.mode is StressMode.THREADS
        if (unstressed := self._run(control, sought, until(1))).standing.has_bug:
            return SetAside.WITHOUT_STRESS
        if unstressed.result.outcome is not Outcome.PASS:
            return SetAside.NO_PROGRAM
        if not (sample := self._run(cell, sought, until(3 if is_race else 1))).standing.has_bug:
            is_other_crash = sample.was_tried and sample.result.outcome.crashed
            return SetAside.CPYTHON if is_other_crash else SetAside.NOT_REPEATED
        if is_race:
            sample = self._run(cell, sought, until(_MAX_RUNS, bugs=_FAILURES))
        run, reason = self._best_run(sample, candidate)
        is_elsewhere = (
            not self._finding(candidate, run).location and candidate.way is not StressStep.NEW
        )
        is_damage = _DEBUG_ALLOCATOR in variables or run.outcome is Outcome.ABORT or is_elsewhere
        if is_damage and run.outcome.crashed and not is_race and reason in (None, SetAside.CPYTHON):
            run = self._with_cause(run, self._cell(candidate, program, program.text, ()))
            reason = why_not_own(run, candidate, self.target.libraries_in(run))
        if reason:
            return reason
        finding = self._finding(candidate, run)
        if any(are_one_fault(finding, known) for known in found):
            return ConfirmedFinding(finding, run)

        sample = self._run(cell, sought, until(_MAX_RUNS, bugs=_FAILURES))
        rate = sample.standing.rate

        def is_settled(standing: Standing) -> bool:
            is_proved = luck(rate, standing.rate) <= _MAX_LUCK
            return (
                is_proved or standing.fails or standing.is_stuck or standing.runs >= 4 * _MAX_RUNS
            )

        if rate.failures < (sample.standing.few_runs or _FAILURES):
            return SetAside.NOT_REPEATED
        if (standing := self._run(control, sought, is_settled).standing).fails:
            return SetAside.WITHOUT_STRESS
        if luck(rate, standing.rate) > _MAX_LUCK:
            return SetAside.NOT_REPEATED
        finding = replace(finding, failures=rate.failures, runs=rate.runs)
        if not program.file:
            script = next(iter(cell.repro.files.values())).decode()
            unchanged = next(iter(control.repro.files.values())).decode()
            finding = replace(finding, script=script, control=unchanged)
        return ConfirmedFinding(finding, replace(run, counts=sample.result.counts))

    def _run(self, cell: Cell, sought: Sought, goal: Goal) -> Sample:
        return self.sampler.measure_in_time([cell], goal, sought, self.deadline)[0]

    def _best_run(
        self, sample: Sample, candidate: CandidateCrash
    ) -> tuple[CellResult, SetAside | None]:
        """Pick a run with the project on its stack, since a race crashes in varying places."""
        judged = []
        for run in (sample.result, *(group.first for group in sample.tally.groups)):
            if evidence(run, sample.sought) is Evidence.BUG:
                judged.append((run, why_not_own(run, candidate, self.target.libraries_in(run))))
        return min(judged, key=lambda pair: pair[1] is not None)

    def _with_cause(self, run: CellResult, cell: Cell) -> CellResult:
        """Add where the project had allocated or freed the memory, if the check can tell."""
        if self.deadline - time.monotonic() < 2 * _CHECK_SECONDS:
            return run
        cell, sought = cell.with_options(check=self.check), Sought(symptoms=(ANY_FINDING,))
        self.sampler.extend([(cell, until(1))], sought, time.monotonic() + _CHECK_SECONDS)
        checked = self.sampler.sample(cell, sought)
        if not (checked.standing.has_bug and (cause := checked.result.cause)):
            return run
        libraries = self.target.libraries_in(run)
        stacks = {}
        for name in ("freed", "allocated"):
            location = location_in(frames := getattr(cause, name), libraries)
            stacks[name] = frames[frames.index(location) :] if location else ()
        return replace(run, cause=replace(cause, **stacks)) if any(stacks.values()) else run

    def _finding(self, candidate: CandidateCrash, run: CellResult) -> StressFinding:
        libraries = self.target.libraries_in(run)
        location = location_in(run.frames, libraries)
        allocation = location_in(candidate.allocation, libraries)
        place = location or allocation
        function = place and without_numbering(function_name(place) or "")
        return StressFinding(
            mode=self.mode,
            way=candidate.way,
            outcome=run.outcome,
            signature=run.signature,
            frames=run.frames,
            script=None,
            message=run.message,
            python=self.target.python,
            subjects=(candidate.subject or function or self.target.distribution,),
            location=location,
            allocation=allocation,
            cause=run.cause,
            reached_by=candidate.reached_by,
            test=shareable(candidate.test, self.target.suite.secrets) or None,
            is_porting_work=self.mode is StressMode.THREADS and self.target.survey.gil_enabled,
        )
