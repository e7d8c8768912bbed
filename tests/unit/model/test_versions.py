"""What users type to name Python versions."""

import pytest
from packaging.version import Version

from crashmatrix.model.versions import parse_python, python_matches

RELEASES = "3.6.15 3.10.9 3.11.0rc1 3.11.1 3.11.2 3.11.10 3.12.0 3.13.0b1"


@pytest.mark.parametrize(
    ("spec", "selected"),
    [
        ("3.11.1", "3.11.1"),
        ("3.11", "3.11.10"),
        ("3.11t", "3.11.10"),
        ("3.11.*", "3.11.1 3.11.2 3.11.10"),
        ("3.11t.*", "3.11.1 3.11.2 3.11.10"),
        ("<3.11.2", "3.10.9 3.11.1"),
        (">=3.11.0rc1,<3.11.2", "3.11.0rc1 3.11.1"),
        ("3.13.0b1", "3.13.0b1"),
        ("3.13", ""),
        ("latest", "3.12.0"),
        ("prerelease", "3.13.0b1"),
    ],
)
def test_a_spec_selects(spec, selected):
    parsed = parse_python(spec)
    assert [
        str(version) for version in parsed.select(map(Version, RELEASES.split()))
    ] == selected.split()
    assert parsed.free_threaded == ("1t" in spec)


@pytest.mark.parametrize(
    ("specifier", "version", "matches"),
    [
        (">=3.12", "3.12.0b1", True),
        ("<3.12", "3.12.0b1", False),
        (">=3.12.0b2", "3.12.0b1", False),
        ("<3.12.0rc1", "3.12.0b1", True),
        ("3.11", "3.11.7", True),
        ("3.11.1", "3.11.10", False),
    ],
)
def test_a_pre_release_counts_as_its_final_release(specifier, version, matches):
    assert python_matches(specifier, version) == matches
