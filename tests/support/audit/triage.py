"""The audit of `triage`'s comment: its summary and its tables."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise, product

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
from support.invented import CLEAN, PLAIN, outcome_of

RUNS = r"(\d+) of (\d+) runs?"
RATE_ON = rf"(.*?) \({RUNS}\)"
# Crashes and hangs on one line of the script are one bug, which ends in several ways.
ON_ONE_LINE = {"segfault", "abort", "hang"}
FACTORS = {"free-threading": "ree-thread", "allocator": "allocator|PYTHONMALLOC"}
FACTORS |= {"libc": "libc", "architecture": "architecture", "build": "build"}


class TriageAudit(RangeAudit):
    HARMLESS = (
        r"- Tried .*|- Not tested: .*|- No other release .*|- Note: .*|- The signature is not .*"
        r"|- The newest packages: (error:|not tested) .*"
    )

    def __init__(self, world, answer):
        super().__init__(world, answer)
        (self.finding,) = answer.findings
        self.spans = self.finding.spans
        self.by_id = {cell.id: world.cells.get((cell.id, cell.request)) for cell in answer.cells}
        self.found = self.by_id.get(self.finding.cell)
        self.base = self.found.place if self.found else PLAIN
        self.bugs = self._followed_bugs() if self.found else set()
        varied = (self.by_id.get(found.result) for found in self.finding.variations)
        self.varied_pythons = {runs.place.python for runs in varied if runs}
        self.inferred = self.in_ranges("".join(re.findall(r"both sides: .*", answer.markdown)))

    def _followed_bugs(self):
        """Return the bugs that triage follows: all that came while it first measured the rate."""
        crashes = []
        for name in filter(is_fatal, self.found.history):
            crashes.append(name)
            is_mostly_hangs = Counter(map(outcome_of, crashes)).most_common(1)[0][0] == "timeout"
            if len(crashes) >= (2 if is_mostly_hangs else 20):
                break
        bugs = set(map(bug_of, crashes))
        return ON_ONE_LINE if bugs <= ON_ONE_LINE else bugs

    def sentences(self, text):
        headline, *lines = filter(None, text.partition("<details>")[0].splitlines())
        if headline.startswith("**Reproduced"):
            yield from re.split(r"(?<=\.) ", headline.replace("**", ""))
        else:
            yield headline
        yield from lines
        yield from re.findall(r"(?m)^(?:\| .*\d.*|- why it crashed.*runs?\))", text)

    # The world, seen from the cell in which the crash was found.

    def place(self, version):
        return replace(self.base, **{self.axis_of(version)[0]: version})

    def possible(self, version):
        return set(self.world.chances(self.place(version))) - {"error"}

    def has_bug(self, endings):
        return not self.bugs.isdisjoint(map(bug_of, endings))

    def runs_at(self, version):
        return [runs.endings for runs in self.cells_at(version)]

    def cells_at(self, version):
        """Return the runs of each cell with this version and the settings of the crash."""

        def settings(runs):
            options = runs.cell.options
            place = replace(runs.place, python="", package=None, helper=None)
            return place, options.padding, options.python_args

        field = self.axis_of(version)[0]
        return [
            runs
            for runs in self.world.cells.values()
            if getattr(runs.place, field) == version
            and (not self.found or settings(runs) == settings(self.found))
        ]

    def place_named(self, where):
        """Return the place that words such as "with sample 1.0.1 on 3.12.0" describe."""
        versions = {self.axis_of(version)[0]: version for version in versions_in(where)}
        return replace(self.base, **versions)

    def was_counted(self, where, count, runs, is_counted):
        place = self.place_named(where)
        for cell in self.cells_at(place.python):
            counts = sum(map(is_counted, cell.history)), outcomes_in(cell.endings).total()
            if cell.place == place and counts == (int(count), int(runs)):
                return True
        return False

    # The headline.

    @reads(r"Reproduced: (\w+(?:(?:,| or) \w+)*) ((?:on|with) .*)\.")
    def headline(self, outcomes, where):
        for version in set(self.in_ranges(where)) - set(self.inferred):
            bugs = {name for name in self.possible(version) if bug_of(name) in self.bugs}
            if not set(map(outcome_of, bugs)) & set(re.split(", | or ", outcomes)):
                return False
        return self.read_extent(where) and bool(self.in_ranges(where))

    @reads(r"It does not show (with .*)\.")
    def gone_with_the_newest(self, where):
        place = self.place_named(where)
        self.claims_absence(not self.has_bug(self.world.chances(place)), f"none {where}")
        return bool(set(self.world.seen.get(place, ())) & set(CLEAN))

    @reads(r"It is flaky and comes and goes, so other releases may have it too\.")
    def comes_and_goes(self):
        self.told.add(("comes and goes", None))
        has_it = [self.has_bug(self.possible(version)) for version in self.world.endings]
        self.claims_absence(re.search("TF+T", "".join("FT"[flag] for flag in has_it)), "a return")
        return any(
            0 < self.world.crash_rate(self.place(version)) < 1 for version in self.world.endings
        )

    @reads(rf"(?:- )?(?:Still there in|The newest tested,) {VERSION}, (?:the newest|has).*")
    def still_there(self, version):
        self.told.add(("still there", version))
        return version in self.inferred or self.has_bug(self.possible(version))

    @reads(r"\*\*Not reproduced\*\*: no crash or hang (.*)")
    def not_reproduced(self, _):
        for place, endings in self.world.seen.items():
            if (
                replace(place, python="", package=None, helper=None) == PLAIN
                and endings.total() > 50
            ):
                self.claims_absence(not self.world.crash_rate(place), f"no crash at {place}")
        ran = any(set(endings) & set(CLEAN) for endings in self.world.seen.values())
        return ran and not self.crashes_seen()

    @reads(r"\*\*No answer\*\*: .*")
    def no_answer(self):
        return not self.crashes_seen()

    # The list below it.

    @reads(r"- Since it is flaky, a release that passed may still have it, more rarely")
    def may_be_rarer(self):
        return not all(self.has_bug([name]) for name in self.found.history)

    @reads(r"- Signature: `(\w+): \w+`")
    def signature(self, outcome):
        self.told.add(("signature", None))
        return outcome in outcomes_in(self.found.endings)

    @reads(rf"- Rate: {RUNS} .*?on {VERSION}.*?(?: \((\d+)%, flaky\))?(?:: (\w+ in \d+.*))?")
    def rate(self, count, runs, python, percent, by_outcome):
        self.told.add(("rate", None))
        counts = outcomes_in(self.found.endings)
        crashes = {outcome: number for outcome, number in counts.items() if outcome.is_fatal}
        total = sum(self.has_bug([name]) for name in self.found.history)
        flaky = total < counts.total()
        told = {
            name: int(number) for name, number in re.findall(r"(\w+) in (\d+)", by_outcome or "")
        }
        return (
            (int(count), int(runs), python) == (total, counts.total(), self.base.python)
            and percent == (f"{100 * total / counts.total():.0f}" if flaky else None)
            and told == (crashes if len(crashes) > 1 else {})
        )

    @reads(r"- Introduced in (.*?)(?:; before, it raises (\w+))?")
    def begins(self, releases, exception):
        for before, after in self.steps(releases):
            self.told.add(("begins", after))
            earlier = self.possible(before)
            self.claims_absence(not self.has_bug(earlier), f"{before} is without it")
            is_right = exception in map(exception_of, earlier) and self.ran_clean(before)
            if not (is_right and self.has_bug(self.possible(after))):
                return False
        return True

    @reads(r"- It ends (as .*; as .*)")
    def forms(self, clauses):
        for outcomes, releases in re.findall(r"as ([a-z ]+) on ([^;]*)", clauses):
            for version in versions_in(releases):
                self.told.add(("form", version))
                seen = {outcome_of(name) for name in self.endings_at(version) if is_fatal(name)}
                if not set(outcomes.split(" or ")) <= seen:
                    return False
        return True

    @reads(r"- It raises (\w+) from (.*): `(.*)`")
    def raises(self, name, releases, message):
        is_right = self.ends_bug(
            releases, "raises", lambda endings: name in map(exception_of, endings)
        )
        return is_right and message.startswith(name)

    @reads(r"- From (.*), it ends as `(\w+): \w+` instead")
    def ends_as(self, releases, outcome):
        return self.ends_bug(
            releases, "ends as", lambda endings: outcome in map(outcome_of, endings)
        )

    @reads(rf"- It comes (less|more) often {RATE_ON} than {RATE_ON}")
    def rate_change(self, trend, *groups):
        rates = []
        for where, count, runs in (groups[3:], groups[:3]):
            rates.append(self.world.crash_rate(self.place_named(where), self.bugs))
            if not self.was_counted(where, count, runs, lambda name: self.has_bug([name])):
                return False
        self.told |= {("new rate", version) for version in versions_in(groups[0])}
        old, new = rates
        self.claims_absence(new < old if trend == "less" else new > old, f"it is {trend} often")
        return True

    @reads(r"- No release was seen to pass, .*")
    def unproven(self):
        for runs in self.world.cells.values():
            is_clean = set(runs.endings) <= set(CLEAN) and runs.endings.total() >= 10
            is_spared = is_clean and not self.has_bug(self.world.chances(runs.place))
            if is_spared and runs in self.cells_at(runs.place.python):
                return False
        return True

    @reads(r"- Run with `PYTHONMALLOC=(\w+)`")
    def run_with(self, allocator):
        return self.base.allocator == allocator

    @reads(r"- Run with an? (debug|free-threaded) build")
    def run_on(self, kind):
        return self.base.build == "debug" if kind == "debug" else self.base.free_threaded

    @reads(r"- To settle it, run it again once that works")
    def try_again(self):
        return any("error" in endings for endings in self.world.seen.values())

    @reads(r"- The release of (\w+) does not matter .*")
    def innocent(self, package):
        return package != self.world.axis

    @reads(r"- It crashes in the code of (\w+)")
    def owner(self, package):
        return ("segfault elsewhere" in self.bugs) == (package == "helper")

    @reads(rf"- The newest packages: (\w+) in {RUNS} (with (.*) on \S+).*")
    def newest(self, outcome, count, runs, where, packages):
        # A package that the user pinned stays as it is, unless it is the suspect.
        has_newest = any(
            version == self.axis_of(version)[1][-1] for version in versions_in(packages)
        )
        return has_newest and self.was_counted(
            where, count, runs, lambda name: outcome_of(name) == outcome
        )

    @reads(r"- It also shows on Python (.*)")
    def other_pythons(self, releases):
        return all(self.has_bug(self.possible(version)) for version in versions_in(releases))

    @reads(r"- The same packages do not show it on CPython (.*)")
    def spared_pythons(self, releases):
        for version in set(self.in_ranges(releases)) - set(self.inferred):
            self.told.add(("spared", version))
            if any(map(self.has_bug, self.runs_at(version))):
                return False
        return True

    @reads(r"- Also seen (.*): `(\w+).*`")
    def also_seen(self, places, outcome):
        seen = [place for place, name in self.world.crashes_seen() if outcome_of(name) == outcome]
        pythons = {version for version in versions_in(places) if version.startswith("3")}
        return pythons <= {place.python for place in seen}

    @reads(r"- \*\*(?:The ranges are incomplete|Some releases could not be tested)\*\*: .*")
    def incomplete(self):
        self.told.add(("incomplete", None))
        return any("error" in endings for endings in self.world.seen.values())

    @reads(rf"- It ends in `fail: .*` on {RANGE}")
    def exception(self, first, _):
        return any(
            place.python == first and "fail" in outcomes_in(endings)
            for place, endings in self.world.seen.items()
        )

    @reads(r"- \*\*Every release ends with an error\*\*.*")
    def only_exceptions(self):
        return "refused" in sum(self.world.seen.values(), Counter())

    @reads(r"- Not tried on a debug build")
    def no_debug_build(self):
        debug = (endings for place, endings in self.world.seen.items() if place.build == "debug")
        return not any("pass" in endings for endings in debug)

    # What matters.

    def varied(self, sentence, *effects):
        """Return the runs behind each variation of the factor that the sentence names."""
        factor = next(name for name, words in FACTORS.items() if re.search(words, sentence))
        variations = (found for found in self.finding.variations if found.factor == factor)
        return [self.by_id[found.result] for found in variations if found.effect in effects]

    @reads(r"- (?!The release of)(.*) does not matter .*")
    def does_not_matter(self, name):
        varied = self.varied(name, "does not matter", "matters", "changes the crash")
        return bool(varied) and all(self.has_bug(runs.endings) for runs in varied)

    @reads(r"- \*\*(Needs .*?|.*? matters)\*\*: (.*)")
    def matters(self, name, evidence):
        varied = self.varied(name, "matters")
        for runs in varied:
            self.claims_absence(not self.has_bug(self.world.chances(runs.place)), f"{name}")
        counts = [str(runs.endings.total()) for runs in varied]
        only_clean = all(set(runs.endings) <= set(CLEAN) for runs in varied)
        return bool(varied) and only_clean and re.findall(r"in (\d+) runs", evidence) == counts

    @reads(r"- (With .* (?:it ends as|its rate differs).*)")
    def changes_the_crash(self, sentence):
        changing = [
            found for found in self.finding.variations if found.effect == "changes the crash"
        ]
        varied = [self.by_id[found.result] for found in changing]
        for runs in varied:
            unvaried = self.world.chances(self.place(runs.place.python))
            self.claims_absence(self.world.chances(runs.place) != unvaried, sentence)
        seen = [outcomes_in(runs.endings) for runs in varied]
        for outcome, count, runs in re.findall(rf"(\w+) in {RUNS}", sentence):
            if (int(count), int(runs)) not in [
                (counts[outcome], counts.total()) for counts in seen
            ]:
                return False
        return set(re.findall(r"as `(\w+)", sentence)) <= set(sum(seen, Counter()))

    # The tables.

    @reads(rf"\| (.*) \| {VERSION} from .* \| (\w+) in {RUNS} \| (.*) \|")
    def variation_row(self, setting, python, outcome, count, runs, effect):
        for variation in self.finding.variations:
            varied = self.by_id.get(variation.result)
            is_named = variation.changed_to.removeprefix("with ") in setting
            if is_named and varied and (variation.effect, varied.place.python) == (effect, python):
                counts = outcomes_in(varied.endings)
                if (counts[outcome], counts.total()) == (int(count), int(runs)):
                    return True
        return False

    @reads(r"\| (\d.*?) \| (.*?) \| (.*?) of (\d+) \| .*")
    def table_row(self, extent, outcomes, counts, runs):
        told = dict(zip(outcomes.split(", "), map(int, counts.split(", ")), strict=True))
        # A version may have run in several cells, beside different packages. One is the row's.
        spans = [span for span in self.finding.spans if span.extent == extent]
        if spans and not any(
            span.runs == int(runs) and told.items() <= span.counts.items() for span in spans
        ):
            return False
        choices = [self.runs_so_far(version, bool(spans)) for version in self.in_ranges(extent)]
        for chosen in product(*choices):
            seen = outcomes_in(sum(chosen, Counter()))
            if seen.total() == int(runs) and told.items() <= seen.items():
                return True
        return False

    def runs_so_far(self, version, is_in_json):
        """Return what a version's runs may have been when the bisection ended.

        The crash's own cell runs again afterwards, and so may the baseline of a variation.
        """
        choices = [Counter()] if version in self.inferred else []
        for runs in self.cells_at(version):
            choices.append(runs.endings)
            if runs is self.found or (is_in_json and runs.place.python in self.varied_pythons):
                choices += (Counter(runs.history[:end]) for end in range(1, len(runs.history)))
        return choices

    @reads(rf"- why it crashed: the memory check finds nothing \((\w+) in {RUNS}\)")
    def memory_check(self, outcome, count, runs):
        counts = outcomes_in(
            self.world.seen[replace(self.base, check="memory", allocator="default")]
        )
        return (counts[outcome], counts.total()) == (int(count), int(runs))

    # What must not be left out.

    def crashes_seen(self):
        """Under valgrind, a timeout may be the check's own doing."""
        seen = self.world.crashes_seen()
        return {(place, name) for place, name in seen if (place.check, name) != ("memory", "hang")}

    def check_completeness(self):
        summary = self.text.partition("<details>")[0]
        for place, name in self.crashes_seen():
            if place.check == "none" or not self.found:
                self.require(outcome_of(name) in summary, f"it does not tell of {name} at {place}")
        if not self.found:
            return
        self.require_told("signature")
        self.require_told("rate")
        # An axis on which nothing changes may be left out of the headline.
        named = {self.axis_of(version)[0] for topic, version in self.told if topic == "affected"}
        self.check_ends(span for span in self.spans if self.axis_of(span.first)[0] in named)
        for earlier, later in pairwise(self.finding.spans):
            if later.continues and later.evidence == earlier.evidence == "the bug":
                self.require_told("new rate", later.first)
        if ("comes and goes", None) not in self.told:
            self._check_boundaries()

    def _check_boundaries(self):
        seen = {}
        for version in self.world.endings:
            endings = sum(self.runs_at(version), Counter())
            if set(endings) - {"error", "no module"}:
                seen[version] = endings
        for version, endings in seen.items():
            if self.has_bug(endings) and not self.world.installed:
                self.require_told("affected", version)
        spans = self.finding.spans
        if self.finding.axes == ("python",) and spans[-1].evidence == "the bug":
            last = spans[-1].last.removesuffix("t")
            if ("or later", last) not in self.told:
                self.require_told("still there", last)
        # With a package on the stack, CPython is only bisected if the end of a series is clean.
        ends = (self.possible(series[-1]) for series in self.world.series)
        is_spared = any(endings and endings <= set(CLEAN) for endings in ends)
        is_bisected = self.world.axis != "python" or not self.world.installed or is_spared
        for series in self.world.series if is_bisected else ():
            for before, after in pairwise(version for version in series if version in seen):
                # A flaky crash may have stayed away from the few runs of one side.
                differ = self.has_bug(self.possible(before)) != self.has_bug(self.possible(after))
                if differ and "error" not in seen[before] + seen[after]:
                    self._check_step(seen[before], after, seen[after])
        for boundary in self.answer.boundaries:
            if boundary.is_fix:
                self.require_told("fixed", boundary.after.removesuffix("t"))
            elif boundary.ends_bug:
                self.require_told("not fixed", boundary.after.removesuffix("t"))
            elif boundary.begins_bug and boundary.clean_side:
                self.require_told("begins", boundary.after.removesuffix("t"))

    def _check_step(self, earlier, version, later):
        if self.has_bug(later) and not self.has_bug(earlier):
            if set(earlier) <= set(CLEAN):
                self.require_told("begins", version)
            elif ("affected", version) in self.told:
                self.require_told("or earlier", version)
        elif self.has_bug(earlier) and not self.has_bug(later):
            # An exception is a fix only if it comes from the line that crashed.
            is_fix = set(later) <= set(CLEAN) and (
                "pass" in later or self.bugs != {"segfault elsewhere"}
            )
            self.require_told("fixed" if is_fix else "not fixed", version)
            if not any(map(is_fatal, later)) and any(map(exception_of, later)):
                self.require_told("raises", version)
