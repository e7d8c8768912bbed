"""What a request selects: repros, environments and cases."""

from pathlib import Path

import msgspec

from crashmatrix.config.matrix import MATRIX_FILE, Matrix, MatrixEntry, load_matrix
from crashmatrix.config.repros import load_repros
from crashmatrix.config.suites import SuiteRequest, load_suite
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Repro
from crashmatrix.model.text import suggestion
from crashmatrix.model.vocabulary import Arch

DEFAULT_REPROS = Path("repros")


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    paths: tuple[Path, ...] = ()
    matrix: Path | None = None
    sets: tuple[str, ...] = ()
    keyword: str | None = None
    cases: tuple[str, ...] = ()
    # The command line's axis options, and its --container, --provider and --configure.
    entry: MatrixEntry = MatrixEntry()
    # Keeps only this architecture's environments; those that name none count as its own.
    for_arch: Arch | None = None
    # Set where the one path is a project, or tests in one.
    suite: SuiteRequest | None = None
    # The folder whose wheels take the place of that project's build.
    wheels: Path | None = None

    @property
    def matrix_file(self) -> Path:
        return self.matrix or Path(MATRIX_FILE)

    def load_matrix(self) -> Matrix:
        if self.matrix is None and not self.matrix_file.exists():
            return Matrix()
        return load_matrix(self.matrix_file)

    def load_repros(self) -> list[Repro]:
        """Load the selected repros, except published packages, which a plan fetches later."""
        if self.suite and self.suite.packages:
            return []
        if not self.paths and not DEFAULT_REPROS.is_dir():
            raise UsageError("there is no repros/ folder here; name a script or a repro folder")
        if self.suite:
            repros = [load_suite(self.paths[0], self.suite)]
        else:
            repros = load_repros(self.paths or [DEFAULT_REPROS])
        if self.wheels:
            from crashmatrix.config.wheel_folder import with_wheels  # slow to import

            repros = [with_wheels(repro, self.wheels) for repro in repros]
        known = {case.name: None for repro in repros for case in repro.cases}
        for name in self.cases:
            if name not in known:
                raise UsageError(f"--case: no case is named {name!r}; {suggestion(name, known)}")
        return repros
