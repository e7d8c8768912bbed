from cffi import FFI

builder = FFI()
builder.cdef("long total(long *numbers, int count);")
builder.set_source(
    "with_cffi",
    "static long total(long *numbers, int count)"
    "{ long sum = 0; while (count--) sum += numbers[count]; return sum; }",
)
