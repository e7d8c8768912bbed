"""What counts as a project's sources and version."""

import pytest

from crashmatrix.interpreters.projects.backend import version_from
from crashmatrix.interpreters.projects.sources import source_names


def test_what_earlier_builds_left_is_no_source(project):
    sources = ["build/generate.py", "setup.py", "src/dist/a.c", "vendor/libfoo.so"]
    leftovers = [
        *("build/lib/pkg/a.py", "build/temp.linux-x86_64/a.c", "dist/pkg-1.whl", "a.o"),
        *("pkg/a.abi3.so", "pkg/a.cpython-312-x86_64-linux-gnu.so", "src/pkg.egg-info/PKG-INFO"),
        *("out/CMakeCache.txt", "out/config.h", "out2/meson-private/x", "out2/config.h"),
        *("env/pyvenv.cfg", "env/lib/a.py", "CMakeCache.txt", "CMakeFiles/a.c"),
    ]
    paths = [project.write(name, "") for name in sources + leftovers]
    assert source_names(project.path, paths) == sources


@pytest.mark.parametrize(
    ("description", "version"),
    [
        ("v1.2.0-0-gabc123", "1.2.0"),
        ("release-2.0rc1-14-gabc123", "2.0rc1+14.gabc123"),
        ("nightly-3-gabc123", "0+unknown"),
        ("", "0+unknown"),
    ],
)
def test_version_from_git(description, version):
    assert version_from(description) == version
