"""How lines of output are compared."""

from crashmatrix.model.text import normalised_lines


def test_an_objects_address_is_ignored_and_other_numbers_are_not():
    assert normalised_lines("<A at 0x7f3a>  1\n\n") == normalised_lines("<A at 0x55e0> 1")
    assert normalised_lines("0x7f3a") != normalised_lines("0x55e0")
