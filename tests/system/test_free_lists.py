"""The memory and address checks see the objects that Python would keep on free lists."""

import json
import shutil

import pytest

from support import DATA

COMMON = ("tuple", "list", "dict", "float", "int")
# Those that have a free list in each series, beyond the common ones.
KINDS = {
    "3.7": ("tuple", "method", "builtin", "frame"),
    "3.9": (*COMMON, "slice", "frame", "context", "asend"),
    "3.12": (*COMMON, "slice", "operand", "child"),
    "3.13": ("tuple", "context", "asend", "operand"),
    "3.14": (*COMMON, "range", "iterator", "method", "builtin", "operand"),
    "3.15": ("int", "complex"),
}
# With this, the first run says where an object was freed, which usually takes a second run.
WHOLE_STACKS = 'env.ASAN_OPTIONS = "fast_unwind_on_malloc=0:malloc_context_size=12"'


@pytest.fixture
def run(project):
    """Return a function that runs cases of the repro, and returns their cells by name."""
    shutil.copytree(DATA / "free_lists", project.path / "freed")

    def run_cases(kinds, *options, keys=""):
        lines = ['[[native]]\nname = "freed"\nsources = "freed.c"', "[cases.sound]"]
        lines.append('run = "sound.py"')
        lines += [f'[cases.{kind}]\nrun = "use.py {kind}"\n{keys}' for kind in kinds]
        project.write("freed/repro.toml", "\n".join(lines))
        return {cell["case"]: cell for cell in project.cells("freed", *options)}

    return run_cases


def assert_seen(cells):
    sound = cells.pop("sound")
    assert (sound["outcome"], sound["message"]) == ("pass", "")
    for kind, cell in cells.items():
        reader = "read_at" if kind == "operand" else "read_freed"
        assert cell["signature"] == f"sanitizer: use after free in {reader}", kind
        assert kind == "operand" or "; freed in read_freed (freed.c:7)" in cell["message"], kind
        assert "free_lists" not in json.dumps([cell["frames"], cell["cause"]]), kind
    return sound


@pytest.mark.parametrize("python", KINDS)
def test_the_address_check_sees_each_kind(run, python):
    options = ("--python", python, "--check", "address", "--no-backtrace")
    sound = assert_seen(run(KINDS[python], *options, keys=WHOLE_STACKS))
    says_what_it_misses = any("without freeing them" in caveat for caveat in sound["caveats"])
    assert says_what_it_misses == (python not in ("3.14", "3.15"))


@pytest.mark.parametrize("python", ["3.9", "3.14"])
def test_the_memory_check_sees_them(run, python):
    # valgrind is slow, and the address check runs the same library at the full depth.
    assert_seen(run(("tuple", "float"), "--python", python, "--check=memory", "--env=DEPTH=1000"))


def test_a_debug_build_accepts_the_other_deallocators(run):
    options = ("--python", "3.11", "--build", "debug", "--check", "address")
    assert_seen(run(("dict", "operand"), *options))


def test_a_pass_says_so_if_the_free_lists_stay_on(project, monkeypatch):
    project.write("fine.py", "pass\n")
    project.write("broken-cc", "#!/bin/sh\nexit 1\n")
    (project.path / "broken-cc").chmod(0o755)
    monkeypatch.setenv("CC", str(project.path / "broken-cc"))
    cell = project.cell("fine.py", "--python", "3.12", "--check", "memory", status=0)
    assert any("free lists could not be turned off" in caveat for caveat in cell["caveats"])
