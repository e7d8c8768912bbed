"""For `test --wheels`: whether what the tests imported was the wheel's code. This is pure."""

from pathlib import PurePosixPath

from msgspec.structs import replace

from crashmatrix.engine.execute.suite.journal import Session
from crashmatrix.interpreters.projects.its_tests import is_for_tests
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import listed
from crashmatrix.model.vocabulary import Outcome


def with_wheel_proved(result: CellResult, session: Session) -> CellResult:
    """Turn a pass into an `error` unless the project's modules came from the wheel."""
    if result.wheel is None or result.outcome.skipped:
        return result
    packages = {name.partition(".")[0] for name in session.imported or ()}
    test_folders = {PurePosixPath(name.partition("::")[0]).parent for name in session.plan or ()}
    # Files that stood in for the wheel's, and others, which may be the tests' own helpers.
    stand_ins, others = [], []
    for name in sorted(session.imported_from_tree):
        path = PurePosixPath(name)
        is_beside_tests = not test_folders.isdisjoint(path.parents[:-1])
        if is_for_tests(name) or is_for_tests(f"{path.parent}/") or is_beside_tests:
            continue
        if path.suffix == ".so" or packages.intersection((*path.parent.parts, path.stem)):
            stand_ins.append(name)
        else:
            others.append(name)
    problem = ""
    if stand_ins:
        problem = f"the tests imported {listed(stand_ins, 3)} from the source tree, not the wheel"
    elif session.imported == set():
        problem = f"the tests imported no module of {result.wheel}"
    elif session.imported is None and result.outcome is Outcome.PASS:
        problem = f"the tests were not seen to import any module of {result.wheel}"
    if problem and result.outcome is Outcome.PASS:
        return replace(result, outcome=Outcome.ERROR, message=problem, tests=None)
    if others and not problem:
        problem = f"the tests imported {listed(others, 3)}, which the wheel does not have"
    return result.with_caveats(*filter(None, [problem]))
