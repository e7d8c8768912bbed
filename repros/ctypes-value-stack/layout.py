"""The start of a frame object, as CPython 3.8 laid it out."""

import ctypes
import sys

TRACE_REFS = [("_ob_next", ctypes.c_void_p), ("_ob_prev", ctypes.c_void_p)]
FIELDS = [
    ("ob_refcnt", ctypes.c_ssize_t),
    ("ob_type", ctypes.c_void_p),
    ("ob_size", ctypes.c_ssize_t),
    ("f_back", ctypes.c_void_p),
    ("f_code", ctypes.c_void_p),
    ("f_builtins", ctypes.c_void_p),
    # Defect: py_object is a pointer already, so this is one indirection too many.
    ("f_globals", ctypes.POINTER(ctypes.py_object)),
    ("f_locals", ctypes.c_void_p),
    # Defect: only true up to 3.9.
    ("f_valuestack", ctypes.c_size_t),
    ("f_stacktop", ctypes.c_size_t),
]


class Frame(ctypes.Structure):
    # sys.getobjects is the real sign of a Py_TRACE_REFS build, such as a debug build of 3.7.
    _fields_ = TRACE_REFS + FIELDS if hasattr(sys, "getobjects") else FIELDS


# Defect: this flag is the -d option, not the build, and _fields_ can be set only once.
if sys.flags.debug:
    Frame._fields_ = TRACE_REFS + FIELDS
