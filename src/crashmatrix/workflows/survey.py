"""What `init` sees of the project that it is started in."""

from contextlib import suppress
from pathlib import Path

from crashmatrix.config.files import walk
from crashmatrix.config.project import Project
from crashmatrix.config.repro_file import SOURCE_SUFFIXES
from crashmatrix.config.scaffold import Seen
from crashmatrix.config.selection import DEFAULT_REPROS
from crashmatrix.config.settings import Settings
from crashmatrix.engine.plan import choices_for_project
from crashmatrix.environments.projects.its_tests import is_test_module
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.progress import Progress
from crashmatrix.model.requirements import is_project
from crashmatrix.model.versions import allowed_series, python_matches
from crashmatrix.runtimes.local import open_services

# For when no provider can be asked what has been released.
_KNOWN_SERIES = [f"3.{minor}" for minor in range(9, 15)]


def survey_here(progress: Progress) -> Seen:
    if not is_project(Path()):
        return Seen()
    project = Project(Path.cwd())
    module = project.name.replace("-", "_")
    homes = (Path(root, module, "__init__.py") for root in ("", "src", "python", "lib"))
    files = [path for path in walk(Path()) if not path.is_relative_to(DEFAULT_REPROS)]
    return Seen(
        pythons=_pythons(project.requires_python, progress),
        project=project.name,
        requires_python=project.requires_python,
        backend=project.backend,
        module=module if module.isidentifier() and any(map(Path.is_file, homes)) else None,
        has_tests=any(is_test_module(str(path)) for path in files),
        has_native_code=any(path.suffix in (*SOURCE_SUFFIXES, ".rs") for path in files),
    )


def _pythons(required: str | None, progress: Progress) -> tuple[str, ...]:
    """Return the Pythons that `test` would choose, with `latest` if there is no upper limit."""
    series = allowed_series(required, _KNOWN_SERIES)
    with suppress(CellStopped), open_services(Settings.from_environment(), progress) as services:
        resolve = resolver_for(services).resolve
        choices = choices_for_project(required, resolve(EnvRequest()), resolve)
        series = [choice.request.python for choice in choices if choice.request.python] or series
    if not python_matches(required or "", "3.999"):
        return tuple(series)
    plain = [name for name in series if not name.endswith("t")]
    return *plain[:-1], "latest", *series[len(plain) :]
