"""The version that a build gets where it cannot ask git."""

import pytest

from crashmatrix.environments.projects.backend import version_from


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
