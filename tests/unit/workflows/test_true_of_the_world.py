"""Whatever happens in a seeded world, every sentence of an answer is true of it, and every crash
that was seen is told.

Each sentence must match a pattern here, so a new one cannot go unchecked. A claim that something
never happens rests on passes, and may be wrong as often as its confidence allows.
"""

import os
import random
import re
from dataclasses import replace

from crashmatrix.reports.runs import Run
from crashmatrix.workflows.watch.news import Known, news_of

from support.world import ENDINGS, Place, World

CRASHES = ("segfault", "abort")
SEEDS = range(int(os.environ.get("CRASHMATRIX_TEST_WORLDS", "20")))


class Invented(World):
    """A crash on a stretch of each series, with exceptions, conditions and outages around it."""

    def __init__(self, seed):
        dice = random.Random(seed)
        series = [[f"3.{minor}.{n}" for n in range(dice.randint(1, 5))] for minor in (12, 13)]
        rate, self.endings = dice.choice((1, 1, 0.6, 0.3)), {}
        for releases in series:
            start, end = sorted(dice.choices(range(len(releases) + 1), k=2))
            before, after = (
                dice.choice(("pass", "pass", "unrelated")),
                dice.choice(("pass", "refused")),
            )
            for n, release in enumerate(releases):
                usual = before if n < start else after
                crash = {"segfault": rate, usual: 1 - rate}
                self.endings[release] = crash if start <= n < end else {usual: 1}
        for odd in ("no module", "error", "abort"):
            if dice.random() < 0.25:
                self.endings[dice.choice(list(self.endings))] = {odd: 1}
        self.outages = dice.choice((0, 0, 0, 0.01))
        self.needs_allocator = dice.random() < 0.2
        self.elsewhere = {
            axis: dice.choice((None, None, "pass", "unrelated", "error", "abort"))
            for axis in ("build", "libc", "arch", "free_threaded")
        }
        super().__init__(" ".join(self.endings), self.chances, seed=seed)

    def chances(self, place):
        endings = self.endings[place.python]
        for axis, ending in self.elsewhere.items():
            if ending and getattr(place, axis) != getattr(Place, axis):
                endings = {ending: 1}
        if self.needs_allocator and place.allocator != "debug" and "segfault" in endings:
            endings = {"pass": 1}
        return endings | {"error": endings.get("error", 0) + self.outages}

    def can(self, place, *outcomes):
        chances = self.chances(place).items()
        return any(p and ENDINGS[name]["outcome"] in outcomes for name, p in chances)

    def between(self, first, last):
        names = list(self.endings)
        return names[names.index(first) : names.index(last or first) + 1]

    def crashes_seen(self):
        return {(place, n) for place, names in self.seen.items() for n in names if n in CRASHES}


class Audit:
    def __init__(self):
        self.absences, self.lucky = 0, []

    def absent(self, wrong, sentence):
        self.absences += 1
        self.lucky += [sentence] * bool(wrong)

    def read(self, text, checks):
        for sentence in filter(None, map(str.strip, text.splitlines())):
            matches = (
                (re.fullmatch(pattern, sentence), check) for pattern, check in checks.items()
            )
            found, check = next(((f, c) for f, c in matches if f), (None, None))
            assert found, f"nothing checks {sentence!r}"
            assert check is None or check(*found.groups()) is not False, f"{sentence!r} in:\n{text}"

    def close(self):
        assert self.absences > len(SEEDS)
        assert len(self.lucky) <= self.absences / 100, self.lucky


V = r"(3\.\d+\.\d+)t?"
RANGE = rf"{V}(?: to {V})?"


def versions_in(text):
    return re.findall(V, text)


def test_every_sentence_of_a_bisection():
    audit = Audit()
    for seed in SEEDS:
        check_bisection(Invented(seed), audit)
    audit.close()


def check_bisection(world, audit):
    answer = world.bisect(python=">=3.12")
    (case,) = answer.cases

    def is_only(release, outcome):
        """It can end so, and in nothing worse."""
        worse = {"pass": ("fail", *CRASHES), "fail": CRASHES}.get(outcome, ())
        audit.absent(world.can(Place(release), *worse), f"{release} is {outcome}")
        return world.can(Place(release), outcome)

    def boundary(change, before, after, old, new):
        right = "introduced" if old == "pass" else "fixed" if new == "pass" else "changed"
        return change == right and is_only(before, old) and is_only(after, new)

    def span(first, last, outcome):
        return all(is_only(e, outcome) for e in world.between(first, last) if e in case.run)

    def was_run(release):
        return Place(release) in world.seen

    def untested(releases, reason):
        return all(
            reason in str([ENDINGS[n] for n in world.seen[Place(e)]]) for e in versions_in(releases)
        )

    def counted(release, outcome, count, runs):
        seen = world.seen[Place(release)]
        alike = sum(n for name, n in seen.items() if ENDINGS[name]["outcome"] == outcome)
        return (int(count), int(runs)) == (alike, seen.total() - seen["error"])

    side = rf"{V}: (\w+) in (\d+) of (\d+) runs?"
    errors = sum("error" in names for names in world.seen.values())
    checks = {
        rf"(introduced|fixed|changed): Python {V} -> {V}, (\w+) -> (\w+)": boundary,
        rf"confidence \S+ \({side}; {side}\)": lambda *g: counted(*g[:4]) and counted(*g[4:]),
        rf"already bad .*: Python {V}": lambda each: world.can(Place(each), "fail", *CRASHES),
        rf"{RANGE}: (\w+)(?: in \d+ of \d+ runs)?(?:, \w+ in \d+)*": span,
        r"ran: (.*)": lambda listed: all(map(was_run, versions_in(listed))),
        r"inferred: (.*)": lambda listed: not any(map(was_run, versions_in(listed))),
        r"untested: (.*) \((?:fail|error): (.*)\)": untested,
        r"untested between them, so it may be in: (.*)": lambda listed: set(
            versions_in(listed)
        ).isdisjoint(case.run),
        r"(\d+) of the versions ended in an error .*": lambda count: int(count) == errors,
        r"no boundary: no failure on the (\d+) .*": lambda _: all(
            is_only(e, "pass") for e in case.run
        ),
        r"no boundary among .*": lambda: not answer.boundaries,
        r"no answer: .*": lambda: not answer.answered,
        r"signature: (?:segfault: culprit|abort: bystander|fail: \w+Error: \w+)": None,
        # These claim nothing, or only name what was asked and seen.
        r"undecided: .*|this may be luck .*|a new series, .*|the runs of each .*": None,
        r"repro/default, over .*|release build, .*|https:.*|To repeat.*|crashmatrix .*": None,
        r"\w+ in extension.so|Python: <module> .*|- also seen as .*": None,
        r"(?:- |note: )a further run .*": None,
        r"its signature drifts:|(?:segfault|abort|fail): .* \(3\..*\)": None,
    }
    audit.read(answer.text, checks)
    told = {(e, o) for s in case.spans for e in world.between(s.first, s.last) for o in s.outcomes}
    for place, crash in world.crashes_seen():
        assert (place.python, crash) in told or crash in case.untested[place.python], answer.text


def test_every_sentence_of_a_triage():
    audit = Audit()
    for seed in SEEDS:
        check_triage(Invented(seed), audit)
    audit.close()


def check_triage(world, audit):
    answer = world.triage(python=">=3.12", repeat=1)
    summary, (finding,) = answer.markdown.partition("<details>")[0], answer.findings
    found = next((cell for cell in answer.cells if cell.id == finding.cell), None)
    crash, base = None, Place("")
    if found:
        crash, where = found.outcome, found.environment
        allocator = "debug" if "PYTHONMALLOC=debug" in found.id else "default"
        base = Place(where.python, where.free_threaded, where.build, allocator=allocator)
    inferred = versions_in("".join(re.findall(r"like both neighbours: .*", answer.markdown)))

    def has(release, **changes):
        return world.can(replace(base, python=release, **changes), crash)

    def ranges(text):
        return [each for pair in re.findall(RANGE, text) for each in world.between(*pair)]

    def headline(outcome, where, fixed):
        is_right = outcome == crash and all(has(e) for e in ranges(where) if e not in inferred)
        return is_right and changes(fixed or "", begins=False, other=("pass", "fail"))

    def changes(releases, *, begins, other):
        """Each release is on the crash's side of a boundary, or just past it."""
        for release in versions_in(re.sub(rf"after {V}", "", releases)):
            (boundary,) = (
                each for each in answer.boundaries if versions_in(each.after) == [release]
            )
            bad, good = (boundary.before, boundary.after)[:: -1 if begins else 1]
            bad, good = versions_in(f"{bad} {good}")
            audit.absent(has(good), f"{good} is without it")
            if not (has(bad) and world.can(replace(base, python=good), *other)):
                return False
        return True

    def variations(factor):
        axis = {"architecture": "arch", "free-threading": "free_threaded"}.get(factor, factor)
        for each in finding.variations:
            if each.factor == factor and each.effect != "not tested":
                (cell,) = (cell for cell in answer.cells if cell.id == each.result)
                value = each.changed_to if axis != "free_threaded" else not base.free_threaded
                yield each.effect, replace(base, python=cell.environment.python, **{axis: value})

    def matters(name):
        words = {"allocator": "allocator|PYTHONMALLOC", "free-threading": "ree-thread"}
        factor = next(
            f
            for f in ("free-threading", "allocator", "libc", "architecture", "build")
            if re.search(words.get(f, f), name)
        )
        return factor, list(variations(factor))

    def it_matters(name):
        hiding = [place for effect, place in matters(name)[1] if effect == "matters"]
        for place in hiding:
            audit.absent(world.can(place, crash), f"{name} at {place}")
        ran = all(set(world.chances(place)) & {"pass", "refused", "segfault"} for place in hiding)
        return bool(hiding) and ran and all(has(place.python) for place in hiding)

    def not_reproduced(releases):
        for release in versions_in(releases):
            audit.absent(world.can(Place(release), *CRASHES), f"no crash on {release}")
        ran = all({"pass", "refused"} & set(world.seen[Place(e)]) for e in versions_in(releases))
        return ran and not world.crashes_seen()

    def also_seen(places, outcome):
        seen = {place.python for place, name in world.crashes_seen() if name == outcome}
        return set(versions_in(places)) <= seen

    checks = {
        r"\*\*Reproduced: (\w+) on (?:\w+ builds of )?CPython (.*?)\."
        r"(?: Fixed in (.*)\.)?\*\*": headline,
        r"- Signature: `(\w+): \w+`": lambda outcome: outcome == crash,
        rf"- Rate: (\d+) of (\d+) runs? on {V}.*": lambda count, runs, release: (
            has(release) and int(count) <= int(runs)
        ),
        r"- Introduced in (.*)": lambda each: changes(each, begins=True, other=["pass"]),
        r"- Begins in (.*); before.*": lambda each: changes(each, begins=True, other=["fail"]),
        r"- From (.*), it ends in an error.*": lambda each: changes(
            each, begins=False, other=["fail"]
        ),
        rf"- When it began is not known: {V} .*": has,
        rf"- Still there in {V}, .*": has,
        r"- Also seen on (.*): `(\w+): \w+`": also_seen,
        r"- (.*) does not matter .*": lambda name: all(
            world.can(p, crash) for _, p in matters(name)[1]
        ),
        r"- \*\*(Needs .*?|.*? matters)\*\*: .*": it_matters,
        r"- With .* it ends as `(\w+): \w+`": lambda outcome: (
            outcome in {n for _, n in world.crashes_seen()}
        ),
        r"\*\*Not reproduced\*\*: no crash or hang on (.*)": not_reproduced,
        r"\*\*No answer\*\*: .*": lambda: not world.crashes_seen(),
        rf"- It ends in `fail: .*` on {RANGE}": lambda first, _: world.can(Place(first), "fail"),
        r"- Not tried on a debug build": lambda: all(
            p.build != "debug" or "pass" not in n for p, n in world.seen.items()
        ),
        # These claim nothing, or only name what was asked and seen.
        r"- Tried .*|- Not tested: .*|- No other release .*|- Note: .*": None,
        r"- \*\*.*see what was left out": None,
    }
    audit.read(summary, checks)
    for place, name in world.crashes_seen():
        lines = [line for line in summary.splitlines() if name in line]
        told = any(
            place.python in ranges(line) or "it ends as" in line or " more" in line
            for line in lines
        )
        assert told, (place, name, summary)


def test_watch_tells_each_lasting_change_once_and_seldom_any_other():
    false_alarms, nights = 0, 0
    for seed in SEEDS:
        dice = random.Random(seed)
        rates = dice.sample((0, 0.5, 1), 2)
        known = Known(cells=())
        for era, rate in enumerate(rates):
            endings = {"segfault": rate, "pass": 1 - rate, "error": 0.01}
            world = World("3.12.0", lambda _, endings=endings: endings, seed=seed + era)
            told = []
            for night in range(12):
                cells = tuple(world.run(python="3.12", repeat=10))
                news = news_of(Run(started=f"{era} {night}", cells=cells), known)
                told += [change.kind for change in news.diff.changes if change.old]
                known = news.known
            wanted = {0: {"fixed"}, 0.5: {"newly flaky"}, 1: {"newly broken", "changed rate"}}[rate]
            if era:
                assert wanted & set(told), (seed, rates, told)
            nights, false_alarms = nights + 12, false_alarms + len(told) - era
    assert false_alarms <= nights / 100
