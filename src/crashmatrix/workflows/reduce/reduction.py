"""One reduction, from the cell that fails to a smaller repro on disk that was seen to fail."""

import re
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config.repros import load_repro
from crashmatrix.engine.evidence import Evidence, evidence
from crashmatrix.engine.sampler import Sample, Sampler
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import HarnessError, UsageError
from crashmatrix.model.privacy import removed_secrets_text, shareable_file, shareable_path
from crashmatrix.model.results import CellResult
from crashmatrix.model.secrets import HIDDEN, Secrets
from crashmatrix.model.text import counted, listed
from crashmatrix.reading.slicing import imported_modules, without_imports
from crashmatrix.store.services import Services
from crashmatrix.workflows.reduce.one_test import as_saved
from crashmatrix.workflows.reduce.reducer import Reducer
from crashmatrix.workflows.reduce.same_failure import SameFailure
from crashmatrix.workflows.reduce.saving import save
from crashmatrix.workflows.reduce.script import Script, with_body


class Size(msgspec.Struct, frozen=True):
    lines: int
    bytes: int

    def __str__(self) -> str:
        return f"{counted(self.lines, 'line')} ({self.bytes:,} bytes)"


class Reduced(msgspec.Struct, frozen=True, kw_only=True):
    """What `reduce --json` prints."""

    schema: int = 1
    output: str
    file: str
    source: str
    signature: str | None
    before: Size
    after: Size
    candidates: int
    seconds: float
    # `finished`, `budget`, `interrupted` or `error`.
    ended: str
    # Whether a last run of what was saved had the signature.
    verified: bool
    notes: tuple[str, ...]
    # The original's result, and that last run's.
    cells: tuple[CellResult, CellResult]
    # The top-level modules that the original imports, and the result does not.
    removed_imports: tuple[str, ...] = ()
    # Of a project's tests: the one that fails, or "(exit)".
    test: str | None = None
    # The fewest other tests that it was shown to need, as in a suite's `after`.
    needed_tests: tuple[str, ...] = ()
    # The command that shows it with the fewest tests that were found, in the original files.
    tests_rerun: str = ""


def size_of(source: bytes) -> Size:
    return Size(len(source.splitlines()), len(source))


class Reduction:
    """One reduction in progress. However `search` ends, `finish` saves the best script found."""

    def __init__(
        self, services: Services, sampler: Sampler, cell: Cell, original: CellResult, script: Script
    ) -> None:
        self._services = services
        self._cell = cell
        self._original = original
        self._script = script
        self._started = time.monotonic()
        self._reducer = Reducer(services)
        self._failure = SameFailure(sampler, cell, original)
        self._accepted = [script.body]
        self._candidates = 0
        self._told, self._size_told = 0.0, size_of(script.header + script.body)
        if not (again := self._failure.confirm(self._with(script.body))).standing.has_bug:
            raise HarnessError(
                f"{cell.id} does not fail in the same way twice: first {original.signature}, then "
                f"{_ending(again)}; give --repeat if it is flaky"
            )
        if (tries := self._failure.tries) > 1:
            services.progress.note(f"it is flaky, so a candidate gets up to {tries} runs")

    def search(self, seconds: float, *, thorough: bool) -> bool:
        """Remove imports, and then all else that can go. Tell whether that finished in time."""
        deadline = time.monotonic() + seconds
        with self._services.progress.activity(f"reducing {self._script.name}"):
            # A test file imports little but what it tests, and each start of pytest is slow.
            if not self._cell.case.suite:
                self._remove_imports(deadline)
            left = deadline - time.monotonic()
            body = self._accepted[-1]
            return left > 0 and self._reducer.shrink(body, self._try, left, thorough=thorough)

    def _remove_imports(self, deadline: float) -> None:
        """Remove each import with its uses, since the reducer cannot take one without the other."""
        body = self._script.body
        modules = [module for module in imported_modules(body) if module != "__future__"]

        def body_with(kept: tuple[str, ...]) -> bytes:
            return without_imports(body, set(modules).difference(kept))

        kept = self._failure.fewest(modules, lambda kept: self._with(body_with(kept)), deadline)
        if len(kept) < len(modules) and self._try(body_with(kept)):
            removed = [module for module in modules if module not in kept]
            self._services.progress.note(f"it fails without importing {listed(removed, 20)}")

    def finish(self, output: Path, ended: str, notes: list[str]) -> Reduced:
        """Save the smallest script that still fails, run it once more, and report on it."""
        script, repro = self._script, self._cell.repro
        # Saved before anything else is run, in case that is interrupted too.
        self._save(self._accepted[-1], output)
        with self._services.progress.activity("running the result once more"):
            body, last = self._newest_that_holds()
            result = last.result
            if body is not self._accepted[-1]:
                notes.append("the smallest script did not fail again, so this is an earlier one")
                saved = output if output.suffix == ".py" else output / script.name
                saved.write_bytes(self._content(body, output))
            originals = {
                **(repro.files if output.is_dir() else {}),
                script.name: script.header + body,
            }
            shared = {
                name: shareable_file(name, originals[name], self._secrets) for name in originals
            }
            removed = removed_secrets_text(shared)
            if not last.standing.has_bug:
                notes.append(f"run again, it ends in {_ending(last)}")
            elif removed:
                # It failed with the secret in it. As saved, it does not run.
                result = replace(result, rerun="", rerun_arguments=None)
            elif self._cell.case.suite and (
                saved_test := as_saved(self._cell, script.name, output)
            ):
                result = self._confirmed(saved_test, notes)
            elif script.name == repro.path.name or output.is_dir():
                result = self._as_saved(output, result, notes)
            else:
                notes.append(f"it was run in place of {script.name}, with the rest of {repro.name}")
                result = replace(result, rerun="", rerun_arguments=None)
        content = self._content(body, output)
        if shared != originals:
            notes.append(removed or f"a secret is written as {HIDDEN} in what was saved")
        imports = imported_modules(content)
        removed_imports = [name for name in imported_modules(script.body) if name not in imports]
        return Reduced(
            output=shareable_path(output),
            file=script.name,
            source=content.decode(errors="replace"),
            signature=self._original.signature,
            before=size_of(repro.files[script.name]),
            after=size_of(content),
            candidates=self._candidates,
            seconds=round(time.monotonic() - self._started, 1),
            ended=ended,
            verified=evidence(result, last.sought) is Evidence.BUG,
            notes=tuple(notes),
            cells=(self._original, result),
            removed_imports=tuple(removed_imports),
        )

    def _try(self, body: bytes) -> bool:
        """Tell whether a candidate still has the failure, and keep it if so."""
        self._candidates += 1
        if not self._failure.shows(self._with(body)):
            return False
        self._accepted.append(body)
        size = size_of(self._script.header + body)
        # The reducer also accepts a script that is simpler but longer.
        is_smaller = size.bytes < self._size_told.bytes and size.lines <= self._size_told.lines
        if is_smaller and time.monotonic() - self._told > 5:
            self._told, self._size_told = time.monotonic(), size
            self._services.progress.note(f"down to {size}")
        return True

    def _newest_that_holds(self) -> tuple[bytes, Sample]:
        """Return the latest accepted script that fails again, and its runs.

        A candidate may have been accepted by luck, or for being slow. So this goes back in doubling
        steps, to the original if need be.
        """
        index, step = len(self._accepted) - 1, 1
        while True:
            sample = self._failure.confirm(self._with(self._accepted[index]))
            if index == 0 or sample.tally.obstacle or sample.standing.has_bug:
                return self._accepted[index], sample
            index, step = max(0, index - step), step * 2

    def _as_saved(self, output: Path, in_place: CellResult, notes: list[str]) -> CellResult:
        """Load the saved repro as a user would, and return the result of running it."""
        try:
            repro = load_repro(output)
        except UsageError as problem:
            notes.append(f"it was run in the original's place, since here: {problem}")
            return replace(in_place, rerun="", rerun_arguments=None)
        case = next(case for case in repro.cases if case.name == self._cell.case.name)
        # Run it as a user would: with `--env NAME` for each value that was hidden in saving.
        given, options = dict(self._cell.options.env), self._cell.options
        hidden = []
        for name, value in case.env.items():
            if HIDDEN in value and name not in given:
                hidden.append((name, self._cell.env.get(name, value)))
        cell = replace(self._cell, repro=repro, case=case).with_options(
            env=(*options.env, *hidden), passed_env=(*options.passed_env, *hidden)
        )
        return self._confirmed(cell, notes)

    def _confirmed(self, cell: Cell, notes: list[str]) -> CellResult:
        if not (sample := self._failure.confirm(cell)).standing.has_bug:
            notes.append(
                f"as saved it ends in {_ending(sample)}; it needs the name "
                f"{self._script.name}, or the files that are beside the original"
            )
        # The check's own options are no part of the command; a flaky failure needs its repeats.
        tries = self._failure.tries
        cell = cell.with_options(repeat=3 * tries) if tries > 1 else cell
        return sample.result.with_rerun(cell.rerun(None, sample.result.packages))

    @property
    def _secrets(self) -> Secrets:
        """Return the secrets of every case, since the saved repro has them all."""
        secrets = self._cell.secrets
        for case in self._cell.repro.cases:
            secrets |= Secrets.of_variables(case.env)
        return secrets

    def _with(self, body: bytes) -> Cell:
        return with_body(self._cell, self._script, body)

    def _save(self, body: bytes, output: Path) -> None:
        content = self._content(body, output)
        save(self._cell.repro, self._script.name, content, output, self._secrets)

    def _content(self, body: bytes, output: Path) -> bytes:
        header = self._script.header
        if output.suffix == ".py":
            # A `run` key that names the script must not go on running the original.
            old = rb"(?<=[\"'/])" + re.escape(self._script.name.encode()) + rb"(?=[\"':])"
            header = re.sub(old, lambda _: output.name.encode(), header)
        return shareable_file(self._script.name, header + body, self._secrets)


def _ending(sample: Sample) -> str:
    return sample.result.signature or sample.result.outcome
