"""The published packages that the sets of `matrix.toml` list."""

from pathlib import Path

from crashmatrix.config import tables
from crashmatrix.config.matrix import MatrixEntry, packages_in
from crashmatrix.config.project import project_around
from crashmatrix.config.selection import Selection
from crashmatrix.model.errors import UsageError


def packages_of_sets(selection: Selection, *, is_test: bool) -> tuple[str, ...]:
    """Return the packages of the selected sets, unless the user means a path or this project.

    `is_test` is false for `run` and `list`, to which an entry without packages is for repros.
    """
    is_of_this_project = is_test and not selection.sets and project_around(Path.cwd())
    if selection.paths or selection.wheels or is_of_this_project:
        return ()
    sets = selection.load_matrix().sets
    entries: list[MatrixEntry] = []
    for name in selection.sets or ("default",):
        entries += sets.get(name, ())
    packages = packages_in(entries)
    if packages and not is_test and not all(entry.packages for entry in entries):
        with tables.located(selection.matrix_file):
            raise UsageError(
                "only some of the selected entries have `packages`; use `test` or `list --tests`, "
                "or keep the packages in a set of their own"
            )
    return packages
