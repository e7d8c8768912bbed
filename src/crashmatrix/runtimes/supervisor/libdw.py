"""The declarations of elfutils' libdw that the unwinder uses."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from functools import cache

DwarfWord = ctypes.c_uint64
Die = c_void_p * 4
Attribute = c_void_p * 4
Symbol = DwarfWord * 3

NextThread = CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(c_void_p))
ReadMemory = CFUNCTYPE(c_bool, c_void_p, DwarfWord, POINTER(DwarfWord), c_void_p)
SetRegisters = CFUNCTYPE(c_bool, c_void_p, c_void_p)
OnFrame = CFUNCTYPE(c_int, c_void_p, c_void_p)

_P = c_void_p
_FUNCTIONS: dict[str, tuple[object, ...]] = {
    "dwfl_begin": (_P, _P),
    "dwfl_linux_proc_report": (c_int, _P, c_int),
    "dwfl_report_elf": (_P, _P, c_char_p, c_char_p, c_int, DwarfWord, c_bool),
    "dwfl_report_end": (c_int, _P, _P, _P),
    "dwfl_attach_state": (c_bool, _P, _P, c_int, _P, _P),
    "dwfl_getthread_frames": (c_int, _P, c_int, OnFrame, _P),
    "dwfl_thread_state_registers": (c_bool, _P, c_int, c_uint, _P),
    "dwfl_thread_state_register_pc": (None, _P, DwarfWord),
    "dwfl_frame_pc": (c_bool, _P, _P, _P),
    "dwfl_addrmodule": (_P, _P, DwarfWord),
    "dwfl_module_info": (c_char_p, _P, _P, _P, _P, _P, _P, _P, _P),
    "dwfl_module_getelf": (_P, _P, _P),
    "dwfl_module_addrinfo": (c_char_p, _P, DwarfWord, _P, _P, _P, _P, _P),
    "dwfl_module_addrdie": (_P, _P, DwarfWord, _P),
    "dwfl_module_nextcu": (_P, _P, _P, _P),
    "dwfl_module_eh_cfi": (_P, _P, _P),
    "dwfl_module_dwarf_cfi": (_P, _P, _P),
    "dwfl_errmsg": (c_char_p, c_int),
    "dwarf_cfi_addrframe": (c_int, _P, DwarfWord, _P),
    "dwarf_getsrc_die": (_P, _P, DwarfWord),
    "dwarf_linesrc": (c_char_p, _P, _P, _P),
    "dwarf_lineno": (c_int, _P, _P),
    "dwarf_getsrcfiles": (c_int, _P, _P, _P),
    "dwarf_filesrc": (c_char_p, _P, DwarfWord, _P, _P),
    "dwarf_child": (c_int, _P, _P),
    "dwarf_siblingof": (c_int, _P, _P),
    "dwarf_tag": (c_int, _P),
    "dwarf_haspc": (c_int, _P, DwarfWord),
    "dwarf_ranges": (c_ssize_t, _P, c_ssize_t, _P, _P, _P),
    "dwarf_diename": (c_char_p, _P),
    "dwarf_attr": (_P, _P, c_uint, _P),
    "dwarf_attr_integrate": (_P, _P, c_uint, _P),
    "dwarf_formstring": (c_char_p, _P),
    "dwarf_formudata": (c_int, _P, _P),
}


@cache
def load(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def address_of(function: object) -> int | None:
    return ctypes.cast(function, c_void_p).value  # type: ignore[arg-type]
