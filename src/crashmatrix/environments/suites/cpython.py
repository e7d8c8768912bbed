"""CPython's own tests, for an interpreter that comes without them."""

import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.providers.source import releases
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import Job
from crashmatrix.model.vocabulary import Build
from crashmatrix.store.services import Services

# conda-forge and Debian keep only a few helpers of the package.
_HAS_TESTS = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('test.test_dict'))"
_HUNTS_LEAKS = re.compile(r"-R[\d:]*|--huntrleaks(=.*)?")


def with_cpython_tests(
    services: Services, interpreter: Interpreter, job: Job, uses: Callable[[Path], None]
) -> tuple[Job, tuple[str, ...]]:
    """Return the job with the `test` package of the interpreter's very release, and any caveat."""
    if (
        any(map(_HUNTS_LEAKS.fullmatch, job.argv))
        and interpreter.environment.build is not Build.DEBUG
    ):
        raise Unsupported("-R counts references, which only a debug build does; add --build debug")
    probe = interpreter.job(interpreter.installation.executable, "-Ic", _HAS_TESTS, timeout=60)
    if services.once(("has tests", interpreter), lambda: interpreter.runtime.run(probe).ok):
        return job, ()
    release = Version(interpreter.environment.release.version.public)

    def unpack(folder: Path) -> None:
        if interpreter.facts.version.endswith("+") or not releases.has(services, release):
            raise Unsupported(
                f"this Python {release} comes without CPython's tests, and its source is not to be "
                "had; try another release, or --provider source"
            )
        with services.store.scratch() as scratch:
            releases.unpack(services, release, scratch / "source")
            (scratch / "source/Lib/test").rename(folder / "test")

    activity = f"unpacking the tests of Python {release}"
    entry = services.store.get("sources", f"tests of {release}", unpack, activity)
    uses(entry.path)
    path = ":".join(filter(None, (job.env.get("PYTHONPATH"), str(entry.path))))
    caveat = (
        f"the interpreter lacks CPython's tests, so they are from the source of {release}; "
        "a test may fail for a distributor's patch, or if it starts Python with -I or -E"
    )
    return replace(job, env=job.env | {"PYTHONPATH": path}), (caveat,)
