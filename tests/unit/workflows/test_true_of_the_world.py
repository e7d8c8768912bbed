"""Whatever happens in a seeded world, an answer is true of it and leaves out nothing that was seen.

The audits are in `support/audit/`. To show that they can fail, answers are also spoiled on purpose.
"""

import os
import random
import re
from functools import cache

import pytest

from crashmatrix.reports.runs import Run
from crashmatrix.workflows.watch.news import Known, news_of

from support.audit.bisection import BisectionAudit
from support.audit.sentences import Untrue
from support.audit.triage import TriageAudit
from support.invented import Invented
from support.world import World

SEEDS = range(int(os.environ.get("CRASHMATRIX_TEST_WORLDS", "20")))
# Answers are spoiled in these worlds, however many the other tests try.
SPOILED_SEEDS = range(20)


@cache
def audited(command, seed):
    """Return the audit of a command's answer in a world, and the answer's text."""
    world = Invented(seed, "sample" if seed % 3 == 2 else "python")
    if command == "bisect":
        answer = world.bisection()
        return BisectionAudit(world, answer), answer.text
    answer = world.triaged()
    return TriageAudit(world, answer), answer.markdown


@pytest.mark.parametrize("command", ["bisect", "triage"])
def test_an_answer_is_true_and_complete(command):
    absences = []
    for seed in SEEDS:
        audit, text = audited(command, seed)
        absences += audit.check(text)
    # A claim that something never happens rests on passes, and may be as wrong as its confidence.
    unlucky = [claim for claim, is_true in absences if not is_true]
    assert len(absences) > len(SEEDS) / 2
    assert len(unlucky) <= max(1, len(absences) / 100), unlucky


def one_more(found):
    return str(int(found[0]) + 1)


@pytest.mark.parametrize(
    ("command", "pattern", "replacement"),
    [
        ("triage", r" Fixed in .*?\.(?= |\*\*)", ""),
        ("triage", r"(?m)^- (Introduced in|It comes) .*\n", ""),
        ("triage", r"(?m)^- (Signature|Rate): .*\n", ""),
        ("triage", r"(?m)^- (Still there|The newest tested).*\n", ""),
        ("triage", r" It (raises|gives way) .*? does not show a fix\.", ""),
        ("triage", r"It raises OSError from (.*?), which does not show a fix", r"Fixed in \1"),
        ("triage", r"(?<=raises )\w+Error", "KeyError"),
        ("triage", r"(?<![\d.])\d+(?= of \d+ (runs?|\|))", one_more),
        ("triage", r"(?<=\d of )\d+(?= (runs?|\|))", one_more),
        ("triage", r"\d+(?=%, flaky)", one_more),
        ("triage", r"(?<=passes in )\d+", one_more),
        ("triage", r" \(or (earlier|later)\)", ""),
        ("triage", r"(?m)^- (When it began is not known|It may (be|go on)).*\n", ""),
        ("triage", r"It may be older than ((\w+ )?[\d.]+)\. .*", r"Introduced in \1"),
        ("triage", r"(?<=; as )abort(?= on)", "assert"),
        ("bisect", r" \(or (earlier|later)\)", ""),
        ("bisect", r"(?m)^(When it began is not known|It may (be|go on)).*\n", ""),
        ("bisect", r" Fixed in .*?\.(?= |\n)", ""),
        ("bisect", r"(?m)^(fixed|introduced|changed|less often|more often): .*\n", ""),
        ("bisect", r"(?m)^    (raises|a different crash) .*\n", ""),
        ("bisect", r"(?m)^\d[\d. to]*: \w+( in \d+ of \d+ runs.*)?\n", ""),
        ("bisect", r"(?m)^changed(?=: )", "fixed"),
        ("bisect", r"(?<=raises )\w+Error", "KeyError"),
        ("bisect", r"(?<= in )\d+(?= of \d+ run)", one_more),
        ("bisect", r"(?<=\d of )\d+(?= run)", one_more),
        ("bisect", r"(?<=in under )\d+(?=%)", one_more),
    ],
)
def test_the_audit_rejects_a_spoiled_answer(command, pattern, replacement):
    spoiled = 0
    for seed in SPOILED_SEEDS:
        audit, text = audited(command, seed)
        for found in re.finditer(pattern, text):
            new = replacement(found) if callable(replacement) else found.expand(replacement)
            with pytest.raises(Untrue):
                audit.check(text[: found.start()] + new + text[found.end() :])
                print(f"accepted {new!r} for {found[0]!r} in world {seed}:\n{text}")
            spoiled += 1
    assert spoiled, "no answer has anything like that"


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
