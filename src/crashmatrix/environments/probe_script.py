"""Runs on the interpreter under test, 3.7 or newer, in a process of its own: what is it?"""

import importlib.util
import json
import os
import platform
import site
import sys
import sysconfig


def glibc_version() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or " ").split(" ")[1]
    except (ValueError, OSError):
        return ""


def build() -> str:
    names = ("CFLAGS", "CPPFLAGS", "PY_CORE_CFLAGS", "LDFLAGS")
    flags = " ".join(str(sysconfig.get_config_var(name)) for name in names)
    if "-fsanitize=address" in flags:
        return "asan"
    if "-fsanitize=thread" in flags:
        return "tsan"
    if hasattr(sys, "gettotalrefcount"):
        return "debug"
    return "release" if flags.rfind("-DNDEBUG") > flags.rfind("-UNDEBUG") else "assert"


def library() -> str:
    """Find libpython under the prefix. An unpacked distribution's settings name the system's."""
    setting = {name: str(value) for name, value in sysconfig.get_config_vars().items()}
    name, lib = "libpython" + setting["LDVERSION"], os.path.join(sys.base_prefix, "lib")
    folders = [lib, lib + "64", os.path.join(lib, setting.get("MULTIARCH", ""))]
    folders += [
        path for path in map(setting.get, ("LIBDIR", "LIBPL")) if path and path.startswith(lib)
    ]
    if sysconfig.is_python_build():
        folders = [os.path.dirname(os.path.realpath(sys.executable))]
    paths = (os.path.join(folder, name + kind) for kind in (".so.1.0", ".a") for folder in folders)
    return next(filter(os.path.exists, paths), "")


if __name__ == "__main__":
    paths = sysconfig.get_paths()
    base = os.path.realpath(sys.executable)
    # A build that was never installed keeps its headers in its source and build folders.
    config_folder = os.path.dirname(sysconfig.get_config_h_filename())
    in_tree = [config_folder] if sysconfig.is_python_build() else []
    facts = {
        "implementation": sys.implementation.name,
        "version": platform.python_version().rstrip("+"),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "build": build(),
        "glibc": glibc_version(),
        "machine": os.uname().machine,
        "extension_suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "includes": [paths["include"], paths["platinclude"], *in_tree],
        "base_executable": base,
        "prefixes": [sys.prefix, sys.base_prefix],
        "venv_packages": site.getsitepackages() if sys.prefix != sys.base_prefix else [],
        "library": library(),
        "has_c_decimal": importlib.util.find_spec("_decimal") is not None,
        "system_libraries": " ".join(
            sysconfig.get_config_var(name) or "" for name in ("LIBS", "SYSLIBS")
        ),
    }
    print("\n" + json.dumps(facts))
