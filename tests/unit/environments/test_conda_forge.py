"""Which of conda-forge's builds are CPython's."""

from crashmatrix.environments.providers.conda_forge import cpython_builds
from crashmatrix.store.channels.conda_downloads import CondaPackage


def test_only_cpython_release_builds_are_taken_from_conda_forge():
    names = """h2782a2a_0_cpython h357f687_1005 0 h9ebbce0_100_cp313 h6355ac2_0_cp313t 0_73_pypy
        0_native230_graalpy h4724d56_2_debug_cp313 h1234567_0_debug_cpython"""
    builds = [CondaPackage("python", "3", name, size=0) for name in names.split()]
    with_gil, without = (cpython_builds(builds, free_threaded=flag) for flag in (False, True))
    assert (with_gil, without) == (builds[:4], builds[4:5])
