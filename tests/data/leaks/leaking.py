"""Leaks as an extension does: nothing in Python refers to the list that stays."""

import ctypes


def leak():
    """
    >>> leak()
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([1, 2, 3]))


def sound():
    """
    >>> sound()
    3
    """
    return len([1, 2, 3])
