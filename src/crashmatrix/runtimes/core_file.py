"""Reading a core file. As a program, it takes libdw's path and the core's, and prints a `Core`."""

import os
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import msgspec
from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from elftools.elf.segments import NoteSegment

from crashmatrix.model.results import Frame
from crashmatrix.runtimes.supervisor import kernel, libdw
from crashmatrix.runtimes.supervisor.crashes import has_overflowed
from crashmatrix.runtimes.supervisor.places import Places
from crashmatrix.runtimes.supervisor.unwinder import Unwinder, session_of_files

REFUSED = 2
_PAGE = 4096
_REGISTER_COUNTS = {"EM_X86_64": 27, "EM_AARCH64": 34}
# In a thread's status note: its signal, its id, and where its registers begin.
_STATUS = struct.Struct("<12xh18xi76x")
# In the signal's note: who sent it, and the address at fault.
_SIGNAL = struct.Struct("<8xi4xQ")
_ENTRY_POINT = 9


class Core(msgspec.Struct, frozen=True, kw_only=True):
    """The state of the thread that got the signal. A core written by a debugger may have none."""

    signal: int
    thread: int
    frames: tuple[Frame, ...]
    stack_overflow: bool
    # What glibc said as it aborted.
    last_words: str
    # None unless the same file is still on this machine.
    executable: str | None
    # The programs and libraries that are missing here, or have changed.
    absent: tuple[str, ...]
    is_cut_short: bool


class _CoreMemory:
    def __init__(self, file: BinaryIO, elf: ELFFile) -> None:
        self._file = file
        self._segments = [segment.header for segment in elf.iter_segments("PT_LOAD")]
        size = os.fstat(file.fileno()).st_size
        self.is_cut_short = any(
            segment.p_offset + segment.p_filesz > size for segment in self._segments
        )

    def read(self, address: int, size: int) -> bytes:
        for segment in self._segments:
            if 0 <= (offset := address - segment.p_vaddr) < segment.p_filesz:
                wanted = min(size, segment.p_filesz - offset)
                return os.pread(self._file.fileno(), wanted, segment.p_offset + offset)
        return b""


def read_core(library: str, file: BinaryIO) -> Core:
    elf = ELFFile(file)
    if elf["e_type"] != "ET_CORE":
        raise ELFError("it is a program or a library")
    if elf["e_machine"] not in _REGISTER_COUNTS:
        raise ELFError("it is of neither x86-64 nor arm64")
    memory, notes = _CoreMemory(file, elf), _first_notes(elf)
    if not {"NT_PRSTATUS", "NT_FILE"} <= notes.keys():
        raise ELFError("it lists no threads or no files; QEMU's own cores do not")
    status, count = notes["NT_PRSTATUS"]["n_descdata"], _REGISTER_COUNTS[elf["e_machine"]]
    number, thread = _STATUS.unpack_from(status)
    registers = kernel.in_dwarf_order(struct.unpack_from(f"<{count}Q", status, _STATUS.size))
    code, address = (
        _SIGNAL.unpack_from(notes["NT_SIGINFO"]["n_descdata"]) if "NT_SIGINFO" in notes else (0, 0)
    )
    # A debugger stops a program with one of these to write its core.
    number = 0 if number in (signal.SIGSTOP, signal.SIGINT) else number

    mappings = _mappings(notes["NT_FILE"]["n_desc"])
    binaries = _binaries(notes["NT_FILE"]["n_desc"], memory)
    present = {path: start for path, start in binaries.items() if _is_same(path, start, memory)}

    def path_at(address: int) -> str | None:
        return next((path for span, path in mappings if address in span), None)

    frames: tuple[Frame, ...]
    absent = tuple(sorted(os.path.basename(path) for path in binaries.keys() - present.keys()))
    top = path_at(registers[-1])
    if top in binaries and top not in present:
        frames = (Frame(module=os.path.basename(top or "")),)
    else:
        dw = libdw.load(library)
        process = Unwinder(dw, session_of_files(dw, present), thread, memory.read, Places())
        # A handler such as faulthandler raises the signal again; the crash is the first one.
        process.skips_handlers = code <= 0 and bool(number)
        if masks := notes.get(kernel.POINTER_MASKS):
            process.signature_bits = int.from_bytes(masks["n_descdata"][8:], "little")
        frames = msgspec.convert(process.backtrace(registers), tuple[Frame, ...])
    auxiliary = notes["NT_AUXV"]["n_descdata"] if "NT_AUXV" in notes else b""
    executable = path_at(dict(struct.iter_unpack("<2Q", auxiliary)).get(_ENTRY_POINT, 0))
    return Core(
        signal=number,
        thread=thread,
        frames=frames,
        stack_overflow=has_overflowed(
            number, address if code > 0 else None, registers, _writable(elf)
        ),
        last_words=_last_words(present, memory) if number == signal.SIGABRT else "",
        executable=executable if executable in present else None,
        absent=absent,
        is_cut_short=memory.is_cut_short,
    )


def _writable(elf: ELFFile) -> Iterator[range]:
    for segment in elf.iter_segments("PT_LOAD"):
        if segment["p_flags"] & P_FLAGS.PF_W:
            yield range(segment["p_vaddr"], segment["p_vaddr"] + segment["p_memsz"])


def _first_notes(elf: ELFFile) -> dict[str | int, Any]:
    """Return the first note of each type, which belongs to the thread that got the signal."""
    notes: dict[str | int, Any] = {}
    for segment in elf.iter_segments("PT_NOTE"):
        for note in cast(NoteSegment, segment).iter_notes():
            if note["n_name"] in ("CORE", "LINUX"):
                notes.setdefault(note["n_type"], note)
    return notes


def _mappings(files: Any) -> list[tuple[range, str]]:
    pairs = zip(files.Elf_Nt_File_Entry, files.filename, strict=True)
    return [(range(mapping.vm_start, mapping.vm_end), os.fsdecode(name)) for mapping, name in pairs]


def _binaries(files: Any, memory: _CoreMemory) -> dict[str, int]:
    """Map the path of each ELF file in the core to its load address."""
    starts: dict[str, int] = {}
    for mapping, name in zip(files.Elf_Nt_File_Entry, files.filename, strict=True):
        if mapping.page_offset == 0 and memory.read(mapping.vm_start, 4) == b"\x7fELF":
            starts.setdefault(os.fsdecode(name), mapping.vm_start)
    return starts


def _is_same(path: str, start: int, memory: _CoreMemory) -> bool:
    """Tell whether the file at `path` is the binary that the crashed process had loaded.

    A core holds each binary's first page, with its build id and the sizes of its parts. Another
    build's symbols would give a stack that looks right and is not.
    """
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                page = file.read(_PAGE)
            return page == memory.read(start, len(page))
    return False


def _last_words(binaries: dict[str, int], memory: _CoreMemory) -> str:
    """Return the message that glibc stored as it aborted."""
    for path, start in binaries.items():
        if os.path.basename(path).startswith(("libc.so", "libc-2.")):
            with open(path, "rb") as file:
                table = cast(SymbolTableSection, ELFFile(file).get_section_by_name(".dynsym"))
                for symbol in table.get_symbol_by_name("__abort_msg") or ():
                    record = int.from_bytes(memory.read(start + symbol["st_value"], 8), "little")
                    # Its size comes before the text.
                    return (
                        memory.read(record + 4, _PAGE).partition(b"\0")[0].decode(errors="replace")
                    )
    return ""


def main(library: str, path: str) -> int:
    try:
        with Path(path).open("rb") as file:
            core = read_core(library, file)
    except (ELFError, struct.error, ValueError, OverflowError) as error:
        print(error, file=sys.stderr)
        return REFUSED
    sys.stdout.buffer.write(msgspec.json.encode(core))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
