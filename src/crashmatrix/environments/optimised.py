"""Bytecode for `python -O`, which has files of its own that cells cannot write."""

from pathlib import Path

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.optimised_script import imported_by
from crashmatrix.environments.package_set import NOT_COMPILED, PackageSet
from crashmatrix.model.jobs import Job
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.store.seals import made_at
from crashmatrix.store.services import Services

_SCRIPT = Path(__file__).with_name("optimised_script.py")


def keep_bytecode(
    services: Services, interpreter: Interpreter, packages: PackageSet, job: Job
) -> None:
    """Write the bytecode for `python -O` before the job's first run, so all runs start alike."""
    level = PythonArguments.of(job.argv[1:]).optimisation(job.env)
    if not level:
        return

    def write(entry: Path, *arguments: str) -> None:
        def make(_: Path) -> None:
            # Not the virtual environment's, where a package's own code could run at start-up.
            python = (interpreter.installation.executable, "-I", f"-{'O' * level}")
            interpreter.runtime.run_writing(
                interpreter.job(*python, *arguments, timeout=600), entry
            )

        # The entry is only a note that this was done.
        services.store.get("facts", (entry, made_at(entry), level, arguments), make)

    site = str(packages.site or "")
    if entry := interpreter.installation.entry:
        programs = (text for name, text in job.files.items() if name.endswith(".py"))
        imported: set[str] = set()
        for text in programs:
            imported.update(imported_by(text))
        modules = sorted(imported)
        write(entry, "-c", _SCRIPT.read_text(encoding="utf-8"), site, *modules)
    if packages.entry and not interpreter.environment.emulated:
        write(packages.entry, "-m", "compileall", "-qq", "-x", NOT_COMPILED, site)
