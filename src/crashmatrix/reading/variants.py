"""The variants of one block: mended as far as it needs, and as it may have been meant."""

import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.reading import mending
from crashmatrix.reading.commands import variables_in_prose
from crashmatrix.reading.languages import ABOUT_SYNTAX
from crashmatrix.reading.manual_steps import with_calls_from_prose
from crashmatrix.reading.mending import Mended
from crashmatrix.reading.programs import CandidateProgram
from crashmatrix.reading.tools import versioned_words

# Linux refuses a longer argument.
_ARGUMENT_BYTES = 100_000
_WITHOUT_A_FILE = re.compile(r'File "<(string|stdin|python-input-\d+)>", line \d+,? in <module>')
# These start children that import the main file again, if there is one.
_SPAWNS = re.compile(r"multiprocessing|ProcessPoolExecutor")


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    program: CandidateProgram
    mends: tuple[str, ...] = ()
    # `-c`, or a module that runs the script.
    runner: str | None = None
    is_claimed: bool = True
    is_inert: bool = False


def variants_of(
    program: CandidateProgram, programs: Sequence[CandidateProgram], report: str
) -> Iterator[Variant]:
    """Yield the variants of a program, the nearest to the report first."""
    source, command = program.source, program.command
    if source and not command.env and (env := dict(variables_in_prose(report, source.text))):
        told = (f"set {name}={value}, as the report says" for name, value in env.items())
        source = replace(source, mends=(*source.mends, *told))
        program = replace(program, command=replace(command, env=env))
    runs_module = command.code is None and command.arguments[:1] == ("-m",)
    if source is None or command.tool or runs_module:
        is_claimed = program.shown_running if command.tool else source is not None
        mends = source.mends if source else ()
        if command.tool and not command.text:
            mends += (f"gave the code to `{command.tool}`, since the report shows no command",)
        yield Variant(program=program, mends=mends, is_claimed=is_claimed or command.shows_crash)
        return

    def variant(mended: Mended, runner: str | None = None, *, is_guess: bool = False) -> Variant:
        said = {"-c": ("ran it with `python -c`",), "pytest": ("ran it with pytest",)}
        return Variant(
            program=replace(program, source=replace(source, text=mended.code)),
            mends=(*mended.mends, *said.get(runner or "", ())),
            runner=runner,
            is_claimed=not (is_guess or source.said_to_work),
            is_inert=runner != "pytest" and mending.only_defines(mended.code),
        )

    earlier = [(other.line, other.code) for other in programs if other.line < program.line]
    own = Mended(source.text, source.mends)
    if not ABOUT_SYNTAX.search(report):
        own = mending.with_plain_characters(own)
    own = mending.with_earlier_blocks(own, earlier[-20:])
    versioned = versioned_words(report.lower().replace("-", " "))
    own = mending.with_imports(own, [*versioned, *re.findall(r"pip install (\w+)", report)])
    if "SyntaxError" not in report:
        own = mending.with_event_loop(own)
    if mending.needs_pytest(own.code):
        yield variant(own, "pytest")
        return
    called = mending.with_calls(own)
    if mending.only_defines(own.code):
        own = called
    fits = len(own.code.encode()) < _ARGUMENT_BYTES and "__file__" not in own.code
    as_reported = fits and not source.name and _WITHOUT_A_FILE.search(report)
    spawns = fits and _SPAWNS.search(own.code)
    if as_reported and (spawns or command.code is None):
        yield variant(own, "-c")
        yield variant(own, is_guess=True)
    else:
        yield variant(own)
        if as_reported or (spawns and "__main__" not in own.code):
            yield variant(own, "-c", is_guess=True)
    guesses = (
        called,
        mending.with_crashing_lines(own, report),
        with_calls_from_prose(own, report),
        mending.with_last_value_shown(own),
    )
    yield from (variant(guess, is_guess=True) for guess in guesses if guess != own)
