"""Find the native code in a project's wheel that was compiled without AddressSanitizer.

The compiler's wrapper adds the flags, but a build may go round it: by naming `/usr/bin/gcc`, by
linking a prebuilt library, or by using another language. So the result is examined, not the build.
"""

import re
from io import BytesIO
from pathlib import Path, PurePosixPath

_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|c\+\+|f|f\d\d|for)$", re.I)
# The compiler and the C library link these into every program that needs them.
_OF_THE_TOOLCHAIN = frozenset(
    ("crtstuff.c", "crtfastmath.c", "crtprec.c", "libgcc2.c", "cpuinfo.c", "lse-init.c")
)
# GCC gives each instrumented source a constructor of this name, which starts the runtime.
_CONSTRUCTOR = re.compile(r"(_GLOBAL_)?_sub_I_00099_")


def uninstrumented_parts(wheel: Path) -> dict[str, list[str]]:
    """Map each shared library in a wheel to its parts that lack the sanitizer.

    A part is a source file, or the library itself if none of it has the sanitizer.
    """
    from zipfile import ZipFile  # slow to import

    parts = {}
    with ZipFile(wheel) as archive:
        for name in filter(_SHARED_LIBRARY.search, archive.namelist()):
            content, library = archive.read(name), PurePosixPath(name).name
            if b"__asan_init" not in content:
                parts[name] = [library]
            else:
                parts[name] = [f"{source} in {library}" for source in _plain_sources(content)]
    return parts


def _plain_sources(library: bytes) -> list[str]:
    """Return the source files that a library's symbol table lists without the constructor."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    try:
        table = ELFFile(BytesIO(library)).get_section_by_name(".symtab")
    except ELFError:
        return []
    if not isinstance(table, SymbolTableSection):
        return []
    # The local symbols come first, and each source's follow its name.
    sources: list[str] = []
    for index in range(table["sh_info"]):
        symbol = table.get_symbol(index)
        if symbol["st_info"]["type"] == "STT_FILE":
            sources.append(PurePosixPath(symbol.name).name)
        elif sources and _CONSTRUCTOR.match(symbol.name):
            sources[-1] = ""
    return sorted(set(filter(_SOURCE.search, sources)) - _OF_THE_TOOLCHAIN)
