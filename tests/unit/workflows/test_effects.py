import pytest

from crashmatrix.workflows.against.effects import differences

from support.results import cell


@pytest.mark.parametrize(
    ("old", "new", "effect"),
    [
        ("pass", "pass", None),
        ("pass", "fail", "breaks"),
        ("fail", "segfault", "breaks"),
        ("pass", "unsupported", "breaks"),
        ("segfault", "build-error", "breaks"),
        ("segfault", "pass", "fixes"),
        ("segfault", "fail", "changes"),
        ("segfault", "segfault", "still fails"),
        ("segfault", "error", "cannot tell"),
        ("error", "pass", "cannot tell"),
        ("unavailable", "segfault", "cannot tell"),
    ],
)
def test_what_two_outcomes_mean(old, new, effect):
    found = [each.effect for each in differences(cell(old), cell(new))]
    assert found == ([effect] if effect else [])
