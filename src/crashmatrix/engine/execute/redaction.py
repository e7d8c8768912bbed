"""Taking this machine's paths and addresses out of a result, which is meant to be pasted."""

from typing import TypeVar

from msgspec.structs import replace

from crashmatrix.config.settings import Settings
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.privacy import shareable, without_addresses
from crashmatrix.model.results import CellResult, SuiteFailure
from crashmatrix.model.suites import with_each_failure

Failure = TypeVar("Failure", CellResult, SuiteFailure)


def without_scratch(text: str, report: JobReport) -> str:
    return text.replace(f"{report.folder}/", "./").replace(report.home, "<scratch>")


def redacted(result: CellResult, report: JobReport | None, settings: Settings) -> CellResult:
    """`report` is the run whose output the result holds; without one, the text is a tool's."""

    def clean(text: str) -> str:
        text = without_scratch(text, report) if report else without_addresses(text)
        for spelling in (settings.cache_dir, settings.cache_location):
            text = text.replace(str(spelling), "<cache>")
        return shareable(text)

    def cleaned(record: Failure, *fields: str) -> Failure:
        stack = (replace(each, file=each.file and clean(each.file)) for each in record.python_stack)
        texts = {name: clean(getattr(record, name)) for name in ("message", *fields)}
        return replace(record, **texts, python_stack=tuple(stack))

    tests = result.tests and replace(
        with_each_failure(result.tests, lambda failure: cleaned(failure, "details")),
        results=tuple(
            replace(each, reason=clean(each.reason)) if each.reason else each
            for each in result.tests.results
        ),
        options=tuple(map(shareable, result.tests.options)),
    )
    return replace(
        cleaned(result, "stdout", "stderr", "ignored_exception"),
        notes=tuple(map(clean, result.notes)),
        caveats=tuple(map(clean, result.caveats)),
        tests=tests,
    )
