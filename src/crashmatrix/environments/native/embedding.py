"""Programs that embed the cell's Python: how they are linked, and how they find the rest of it."""

import os
import shlex

from msgspec.structs import replace

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unavailable, Unsupported
from crashmatrix.model.jobs import Job

_REMEDIES = {
    "conda-forge": "the channel lacks that package, so try --provider source",
    "source": "`crashmatrix cache clear` has it built again, with one",
}


def require_library(interpreter: Interpreter) -> None:
    if not interpreter.facts.library:
        remedy = _REMEDIES.get(interpreter.installation.provider, "install its development package")
        raise Unavailable(f"this interpreter has no libpython to embed; {remedy}")


def link_flags(interpreter: Interpreter) -> list[str]:
    library = interpreter.facts.library
    if not library.endswith(".a"):
        # Not its own folder as the search path, which may hold another libc.
        return [library, "-Wl,--allow-shlib-undefined", "-Wl,-rpath,$ORIGIN"]
    # Extension modules take their symbols from the program.
    whole = ["-Wl,--whole-archive", library, "-Wl,--no-whole-archive", "-Wl,--export-dynamic"]
    return [*whole, *shlex.split(interpreter.facts.system_libraries), "-pthread"]


def embedded(job: Job, cell: Cell, interpreter: Interpreter, packages: PackageSet) -> Job:
    """Return the job, set up to run programs that embed Python.

    Python looks for its library from `python3` on PATH, or from the program's own name. So the
    program's folder is made to look like the `bin` of the cell's Python.
    """
    prefix = packages.entry or interpreter.facts.prefixes[0]
    links = {f"../{name}": f"{prefix}/{name}" for name in ("pyvenv.cfg", "lib", "lib64")}
    links[os.path.basename(interpreter.facts.library)] = interpreter.facts.library
    programs = (native.name for native in cell.case.native if native.kind == "executable")
    job = replace(job, links=links, executables=(*job.executables, *programs))
    if not cell.case.program:
        return job
    if cell.options.python_args:
        raise Unsupported(f"--python-arg is for `python`, and this case runs {cell.case.program}")
    # As for a script, the modules beside it can be imported.
    env = {"PYTHONPATH": "."}
    if not os.path.exists(f"{prefix}/bin/python3") and not interpreter.environment.image:
        env["PYTHONHOME"] = str(prefix)  # or it would find the system's
    argv = (f"./{cell.case.program}", *cell.case.run)
    return replace(job, argv=argv, env=env | job.env, is_own_program=True)
