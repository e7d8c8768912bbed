"""The audit of `bisect`'s text."""

import math
import re
from collections import Counter
from itertools import combinations, pairwise

from crashmatrix.engine.chance import Rate, luck
from crashmatrix.model.vocabulary import Outcome

from support.audit.ranges import RangeAudit
from support.audit.sentences import (
    RANGE,
    VERSION,
    bug_of,
    exception_of,
    is_fatal,
    outcomes_in,
    reads,
    versions_in,
)

STEP = rf"\w+ {VERSION} -> {VERSION}"
RUNS = r"(\d+) of (\d+) runs?"


class BisectionAudit(RangeAudit):
    HARMLESS = (
        r"the chance that this is luck: .*|a new series, .*|repro/default, over .*"
        r"|.*release build, .*|https:.*"
        r"|To repeat.*|crashmatrix .*|\w+ in \w+\.so|Python: <module> .*|- also seen as .*"
        r"|(?:- |note: )a further run .*|its signature drifts:|the signature of each:"
        r"|signature: \w+: .*"
    )

    def __init__(self, world, answer):
        super().__init__(world, answer)
        (self.case,) = answer.cases
        self.spans = self.case.spans
        self.seen = {world.version_at(place): endings for place, endings in world.seen.items()}
        self.places = {world.version_at(place): place for place in world.seen}

    def sentences(self, text):
        text = text.replace(" (not the expected failure)", "")
        for line in filter(None, map(str.strip, text.splitlines())):
            yield from re.split(r"(?<=\.) ", line) if line.endswith(".") else [line]

    def possible(self, version):
        return set(self.world.chances(self.places[version])) - {"error"}

    def runs_at(self, version):
        return [self.seen[version]] if version in self.seen else []

    def has_bug(self, endings):
        """With nothing expected, any failure is sought but one of the environment.

        A headline that names no exception is about the crashes alone.
        """
        if ("of exceptions", None) not in self.told:
            return any(map(is_fatal, endings))
        return bool(set(endings) - {"pass", "error", "no module", "no library"})

    @reads(r"(\w+(?: or \w+)*) (?:on CPython|with sample) (.*)\.")
    def headline(self, outcomes, where):
        if "fail" in outcomes:
            self.told.add(("of exceptions", None))
        ran = [version for version in self.in_ranges(where) if version in self.seen]
        seen = {outcome for version in ran for outcome in outcomes_in(self.seen[version])}
        have_it = all(self.has_bug(self.seen[version]) for version in ran)
        return self.read_extent(where) and have_it and set(outcomes.split(" or ")) <= seen

    def worst(self, version):
        """Return the crashes that a version showed, or else its exceptions."""
        endings = set(self.seen[version]) - {"error", "no module"}
        return set(filter(is_fatal, endings)) or set(filter(exception_of, endings))

    def rate(self, version):
        failures = sum(self.seen[version][name] for name in self.worst(version))
        return Rate(failures, outcomes_in(self.seen[version]).total() - failures)

    def is_at_worst(self, version, outcome):
        possible = self.world.outcomes_at(self.places[version])
        if not Outcome(outcome).is_fatal:
            self.claims_absence(possible <= {"pass", outcome}, f"{version} is only {outcome}")
        return outcome in outcomes_in(self.seen[version])

    @reads(rf"(introduced|fixed|changed): {STEP}, (\w+) -> (\w+)")
    def boundary(self, change, before, after, old, new):
        self.told.add(("boundary", (before, after)))
        was, now = self.worst(before), self.worst(after)
        right = "introduced" if not was else "fixed" if not now else "changed"
        if was | now == {"no library"}:
            right = "changed"
        is_luck = bool(set(map(bug_of, was)) & set(map(bug_of, now)))
        self.claims_absence(not is_luck, f"{before} and {after} differ")
        return change == right and self.is_at_worst(before, old) and self.is_at_worst(after, new)

    @reads(rf"undecided: {STEP}, .*")
    def undecided(self, before, after):
        self.told.add(("undecided", (before, after)))
        return self.worst(before) != self.worst(after)

    @reads(rf"raises (\w+) from {VERSION}( in the code under test, which counts as a fix)?")
    def raises(self, name, version, is_fix):
        self.told.add(("raises", version))
        (boundary,) = (found for found in self.answer.boundaries if found.after == version)
        # The exception comes from line 3. Of several crashes, any may stand for the side.
        crashes = list(filter(is_fatal, self.worst(boundary.before)))
        is_refusal = self.worst(version) == {"refused"}
        allowed = {is_refusal and crash != "segfault elsewhere" for crash in crashes} or {False}
        names = set(map(exception_of, self.worst(version)))
        return name in names and name == boundary.raises and bool(is_fix) in allowed

    @reads(rf"a different crash from {VERSION}")
    def different_crash(self, version):
        self.told.add(("different crash", version))
        return any(map(is_fatal, self.worst(version)))

    @reads(rf"{VERSION}: (\w+) in {RUNS}; {VERSION}: (\w+) in {RUNS}")
    def sides(self, *groups):
        for version, outcome, count, runs in (groups[:4], groups[4:]):
            counts = outcomes_in(self.seen[version])
            if (int(count), int(runs)) != (counts[outcome], counts.total()):
                return False
        return True

    @reads(rf"(less|more) often: {STEP}")
    def rate_change(self, trend, before, after):
        self.told.add(("rate", after))
        old, new = (self.world.crash_rate(self.places[version]) for version in (before, after))
        self.claims_absence(old != new, f"{before} and {after} do not fail equally often")
        return (trend == "less") == (self.rate(after).share < self.rate(before).share)

    @reads(rf"([\w ]+) in {RUNS} on {VERSION}, and ([\w ]+) in {RUNS} on {VERSION}")
    def rates(self, *groups):
        for names, count, runs, version in (groups[:4], groups[4:]):
            counts = outcomes_in(self.seen[version])
            self.require(sum(counts[name] for name in names.split(" or ")) == int(count), names)
            if (int(count), int(runs)) != (self.rate(version).failures, self.rate(version).runs):
                return False
        self.require_told("rate", version)
        return True

    @reads(rf"already bad .*: \w+ {VERSION}")
    def already_bad(self, version):
        return bool(self.worst(version))

    @reads(rf"{RANGE}: (\w+)(?: in {RUNS}((?:, \w+ in \d+)*))?")
    def span(self, first, last, outcome, count, runs, others):
        versions = [version for version in self.world.between(first, last) if version in self.seen]
        self.told |= {("span", version) for version in versions}
        counts = outcomes_in(sum((self.seen[version] for version in versions), Counter()))
        for one, other in combinations(map(self.rate, versions), 2):
            self.require(min(luck(one, other), luck(other, one)) > 0.001, "two rates are pooled")
        if not Outcome(outcome).is_fatal:
            self.require(all(self.is_at_worst(version, outcome) for version in versions), outcome)
        if count is None:
            return set(counts) == {outcome}
        told = {name: int(number) for name, number in re.findall(r"(\w+) in (\d+)", others)}
        failures = {name: number for name, number in counts.items() if name != "pass"}
        return told | {outcome: int(count)} == failures and int(runs) == counts.total()

    @reads(r"(segfault|abort|timeout|fail): .* \((\d.*)\)")
    def signature(self, outcome, versions):
        return all(outcome in outcomes_in(self.seen[version]) for version in versions_in(versions))

    @reads(r"(ran|inferred): (.*)")
    def coverage(self, how, versions):
        return all((version in self.seen) == (how == "ran") for version in self.in_ranges(versions))

    @reads(r"untested: (.*?) \((.*)\)")
    def untested(self, versions, reason):
        self.told |= {("span", version) for version in versions_in(versions)}
        ending = "error" if "mirror is down" in reason else "no module"
        return all(ending in self.seen[version] for version in versions_in(versions))

    @reads(rf"{VERSION}: (\w+) in {RUNS}, too rare to decide")
    def rare_version(self, version, outcome, count, runs):
        self.told.add(("span", version))
        counts = outcomes_in(self.seen[version])
        return (int(count), int(runs)) == (counts[outcome], counts.total())

    @reads(r"untested between them, so it may be in: (.*)")
    def gap(self, versions):
        return set(versions_in(versions)).isdisjoint(self.case.run)

    @reads(r"too rare to decide: it failed on (.*), but too seldom")
    def too_rare(self, versions):
        return all(self.rate(version).passes for version in versions_in(versions))

    @reads(r"(\d+) of the versions ended in an error .*")
    def errors(self, count):
        return int(count) == sum("error" in endings for endings in self.seen.values())

    @reads(r"where it passed, a failure in under (\d+)% of runs could have been missed")
    def ruled_out(self, percent):
        passing = (version for version in self.case.run if not self.worst(version))
        fewest = min(self.seen[version]["pass"] for version in passing)
        return int(percent) == math.ceil(100 * round(1 - 0.01 ** (1 / fewest), 4))

    @reads(rf"The \w+ was (fixed|introduced) by \w+ {VERSION}(?: or .* before it)?\.")
    def change_in_short(self, change, version):
        return any((b.change, b.after) == (change, version) for b in self.answer.boundaries)

    @reads(rf"The outcome changes from (\w+) to (\w+) with \w+ {VERSION}(?: or .* before it)?\.")
    def other_change_in_short(self, old, new, version):
        return any((b.from_, b.to, b.after) == (old, new, version) for b in self.answer.boundaries)

    @reads(r"(?:no boundary: no failure|Nothing failed) on the (\d+) .*")
    def no_failure(self, count):
        passed = all(self.is_at_worst(version, "pass") for version in self.case.run)
        return passed and int(count) == len(self.case.run)

    @reads(r"(?:no boundary|No boundary was found) among .*")
    def no_boundary(self):
        return not self.answer.boundaries

    @reads(r"No answer: the runs do not show where the outcome changes\.")
    def no_change_shown(self):
        return not self.answer.boundaries

    @reads(r"no answer: .*")
    def no_answer(self):
        return not self.answer.answered

    def check_completeness(self):
        has_headline = any(topic == "affected" for topic, _ in self.told)
        self.check_ends(span for span in self.spans if ("affected", span.first) in self.told)
        for version in self.seen:
            self.require_told("span", version)
        for boundary in self.answer.boundaries:
            self.require_told("boundary", (boundary.before, boundary.after))
            if boundary.is_fix and has_headline:
                self.require_told("fixed", boundary.after)
            was, now = self.worst(boundary.before), self.worst(boundary.after)
            if any(map(exception_of, now)):
                self.require_told("raises", boundary.after)
            elif any(map(is_fatal, was)) and now:
                self.require_told("different crash", boundary.after)
        for series in self.world.series:
            for before, after in pairwise(
                version for version in series if version in self.case.run
            ):
                self._check_step(before, after)

    def _check_step(self, before, after):
        """Require a boundary between two versions that showed different things."""
        was, now = (set(map(bug_of, self.worst(version))) for version in (before, after))
        only_raise = was and now and not any(map(is_fatal, was | now))
        is_undecided = ("undecided", (before, after)) in self.told
        if was != now and was.isdisjoint(now) and not (only_raise or is_undecided):
            self.require_told("boundary", (before, after))
