"""Whose code a crash is in: which package's, which module's, and which line of the user's own."""

import os
from collections.abc import Iterator, Sequence
from itertools import takewhile

from crashmatrix.engine.classify.frames import is_of_the_system
from crashmatrix.model.in_place import HookLog
from crashmatrix.model.module_names import is_standard_module
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.user_environment import Package, PrivateEnvironment


def is_own_file(path: str, environment: PrivateEnvironment) -> bool:
    """Tell whether an absolute path is outside the installed packages and the standard library."""
    return not path.startswith(tuple(f"{folder}/" for folder in environment.library_folders))


def own_frame(stack: Sequence[Frame], folder: str, environment: PrivateEnvironment) -> Frame | None:
    """Return the innermost frame of the user's own code. A console script is not theirs."""
    for frame in stack:
        path = os.path.join(folder, os.path.expanduser(frame.file or ""))
        is_script = os.path.dirname(path) == f"{environment.prefix}/bin"
        is_own = os.path.isfile(path) and is_own_file(path, environment) and not is_script
        if is_own or frame.file in ("<string>", "<stdin>"):
            return frame
    return None


def package_at(
    run: CellResult, own: Frame | None, environment: PrivateEnvironment
) -> Package | None:
    """Return the package of a crash's innermost code, unless that is the user's `own` frame.

    A runtime that many packages share, such as a BLAS, gives way to the package that called it.
    """
    names = list(_packages_on(run.frames, environment))
    for frame in takewhile(lambda frame: frame != own, run.python_stack):
        module = (frame.file or "").removesuffix(".py").replace("/", ".")
        names += filter(None, [environment.package_of_module(module)])
    importable = [name for name in names if environment.modules_of(name)]
    by_name = {package.name: package for package in environment.public.packages}
    return next((by_name[name] for name in (*importable, *names) if name in by_name), None)


def modules_on_the_stacks(
    run: CellResult, log: HookLog, environment: PrivateEnvironment
) -> list[str]:
    """Return the imported top-level modules whose code was running, innermost first."""
    modules = []
    for frame in run.frames:
        package = environment.package_of_library(frame.module)
        for load in log.modules:
            is_its_file = os.path.basename(load.file) == frame.module
            if is_its_file or (package and load.name in environment.modules_of(package)):
                modules.append(top_level(load.name))
    for frame in run.python_stack:
        file = os.path.expanduser(frame.file or "")
        for load in log.modules:
            is_its_package = file.startswith(f"{load.name}/")
            if is_its_package or load.file == file or load.file.endswith(f"/{file}"):
                modules.append(top_level(load.name))
    return [module for module in dict.fromkeys(modules) if not is_standard_module(module)]


def top_level(module: str) -> str:
    return module.partition(".")[0]


def _packages_on(frames: Sequence[Frame], environment: PrivateEnvironment) -> Iterator[str]:
    for frame in frames:
        if (frame.function or "").startswith(("_PyEval_EvalFrame", "_TAIL_CALL")):
            return  # whatever lies below has only called Python code
        package = environment.package_of_library(frame.module)
        if package and not is_of_the_system(frame):
            yield package
