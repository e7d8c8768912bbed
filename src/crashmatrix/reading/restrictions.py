"""Holding a `repro.toml` that anybody may have written to what a report could have asked for."""

import re

from crashmatrix.config.repro_file import ReproTable
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import without_credentials
from crashmatrix.model.repro import Native
from crashmatrix.reading import installs, recipes
from crashmatrix.reading.commands import FOREIGN_VARIABLE

_CONDA_SPEC = re.compile(r"\w[\w.-]*( ?[=<>!][\w.*,=<>! ]+)?", re.A)
_ARCHIVES = (".conda", ".tar.bz2")


def check_like_a_report(table: ReproTable) -> None:
    """Raise `UsageError` for the first setting that would have been dropped from a report."""
    if table.cases or table.versions:
        key = "cases" if table.cases else "versions"
        raise UsageError(f"{key}: a plan has one case and no axis; remove [{key}]")
    refused = [wanted for wanted in table.dependencies if not installs.plain(wanted)]
    for spec in table.conda:
        if spec.endswith(_ARCHIVES) or not _CONDA_SPEC.fullmatch(spec):
            refused.append(spec)
    if refused:
        raise UsageError(
            f"{without_credentials(refused[0])!r} is no plain requirement, and a plan may name no "
            "path or address; remove it, and if you trust it, pass it to --with"
        )
    for name in table.env:
        if FOREIGN_VARIABLE.fullmatch(name) or not name.isidentifier():
            raise UsageError(
                f"env: a plan may not set {name!r}; remove it, and if you trust it, pass --env"
            )
    for native in table.native:
        if flags := _refused_flags(native):
            raise UsageError(
                f"native: a plan may not give the compiler {flags[0]!r}; remove it, or if you "
                "trust the folder, make it your own by deleting claims.toml"
            )


def _refused_flags(native: Native) -> list[str]:
    cflags, ldflags, _ = recipes.sorted_flags((*native.cflags, *native.ldflags))
    cython = next(recipes.from_cythonize(["module.pyx", *native.cython_flags]))
    return [
        *(flag for flag in (*native.cflags, *native.ldflags) if flag not in (*cflags, *ldflags)),
        *(flag for flag in native.cython_flags if flag not in cython.cython_flags),
        *(path for path in native.package_includes if not re.fullmatch(r"\w[\w/-]*", path)),
    ]
