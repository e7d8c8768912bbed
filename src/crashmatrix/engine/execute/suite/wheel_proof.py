"""For `test --wheels` and `--package`: whether what the tests imported was the built code."""

from pathlib import PurePosixPath

from msgspec.structs import replace

from crashmatrix.engine.execute.suite.journal import SessionState
from crashmatrix.environments.projects.its_tests import is_for_tests
from crashmatrix.environments.projects.omissions import importable_extensions
from crashmatrix.environments.projects.wheels import Wheel
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import listed
from crashmatrix.model.vocabulary import Outcome


def with_extension_proved(result: CellResult) -> CellResult:
    """Turn a pass into `unsupported` if the tests imported none of the built extensions.

    Many packages fall back on Python, in silence, when their extension cannot be imported.
    """
    if result.outcome is Outcome.PASS and result.extensions and result.imported_extensions == ():
        names = listed(result.extensions, 3)
        message = f"its tests passed without {names}; check that it can be imported"
        return replace(result, outcome=Outcome.UNSUPPORTED, message=message)
    return result


def with_wheel_proved(result: CellResult, session: SessionState, wheel: Wheel | None) -> CellResult:
    """Turn a pass into an `error` unless the project's modules came from the wheel.

    With `wheel`, the tests must also have used its native code, and not a fallback in Python.
    """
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
        elif "site-packages" not in path.parts:  # a command may make an environment for its tools
            others.append(name)
    problem = ""
    if stand_ins:
        problem = f"the tests imported {listed(stand_ins, 3)} from the source tree, not the wheel"
    elif session.imported == set():
        problem = f"the tests imported no module of {result.wheel}"
    elif session.imported is None and result.outcome is Outcome.PASS:
        problem = f"the tests were not seen to import any module of {result.wheel}"
    elif wheel and result.outcome is Outcome.PASS:
        extensions = importable_extensions(wheel.path)
        unused = [name for name in extensions if name not in (session.imported or ())]
        # A given wheel's only caveat is that it lacks the extension of its project's sources.
        if wheel.caveats and not result.wheel.endswith("-any.whl"):
            problem = f"{result.wheel} is for one platform, but has no extension"
        elif unused and len(unused) == len(extensions):
            problem = f"the tests passed without {listed(unused, 3)}; check that it can be imported"
        elif unused:
            result = result.with_caveats(f"the tests did not import {listed(unused, 3)}")
    if problem and result.outcome is Outcome.PASS:
        return replace(result, outcome=Outcome.ERROR, message=problem, tests=None)
    if others and not problem:
        problem = f"the tests imported {listed(others, 3)}, which the wheel does not have"
    return result.with_caveats(*filter(None, [problem]))
