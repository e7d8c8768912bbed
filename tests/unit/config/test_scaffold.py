"""What `init` fills its templates with."""

import json

import pytest

from crashmatrix.config import scaffold


@pytest.mark.parametrize(
    ("url", "more", "source"),
    [
        ("https://example.org/c.git", {}, "git+https://example.org/c.git@abc"),
        ("https://me:token@example.org/c", {}, "git+https://example.org/c@abc"),
        ("https://token@example.org/c", {}, "git+https://example.org/c@abc"),
        ("ssh://git@example.org/c", {}, "git+ssh://git@example.org/c@abc"),
        (
            "https://example.org/c",
            {"subdirectory": "s"},
            "git+https://example.org/c@abc#subdirectory=s",
        ),
        ("file:///home/me/c", {}, ""),
        ("https://example.org/c.whl", {"vcs_info": {}}, ""),
    ],
)
def test_the_source_is_where_this_copy_came_from(url, more, source):
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc"}} | more
    assert scaffold.source_from(json.dumps(origin)) == source
