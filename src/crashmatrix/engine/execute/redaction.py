"""Taking paths, addresses and secrets out of a result, which is meant to be pasted."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from crashmatrix.config.settings import Settings
from crashmatrix.engine.classify.failed_tests import shortened_message
from crashmatrix.engine.evidence import says
from crashmatrix.model.cells import Cell
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.privacy import shareable, without_addresses
from crashmatrix.model.results import CellResult, SuiteFailure
from crashmatrix.model.secrets import inherited_secrets
from crashmatrix.model.suites import with_each_failure
from crashmatrix.model.vocabulary import Outcome

_Redactable = TypeVar("_Redactable", CellResult, SuiteFailure)
_MESSAGE_LIMIT = 500


def without_scratch(text: str, report: JobReport) -> str:
    if report.folder.strip("/"):
        text = text.replace(f"{report.folder}/", "./")
    return text.replace(report.home, "<scratch>") if report.home else text


def redacted(
    result: CellResult, cell: Cell, report: JobReport | None, settings: Settings
) -> CellResult:
    """Remove paths, addresses and secrets from a result.

    `report` is the run whose output the result holds. If it is None, the text is a tool's.
    """
    # Unlike a cell's program, a build gets the shell's variables.
    secrets = cell.secrets if report else cell.secrets | inherited_secrets()

    def clean(text: str) -> str:
        text = without_scratch(text, report) if report else without_addresses(text)
        for spelling in (settings.cache_dir, settings.cache_location):
            text = text.replace(str(spelling), "<cache>")
        return shareable(text, secrets)

    cleaned = with_texts_cleaned(result, clean)
    if cleaned.tests:
        options = tuple(shareable(option, secrets) for option in cleaned.tests.options)
        cleaned = replace(cleaned, tests=replace(cleaned.tests, options=options))
    else:
        # A suite's pytest cleans its ids itself. This one was read from a program's output.
        cleaned = replace(cleaned, test=cleaned.test and clean(cleaned.test))
    hidden_messages = []
    for expectation in cell.case.expect:
        message = expectation.message
        if message and says(result, message) and not says(cleaned, message):
            hidden_messages.append(shareable(message, secrets))
    cleaned = replace(cleaned, hidden_messages=tuple(hidden_messages))
    return _with_short_messages(cleaned)


def _with_short_messages(result: CellResult) -> CellResult:
    """Cut what the program said. Before hiding, a secret's length would decide what is left."""

    def shortened(record: _Redactable) -> _Redactable:
        if not (record.outcome is Outcome.FAIL or record.outcome.is_fatal):
            return record  # the message is crashmatrix's own, and may end in a remedy
        return replace(record, message=shortened_message(record.message, _MESSAGE_LIMIT))

    if tests := result.tests:
        entries = [replace(entry, reason=entry.reason[:_MESSAGE_LIMIT]) for entry in tests.results]
        tests = replace(with_each_failure(tests, shortened), results=tuple(entries))
    ignored = result.ignored_exception[:_MESSAGE_LIMIT]
    return replace(shortened(result), tests=tests, ignored_exception=ignored)


def with_texts_cleaned(result: CellResult, clean: Callable[[str], str]) -> CellResult:
    """Apply `clean` to everything in a result that a program or a tool wrote."""

    def cleaned(record: _Redactable, *fields: str) -> _Redactable:
        stack = []
        for frame in record.python_stack:
            stack.append(replace(frame, file=frame.file and clean(frame.file)))
        cause = record.cause and replace(record.cause, detail=clean(record.cause.detail))
        texts = {name: clean(getattr(record, name)) for name in ("message", *fields)}
        return replace(record, **texts, python_stack=tuple(stack), cause=cause)

    tests = result.tests and replace(
        with_each_failure(result.tests, lambda failure: cleaned(failure, "details")),
        results=tuple(
            replace(entry, reason=clean(entry.reason)) if entry.reason else entry
            for entry in result.tests.results
        ),
    )
    return replace(
        cleaned(result, "stdout", "stderr", "ignored_exception", "closest_line"),
        printed_lines=tuple(map(clean, result.printed_lines)),
        notes=tuple(map(clean, result.notes)),
        caveats=tuple(map(clean, result.caveats)),
        tests=tests,
    )
