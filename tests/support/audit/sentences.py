"""What the audits share: matching each sentence to its check, and counting a world's runs."""

import re
from collections import Counter

from support.invented import outcome_of
from support.world import ENDINGS

VERSION = r"(\d\.\d+\.\d+)t?"
RANGE = rf"{VERSION}(?: to {VERSION})?"


class Untrue(AssertionError):
    """An answer says something false, or leaves out something that it should say."""


def reads(pattern):
    """Make a method the check of the sentences that match. It gets the pattern's groups."""

    def mark(method):
        method.pattern = re.compile(pattern)
        return method

    return mark


class Audit:
    """Every sentence must match a check, so that a new one cannot go unchecked."""

    # Sentences that claim nothing, or only name what was asked for.
    HARMLESS = r"(?!)"

    def __init__(self, world, answer):
        self.world, self.answer = world, answer
        methods = (getattr(self, name) for name in dir(type(self)))
        self._checks = [method for method in methods if hasattr(method, "pattern")]

    def check(self, text):
        """Raise `Untrue`, or return the text's claims of absence, each with whether it is true."""
        self.text, self.absences = text, []
        # What the sentences have said, as (topic, subject), for the check of completeness.
        self.told = set()
        for sentence in self.sentences(text):
            self._read(sentence)
        self.check_completeness()
        return self.absences

    def require(self, condition, problem):
        if not condition:
            raise Untrue(f"{problem}\nin {self.world!r}:\n{self.text}")

    def require_told(self, topic, subject=None):
        self.require((topic, subject) in self.told, f"it does not tell: {topic} {subject}")

    def claims_absence(self, is_true, claim):
        self.absences.append((f"{claim} in {self.world!r}", is_true))

    def _read(self, sentence):
        for check in self._checks:
            if found := check.pattern.fullmatch(sentence):
                self.require(check(*found.groups()), f"untrue: {sentence!r}")
                return
        self.require(re.fullmatch(self.HARMLESS, sentence), f"nothing checks {sentence!r}")


def versions_in(text):
    return re.findall(VERSION, text)


def outcomes_in(endings):
    """Count the runs of each outcome. An outage is no run."""
    counts = Counter()
    for name, count in endings.items():
        if name != "error":
            counts[outcome_of(name)] += count
    return counts


def is_fatal(ending):
    return outcome_of(ending).is_fatal


def exception_of(ending):
    return ENDINGS[ending]["message"].partition(":")[0] if outcome_of(ending) == "fail" else None


def bug_of(ending):
    """Name the bug that causes a crash."""
    return ending.removesuffix(" nearby")
