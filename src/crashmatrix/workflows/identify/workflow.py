"""From a trace or a core file to its signature, and to what has the same crash."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from crashmatrix.config.files import STANDARD_INPUT, read_up_to
from crashmatrix.config.settings import Settings
from crashmatrix.engine.classify.signature import signature
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded, shareable
from crashmatrix.model.progress import Progress
from crashmatrix.model.secret_names import secrets_inside
from crashmatrix.model.secrets import Secrets, inherited_secrets
from crashmatrix.runtimes.local import open_services
from crashmatrix.workflows.identify.answer import Identification, ObservedCrash
from crashmatrix.workflows.identify.known import KnownCrashes, load_known, matches_of
from crashmatrix.workflows.identify.traces import sighting_in

MAX_TRACE_BYTES = 8 << 20
_ELF = b"\x7fELF"
# zstd, lz4, xz and gzip; and apport's report, which holds a core as text.
_PACKED = (
    b"\x28\xb5\x2f\xfd",
    b"\x04\x22\x4d\x18",
    b"\xfd7zXZ",
    b"\x1f\x8b",
    b"ProblemType: Crash",
)


def identify_file(
    path: Path, against: Sequence[Path], settings: Settings, progress: Progress
) -> Identification:
    """Identify the crash in a trace or a core file. The path `-` is standard input."""
    known = load_known(list(map(expanded, against)))
    return identified(_sighting_of(expanded(path), settings, progress), known)


def identified(seen: ObservedCrash, known: KnownCrashes) -> Identification:
    """Hide the crash's secrets and paths, and compare it with the known repros and runs."""
    seen = _without_secrets(seen)
    stack = []
    for frame in seen.python_stack:
        stack.append(replace(frame, file=frame.file and shareable(frame.file)))
    return Identification(
        **asdict(replace(seen, python_stack=tuple(stack), notes=(*seen.notes, *known.notes))),
        matches=tuple(matches_of(seen, known)),
        repros=len(known.repros),
        runs=len(known.runs),
    )


def _without_secrets(seen: ObservedCrash) -> ObservedCrash:
    """Clean the program's last words, as a run's are cleaned before they get a signature."""
    secrets = inherited_secrets().without_words() | Secrets.of_values(secrets_inside(seen.message))
    message = shareable(seen.message, secrets)
    cause = seen.cause and replace(seen.cause, detail=shareable(seen.cause.detail, secrets))
    if seen.outcome and message != seen.message:
        signed = signature(seen.outcome, message, seen.frames, seen.signal, cause=cause)
        seen = replace(seen, signature=signed or seen.signature)
    return replace(seen, message=message, cause=cause)


def _sighting_of(path: Path, settings: Settings, progress: Progress) -> ObservedCrash:
    piped = path == STANDARD_INPUT
    name = "standard input" if piped else path
    data = read_up_to(MAX_TRACE_BYTES, path, name)
    if data.startswith(_ELF) and not piped:
        from crashmatrix.workflows.identify.cores import sighting_in_core

        with open_services(settings, progress) as services:
            return sighting_in_core(services, path)
    if data.startswith((_ELF, *_PACKED)):
        raise UsageError(
            f"{name} is packed, or is a core in a pipe; write it out first, as "
            "`coredumpctl dump -o core` or `apport-unpack` does"
        )
    if len(data) > MAX_TRACE_BYTES:
        raise UsageError(f"{name} is larger than the limit of 8 MiB; cut it down to the crash")
    if b"\0" in data[:200]:
        raise UsageError(f"{name} holds NUL bytes, as UTF-16 does; save it as UTF-8")
    if not (seen := sighting_in(data.decode("utf-8-sig", errors="replace"))):
        raise UsageError(
            f"{name} has no stack of a crash; give what faulthandler, gdb's or lldb's `bt`, "
            "valgrind or a sanitizer printed, or a core file. Of several threads, give the one "
            "that crashed"
        )
    return seen
