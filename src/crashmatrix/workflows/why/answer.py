"""The answer of the `why` command."""

import msgspec
from msgspec.structs import asdict

from crashmatrix.investigate.bisect.findings import Boundary
from crashmatrix.investigate.command.findings import Explanation, Need
from crashmatrix.model.results import Frame, Library, Stack
from crashmatrix.model.user_environment import Clash, UserEnvironment
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.findings.why import headline, notes, report
from crashmatrix.reports.markup import as_text
from crashmatrix.reports.runs import Header, new_header


class Why(Header, frozen=True, kw_only=True):
    """The answer of `why`, with the fields of its `--json`."""

    command: str
    headline: str
    outcome: Outcome
    signature: str | None
    signal: str | None
    exit_code: int | None
    message: str
    frames: tuple[Frame, ...]
    python_stack: tuple[Frame, ...]
    # Of a hang: each thread's native stack, and each one's Python stack.
    threads: tuple[Stack, ...]
    python_threads: tuple[tuple[Frame, ...], ...]
    packages: dict[str, str]
    libraries: tuple[Library, ...]
    environment: UserEnvironment | None
    clashes: tuple[Clash, ...]
    needs: tuple[Need, ...]
    boundaries: tuple[Boundary, ...]
    # The folder that `--save` has written, if it has.
    saved: str | None
    markdown: str


def answer_of(explanation: Explanation) -> Why:
    result, environment = explanation.result, explanation.environment
    packages = environment.packages if environment else ()
    header = msgspec.structs.replace(new_header(), notes=tuple(map(as_text, notes(explanation))))
    return Why(
        **asdict(header),
        command=explanation.command,
        headline=as_text(headline(explanation)),
        outcome=result.outcome,
        signature=result.signature,
        signal=result.signal,
        exit_code=result.exit_code,
        message=result.message,
        frames=result.frames,
        python_stack=result.python_stack,
        threads=result.threads,
        python_threads=explanation.python_threads,
        packages={package.name: package.version for package in packages},
        libraries=environment.libraries if environment else result.libraries,
        environment=environment,
        clashes=explanation.clashes,
        needs=tuple(explanation.needs),
        boundaries=explanation.upgrade.boundaries if explanation.upgrade else (),
        saved=explanation.saved.folder if explanation.saved else None,
        markdown=report(explanation),
    )
