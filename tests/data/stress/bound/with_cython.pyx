from cpython.mem cimport PyMem_Free, PyMem_Malloc


cdef class Tally:
    cdef long *total
    cdef list seen
    cdef public object label

    def __cinit__(self):
        self.total = <long *>PyMem_Malloc(sizeof(long))
        if not self.total:
            raise MemoryError
        self.total[0] = 0

    def __init__(self, label):
        self.seen, self.label = [], label

    def __dealloc__(self):
        PyMem_Free(self.total)

    def add(self, long number):
        self.seen.append(number)
        self.total[0] += number
        return {"label": self.label, "total": self.total[0]}

    def __iter__(self):
        for number in self.seen:
            yield number, str(number)


def first_byte(const unsigned char[:] data not None):
    return data[0]
