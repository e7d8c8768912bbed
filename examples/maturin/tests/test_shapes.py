from shapes import ffi, lib


def test_corners():
    assert lib.first_corner(ffi.new("int32_t[]", [3, 4])) == 4


def test_first_corner():
    assert lib.first_corner(ffi.NULL) == 0
