from shapes import ffi, lib


def test_corners():
    assert lib.first_corner(ffi.new("int[]", [3, 4])) == 3


def test_first_corner():
    assert lib.first_corner(ffi.NULL) == 0
