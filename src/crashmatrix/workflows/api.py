"""The functions that `crashmatrix` exports. None prints, exits, or writes unless it is asked to."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TypedDict, Unpack

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import Error
from crashmatrix.model.privacy import expanded
from crashmatrix.model.progress import Progress
from crashmatrix.reports.breakage.findings import with_breakage
from crashmatrix.reports.merge import files_in, read_merged
from crashmatrix.reports.runs import Run, read_run
from crashmatrix.workflows.bisect.answer import Bisection
from crashmatrix.workflows.identify.answer import Identification
from crashmatrix.workflows.identify.workflow import identify_file
from crashmatrix.workflows.run import RunRequest, run_cells
from crashmatrix.workflows.stress.answer import Stress
from crashmatrix.workflows.stress.request import StressRequest
from crashmatrix.workflows.stress.workflow import stress_project
from crashmatrix.workflows.triage.answer import Triage
from crashmatrix.workflows.triage.bisecting import AnyBisectRequest, bisect_any
from crashmatrix.workflows.triage.no_code import answer_without_code
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.subject import NothingToRun
from crashmatrix.workflows.triage.workflow import triage_subject
from crashmatrix.workflows.why.answer import Why, answer_of
from crashmatrix.workflows.why.request import WhyRequest
from crashmatrix.workflows.why.start import run_command
from crashmatrix.workflows.why.workflow import explain

StrPath = str | os.PathLike[str]
# One, or several.
Texts = str | Sequence[str]


class CellKeywords(TypedDict, total=False):
    """The options of the command line, with `_` for `-`."""

    python: StrPath | Sequence[StrPath]
    build: Texts
    libc: Texts
    arch: Texts
    check: Texts
    image: Texts
    container: bool
    provider: str
    configure: Texts
    case: Texts
    with_: StrPath | Sequence[StrPath]
    with_requirements: StrPath | Sequence[StrPath]
    build_with: Texts
    as_of: str
    env: Mapping[str, str | None] | Texts
    python_arg: Texts
    repeat: int
    timeout: float
    padding: int
    memory_limit: str | int
    process_limit: int
    disk_limit: str | int
    output_limit: str | int
    no_backtrace: bool
    jobs: int
    offline: bool
    refresh: bool


class RunKeywords(CellKeywords, total=False):
    matrix: StrPath
    set: Texts
    k: str
    shard: str
    pins: StrPath
    for_arch: str
    results: StrPath
    name: str
    resume: bool
    against: str
    confined: bool


class SuiteKeywords(TypedDict, total=False):
    pytest_args: Texts
    command: str
    group: Texts
    extra: Texts


class RunSuiteKeywords(RunKeywords, SuiteKeywords, total=False):
    wheels: StrPath
    package: Texts


class BisectKeywords(CellKeywords, SuiteKeywords, total=False):
    package: str
    git: StrPath
    good: str
    bad: str
    exhaustive: bool
    confidence: float
    min_rate: float
    matrix: StrPath
    results: StrPath
    strict: bool
    unconfined: bool
    yes: bool


class TriageKeywords(CellKeywords, total=False):
    block: int | Sequence[int]
    save: StrPath
    budget: float
    git: StrPath
    unconfined: bool
    yes: bool


class StressKeywords(CellKeywords, SuiteKeywords, total=False):
    package: str
    mode: Texts
    budget: float
    seed: int
    save: StrPath
    results: StrPath
    unconfined: bool


class WhyKeywords(TypedDict, total=False):
    once: bool
    repeat: int
    timeout: float
    budget: float
    good: StrPath
    save: StrPath
    unconfined: bool
    offline: bool


def why(
    *command: StrPath | Sequence[StrPath],
    progress: Progress | None = None,
    **options: Unpack[WhyKeywords],
) -> Why:
    """Run a command where it stands and, if it crashes, find what the crash needs.

    The command is a list of words, or the words themselves. Its output goes to this process's.
    Raises `Error` if it cannot be started.
    """
    words = command[0] if len(command) == 1 else command
    with _as_errors():
        request = WhyRequest.of({"command": words, **options})
        return answer_of(explain(request, run_command(request), progress or Progress()))


def run(*paths: StrPath, progress: Progress | None = None, **options: Unpack[RunKeywords]) -> Run:
    """Run scripts, repro folders or folders of repros; by default, `repros/`.

    Returns a result for each cell. A cell that could not run is one too, whose `verdict` is
    `skipped`. Raises `UsageError` for a wrong option or repro.
    """
    with _as_errors():
        return run_cells(RunRequest.of({"path": paths, **options}), progress or Progress()).run


def test(
    project: StrPath = ".", *, progress: Progress | None = None, **options: Unpack[RunSuiteKeywords]
) -> Run:
    """Build a project for each environment and run its tests. Each cell has its `tests`.

    With `package`, published packages are tested in its place.
    """
    with _as_errors():
        path = () if project == "." else project
        request = RunRequest.of({"path": path, "tests": True, **options})
        return run_cells(request, progress or Progress()).run


# Or pytest would collect it from any module that imports it.
test.__test__ = False  # type: ignore[attr-defined]


def stress(
    project: StrPath = ".", *, progress: Progress | None = None, **options: Unpack[StressKeywords]
) -> Stress:
    """Provoke crashes in a project's extension modules, and return those that are its own.

    Where `answered` is false, too little could be tried for a lack of `findings` to mean anything.
    """
    with _as_errors():
        request = StressRequest.of({"path": () if project == "." else project, **options})
        return stress_project(request, progress or Progress()).answer


def bisect(
    path: StrPath, *, progress: Progress | None = None, **options: Unpack[BisectKeywords]
) -> Bisection:
    """Find the versions between which the outcome of a repro or a report changes.

    Where too little could be tested, `answered` is false, and a lack of `boundaries` means nothing.
    """
    with _as_errors():
        request = AnyBisectRequest.of({"path": path, **options})
        return bisect_any(request, lambda: nullcontext(progress or Progress())).answer


def triage(
    path: StrPath, *, progress: Progress | None = None, **options: Unpack[TriageKeywords]
) -> Triage:
    """Find which releases have a report's or a script's crash, where, and what it depends on.

    A report runs in containers, or else confined. Where neither can be had, that raises
    `UsageError` unless `yes` is true.
    """
    with _as_errors():
        request = TriageRequest.of({"path": path, **options})
        try:
            subject = request.subject()
        except NothingToRun as report:
            return answer_without_code(report, request.command())[0]
        return triage_subject(request, subject, progress or Progress())


def identify(
    path: StrPath,
    *,
    against: StrPath | Sequence[StrPath] = (),
    offline: bool = False,
    progress: Progress | None = None,
) -> Identification:
    """Read a pasted stack or a core file, and find the repros and runs that have its crash."""
    with _as_errors():
        keywords = Keywords({"path": path, "against": against})
        file, places = Path(keywords.text("path") or ""), list(map(Path, keywords.texts("against")))
        settings = Settings.from_environment(offline=offline)
        return identify_file(file, places, settings, progress or Progress())


def read(path: StrPath, *more: StrPath) -> Run:
    """Open a results file or a `--json` document. Several, or a folder of them, are merged."""
    with _as_errors():
        paths = list(map(expanded, Keywords({"path": (path, *more)}).texts("path")))
        is_many = more or paths[0].is_dir()
        return with_breakage(read_merged(files_in(paths)) if is_many else read_run(paths[0]))


@contextmanager
def _as_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(str(error)) from error
