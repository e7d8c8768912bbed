# mypy: disable-error-code="import-not-found, unused-ignore"
"""Runs on the reducer's own interpreter: drives shrinkray, and asks the harness about each try.

Every candidate that is sent is simpler than the last one accepted, but for a last, tidied one.
"""

import ast
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Client
from typing import Any

import trio
from shrinkray.problem import BasicReductionProblem, sort_key_for_initial
from shrinkray.reducer import ShrinkRay
from shrinkray.work import Volume, WorkContext

# These take most of the time, and what they gain is one-letter names.
CHARACTER_PASSES = {
    "delete_byte_spans",
    "lexeme_based_deletions",
    "line_sorter",
    "lower_bytes",
    "lower_individual_bytes",
    "normalize_identifiers",
    "remove_whitespace",
    "replace_space_with_newlines",
    "short_deletions",
    "standard_substitutions",
}


def tree_of(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


async def delete_whole_statements(problem: Any) -> None:
    """Delete top-level statements from the end, so uses go before definitions, in doubling runs.

    shrinkray's own passes get there too, but in many more and smaller steps.
    """
    lines = problem.current_test_case.splitlines(keepends=True)
    tree = tree_of(problem.current_test_case) or ast.Module([], [])
    ends = sorted({0, *(node.end_lineno or 0 for node in tree.body)})
    last, count = len(ends) - 1, 1
    while last > 0:
        first = max(0, last - count)
        shorter = lines[: ends[first]] + lines[ends[last] :]
        if await problem.is_interesting(b"".join(shorter)):
            lines, last, count = shorter, first, count * 2
        elif count > 1:
            count //= 2
        else:
            last -= 1


async def main(address: str, seconds: float, thorough: bool) -> None:
    harness = Client(address)
    original = harness.recv_bytes()
    parses = tree_of(original) is not None
    order = sort_key_for_initial(original)
    answers = {original: True}

    def ask(candidate: bytes) -> bool:
        if candidate not in answers:
            harness.send_bytes(candidate)
            answers[candidate] = harness.recv_bytes() == b"yes"
        return answers[candidate]

    async def is_interesting(candidate: bytes) -> bool:
        if order(candidate) > order(problem.current_test_case):
            return False
        return not (parses and tree_of(candidate) is None) and ask(candidate)

    work = WorkContext(volume=Volume.quiet)
    problem = BasicReductionProblem(original, is_interesting, work, sort_key=order)
    skipped = CHARACTER_PASSES if parses and not thorough else set()
    with trio.move_on_after(seconds) as budget:
        await delete_whole_statements(problem)
        await ShrinkRay(problem, disabled_passes=skipped).run()
    if problem.current_test_case != original and (tree := tree_of(problem.current_test_case)):
        with suppress(RecursionError):
            tidy = f"{ast.unparse(tree)}\n".encode()
            # A flaky failure may stay away from one try, and no other candidate follows this.
            for _ in range(3):
                answers.pop(tidy, None)
                if ask(tidy):
                    break
    print("out of time" if budget.cancelled_caught else "finished")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    trio.run(main, sys.argv[1], float(sys.argv[2]), "thorough" in sys.argv[3:])
