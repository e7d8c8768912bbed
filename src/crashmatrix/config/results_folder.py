"""Where runs are recorded unless another folder is named."""

import hashlib
import os
from pathlib import Path

import platformdirs

from crashmatrix.config.files import is_results_file
from crashmatrix.config.project import project_around
from crashmatrix.model.privacy import home_folder

RESULTS = Path("results")


def usual_results(*, of_tests: bool) -> Path:
    """Return the default results folder.

    A project's test runs go outside its tree, unless it already keeps runs there.
    """
    is_kept_here = (RESULTS / ".gitignore").exists() or any(map(is_results_file, RESULTS.glob("*")))
    return (
        results_aside() if of_tests and project_around(Path.cwd()) and not is_kept_here else RESULTS
    )


def results_aside() -> Path:
    """Return the folder in the user's state directory for runs started from here."""
    if not (home_folder() or os.environ.get("XDG_STATE_HOME")):
        return RESULTS
    mark = hashlib.sha256(os.fsencode(Path.cwd())).hexdigest()[:8]
    return platformdirs.user_state_path("crashmatrix") / "results" / mark
