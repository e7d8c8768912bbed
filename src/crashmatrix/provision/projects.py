"""Building the user's own project into a wheel for one interpreter, away from its tree."""

import hashlib
import os
import shlex
import shutil
from pathlib import Path

from crashmatrix.build.toolchain import build_variables
from crashmatrix.channels import uv
from crashmatrix.errors import Unavailable, Unsupported
from crashmatrix.load.files import is_results_file, walk
from crashmatrix.provision.interpreter import Interpreter
from crashmatrix.provision.packages import runs_on_host
from crashmatrix.workspace import Workspace

# What an earlier build in the user's tree left, which a build here would take for fresh.
_LEFTOVER_FOLDERS = ("build", "dist", "_skbuild")
_LEFTOVER_SUFFIXES = (".o", ".pyc")


def wheel_of(workspace: Workspace, interpreter: Interpreter, project: Path) -> Path:
    """`project` is a folder, a source distribution or a wheel."""
    files, content = workspace.once(("project", project), lambda: _survey(workspace, project))
    is_wheel = project.suffix == ".whl"
    if not (is_wheel or runs_on_host(interpreter)):
        raise Unavailable(
            f"{project.name} can be built only for this machine's own libc and architecture; "
            "build a wheel for this environment and name that instead"
        )

    def make(folder: Path) -> None:
        if is_wheel:
            shutil.copy(project, folder)
        else:
            _build(workspace, interpreter, project, files, folder)

    inputs = (content, project.name, None if is_wheel else interpreter.installation.identity)
    activity = f"building {project.name} for Python {interpreter.facts.version}"
    return next(workspace.store.get("projects", inputs, make, activity).path.glob("*.whl"))


def _build(
    workspace: Workspace, interpreter: Interpreter, project: Path, files: list[Path], folder: Path
) -> None:
    # The copy stays in the entry, where a debugger will look for the sources.
    source = project
    if project.is_dir():
        source = folder / "source"
        for path in files:
            copy = source / path.relative_to(project)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
        if (project / ".git").exists():
            (source / ".git").symlink_to(project / ".git")  # for versions that come from tags
    compilers = build_variables(workspace)
    env = {
        **interpreter.installation.env,
        **compilers,
        "CPPFLAGS": shlex.join(["-g", *interpreter.installation.cflags]),
        "GIT_OPTIONAL_LOCKS": "0",
        "SKBUILD_INSTALL_STRIP": "false",
    }
    python = interpreter.installation.executable
    try:
        uv.run(workspace, "build", "--wheel", "--python", python, "-o", folder, source, env=env)
    except uv.WillNotBuild as failure:
        raise Unsupported(f"{project.name} does not build here", failure.log) from failure
    if project.is_dir():
        (source / ".git").unlink(missing_ok=True)


def _survey(workspace: Workspace, project: Path) -> tuple[list[Path], str]:
    files = _sources(workspace, project) if project.is_dir() else [project]
    content = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            name = os.fsencode(path.relative_to(project))
            content.update(name + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return files, content.hexdigest()


def _sources(workspace: Workspace, project: Path) -> list[Path]:
    """What git would keep, or without git, all that does not look left over from a build."""
    paths: list[Path] = []
    if shutil.which("git"):
        listed = workspace.host.run_tool(
            "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=project
        )
        for path in (project / name for name in listed.stdout.split("\0") if name and listed.ok):
            paths += walk(path) if path.is_dir() else [path]  # a folder here is a submodule
    if not {project / "pyproject.toml", project / "setup.py"} & set(paths):
        paths = list(walk(project))
    return [
        path
        for path in sorted(set(paths))
        if path.is_file()
        and path.relative_to(project).parts[0] not in _LEFTOVER_FOLDERS
        and path.suffix not in _LEFTOVER_SUFFIXES
        and ".cpython-" not in path.name
        and not path.parent.name.endswith(".egg-info")
        and not is_results_file(path)
    ]
