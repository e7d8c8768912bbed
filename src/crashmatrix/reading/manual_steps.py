"""Steps that a report leaves to its reader. The code alone may pass without them."""

import re
from collections.abc import Iterator, Sequence

from crashmatrix.reading.blocks import CodeBlock
from crashmatrix.reading.clues import Clues
from crashmatrix.reading.languages import parsed
from crashmatrix.reading.mending import Mended, bound_names
from crashmatrix.reading.statements import numbered_lines, seems_unaffected

_BY_HAND = re.compile(
    r"(?:^\W*|[.,;] |\b(?:and|then) )(?P<step>(?:press|hit) `?(?:ctrl|enter|esc)[\w+-]*"
    r"|click (?:on )?(?:the|a|any) \w+"
    r"|run (?:it|this|the script) (?:twice|a second time))",
    re.I,
)
_CALL = re.compile(r"`((\w+)((?:\.\w+)*)\([^`]*\))`")
_FAILS = re.compile(r"crash|segf|segmentation|abort|\bhangs?\b|\bdies\b", re.I)
_MAX_CALLS = 3


def note_manual_steps(blocks: Sequence[CodeBlock], clues: Clues) -> None:
    """Note as unusable each keystroke, click and second run, and each patch to the shown code."""
    shown: set[str] = set()
    for source in clues.sources:
        shown.update(line.strip() for line in source.text.split("\n") if line.strip())
    for block in blocks:
        if block.kind == "prose" and (found := _BY_HAND.search(block.text[:1000])):
            clues.cannot_run(found["step"], block.line, "it is done by hand")
        elif block.info.lower() in ("diff", "patch"):
            for line in block.text.split("\n"):
                if line.startswith("-") and line[1:].strip() in shown:
                    clues.cannot_run(line, block.line, "a patch to the code is not applied")
                    break


def with_calls_from_prose(own: Mended, report: str) -> Mended:
    """Append the calls that a sentence says crash, as in "then `cursor.first()` segfaults"."""
    calls = list(dict.fromkeys(_crashing_calls(own.code, report)))
    for call in calls[:_MAX_CALLS]:
        code = f"{own.code.rstrip()}\n{call}\n"
        own = own.changed(code, f"added `{call}`, which the report says crashes")
    return own


def _crashing_calls(code: str, report: str) -> Iterator[str]:
    """Yield the calls in prose that use the code's own names, and that the code does not make."""
    known = bound_names(code)
    for _, line in numbered_lines(report):
        for found in _CALL.finditer(line) if _FAILS.search(line) else ():
            call, root, attributes = found.groups()
            # Empty brackets often just mark the name of a function that the code calls.
            is_made = (f"{root}{attributes}(" if call.endswith("()") else call) in code
            is_said_to_work = seems_unaffected(line[: found.start()], line[found.end() :])
            if root in known and parsed(call) and not (is_made or is_said_to_work or "..." in call):
                yield call
