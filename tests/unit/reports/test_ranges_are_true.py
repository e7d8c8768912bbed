"""Random matrices: each printed phrase is read back as a person would, and checked on the cells."""

import itertools
import random
import re

import pytest
from packaging.version import Version

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.vocabulary import Arch, Build, Libc
from crashmatrix.reports.outline import entries_by_repro
from crashmatrix.reports.ranges import failed

from support.results import cell, run_of
from support.summaries import FORMATS

PYTHONS = ["3.9", "3.10", "3.11.1", "3.11.2", "3.11.3", "3.11.7", "3.12", "3.13", "3.14"]
TRAITS = {"debug": {"build": Build.DEBUG}, "musl": {"libc": Libc.MUSL}}
TRAITS["aarch64"] = {"arch": Arch.AARCH64}
PACKAGES = {"six": ["1.14.0", "1.15.0", "1.16.0", "1.16.1", "1.17.0"], "attrs": ["22.1", "23.1"]}
PHRASE = re.compile(
    r"(?P<what>not run|\S+)(?: with (?P<before>.+?))?"
    r" on (?P<pythons>3\.(?:[\d., ]|to|\(\d+ tried\))+?)"
    r"(?P<required>(?: debug| musl| aarch64)*)(?: except (?P<excluded>\w+(?: or \w+)*))?"
    r"(?: with (?P<after>.+?))?(?: \((?!\d+ tried)(?P<remark>[^()]+)\))?"
)


def some_of(chance, items, most):
    return sorted(chance.sample(items, chance.randint(1, most)), key=items.index)


def random_rule(chance, packages):
    """Return a condition such as bugs have: from some Python on, in some builds and versions."""
    low, high = sorted(chance.choices(range(len(PYTHONS) + 1), k=2))
    trait, wanted = chance.choice([None, None, *TRAITS]), chance.random() < 0.6
    versions = {name: some_of(chance, own, len(own)) for name, own in packages.items()}
    return lambda python, traits, pins: (
        python in PYTHONS[low : high + 1]
        and (trait is None or (trait in traits) == wanted)
        and all(pins[name] in versions[name] for name in pins)
    )


def random_cells(seed):
    chance = random.Random(seed)
    builds = [(python, ()) for python in some_of(chance, PYTHONS, len(PYTHONS))]
    for _ in range(chance.randint(0, 5)):
        builds.append((chance.choice(PYTHONS), tuple(some_of(chance, list(TRAITS), 2))))
    names = chance.sample(list(PACKAGES), chance.randint(0, 2))
    packages = {name: some_of(chance, PACKAGES[name], len(PACKAGES[name])) for name in names}
    noise = chance.choice([0, 0, 0.1])
    outcomes = ["segfault", "abort", "fail", "unsupported", "unavailable"]
    cells = []
    for case in "abcdefgh"[: chance.choice([1, 2, 8])]:
        rules = [(random_rule(chance, packages), kind) for kind in chance.choices(outcomes, k=3)]
        for python, traits in dict.fromkeys(builds):
            settings = {key: value for trait in traits for key, value in TRAITS[trait].items()}
            request = EnvRequest(python=python, **settings)
            for versions in itertools.product(*packages.values()):
                pins = dict(zip(packages, versions, strict=True))
                outcome = next((kind for rule, kind in rules if rule(python, traits, pins)), "pass")
                if chance.random() < noise:
                    outcome = chance.choice(outcomes)
                if chance.random() < noise and cells:
                    continue  # never planned, as in a search
                asked = tuple(f"{name}=={version}" for name, version in pins.items())
                name = f"bug/{case}@{request.label}" + (f"[{','.join(asked)}]" if asked else "")
                fields = {"id": name, "request": request, "requested_packages": asked}
                cells.append(cell(outcome, python, case=case, **fields))
    return cells


def is_in(version, text):
    """Tell whether a list of versions and ranges takes in the version. 3.12 takes in 3.12.4."""
    for part in re.sub(r" \(\d+ tried\)", "", text).split(", "):
        first, _, last = part.partition(" to ")
        low, high = Version(first).release, Version(last or first).release
        release = Version(version).release
        if len(release) < len(low):  # a series that never ran stands for its newest release
            release = (*release, 999)
        if low <= release and (*release, 999)[: len(high)] <= high:
            return True
    return False


def takes_in(phrase, result, releases):
    traits = set(result.request.words)
    pins = dict(pin.split("==") for pin in result.requested_packages)
    packages = phrase["before"] or phrase["after"]
    for package in packages.split(" and ") if packages else ():
        name, versions = package.split(" ", 1)
        if not is_in(pins[name], versions):
            return False
    python = releases.get(result.request, result.request.python)
    return (
        is_in(python, phrase["pythons"])
        and traits.issuperset(phrase["required"].split())
        and traits.isdisjoint((phrase["excluded"] or "").split(" or "))
    )


@pytest.mark.parametrize("seed", range(60))
def test_each_phrase_is_true_and_no_failure_is_left_out(seed):
    cells = random_cells(seed)
    releases = {result.request: result.environment.python for result in cells if result.environment}
    untold = {result.id for result in cells if failed(result.outcome)}
    for entry in entries_by_repro(cells)["bug"]:
        for phrase in entry.phrases:
            if total := re.fullmatch(r"in (\d+) (other )?cells?", phrase.where):
                alike = [result.id for result in entry.cells if result.outcome is phrase.outcome]
                if failed(phrase.outcome):
                    left = untold.intersection(alike)
                    assert 0 < len(left) <= int(total[1]) * len(entry.cases)
                    untold -= left
                elif not total[2]:
                    assert len(alike) == int(total[1])
                continue
            read = PHRASE.fullmatch(str(phrase))
            inside = [result for result in entry.cells if takes_in(read, result, releases)]
            if failed(phrase.outcome):
                inside = [result for result in inside if not result.outcome.skipped]
            if share := re.search(r"(\d+) of these", phrase.remark):
                inside = [result for result in inside if result.outcome is phrase.outcome]
                assert len(inside) == int(share[1]) * max(1, len(entry.cases))
            assert {result.outcome for result in inside} == {phrase.outcome}, str(phrase)
            assert len({result.case for result in inside}) == max(1, len(entry.cases))
            untold -= {result.id for result in inside}
    assert not untold


@pytest.mark.parametrize("seed", range(3))
def test_every_format_prints_those_very_phrases(seed):
    cells = random_cells(seed)
    texts = [" ".join(render(run_of(*cells)).replace("\n! ", " ").split()) for render in FORMATS]
    for entry in entries_by_repro(cells)["bug"]:
        for phrase in entry.phrases:
            assert all(str(phrase) in text for text in texts)
