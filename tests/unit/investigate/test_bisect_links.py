"""Links to what changed upstream."""

import pytest

from crashmatrix.investigate.axes import links


@pytest.mark.parametrize(
    ("addresses", "link"),
    [
        (
            ["https://github.com/a/b/blob/b-2.0/NEWS"],
            "https://github.com/a/b/compare/b-1.0...b-2.0",
        ),
        (
            ["https://github.com/a/b/issues", "https://github.com/sponsors/a"],
            None,
        ),
        (["https://github.com/a/b", "https://github.com/a/docs"], None),
        (["https://git.example.invalid/a/b"], None),
    ],
)
def test_tag_names_are_never_guessed(addresses, link):
    assert links.between_releases(addresses, "1.0", "2.0") == link
