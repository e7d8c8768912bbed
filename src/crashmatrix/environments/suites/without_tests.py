"""The job of a published package that ships no tests: its modules are imported, and no more."""

from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments.projects.omissions import extensions_in, installed_names
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import Job
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.text import listed

_SCRIPT = "import_modules.py"


def importing(job: Job, wheel: Path) -> tuple[Job, str]:
    """Return a job that imports a wheel's extension modules, or else its top-level ones.

    With it comes the caveat that says so.
    """
    names = installed_names(wheel)
    tops = (name.removesuffix(".py").removesuffix("/__init__") for name in names)
    modules = extensions_in(names) or tuple(sorted(top for top in tops if top.isidentifier()))
    if not modules:
        raise Unsupported("it ships no tests, and no module to import")
    script = Path(__file__).with_name("imports_script.py").read_bytes()
    flags = PythonArguments.of(job.argv[1:]).flags
    job = replace(job, argv=(job.argv[0], *flags, _SCRIPT, *modules), files={_SCRIPT: script})
    return job, f"it ships no tests, so all that ran is the import of {listed(modules, 3)}"
