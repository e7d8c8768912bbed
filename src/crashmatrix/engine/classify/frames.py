"""Tell the frames of a native stack that say something about the fault from the rest."""

import re
from collections.abc import Sequence
from itertools import takewhile
from sys import stdlib_module_names

from crashmatrix.model.results import Frame

# GCC's and LLVM's clones of a function, and the parts that BOLT splits it into.
_COMPILER_SUFFIX = re.compile(
    r"(\.(isra|part|constprop|cold|warm|org|lto_priv|llvm|localalias|specialized|__uniq|__part)"
    r"(\.\d+)?(/\d+)?)+$"
)
_SYSTEM_MODULE = re.compile(
    r"(libc|libpthread|libgcc_s|libstdc\+\+|libffi)[.-]|ld-(linux|musl)|\[vdso"
    # macOS, in pasted stacks.
    r"|libsystem_|libc\+\+(abi)?\.(1\.)?dylib|(lib)?dyld\b"
)
# Where a fault shows or how it is reported, whatever caused it.
_PLUMBING = re.compile(
    r"_?Py_(X?(INC|DEC)REF\w*|X?NewRef|X?(Inc|Dec)Ref\w*|Dealloc|TYPE|SIZE|REFCNT|IS_TYPE"
    r"|IsImmortal|Fatal\w+|NegativeRefcount|atomic_\w+)|_?PyObject_(TypeCheck|AssertFailed)"
    r"|_?PyType_HasFeature|PyStackRef_\w+|fatal_error\w*|faulthandler_\w+|__restore_rt"
    r"|_*(mem|str)(cpy|move|set|cmp|len|chr)\w*"
    r"|_?Py(Mem|Object)_(Debug\w+|Raw\w+|Free|Malloc|Realloc|Calloc)|pymalloc_\w+"
    r"|raise|abort|__assert_fail\w*"
    r"|(core|alloc|__rustc|panic_\w+|std::(panic\w*|sys\w*|process|rt))::.*|_*rust_\w+"
)
# The interpreter on its way to the code that matters; it is rewritten in every series.
DISPATCH = re.compile(
    r"_?PyEval_(Eval|Vector)\w*|_TAIL_CALL_\w+|\w*[vV]ector[cC]all\w*|_?PyObject_(Make\w+|\w*Call\w*)"
    r"|cfunction_\w+|_?PyCFunction_\w+|_PyMethodDef_\w+|call_function|do_call_core|run_mod"
    r"|run_eval_code_obj|type_call|ffi_call\w*|_call_function_pointer|_ctypes_callproc"
    # Binding generators' own way to it.
    r"|pybind11::(cpp_function|detail::argument_loader)::.*|nanobind::detail::func_create.*"
    r"|cffistatic_ffi_call|pyo3::impl_::.*"
)
# Damage that was done elsewhere shows here.
BYSTANDER = re.compile(r"(?i)alloc|free|gc_|_gc|visit_|traverse|subtract_refs|finaliz|_clear")
# What the memory and address checks preload to turn off CPython's free lists.
_OWN_LIBRARY = "libcrashmatrix_free_lists.so"
_TOOL_MODULE = re.compile(rf"lib(a|l|t|ub)san|libclang_rt|vgpreload|{_OWN_LIBRARY}")
_TOOL_FUNCTION = re.compile(r"_+(asan|lsan|tsan|ubsan|sanitizer|interceptor)\w*(::.*)?")


def function_name(frame: Frame) -> str | None:
    return frame.function and _COMPILER_SUFFIX.sub("", frame.function)


def informative_functions(frames: Sequence[Frame]) -> list[str]:
    """Return the informative functions above the interpreter's dispatch, innermost first."""
    names = (function_name(frame) for frame in frames if is_informative(frame))
    above = takewhile(
        lambda name: not name.startswith(("_PyEval_", "PyEval_Eval", "_TAIL_")), filter(None, names)
    )
    return [name.removesuffix("_impl") for name in above if not DISPATCH.fullmatch(name)]


def without_numbering(names: str) -> str:
    """Strip the prefixes of Cython's function names, whose numbers change with each edit."""
    return re.sub(r"\b__pyx_\w*?_\d+(?=[A-Za-z_]\D*\b)", "", names)


def is_informative(frame: Frame) -> bool:
    """Tell whether a frame is informative: not libc, a tool, or one of CPython's small helpers."""
    name, file = function_name(frame) or "", frame.file or ""
    # CPython's inline helpers show only where there is debug information.
    helper = name.startswith(("Py", "_Py")) and file.endswith(".h") and not file.endswith(".c.h")
    plumbing = is_of_the_system(frame) or _PLUMBING.fullmatch(name)
    hidden = plumbing or is_of_a_tool(frame) or (helper and not DISPATCH.fullmatch(name))
    return bool(frame.module or name) and not hidden


def library_of(frame: Frame) -> str:
    return re.split(r"[.-]", frame.module or "")[0]


def is_of_the_system(frame: Frame) -> bool:
    """Tell whether the frame is in libc, the loader or a language's runtime library."""
    return bool(_SYSTEM_MODULE.match(frame.module or ""))


def is_of_a_tool(frame: Frame) -> bool:
    """Tell whether the frame is valgrind's or a sanitizer's, even if linked into the program."""
    return bool(
        _TOOL_MODULE.match(frame.module or "") or _TOOL_FUNCTION.fullmatch(frame.function or "")
    )


def without_own_library(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Leave out the frames of the library that a check preloads, which the program never calls."""
    return tuple(frame for frame in frames if frame.module != _OWN_LIBRARY)


def is_of_cpython(frame: Frame) -> bool:
    library = library_of(frame)
    return library.startswith(("python", "libpython", "Python")) or library in stdlib_module_names
