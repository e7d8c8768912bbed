"""Seeded worlds whose truth is known, so that an answer about them can be audited."""

import random

from support.world import ENDINGS, Place, World

# Each of these is a bug of its own. "segfault nearby" is the first one, showing in another place.
CRASHES = ("segfault", "segfault elsewhere", "abort", "hang")
# The endings that show that the code under test ran without a crash.
CLEAN = ("pass", "refused")
PLAIN = Place("")


class Invented(World):
    """Crashes on stretches of one axis, with exceptions, conditions and outages around them.

    The axis is CPython's releases, or those of the package "sample". `series` lists its versions.
    """

    def __init__(self, seed, axis="python"):
        dice = random.Random(f"{axis} {seed}")
        self.axis, self.seed, self.endings = axis, seed, {}
        if axis == "python":
            sizes = {minor: dice.randint(1, 5) for minor in (12, 13)}
            self.series = [[f"3.{minor}.{n}" for n in range(sizes[minor])] for minor in sizes]
        else:
            self.series = [[f"1.0.{n}" for n in range(dice.randint(3, 8))]]
        crash, rate = dice.choice(("segfault", "segfault", "hang")), dice.choice((1, 1, 0.6, 0.3))
        for versions in self.series:
            self._add_stretch(dice, versions, crash, rate)
        self._add_oddities(dice)
        self.outages = dice.choice((0, 0, 0, 0.01))
        self.needs_allocator = dice.random() < 0.15
        self.elsewhere = {
            condition: dice.choice(
                (None, None, "pass", "unrelated", "no library", "error", "abort")
            )
            for condition in ("build", "libc", "arch", "free_threaded")
        }
        if axis == "python":
            pythons, packages = " ".join(self.endings), ("1.0.0", "1.0.1", "1.0.2")
        else:
            pythons, packages = "3.12.0 3.13.0", self.series[0]
        super().__init__(
            pythons, self.chances, packages=packages, helpers=("2.0.0", "2.0.1"), seed=seed
        )
        # A report names a release that crashes, and the world's packages may be innocent.
        crashing = [version for version in self.endings if self.endings[version].get(crash)]
        self.installed = []
        if axis != "python":
            self.installed = [f"sample=={dice.choice(crashing or packages)}", "helper==2.0.0"]
        elif dice.random() < 0.25:
            self.installed = ["sample==1.0.1"]

    def bisection(self):
        if self.axis == "python":
            return self.bisect(python=">=3.12")
        return self.bisect(python="3.12.0", package=self.axis)

    def triaged(self):
        return self.triage(python=">=3.12", repeat=1, with_=self.installed)

    def _add_stretch(self, dice, versions, crash, rate):
        start, end = sorted(dice.choices(range(len(versions) + 1), k=2))
        if start == end and dice.random() < 0.7:
            start, end = 0, max(end, 1)
        before = dice.choice(("pass", "pass", "pass", "unrelated", "no library"))
        after = dice.choice(
            ("pass", "pass", "refused", "no library", "segfault elsewhere", "rarer")
        )
        for position, version in enumerate(versions):
            if position < start:
                self.endings[version] = {before: 1}
            elif position < end:
                spared = "refused" if after == "refused" else "pass"
                self.endings[version] = {crash: rate, spared: 1 - rate}
            elif after == "rarer":
                self.endings[version] = {crash: 0.1, "pass": 0.9}
            else:
                self.endings[version] = {after: 1}

    def _add_oddities(self, dice):
        versions = list(self.endings)
        if dice.random() < 0.25:
            # A second bug on a stretch of its own, which takes half of the runs there.
            start, end = sorted(dice.choices(range(len(versions) + 1), k=2))
            for version in versions[start:end]:
                self.endings[version] = self.endings[version] | {"abort": 1}
        # A crash that wanders is by design not told from one that has moved, so no world has both.
        has_moved = any("segfault elsewhere" in endings for endings in self.endings.values())
        if dice.random() < 0.2 and not has_moved:
            for endings in self.endings.values():
                endings["segfault nearby"] = endings.get("segfault", 0)
        for odd in ("no module", "error", "abort"):
            if dice.random() < 0.15:
                self.endings[dice.choice(versions)] = {odd: 1}

    def __repr__(self):
        return f"Invented({self.seed}, {self.axis!r}): {self.endings}"

    def chances(self, place):
        endings = self.endings[self.version_at(place)]
        for condition, ending in self.elsewhere.items():
            if ending and getattr(place, condition) != getattr(PLAIN, condition):
                endings = {ending: 1}
        if self.needs_allocator and place.allocator != "debug" and endings.get("segfault"):
            endings = {"pass": 1}
        endings = endings | {"error": endings.get("error", 0) + self.outages}
        return {name: chance for name, chance in endings.items() if chance}

    def version_at(self, place):
        return place.python if self.axis == "python" else place.package

    def crash_rate(self, place, bugs=CRASHES):
        """Return the share of runs at the place that end in one of the bugs."""
        chances = self.chances(place)
        crashing = (chances[name] for name in chances if name.removesuffix(" nearby") in bugs)
        return sum(crashing) / (sum(chances.values()) - chances.get("error", 0) or 1)

    def outcomes_at(self, place):
        """Return the outcomes that a run can have at the place, leaving out outages."""
        return {outcome_of(name) for name in self.chances(place)} - {"error"}

    def between(self, first, last):
        versions = list(self.endings)
        return versions[versions.index(first) : versions.index(last or first) + 1]

    def crashes_seen(self):
        return {
            (place, name)
            for place, endings in self.seen.items()
            for name in endings
            if ENDINGS[name]["outcome"].is_fatal
        }


def outcome_of(ending):
    return ENDINGS[ending]["outcome"]
