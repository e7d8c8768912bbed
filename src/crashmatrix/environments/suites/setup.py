"""From a cell's plain job to one that runs a suite in the project's tree."""

import json
import os
import re
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments.installed import installed_wheels
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.projects.omissions import installed_names
from crashmatrix.environments.projects.wheels import Wheel
from crashmatrix.environments.suites import bytecode
from crashmatrix.environments.suites.tree import overlay, tree_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import LOGS, Job
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import PYTEST, Suite
from crashmatrix.model.requirements import LocalProject
from crashmatrix.model.suite_commands import PYTHONS, with_arguments
from crashmatrix.store.services import Services

_NOT_A_MODULE = r"\.\./|bin/|[^/]+\.dist-info/"
_PLUGIN = "crashmatrix_suite"
_SCRIPTS = {
    _PLUGIN: "plugin_script.py",
    "crashmatrix_bytecode": "bytecode_script.py",
    "crashmatrix_journal": "journal_script.py",
    "crashmatrix_ids": "ids_script.py",
    "crashmatrix_search": "search_script.py",
    "crashmatrix_repeat": "repeat_script.py",
    "crashmatrix_leaks": "../checks/leaks_script.py",
}
_SCRIPTS_FOR_COMMANDS = {
    "sitecustomize": "startup_script.py",
    "crashmatrix_unittest": "unittest_script.py",
}
# The shell finds the program, and says so if there is none.
_STARTER = ("/bin/sh", "-c", 'export CRASHMATRIX_START="$PWD"; exec "$@"', "sh")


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
    """Make the job run in the project's tree, with the job's own files laid over the project's."""
    project = LocalProject.parse(suite.project)
    tree = tree_of(services, project)
    wheel = next((wheel for local, wheel in wheels.items() if local.is_at(project.path)), None)
    installed = (
        installed_names(wheel.path) if wheel else _files_of(suite.release_of, site, interpreter)
    )
    built = overlay(
        tree.names,
        installed,
        f"cpython-3{interpreter.environment.release.version.minor}",
        for_pytest=not suite.command,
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
        bytecode.VARIABLE: str(bytecode.folder_for(services, project.path, interpreter)),
        "CRASHMATRIX_ROOT": root,
        "CRASHMATRIX_BUILT": json.dumps(homes, sort_keys=True),
    }
    if suite.wheels:
        env["CRASHMATRIX_WHEEL"] = "1"
    return replace(
        job,
        env=job.env | env,
        tree=str(tree.root),
        files=files,
        copies=copies,
        links=links,
        executables=tuple(name for name in executables if name not in links),
        start=inside.removesuffix("/"),
        collect=(os.path.relpath(f"/{bytecode.NEW}", f"/tree/{inside}"),),
    )


def _files_of(name: str, site: Path | None, interpreter: Interpreter) -> list[str]:
    """Return the files of a release that is installed in place of the tree's own build."""
    for package in installed_wheels(site, interpreter.markers) if site else ():
        if package.name == name:
            return [file for file in package.files if not re.match(_NOT_A_MODULE, file)]
    raise Unsupported(f"no package named {name} is installed")


def with_runner(
    services: Services,
    interpreter: Interpreter,
    cell: Cell,
    job: Job,
    suite: Suite,
    *,
    logged: bool,
) -> Job:
    """Return the job that starts pytest or the suite's command, with hooks that keep a journal."""
    env = job.env | ({"CRASHMATRIX_SUITE": LOGS} if logged else {})
    job = replace(job, child_crashes=True, has_logs=logged, journal=logged)
    if not suite.command:
        scripts = _folder_with(services, _SCRIPTS)
        env["PYTHONPATH"] = ":".join(filter(None, (env.get("PYTHONPATH"), scripts)))
        arguments = PythonArguments.of(job.argv[1:])
        own = arguments.program[len(PYTEST) :]
        argv = (job.argv[0], *arguments.flags, *PYTEST, "-p", _PLUGIN, *own)
        return replace(job, argv=argv, env=env)

    release = interpreter.environment.release
    site = f"lib/python{release.spelled(release.series)}/site-packages/"
    base = _folder_with(services, _SCRIPTS | _SCRIPTS_FOR_COMMANDS, site)
    env["PYTHONPATH"] = ":".join(filter(None, (base + "/" + site[:-1], env.get("PYTHONPATH"))))
    env["CRASHMATRIX_PYTHON"] = job.argv[0]
    if suite.project:
        # As the user's site-packages, the hooks are also found where a Makefile sets PYTHONPATH.
        env["PYTHONUSERBASE"] = base
        env.pop("PYTHONNOUSERSITE", None)
        # The environment has no pip, so `pip install` would change the machine's own Python.
        env.setdefault("PIP_REQUIRE_VIRTUALENV", "1")
    job = replace(job, env=env, is_timed_from_start=True)
    words = with_arguments(suite.command, cell.case.run)
    if words[0] in PYTHONS:
        return job
    if cell.options.python_args:
        raise Unsupported("--python-arg is for a command that starts with `python`; put it there")
    return replace(job, argv=(*_STARTER, *words), is_own_program=True)


def _folder_with(services: Services, scripts: dict[str, str], subfolder: str = "") -> str:
    here = Path(__file__).parent
    files = {f"{subfolder}{name}.py": (here / file).read_bytes() for name, file in scripts.items()}
    return str(services.store.folder_with(files))
