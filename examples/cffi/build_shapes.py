from cffi import FFI

DECLARATION = "int first_corner(int *corners);"

builder = FFI()
builder.cdef(DECLARATION)
builder.set_source("shapes", DECLARATION, sources=["corners.c"])
