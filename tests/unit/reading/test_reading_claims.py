"""What a report claims, how its code is mended, and what a run says of the claim."""

import re
import time

import pytest

from crashmatrix.investigate.conditions import with_conditions
from crashmatrix.model.module_names import packages_providing
from crashmatrix.reading.claim import claim_of, read_claim
from crashmatrix.reading.report import read_report
from crashmatrix.reading.statements import Topic, statements_matching


def reading(prose, code="import shapely\nshapely.go()"):
    return read_report(f"{prose}\n\n```python\n{code}\n```\n")


@pytest.mark.parametrize(
    "prose",
    [
        "# Shapely 1.8.2 dies",
        "# Segfault in 1.8.2",
        "- Shapely version: 1.8.2",
        "* **shapely**: `v1.8.2`",
        "| package | version |\n|---|---|\n| shapely | 1.8.2 |\n| GEOS | 3.10.2 |",
        "### Shapely version\n\n1.8.2",
        "### Python and Shapely versions\n\n3.10.4\n1.8.2",
        "```\nattrs==21.4.0\nShapely==1.8.2\nsix==1.16.0\n```",
        "```\nPackage  Version\n-------- -------\nShapely  1.8.2\n```",
        "```\nshapely   1.8.2   py310h5e49deb_0  conda-forge\n```",
        "```dockerfile\nFROM python:3.10\nRUN pip install shapely==1.8.2\n```",
        "```\n>>> shapely.__version__\n'1.8.2'\n```",
        '```\n  File "/x/site-packages/Shapely-1.8.2-py3.10-linux-x86_64.egg/shapely/a.py"\n```',
        "It works with shapely 1.7.1, but shapely 1.8.2 crashes.",
        "Since upgrading shapely from 1.7.1 to 1.8.2 it crashes.",
        "shapely 1.8.2 segfaults when you pass an empty array",
        "My tests pass with 1.7.1 and have died since the upgrade to 1.8.2.",
        "It does not work with shapely 1.8.2.",
        "python-shapely version: `1.8.2`",
        "I use version 1.8.2 of Shapely on Ubuntu 22.04, with GEOS 3.10.2.",
    ],
)
def test_a_version_is_read_wherever_it_stands(prose):
    assert reading(prose).claim.packages == {"shapely": "1.8.2"}


@pytest.mark.parametrize(
    "prose",
    [
        "Seen on Python 3.11.2 (3.10.4 is fine), shapely 1.8.2 (1.7.1 works).",
        "Python 3.10.4 is fine, 3.11.2 segfaults. Shapely 1.7.1 works, 1.8.2 crashes.",
        "Python 3.10.4 works and 3.11.2 dies. Shapely 1.7.1 (no crash), shapely 1.8.2 (crash).",
        "Downgrading to shapely 1.7.1 fixes the segfault. I use shapely 1.8.2 on Python 3.11.2 "
        "(cannot reproduce on 3.10.4).",
        "It dies on Python 3.11.2 but not 3.10.4, with shapely 1.8.2 (but not shapely 1.7.1).",
    ],
)
def test_a_version_that_works_is_told_from_the_failing_one_beside_it(prose):
    claim = reading(prose).claim
    stated = [found for found in claim.statements if found.topic is Topic.VERSION]
    assert (claim.python, claim.packages) == ("3.11.2", {"shapely": "1.8.2"})
    assert {found.value for found in stated if found.is_doubtful} == {"3.10.4", "1.7.1"}


@pytest.mark.parametrize("owner", ["orjson", "ubuntu"])
def test_a_version_without_a_name_belongs_to_the_one_before_it(owner):
    good, bad = ("3.9.1", "3.9.2") if owner == "orjson" else ("20.04", "22.04")
    claim = reading(f"{owner} {good} is fine, {bad} crashes.").claim
    assert (claim.python, claim.versions) == (None, {owner: (bad, good)})


def test_a_condition_that_is_fine_in_brackets_is_not_claimed():
    text = "It segfaults on Ubuntu (Alpine is fine)."
    (alpine,) = statements_matching(text, Topic.CONDITION, "libc=musl", re.compile("Alpine"))
    assert alpine.is_doubtful


def test_of_a_report_by_why_only_the_recipe_is_run():
    read = read_report(
        "**still running after 4 s, in pyzmq 27.0.0**\n\n- Command: `python -m shop`\n"
        "- Signature: `timeout: libzmq < zmq_ctx_term`\n\nTo reproduce it:\n\n"
        '```python title="repro.py"\nimport zmq\nzmq.Context().term()\n```\n\n'
        "```sh\npip install pyzmq==27.0.0\npython repro.py\n```\n"
    )
    assert [program.table.run for program in read.programs] == [("repro.py",)]
    assert (read.claim.symptom, read.claim.packages) == ("timeout", {"pyzmq": "27.0.0"})


@pytest.mark.parametrize(
    "prose", ["It works with shapely 1.8.2.", "Ubuntu 22.04, GEOS 3.10.2", "We need shapely>=1.8.2"]
)
def test_other_numbers_are_no_version_of_the_bug(prose):
    assert reading(prose).claim.packages == {"shapely": None}


@pytest.mark.parametrize(
    ("prose", "claimed"),
    [
        ("Python 3.11.3", {"python": "3.11.3", "free_threaded": False, "build": None}),
        ("```\n/usr/lib/python3.10/site-packages/x.py\n```", {"python": "3.10"}),
        ("### CPython versions tested on:\n\n3.13", {"python": "3.13"}),
        ("Python 3.13.1 experimental free-threading build (main)", {"free_threaded": True}),
        ("I use python3.13t", {"python": "3.13", "free_threaded": True}),
        ("Configured with --with-pydebug", {"build": "debug"}),
        ("On macOS 14", {"system": "macOS"}),
        ("On macOS and on Ubuntu", {"system": None}),
        ("Alpine Linux on aarch64", {"libc": "musl", "arch": "aarch64"}),
        ("Process finished with exit code 139", {"symptom": "segfault"}),
        ("# It hangs\n\nNo crash, though.", {"symptom": "timeout"}),
        ("Fatal Python error: none_dealloc: oh no", {"symptom": "abort", "message": "oh no"}),
        ("The kernel dies.", {"symptom": "crash"}),
    ],
)
def test_the_conditions_are_read(prose, claimed):
    claim = with_conditions(reading(prose).claim, prose)
    assert {key: getattr(claim, key) for key in claimed} == claimed


def test_a_version_that_seems_to_work_is_kept_and_comes_last():
    claim = reading("It works with shapely 1.7.1.").claim
    assert (claim.other_versions, claim.versions) == (("1.7.1",), {"shapely": ("1.7.1",)})
    claim = reading("Shapely 1.7.1 is fine.\nA comment says that 1.8.2 fails.").claim
    assert claim.versions == {"shapely": ("1.8.2", "1.7.1")}
    stated = [(found.value, found.line, found.is_doubtful) for found in claim.statements]
    assert stated == [("1.8.2", 2, False), ("1.7.1", 1, True)]


@pytest.mark.parametrize(
    ("prose", "module", "package", "version"),
    [
        ("sklearn version: 1.7.2", "sklearn", "scikit-learn", "1.7.2"),
        ("We use opencv 4.5.2.", "cv2", "opencv-python", "4.5.2"),
        ("opencv-python-headless==4.5.2", "cv2", "opencv-python-headless", "4.5.2"),
        ("python-docx==1.1.0", "docx", "python-docx", "1.1.0"),
        ("pygame-ce 2.4.0.dev3 (SDL 2.26.5)", "pygame", "pygame-ce", "2.4.0.dev3"),
        ("mypy 1.11.0+dev.abc123 (compiled: no)", "mypy", "mypy", "1.11.0.dev0"),
        ("numpy 2.1.0.dev0+git20240501.abc", "numpy", "numpy", "2.1.0.dev0"),
        ("torch 2.1.0+cpu", "torch", "torch", "2.1.0"),
        ("yaml   0.2.5   h7f98852_2\npyyaml   6.0   py310_4", "yaml", "pyyaml", "6.0"),
    ],
)
def test_a_version_belongs_to_its_package(prose, module, package, version):
    claim = read_claim(prose, [module], ())[0]
    assert (claim.packages, claim.versions[package]) == ({package: version}, (version,))


def test_the_versions_of_packages_that_are_not_imported_are_kept():
    claim, packages = read_claim("I have pandas 3.0.4 and numpy 2.4.6 here.", ["pandas"], ())
    assert claim.versions == {"pandas": ("3.0.4",), "numpy": ("2.4.6",)}
    assert packages.listed == {"pandas": "3.0.4", "numpy": "2.4.6"}


def test_a_claim_follows_from_its_statements():
    claim = read_claim("Shapely 1.8.2 hangs on Python 3.10 on Windows.", ["shapely"], ())[0]
    assert claim_of(claim.statements, ["shapely"], (), "")[0] == claim
    pinned = claim_of(claim.statements, ["shapely"], ["shapely==2.0.1"], "")[0]
    assert pinned.versions == {"shapely": ("2.0.1", "1.8.2")}


def traceback(last):
    return f'Traceback (most recent call last):\n  File "x.py", line 1\n    f()\n{last}\n'


@pytest.mark.parametrize(
    ("report", "symptoms", "exception", "message"),
    [
        ("a.c:1:6: error: no ';'\na.c:2:1: error: more", ["build-error"], None, "no ';'"),
        ("a.c(12): error C2039: no member", ["build-error"], None, "no member"),
        ("gcc says:\nerror: 'T' has no member", ["build-error"], None, "'T' has no member"),
        (
            "a.pyx:4:2: Compiler crash in PostParse\n" + traceback("KeyError: 1"),
            ["build-error", "crash"],
            None,
            "Compiler crash in PostParse",
        ),
        ("error: command 'gcc' failed\nwarning: a.pyx:1:1: unused", [], None, None),
        (traceback("SystemError: bad call"), ["exception"], "SystemError", "bad call"),
        (traceback("pyarrow.lib.ArrowInvalid: no"), ["exception"], "ArrowInvalid", "no"),
        (traceback("MemoryError"), ["exception"], "MemoryError", None),
        ("# SystemError from sort()", ["exception"], "SystemError", None),
        ("Sorting twice raises SystemError: bad call.", ["exception"], "SystemError", None),
        ("There is no SystemError any more.", [], None, None),
        ("# Crash instead of a TypeError", ["crash"], None, None),
        (
            traceback("KeyError: 1")
            + "The above exception was the direct cause of the following exception:\n"
            + traceback("SystemError: result with an error set"),
            ["exception"],
            "SystemError",
            "result with an error set",
        ),
        ("It crashes.\n" + traceback("OSError: no"), ["exception", "crash"], "OSError", "no"),
        ("No segfault, but `SystemError: bad call`", ["exception"], "SystemError", "bad call"),
        ("It segfaults. A list gives:\n" + traceback("TypeError: no"), ["segfault"], None, None),
        ('I got a "Fatal Python error".\n' + traceback("NameError: x"), ["abort"], None, None),
        ("It hangs.\n" + traceback("KeyboardInterrupt"), ["timeout"], None, None),
        ("The call does not return.", ["timeout"], None, None),
        ("The call does not return the right value.", [], None, None),
        ("try:\n    f()\nexcept ValueError: pass", [], None, None),
        ("# Memory leak in loads()", ["leak"], None, None),
        ("Each call leaks a reference.", ["leak"], None, None),
        ("==1==ERROR: LeakSanitizer: detected memory leaks", ["leak"], None, None),
    ],
)
def test_each_kind_of_symptom_is_read(report, symptoms, exception, message):
    claim = read_claim(report, (), ())[0]
    assert (list(claim.symptoms), claim.exception, claim.message) == (symptoms, exception, message)


@pytest.mark.parametrize(
    ("report", "wrong", "expected"),
    [
        ("Output:\n\n```\na\n0\n```\n\nExpected output:\n\n```\na\n7\n```", "0", "a\n7"),
        ("### Expected Results\n```\n7\n```\n### Actual Results\n```text\n0\n```", "0", "7"),
        ("**Expected:** `[1, 2]`\n**Actual:** `[2, 1]`", "[2, 1]", "[1, 2]"),
        ("I get:\n\n    nan\n\nI expected:\n\n    1.0", "nan", "1.0"),
        ("Output:\n```\n0\n```", None, None),
        ("Output:\n```\n0\n```\n### Expected behavior\nIt gives the right sum.", None, None),
        ("Output:\n```\n0\n```\nExpected:\n```\nNo error\n```", None, None),
        ("Output:\n```\n7\n```\nExpected:\n```\n7\n```", None, None),
        ("Output:\n```\nSegmentation fault\n```\nExpected:\n```\n7\n```", None, None),
        ("Output:\n```\nKeyError: 1\n```\nExpected:\n```\n7\n```", None, None),
    ],
)
def test_a_wrong_output_needs_both_outputs(report, wrong, expected):
    claim = read_claim(report, (), ())[0]
    assert (claim.wrong_output, claim.expected_output) == (wrong, expected)
    assert (claim.symptom == "wrong-output") == bool(wrong)


@pytest.mark.parametrize(
    ("prose", "system"),
    [
        ("Platform: Windows 10", "Windows"),
        ("It crashes on Windows, but is fine on Linux.", "Windows"),
        ("It is fine on Windows.", None),
        ("# Rolling windows crash", None),
        ("It crashes on windows of size 0.", None),
    ],
)
def test_a_system_needs_a_real_sign(prose, system):
    assert read_claim(prose, (), ())[0].system == system


@pytest.mark.parametrize(
    ("line", "is_doubtful"),
    [
        ("It does not happen on Alpine.", True),
        ("It crashes on Debian, not on Alpine.", True),
        ("This is not a debug build.", True),
        ("Alpine is fine.", True),
        ("It does not work on Alpine.", False),
        ("It works on Debian, but crashes on Alpine.", False),
        ("I am not sure why it crashes on a debug build.", False),
    ],
)
def test_a_denied_condition_is_doubtful(line, is_doubtful):
    pattern = re.compile("Alpine|debug build")
    (found,) = statements_matching(f"Hello\n{line}", Topic.CONDITION, "it", pattern)
    assert (found.line, found.is_doubtful) == (2, is_doubtful)


@pytest.mark.parametrize("piece", ["no crash ", "a.", " ", "1.2 ", "error: '", "\n"])
def test_repetitive_text_is_read_quickly(piece):
    start = time.process_time()
    read_claim(piece * 10_000, (), ())
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    "stack",
    [
        "#0  0x00007f01 in inner (x=1) at a.c:3\n#1  outer () at a.c:9",
        "  * frame #0: 0x0001 a.so`inner + 4\n    frame #1: 0x0002 a.so`outer + 8",
        "==7==    at 0x4A01: inner (a.c:3)\n==7==    by 0x4A02: outer (a.c:9)",
        "    #0 0x7f01 in inner /src/a.c:3\n    #1 0x7f02 in outer /src/a.c:9",
    ],
    ids=["gdb", "lldb", "valgrind", "sanitizer"],
)
def test_a_pasted_stack_is_read(stack):
    frames = reading(f"```\n{stack}\n```").claim.frames
    assert [frame.function for frame in frames] == ["inner", "outer"]


@pytest.mark.parametrize(
    ("module", "named", "packages"),
    [
        ("msgspec", [], ["msgspec"]),
        ("yaml", [], ["pyyaml"]),
        ("PIL", ["pil"], ["pillow"]),
        ("cv2", ["numpy", "opencv-python-headless"], ["opencv-python-headless", "opencv-python"]),
    ],
)
def test_a_named_package_goes_before_a_known_one(module, named, packages):
    assert packages_providing(module, named) == packages


@pytest.mark.parametrize(
    ("code", "added", "mend"),
    [
        ("np.zeros(1)", "import numpy as np", "added `import numpy as np`"),
        ("def test_it():\n    print()", "test_it()", "added a call of `test_it`"),
        (
            "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass",
            "unittest.main()",
            "added `unittest.main()`",
        ),
        ("def test_it(tmp_path):\n    print()", "", "ran it with pytest"),
    ],
)
def test_each_mend_is_told(code, added, mend):
    first = reading("It dies.", code).programs[0]
    assert added in first.files["repro.py"].split("\n")
    assert mend in first.mends[0]
    assert not first.is_inert


def test_code_that_cannot_be_called_is_known_not_to_run():
    assert all(program.is_inert for program in reading("", "def work(data):\n    print()").programs)


def test_a_traceback_from_a_string_means_dash_c():
    first = reading('```\n  File "<string>", line 2, in <module>\n```', "print()").programs[0]
    assert first.table.run == ("-c", "print()\n")


def test_a_variable_in_the_shebang_is_set():
    code = "#!/usr/bin/env -S PYTHONMALLOC=debug python3\nprint()"
    assert reading("", code).programs[0].table.env == {"PYTHONMALLOC": "debug"}


def test_a_crash_of_the_compiler_goes_before_the_error_that_led_to_it():
    log = "a.pyx:5:10: 'np' is not a cimported module\na.pyx:6:17: Compiler crash in Optimize"
    assert reading(f"```\n{log}\n```").claim.message == "Compiler crash in Optimize"


def test_the_main_branch_of_a_package_is_not_pythons():
    assert reading("- [X] This bug exists on the main branch of shapely.").claim.python is None


def test_several_lines_in_single_backticks_are_code():
    report = "It segfaults:\n\n`import os\nif True:\n    os.abort()`\n\nOn Python 3.12.1.\n"
    (program,) = read_report(report).programs
    assert (program.files, program.line) == (
        {"repro.py": "import os\nif True:\n    os.abort()\n"},
        3,
    )
