"""Taking this machine's paths out of a result."""

from msgspec.structs import replace

from crashmatrix.config.settings import Settings
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.privacy import without_addresses, without_paths
from crashmatrix.model.results import CellResult


def redacted(result: CellResult, report: JobReport | None, settings: Settings) -> CellResult:
    """`report` is the run whose output the result holds; without one, the text is a tool's."""

    def clean(text: str) -> str:
        if report is None:
            text = without_addresses(text)
        elif report.home in text:
            text = text.replace(f"{report.folder}/", "./").replace(report.home, "<scratch>")
        return without_paths(text, settings.cache_dir)

    return replace(
        result,
        message=clean(result.message),
        stdout=clean(result.stdout),
        stderr=clean(result.stderr),
        notes=tuple(map(clean, result.notes)),
        python_stack=tuple(
            replace(frame, file=frame.file and clean(frame.file)) for frame in result.python_stack
        ),
    )
