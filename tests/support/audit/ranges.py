"""The audit of the ranges and their ends, which `bisect` and `triage` word alike."""

import re

from support.audit.sentences import RANGE, VERSION, Audit, exception_of, is_fatal, reads
from support.invented import CLEAN, outcome_of

# A release at a boundary, with the one before it if there are untested ones between the two.
CHANGED = rf"after {VERSION} \(by {VERSION}\)|{VERSION}"
OPEN_END = r"(?:- )?It may ((?:be older than|go on after) (?:\w+ )?[\d.]+t?)\."
CLOSED_KINDS = ("boundary", "continues", "oldest", "newest")


class RangeAudit(Audit):
    """A subclass has `spans`, and says what the world holds for each version.

    `possible(version)` returns the endings that it can have, `runs_at(version)` counts the endings
    of each of its cells, and `has_bug(endings)` tells whether the bug is among some endings.
    """

    def axis_of(self, version):
        """Return the field of a place that holds such versions, and all of them."""
        field = {"3": "python", "1": "package", "2": "helper"}[version[0]]
        lines = {"package": self.world.index["sample"], "helper": self.world.index["helper"]}
        return field, lines.get(field, self.world.releases_)

    def in_ranges(self, text):
        versions = []
        for first, last in re.findall(RANGE, re.sub(r" \(or [a-z ]+\)", "", text)):
            line = self.axis_of(first)[1]
            versions += line[line.index(first) : line.index(last or first) + 1]
        return versions

    def steps(self, text):
        """Return the two sides of each boundary that the text names."""
        steps = []
        for before, by, after in re.findall(CHANGED, text):
            line = self.axis_of(by or after)[1]
            steps.append((before or line[line.index(after) - 1], by or after))
        return steps

    def endings_at(self, version):
        return {name for endings in self.runs_at(version) for name in endings}

    def ran_clean(self, version):
        """Tell whether some cell of the version ran the code under test, and only ever well."""
        cells = (set(endings) - {"error"} for endings in self.runs_at(version))
        return any(endings and endings <= set(CLEAN) for endings in cells)

    def ends_bug(self, releases, topic, is_right):
        """Check that the bug ends at each release, with endings of which `is_right` is true."""
        for before, after in self.steps(releases):
            self.told.add((topic, after))
            self.claims_absence(not self.has_bug(self.possible(after)), f"{after} is without it")
            others = {name for name in self.possible(after) if not self.has_bug([name])}
            if not (self.has_bug(self.possible(before)) and is_right(others)):
                return False
        return True

    def read_extent(self, text):
        """Note which ends the text leaves open. Tell whether the spans leave them open too."""
        self.told |= {("affected", version) for version in self.in_ranges(text)}
        older = re.findall(rf"{VERSION} \((?:or earlier|and perhaps others)", text)
        newer = re.findall(rf"{VERSION} \((?:or later|and perhaps others)\)", text)
        self.told |= {("or earlier", version) for version in older}
        self.told |= {("or later", version) for version in newer}
        firsts = {span.first.rstrip("t") for span in self.spans if is_open(span.older_end)}
        lasts = {span.last.rstrip("t") for span in self.spans if is_open(span.newer_end)}
        return firsts >= set(older) and lasts >= set(newer)

    @reads(r"Fixed in (.*)\.")
    def fixed(self, releases):
        return self.ends_bug(releases, "fixed", lambda endings: bool(endings & set(CLEAN)))

    @reads(r"It raises (\w+) from (.*), which does not show a fix\.")
    def raises_and_is_not_fixed(self, name, releases):
        return self.ends_bug(
            releases, "not fixed", lambda endings: name in map(exception_of, endings)
        )

    @reads(r"It gives way to a different crash in (.*), which does not show a fix\.")
    def gives_way(self, releases):
        return self.ends_bug(releases, "not fixed", lambda endings: any(map(is_fatal, endings)))

    @reads(rf"(?:- )?When it began is not known: (?:\w+ )?{VERSION} is the oldest tested")
    def oldest(self, version):
        self.told.add(("oldest", version))
        line = self.axis_of(version)[1]
        older = line[: line.index(version)]
        return self.has_bug(self.possible(version)) and not any(map(self.ran_clean, older))

    def lies_beyond(self, side, version):
        """Tell whether the version lies beyond an open end, such as "be older than 3.12.1"."""
        is_older, edge = "older" in side, side.split()[-1]
        self.told.add(("may be older" if is_older else "may go on", edge.rstrip("t")))
        for span in self.spans:
            own, end = (span.first, span.older_end) if is_older else (span.last, span.newer_end)
            if own == edge and is_open(end) and end.neighbor.rstrip("t") == version:
                return True
        return False

    @reads(rf"{OPEN_END} \w+ {VERSION} could not be had(?: \(.*\))?")
    def unavailable(self, side, version):
        return self.lies_beyond(side, version) and "error" in self.endings_at(version)

    @reads(rf"{OPEN_END} It raises (\w+) (?:with \w+ {VERSION}.*? )?on {VERSION}: `?(.*?)`?")
    def raises_beyond(self, side, name, package, python, message):
        version = package if self.world.axis != "python" else python
        names = map(exception_of, self.endings_at(version))
        return self.lies_beyond(side, version) and name in names and message.startswith(name)

    @reads(rf"{OPEN_END} \w+ {VERSION} fails in another way: `?(\w+).*")
    def fails_beyond(self, side, version, outcome):
        others = (name for name in self.endings_at(version) if not self.has_bug([name]))
        return self.lies_beyond(side, version) and outcome in map(outcome_of, others)

    @reads(rf"{OPEN_END} \w+ {VERSION} was not run often enough to tell(?: \(.*\))?")
    def unconfirmed(self, side, version):
        is_in_doubt = "error" in self.endings_at(version) or any(
            0 < self.world.crash_rate(place) < 1 for place in self.world.seen
        )
        return self.lies_beyond(side, version) and is_in_doubt

    def check_ends(self, spans):
        """Require that each end is what the world makes it, and that an open one is told."""
        # A line such as "Introduced in a release after 1.0 (by 1.2)" explains such an open end.
        gaps = [boundary for boundary in self.answer.boundaries if boundary.untested]
        for span in spans:
            if span.evidence != "the bug":
                continue
            first, last = span.first.rstrip("t"), span.last.rstrip("t")
            for end in (span.older_end, span.newer_end):
                if end.kind == "boundary":
                    neighbor = end.neighbor.rstrip("t")
                    self.require(self.ran_clean(neighbor), f"{neighbor} did not run clean")
            if span.older_end.kind == "oldest":
                self.require_told("oldest", first)
            if is_open(span.older_end):
                self.require_told("or earlier", first)
                if not any(gap.after == span.first and gap.clean_side for gap in gaps):
                    self.require_told("may be older", first)
            if is_open(span.newer_end):
                if any(gap.before == span.last for gap in gaps):
                    self.require_told("or later", last)
                elif ("not fixed", span.newer_end.neighbor.rstrip("t")) not in self.told:
                    self.require_told("or later", last)
                    self.require_told("may go on", last)


def is_open(end):
    return end is not None and end.kind not in CLOSED_KINDS
