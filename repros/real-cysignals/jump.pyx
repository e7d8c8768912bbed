from cysignals.signals cimport sig_error, sig_off, sig_on
from cpython.exc cimport PyErr_SetString


def guarded(callback):
    sig_on()
    try:
        callback()
    finally:
        sig_off()


def fail_by_jump():
    # How a C library's error handler reports: set an exception, then jump to sig_on().
    PyErr_SetString(ArithmeticError, "jumped")
    sig_error()


def fail_by_return():
    raise ArithmeticError("returned NULL")
