"""What the tests share."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
# How much longer things take here, as in the emulated guests of `nox -s hosts`.
SLOWDOWN = int(os.environ.get("CRASHMATRIX_TEST_SLOWDOWN", "1"))
