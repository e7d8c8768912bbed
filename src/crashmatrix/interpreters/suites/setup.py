"""From a cell's plain job to one that runs pytest in the project's tree."""

import json
import os
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config.selection import DEFAULT_REPROS
from crashmatrix.interpreters.interpreter import Interpreter
from crashmatrix.interpreters.projects.omissions import installed_names
from crashmatrix.interpreters.projects.wheels import Wheel
from crashmatrix.interpreters.suites import bytecode
from crashmatrix.interpreters.suites.tree import overlay, tree_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.jobs import LOGS, Job
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import PYTEST, Suite
from crashmatrix.model.requirements import LocalProject, local_projects
from crashmatrix.store.services import Services

_PLUGIN = "crashmatrix_suite"
_SCRIPTS = {
    _PLUGIN: "plugin_script.py",
    "crashmatrix_bytecode": "bytecode_script.py",
    "crashmatrix_ids": "ids_script.py",
    "crashmatrix_search": "search_script.py",
    "crashmatrix_repeat": "repeat_script.py",
    "crashmatrix_leaks": "../checks/leaks_script.py",
}


def suite_of(cell: Cell) -> Suite | None:
    """A repro is one too if it runs pytest among the tests of a project that it is given."""
    if cell.case.suite or PythonArguments.of(cell.arguments).program[:2] != PYTEST:
        return cell.case.suite
    folder = cell.repro.path.resolve()
    for project in local_projects(cell.packages()[0]) if folder.is_dir() else ():
        if folder.is_relative_to(root := project.path.resolve()):
            inside = folder.relative_to(root)
            if not inside.is_relative_to(DEFAULT_REPROS):
                return Suite(project=str(project.path), folder="/".join(inside.parts))
    return None


def in_project(
    services: Services,
    interpreter: Interpreter,
    job: Job,
    suite: Suite,
    wheels: dict[LocalProject, Wheel],
    site: Path | None,
    *,
    logged: bool,
) -> Job:
    """The job's own files go into the suite's folder, over the project's."""
    project = LocalProject.parse(suite.project)
    tree = tree_of(services, project)
    wheel = next(wheel for each, wheel in wheels.items() if each.is_at(project.path))
    built = overlay(
        tree.names,
        installed_names(wheel.path),
        f"cpython-3{interpreter.environment.release.version.minor}",
        wheel_only=bool(suite.wheels),
    )
    inside = tree.prefix + (f"{suite.folder}/" if suite.folder else "")
    files = {inside + name: content for name, content in job.files.items()}
    copies = {inside + name: source for name, source in job.copies.items()}
    links = {tree.prefix + name: f"{site}/{target}" for name, target in built.links.items()}
    links = {name: target for name, target in links.items() if name not in copies}
    files = {name: content for name, content in files.items() if name not in links}
    if logged:
        files[bytecode.KEEPABLE] = bytecode.keepable_sources(tree.tracked)
    executables = (inside + name for name in job.executables)
    root = os.path.relpath("/", f"/{suite.folder}")
    homes = {
        name: str(site) if home is None else os.path.relpath(f"/{home}", f"/{suite.folder}")
        for name, home in built.homes.items()
    }
    env = {
        "PYTHONPATH": ":".join(filter(None, (job.env.get("PYTHONPATH"), _scripts(services)))),
        bytecode.VARIABLE: str(bytecode.folder_for(services, project.path, interpreter)),
        "CRASHMATRIX_ROOT": root,
        "CRASHMATRIX_BUILT": json.dumps(homes, sort_keys=True),
    }
    if suite.wheels:
        env["CRASHMATRIX_WHEEL"] = "1"
    arguments = PythonArguments.of(job.argv[1:])
    own = arguments.program[len(PYTEST) :]
    return replace(
        job,
        argv=(job.argv[0], *arguments.flags, *PYTEST, "-p", _PLUGIN, *own),
        env=job.env | env | ({"CRASHMATRIX_SUITE": LOGS} if logged else {}),
        tree=str(tree.root),
        files=files,
        copies=copies,
        links=links,
        executables=tuple(name for name in executables if name not in links),
        start=inside.removesuffix("/"),
        collect=(os.path.relpath(f"/{bytecode.NEW}", f"/tree/{inside}"),),
        child_crashes=True,
        has_logs=logged,
        journal=logged,
    )


def _scripts(services: Services) -> str:
    here = Path(__file__).parent
    files = {f"{name}.py": (here / file).read_bytes() for name, file in _SCRIPTS.items()}
    return str(services.store.folder_with(files))
