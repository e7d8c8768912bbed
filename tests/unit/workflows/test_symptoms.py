"""When a triage says "Reproduced", "A different failure", "Not reproduced" or "No answer"."""

import pytest

from crashmatrix.model.errors import Unsupported

from support.world import World, summary

RELEASES = "3.12.0 3.12.1 3.12.2 3.12.3 3.12.4"
PACKAGES = ("1.0", "1.1", "1.2")
IMPORTS_SAMPLE = "import sample\nsample.go()"


def in_turn(*endings):
    """Return a world whose releases have these endings, oldest first."""
    by_release = dict(zip(RELEASES.split(), endings, strict=True))
    return World(RELEASES, lambda place: by_release[place.python])


def test_a_bug_that_ends_in_several_ways_is_not_fixed(report):
    world = in_turn("pass", "abort", "segfault", "segfault", "hang")
    said = summary(world.triage_report(report("A segfault on Python 3.12.2:")))
    assert said.startswith("**Reproduced: segfault, abort or timeout on CPython 3.12.1 to 3.12.4")
    assert "- It ends as abort on 3.12.1; as segfault on 3.12.2" in said
    assert "; as timeout on 3.12.4" in said
    assert "- Still there in 3.12.4" in said
    assert "Fixed" not in said


def test_a_hang_on_another_line_is_not_the_same_bug(report):
    world = in_turn("hang", "hang", *["segfault elsewhere"] * 3)
    said = summary(world.triage_report(report("A segfault on Python 3.12.3:")))
    assert said.startswith("**Reproduced: segfault on CPython 3.12.2 (or earlier) to 3.12.4.")


def world_with_a_lucky_start(is_exposed):
    """The two oldest releases have the bug too, but crash only where `is_exposed` holds."""

    def behaviour(place):
        return "segfault" if place.python >= "3.12.2" or is_exposed(place) else "pass"

    return World(RELEASES, behaviour)


def test_an_old_release_that_crashes_with_the_debug_allocator_is_no_boundary():
    world = world_with_a_lucky_start(lambda place: place.allocator == "debug")
    said = summary(world.triage(python="3.12"))
    assert said.startswith("**Reproduced: segfault on CPython 3.12.0 to 3.12.4.")
    assert "**Older than it seems**" in said
    assert "Introduced" not in said


def test_an_old_release_that_crashes_with_another_layout_is_no_boundary():
    answer = world_with_a_lucky_start(lambda place: place.padding).triage(python="3.12")
    said = summary(answer)
    assert said.startswith("**Reproduced: segfault on CPython 3.12.2 (or earlier) to 3.12.4.")
    assert "3.12.1 passes, but crashes too once the heap is laid out differently" in said
    assert "Introduced" not in said
    assert not answer.boundaries


def test_an_old_release_that_passes_whatever_the_layout_is_a_boundary():
    said = summary(world_with_a_lucky_start(lambda place: False).triage(python="3.12"))
    assert "- Introduced in 3.12.2" in said


# A report's words, the ending that they describe, and another ending of the same kind.
SYMPTOMS = {
    "an exception": (
        "It raises:\n```\nSystemError: error return without exception set\n```",
        "system error",
        "refused",
    ),
    "a build error": (
        "It fails to compile:\n```\n"
        "fast.c:3:5: error: implicit declaration of function 'old_call'\n```",
        "build error",
        "no header",
    ),
    "a wrong output": (
        "The result is wrong.\n\nExpected output:\n```\n42\n```\nActual output:\n```\n41\n```",
        "prints 41",
        "prints 7",
    ),
}


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_the_reported_symptom_is_reproduced_with_its_range(report, symptom):
    prose, ending, _ = SYMPTOMS[symptom]
    answer = in_turn("pass", ending, ending, "pass", "pass").triage_report(
        report(f"On Python 3.12.1. {prose}")
    )
    assert answer.status == "reproduced"
    assert "on CPython 3.12.1 to 3.12.2. Fixed in 3.12.3.**" in summary(answer)


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_another_failure_of_the_same_kind_is_not_the_reported_one(report, symptom):
    prose, _, other = SYMPTOMS[symptom]
    answer = in_turn(*[other] * 5).triage_report(report(f"On Python 3.12.1. {prose}"))
    assert answer.status in ("no-answer", "different-crash"), summary(answer)


def test_another_wrong_output_is_not_told_as_an_early_end(report):
    prose, _, other = SYMPTOMS["a wrong output"]
    answer = in_turn(*[other] * 5).triage_report(report(prose))
    assert "ran to its end on no release" not in answer.markdown


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_a_crash_in_place_of_the_symptom_is_a_different_failure(report, symptom):
    prose = SYMPTOMS[symptom][0]
    answer = in_turn(*["segfault"] * 5).triage_report(report(f"On Python 3.12.1. {prose}"))
    assert answer.markdown.startswith("**A different failure: segfault on CPython 3.12.0")
    assert (answer.status, answer.findings[0].reproduced) == ("different-crash", False)


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_passes_in_place_of_the_symptom_are_not_reproduced(report, symptom):
    prose = SYMPTOMS[symptom][0]
    answer = in_turn(*["pass"] * 5).triage_report(report(f"On Python 3.12.1. {prose}"))
    assert answer.markdown.startswith("**Not reproduced**")


WRONG_GUESSES = [
    "It segfaults. This does not happen on Alpine.",
    "It segfaults, and this is not a debug build.",
    "It segfaults with rolling windows.",
    "It segfaults:\n```\n$ PYTHONMALLOC=debug python x.py\n```",
]


@pytest.mark.parametrize("prose", WRONG_GUESSES)
def test_a_wrong_guess_does_not_keep_a_crash_from_being_found(report, prose):
    def behaviour(place):
        return "segfault" if (place.build, place.libc) == ("release", "glibc") else "pass"

    said = summary(World(RELEASES, behaviour).triage_report(report(prose)))
    assert said.startswith("**Reproduced: segfault on CPython 3.12.0 to 3.12.4.**")
    assert "the report seems to name" not in said


@pytest.mark.parametrize("prose", WRONG_GUESSES)
def test_a_wrong_guess_is_no_obstacle_to_an_answer(report, prose):
    def releases(target):
        return RELEASES.split() if (target.build, target.libc) == ("release", "glibc") else []

    world = World("", lambda place: "pass", providers={"conda-forge": releases})
    assert world.triage_report(report(prose)).markdown.startswith("**Not reproduced**")


@pytest.mark.parametrize(
    "prose",
    [
        "sample 1.1 segfaults when you pass an empty array",
        "It segfaults. It works with sample 1.1 on a good day.",
        "sample 1.2 segfaults, and sample 1.1 is fine.",
    ],
)
def test_each_stated_version_is_tried_whatever_is_said_of_it(report, prose):
    world = World(
        "3.12.0", lambda place: "segfault" if place.package == "1.1" else "pass", packages=PACKAGES
    )
    said = summary(world.triage_report(report(prose, IMPORTS_SAMPLE)))
    assert said.startswith("**Reproduced: segfault with sample 1.1. Fixed in 1.2.**")


def test_a_native_package_that_the_code_uses_and_never_imports_is_imported(report):
    by_version = {None: "no name", "1.2": "segfault"}
    world = World("3.12.0", lambda place: by_version.get(place.package, "pass"), packages=PACKAGES)
    answer = world.triage_report(report("It segfaults.", "sample.go()"))
    assert summary(answer).startswith("**Reproduced: segfault with sample 1.2.")
    assert "added `import sample`" in answer.markdown


def test_the_package_that_defines_the_exception_is_the_suspect(report):
    def behaviour(place):
        # The newest "sample" only avoids the call that fails.
        return "helper's error" if place.helper == "1.1" and place.package != "1.2" else "pass"

    world = World("3.12.0", behaviour, packages=PACKAGES, helpers=PACKAGES)
    prose = "With sample 1.1 and helper 1.1:\n```\nhelper.InternalError: index out of bounds\n```"
    answer = world.triage_report(report(prose, "import sample, helper\nrows = []\nsample.go(rows)"))
    assert answer.findings[0].axes == ("helper",)


class WithoutSsl(World):
    def contents(self, cell):
        raise Unsupported("this Python was configured --without-ssl")


def test_no_remedy_is_read_out_of_an_error(report):
    world = WithoutSsl(RELEASES, lambda place: "pass", packages=PACKAGES)
    answer = world.triage_report(report("sample 1.1 segfaults.", IMPORTS_SAMPLE))
    assert "--without-ssl" in answer.findings[0].obstacle
    assert "--with " not in answer.markdown


# What keeps a report from an answer: its words, its code, the ending of every run, and the reason.
UNANSWERED = {
    "an unusable command": (
        "It segfaults:\n```\n$ git clone https://example.org/sample\n$ make test\n```",
        IMPORTS_SAMPLE,
        "pass",
        "could not be used (it needs a checkout)",
    ),
    "an unknown release": ("sample 1.7 segfaults.", IMPORTS_SAMPLE, "pass", "sample 1.7 could not"),
    "no wheel": ("sample 1.0 segfaults.", IMPORTS_SAMPLE, "pass", "sample 1.0 could not be had"),
    "no such Python": ("Python 3.12.9 segfaults.", "print()", "pass", "Python 3.12.9 could not"),
    "another system": ("It segfaults on macOS 14.", "print()", "pass", "macOS could not be had"),
    "no package": ("It segfaults.", "import nowhere\nnowhere.go()", "pass", "provide `nowhere`"),
    "no call": ("It segfaults.", "def main(data):\n    print(data)", "pass", "nothing calls"),
    "an early error": ("It segfaults.", "print()\nprint()\nprint()", "unrelated", "on no release"),
    "an outage": ("It segfaults.", "print()", "error", "the mirror is down"),
    "a slow program": ("It segfaults.", "print()", "timeout", "raise `--timeout`"),
}


@pytest.mark.parametrize("obstacle", UNANSWERED)
def test_an_obstacle_gives_no_answer_and_ends_with_questions(report, obstacle):
    prose, code, ending, reason = UNANSWERED[obstacle]
    world = World(RELEASES, lambda place: ending, packages=PACKAGES, wheels={"sample 1.0": "3.7"})
    answer = world.triage_report(report(prose, code))
    (finding,) = answer.findings
    assert answer.markdown.startswith("**No answer**")
    assert reason in answer.markdown.partition("\n")[0]
    assert len(finding.questions) in (1, 2)
    assert all(question.endswith("?") for question in finding.questions)
    listed = "".join(f"- {question}\n" for question in finding.questions)
    assert answer.markdown.endswith(f"**To ask the reporter:**\n\n{listed}")


def test_an_exception_that_is_only_reworded_is_not_fixed(report):
    world = in_turn("refused", "refused", *["reworded"] * 3)
    answer = world.triage_report(report("On Python 3.12.1:\n```\nValueError: refused\n```"))
    assert summary(answer).startswith(
        "**Reproduced: ValueError on CPython 3.12.0 to 3.12.1. "
        "It raises ValueError from 3.12.2, which does not show a fix.**"
    )


def test_a_report_without_a_symptom_is_never_not_reproduced(report):
    answer = in_turn(*["pass"] * 5).triage_report(report("This looks odd on Python 3.12.1:"))
    assert summary(answer).startswith("**No answer**: no symptom could be read from the report")
    assert answer.findings[0].questions[0].startswith("What exactly does it print")


def test_a_program_that_waits_for_a_click_is_not_given_more_time(report):
    path = report(
        "Click the button, and Python 3.12.1 segfaults:", "import tkinter\ntkinter.mainloop()"
    )
    answer = in_turn(*["timeout"] * 5).triage_report(path)
    assert "it waits in its event loop" in summary(answer)
    assert "--timeout" not in answer.markdown


def test_conditions_are_varied_for_a_reported_hang_only_with_ample_time(report):
    path = report("It hangs on Python 3.12.1:")
    quick = in_turn("pass", "hang", "pass", "pass", "pass").triage_report(path)
    assert {variation.effect for variation in quick.findings[0].variations} == {"not tested"}
    assert "with --budget 2400, it is tried" in quick.markdown


def test_a_cython_loop_with_no_way_out_is_no_reproduced_hang(report):
    loop = "```cython\n# spin.pyx\ndef spin():\n    while True:\n        pass\n```"
    path = report(f"It hangs on Python 3.12.1:\n\n{loop}", "import spin\nspin.spin()")
    world = World(RELEASES, lambda place: "spin")
    world.index["cython"] = ["3.0.0"]
    answer = world.triage_report(path)
    assert answer.status == "no-answer"
    assert "loop" in answer.findings[0].obstacle
