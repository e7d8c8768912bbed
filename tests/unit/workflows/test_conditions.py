"""Each entry of the table of conditions is recognized in a report, applied, worded and saved."""

import sys
import tomllib

import pytest

from crashmatrix.investigate.conditions import CONDITIONS, Condition, InterpreterSetting, Variable

from support.world import World, summary

# How a report names each condition. A variable comes with the report's command.
REPORTS = {
    "allocator=debug": "```\n$ PYTHONMALLOC=debug python x.py\n```",
    "allocator=malloc": "```\n$ PYTHONMALLOC=malloc python x.py\n```",
    "build=debug": "I configured it with --with-pydebug.",
    "build=assert": None,
    "build=asan": "```\n==1==ERROR: AddressSanitizer: heap-use-after-free\n```",
    "build=tsan": "```\nWARNING: ThreadSanitizer: data race\n```",
    "free-threading=free-threaded": "This is the free-threaded build.",
    "GIL=kept off": "```\n$ PYTHON_GIL=0 python x.py\n```",
    "libc=musl": "This is on Alpine.",
    "architecture=aarch64": "This is on Linux, aarch64.",
}
JIT = Condition(
    factor="JIT",
    value="on",
    usual="off",
    setting=Variable("PYTHON_JIT", "1", "0"),
    title="The JIT",
    noun="the JIT",
    usual_noun="no JIT",
    signs=r"\bJIT\b",
)


def world_that_needs(condition):
    def behaviour(place):
        setting = condition.setting
        if isinstance(setting, InterpreterSetting):
            return "segfault" if getattr(place, setting.field) == setting.value else "pass"
        return "segfault" if place.variables.get(setting.name) == setting.value else "pass"

    return World("3.13.0 3.13.1", behaviour)


def assert_is_told_and_saved(condition, answer, folder):
    said, setting = summary(answer), condition.setting
    assert said.startswith("**Reproduced: segfault on "), said
    assert f"**Needs {condition.noun}**" in said or f"- Run with {condition.noun}" in said
    case = tomllib.loads((folder / "repro.toml").read_text())["cases"]["default"]
    if isinstance(setting, InterpreterSetting):
        key = setting.field.replace("_", "-")
        assert [entry[key] for entry in case["expect"]] == [setting.value]
    else:
        assert case["env"][setting.name] == setting.value


@pytest.mark.parametrize("condition", CONDITIONS, ids=lambda condition: condition.name)
def test_a_condition_is_recognized_applied_worded_and_saved(report, tmp_path, condition):
    world, folder = world_that_needs(condition), tmp_path / "saved"
    if prose := REPORTS[condition.name]:
        answer = world.triage_report(report(f"Python 3.13.1 segfaults.\n\n{prose}"), save=folder)
    else:  # only an option asks for it
        asked = {condition.setting.field: str(condition.value)}
        answer = world.triage(python="3.13", save=folder, **asked)
    assert_is_told_and_saved(condition, answer, folder)


@pytest.fixture
def table_with_the_jit(monkeypatch):
    """Extend the table in every module that has imported it."""
    table = CONDITIONS
    for name, module in list(sys.modules.items()):
        if name.startswith("crashmatrix.") and vars(module).get("CONDITIONS") is table:
            monkeypatch.setattr(module, "CONDITIONS", (*table, JIT))


@pytest.mark.usefixtures("table_with_the_jit")
def test_a_further_condition_takes_only_its_entry(report, tmp_path):
    path, folder = report("Python 3.13.1 segfaults once the JIT is on."), tmp_path / "saved"
    answer = world_that_needs(JIT).triage_report(path, save=folder)
    assert_is_told_and_saved(JIT, answer, folder)
    assert "**Needs the JIT**: with no JIT, 3.13.1 passes" in summary(answer)


@pytest.mark.usefixtures("table_with_the_jit")
def test_a_further_condition_is_varied():
    answer = World("3.13.0", lambda place: "segfault").triage(python="3.13")
    assert "- The JIT does not matter (off and on)" in summary(answer)
