"""Which series of counts is a leak."""

from itertools import accumulate

import pytest

from crashmatrix.environments.checks.leaks_script import leak_per_run


@pytest.mark.parametrize(
    ("steps", "leak"),
    [
        ([1, 1, 1, 1, 1, 1, 1, 1], 1),
        ([1, 0, 2, 1, 1, 1, 0, 2], 1),  # a block that comes and goes hides no leak
        ([4, 2, 2, 6, 2, 1, 3, 2], 2),
        ([0, 0], 0),
        ([2, 0, -1, 1, 0, 0, 2, 0], 0),
        ([9, 9, 9, 9, 9, 9, 0, 0], 0),  # a cache that fills
        ([0, 5, 0, 5, 0, 5, 0, 5], 0),
        ([3, 3, 3, -9, 3, 3, 3, 3], 0),  # a cache that is emptied when it is full
    ],
)
def test_only_lasting_growth_is_a_leak(steps, leak):
    assert leak_per_run(list(accumulate(steps, initial=1000))) == leak
