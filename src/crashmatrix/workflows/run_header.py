"""What a run was made from, so that resuming and merging can tell whether that has changed."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.engine.plan import notes_of
from crashmatrix.environments.providers.source import checkouts
from crashmatrix.model.cells import Cell, CellOptions, published_names
from crashmatrix.model.errors import Error
from crashmatrix.model.privacy import shareable_requirement
from crashmatrix.model.repro import Repro, WheelFolder
from crashmatrix.model.requirements import local_projects
from crashmatrix.model.secret_names import is_secret
from crashmatrix.model.secrets import Secrets
from crashmatrix.model.shards import Shard
from crashmatrix.model.versions import is_path, split_revision
from crashmatrix.reports.runs import Header, new_header
from crashmatrix.store.files import digest
from crashmatrix.store.services import Services


def header_of(
    services: Services, shard: Shard | None, everything: list[Cell], cells: list[Cell]
) -> Header:
    suite = everything[0].case.suite if everything else None
    folder = (suite and suite.wheels) or WheelFolder(Path(), ())
    wheels = {wheel.path.name: wheel.sha256 for wheel in folder.files}
    return replace(
        new_header(),
        shard=str(shard) if shard else None,
        plan=digest(
            [(cell.id, _without_secrets(cell.options)) for cell in cells], *_contents(cells)
        ),
        whole=digest(sorted(cell.id for cell in everything)),
        inputs={"the repros": digest(_contents(everything))}
        | _sources(services, everything)
        | wheels,
        notes=(*notes_of(cell.choice for cell in everything), *folder.notes),
        wheels=tuple(wheels),
        published=published_names(everything),
    )


def _without_secrets(options: CellOptions) -> CellOptions:
    """Remove secrets from the options, since a weak one could be guessed from their digest."""
    env = tuple((name, value) for name, value in options.env if not is_secret(name, value))
    secrets = Secrets.of_variables(dict(options.env))
    env = tuple((name, secrets.hide(value)) for name, value in env)
    return replace(options, env=env, passed_env=())


def _contents(cells: list[Cell]) -> tuple[object, object]:
    repros = dict.fromkeys(cell.repro for cell in cells)
    return [repro.files for repro in repros], [_cases_of(repro) for repro in repros]


def _cases_of(repro: Repro) -> object:
    """Return what identifies a repro's cases. A published one's cache path differs by shard."""
    case = repro.cases[0]
    return (case.run, case.suite.published) if case.suite and case.suite.published else repro.cases


def _sources(services: Services, cells: list[Cell]) -> dict[str, str]:
    """Digest each of the user's projects and interpreters, which a cell's id names only by path."""
    required: set[str] = set()
    for cell in cells:
        required.update(cell.packages()[0])
    found = {}
    for cell in cells:
        if (suite := cell.case.suite) and suite.published:
            found[f"the release of {cell.repro.name}"] = suite.version
            required.difference_update(cell.repro.dependencies)
    projects = {str(replace(project, extras=())) for project in local_projects(required)}
    choices = {cell.choice for cell in cells if not cell.choice.request.image}
    pythons = {choice.release for choice in choices if is_path(choice.release)}
    for named in sorted(projects | pythons):
        path, revision = split_revision(named)
        # Whatever is wrong with it, its cells will say.
        with suppress(Error, OSError):
            state: object
            if revision is not None:
                state = checkouts.commit_of(services, path, revision)
            elif named in projects:
                from crashmatrix.environments.projects.sources import survey  # slow to import

                state = survey(services, path).digests
            elif path.is_dir():
                state = checkouts.working_tree(services, path.resolve())
            else:
                state = checkouts.file_digest(path)
            found[shareable_requirement(named)] = digest(state)
    return found
