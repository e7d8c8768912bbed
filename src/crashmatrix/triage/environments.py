"""Which interpreters a triage can have beyond those that it was asked for."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.environment import Request
from crashmatrix.errors import UsageError
from crashmatrix.plan.resolve import Choice, Resolver, target_of

SOURCE = "source"


def release_name(choice: Choice) -> str:
    return choice.release + "t" * target_of(choice.request).free_threaded


def exact_choices(resolver: Resolver, requests: Sequence[Request]) -> tuple[list[Choice], str]:
    """The requests that can be served; and why not, for the first one that cannot.

    Each names one release, so that a provider that is out of reach is passed over.
    """
    choices: list[Choice] = []
    for request in requests:
        # Such as a free-threaded 3.11, which does not exist.
        with suppress(UsageError):
            choices += resolver.resolve(request)
    problem = next((each.problem for each in choices if each.outcome), "")
    return [each for each in choices if not each.outcome], problem


def prebuilt(choices: Sequence[Choice]) -> list[Choice]:
    """Those that take seconds to get, and cannot fall back on a build that takes minutes."""
    return [
        replace(each, substitutes=tuple(name for name in each.substitutes if name != SOURCE))
        for each in choices
        if each.provider != SOURCE
    ]


def from_source(resolver: Resolver, requests: Sequence[Request]) -> list[Choice]:
    if SOURCE not in resolver.order:
        return []
    return exact_choices(resolver, [replace(each, provider=SOURCE) for each in requests])[0]
