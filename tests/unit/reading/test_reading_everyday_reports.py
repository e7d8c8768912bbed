"""Data files, outputs, exceptions and pasted code, as everyday reports give them."""

import re

import pytest

from crashmatrix.model.cells import CellOptions
from crashmatrix.reading.claim import read_claim
from crashmatrix.reading.names import inside
from crashmatrix.reading.report import NoCode, read_report
from crashmatrix.workflows.triage.description import describe
from crashmatrix.workflows.triage.subject import load_subject

OPENS = "import os\nprint(open('{}').read())"


def fence(code, info=""):
    return f"\n```{info}\n{code}\n```\n"


def claim(text, *modules):
    return read_claim(text, modules, ())[0]


@pytest.mark.parametrize(
    ("code", "missing"),
    [
        ("try:\n    Image.open('page.tif').load()\nexcept OSError:\n    pass", ["page.tif"]),
        ("path = 'rows.csv'\npd.read_csv(path).to_csv('out.csv')", ["rows.csv"]),
        ("im = Image.open('a.png')\nim.save('b.png')", ["a.png"]),
        ("(Path('data') / 'a.bin').read_bytes()", ["a.bin"]),
        ("h5py.File(name='/home/me/a.h5', mode='r')", ["/home/me/a.h5"]),
        ("with open('a.txt', 'w') as f:\n    f.write('x')\nopen('./a.txt')", []),
        ("path = Path('a.npy')\nnp.save(path, [1])\nnp.load(path)", []),
        ("h5py.File('a.h5', mode='w')", []),
        ("open('/etc/resolv.conf')\nurlopen('https://example.invalid/a.json')", []),
        ("print(os.path.splitext('a.txt'), json.loads('a.bc'))", []),
    ],
)
def test_a_file_that_the_code_reads_and_nobody_makes_is_unusable(code, missing):
    assert [statement.value for statement in read_report(fence(code)).unusable] == missing


@pytest.mark.parametrize(
    ("lead", "info", "name"),
    [
        ("Save the following as `app.yml`:", "yaml", "app.yml"),
        ("My `app.toml` is very short:", "toml", "app.toml"),
        ("The file rows.csv contains only this:", "", "rows.csv"),
    ],
)
def test_a_named_data_block_becomes_a_file(lead, info, name):
    reading = read_report(lead + fence("a = 1", info) + "Then:" + fence(OPENS.format(name)))
    assert (reading.programs[0].files[name], reading.unusable) == ("a = 1\n", ())


def test_output_is_not_taken_for_the_file_and_is_noted():
    report = fence(OPENS.format("a.json")) + "Given my a.json, it prints:" + fence("[1]", "json")
    reading = read_report(report)
    assert [statement.value for statement in reading.unusable] == ["a.json"]
    assert "the json block" in reading.programs[0].notes[0]


@pytest.mark.parametrize("name", ["Repro.toml", "a/claims.toml", "pyproject.toml", "uv.toml"])
def test_a_report_cannot_supply_settings(name):
    assert inside(name) is None


@pytest.mark.parametrize(
    "report",
    [
        f"**What did you expect to happen?**{fence(7)}**What actually happened?**{fence(0)}",
        f"### What happened?\n{fence(0)}### What you expected to happen\n{fence(7)}",
        f"What is the expected output?{fence(7)}What do you see instead?{fence(0)}",
        fence(">>> 1\n1\n>>> 3 & 4\n0\n>>> a.__version__\n'1.0'") + "I expected `7`, as in C.",
        fence("In [1]: 3 & 4\nOut[1]: 0") + "It should return `7`.",
        fence("print(3 & 4)  # prints 0, should be 7"),
    ],
)
def test_both_outputs_are_read_from_templates_sessions_and_comments(report):
    assert (claim(report).wrong_output, claim(report).expected_output) == ("0", "7")


def test_a_session_prints_the_result_that_is_called_wrong(capsys):
    reading = read_report(fence(">>> str(1)\n'1'") + "I expected `'2'`.")
    exec(reading.programs[0].files["repro.py"], {})
    assert capsys.readouterr().out == f"{reading.claim.wrong_output}\n"


@pytest.mark.parametrize(
    ("report", "exception", "message"),
    [
        (fence("assert f() == 1") + "The assertion fails.", "AssertionError", None),
        ("An assertion fails in the C code.", None, None),
        (fence("KeyError: `a` is gone. Use `b`."), "KeyError", "`a` is gone. Use `b`."),
        ("I get `KeyError: 1` from `f`.", "KeyError", "1"),
        (fence("zlib.error: bad data"), "zlib.error", "bad data"),
        (fence("Traceback (most recent call last):\n  f()\n_csv.Error: no"), "_csv.Error", "no"),
        ("It used to segfault. It doesn't crash, but raises `OSError: no`", "OSError", "no"),
        ("It segfaults. A list doesn't crash, but raises `OSError: no`", None, None),
        (fence(">>> f()\n1\n>>> g()\nOSError: no") + "I expected `2`.", "OSError", "no"),
    ],
)
def test_the_exception_is_read(report, exception, message):
    found = claim(report)
    assert (found.exception, found.message, found.wrong_output) == (exception, message, None)


def test_a_crash_of_the_past_counts_if_nothing_took_its_place():
    assert claim("This is the script used to segfault it.").symptom == "segfault"


def test_versions_are_read_in_short_and_under_a_display_name():
    found = claim("* UltraJSON: 5.1.0\n* py311\nIt stays flat with ujson 5.0.0.", "ujson")
    assert (found.python, found.packages) == ("3.11", {"ujson": "5.1.0"})
    assert [stated.value for stated in found.statements if stated.is_doubtful] == ["5.0.0"]


@pytest.mark.parametrize(
    ("pasted", "code"),
    [
        ("if 1:\n\xa0\xa0print('\xa0\u201c')", "if 1:\n  print('\xa0\u201c')\n"),
        ("print(\u201ca\u201d,\xa0\u2018b\u2019)", "print(\"a\", 'b')\n"),
        (">>> x = str(\u201ca\u201d)", 'x = str("a")\n'),
    ],
)
def test_typography_is_undone_as_far_as_needed(pasted, code):
    (program,) = read_report(fence(pasted)).programs
    assert (program.files, len(program.mends)) == ({"repro.py": code}, 1)


def test_a_quoted_session_is_read():
    mail = "Ann wrote:\n> >>> import os\n> >>> x = os.nice()\n> TypeError: no\n\nSame here."
    reading = read_report(mail)
    assert reading.programs[0].files == {"repro.py": "import os\nx = os.nice()\n"}
    assert reading.claim.exception == "TypeError"


def test_a_report_without_code_says_to_ask_for_some():
    with pytest.raises(NoCode, match="ask the reporter for a script"):
        read_report("It dies now and then.")


@pytest.mark.parametrize(
    "code",
    [
        "async def show():\n    print(word)\nword = 'hi'\nawait show()",
        "import asyncio; print(await asyncio.sleep(0, 'hi'))",
        "async with asyncio.Lock():\n    print('hi')",
    ],
)
def test_a_top_level_await_gets_an_event_loop(code, capsys):
    program = read_report(fence(code)).programs[0]
    exec(program.files["repro.py"], {})
    assert capsys.readouterr().out == "hi\n"
    assert "`await`" in program.mends[-1]


@pytest.mark.parametrize(
    ("ending", "works"),
    [
        ("f()\n# all good", True),
        ("f()  # works", True),
        ("f()\n# no crash", True),
        ("f()  # crashes\ng()  # works", False),
        ("f()  # works only once", False),
    ],
)
def test_a_closing_comment_may_say_that_a_block_works(ending, works):
    assert read_report(fence(f"import os\n{ending}")).programs[0].is_claimed != works


def test_the_mends_of_an_extension_are_listed():
    (mend,) = read_report("Code:\ncdef int f(int n):\nreturn n\n").programs[0].mends
    assert "indentation" in mend


def test_the_version_that_raises_instead_of_crashing_is_the_claimed_one():
    assert claim("3.10 used to hang. On 3.11.2 it doesn't hang, but raises.").python == "3.11.2"


def test_the_variants_of_a_block_have_distinct_headings(tmp_path):
    report = tmp_path / "report.md"
    report.write_text(fence("import os\nvalue = os.getpid()\nvalue"))
    shown = describe(load_subject(report, (), None, None), CellOptions())
    assert re.findall("=== (.*)", shown) == ["block 1", "block 1, variant 2"]


@pytest.mark.parametrize("line", ["E   assert 1 == 2", "FAILED a.py::test_it - AssertionError: no"])
def test_a_failed_test_is_an_assertion_error(line):
    assert claim(fence("def test_it():\n    assert f() == 2") + line).exception == "AssertionError"


@pytest.mark.parametrize(
    ("said", "env"),
    [
        ("Set the environment variable DEPTH to 9 first.", {"DEPTH": "9"}),
        ("It dies with `FAST=1`.", {"FAST": "1"}),
        ("It works with `FAST=1`.", {}),
        ("I built it with OPT=3.", {}),
        ("Set the environment variable LD_PRELOAD to a.so", {}),
    ],
)
def test_a_variable_may_be_set_in_prose(said, env):
    program = read_report(fence("import os\nos.getenv('FAST')") + said).programs[0]
    assert (program.table.env, len(program.mends)) == (env, len(env))


@pytest.mark.parametrize(
    "text",
    [
        "Last good version: 5.1.0\nFirst bad version: 5.2.0",
        "Last known good: 5.1.0\nBroken: 5.2.0",
        "good: ujson 5.1.0\nbad: ujson 5.2.0",
        "The last good release is 5.1.0, and the first bad release is 5.2.0",
        "### Last working version\n\n5.1.0\n\n### Version\n\n5.2.0",
        "Previous version: 5.1.0\nCurrent version: 5.2.0",
        "Affected versions: 5.2.0, 5.1.0",
        "It began when I upgraded ujson 5.1.0 -> 5.2.0",
        "ujson 5.1.0 → 5.2.0 broke this",
        "Downgrading ujson 5.2.0 -> 5.1.0 helps",
        "Reverting to ujson 5.1.0 makes it go away, I'm on ujson 5.2.0.",
        "It crashes with version 5.2.0; 5.1.0 is not affected",
        "**ujson version**: `5.2.0`<br>**Last good version**: `5.1.0`",
    ],
)
def test_each_stated_version_is_read_and_the_failing_one_comes_first(text):
    assert claim(text, "ujson").versions == {"ujson": ("5.2.0", "5.1.0")}


def test_the_sentence_after_an_install_command_names_no_packages():
    install = fence("pip install ujson==5.2.0 and then run the script")
    (program,) = read_report(install + fence("import ujson\nujson.dumps(1)")).programs
    assert program.table.dependencies == ("ujson==5.2.0",)


def test_a_script_may_follow_its_install_command_without_a_fence():
    script = "import ujson\nujson.dumps(1)\n"
    (program,) = read_report(f"pip install ujson==5.2.0\nthen run this\n\n{script}").programs
    assert program.table.dependencies == ("ujson==5.2.0",)
    assert program.files == {"repro.py": script}


def test_a_version_in_a_table_belongs_to_its_column():
    rows = ["| six | ujson | |", "|-|-|-|", "| 1.9.0 | 5.1.0 | ok |", "| 1.9.0 | 5.2.0 | crash |"]
    found = claim("\n".join(rows), "ujson")
    assert found.versions == {"six": ("1.9.0",), "ujson": ("5.2.0", "5.1.0")}


def test_python_2_in_a_list_of_pythons_is_no_version_of_a_package():
    assert claim("It hangs on Python 3.9.1 and 2.7.8", "regex").packages == {"regex": None}


def test_versions_as_python_and_debian_print_them():
    found = claim("sys.version_info(major=3, minor=10, micro=4)\npython3-ujson 5.2.0-1", "ujson")
    assert (found.python, found.packages) == ("3.10.4", {"ujson": "5.2.0"})


@pytest.mark.parametrize(
    ("text", "system"),
    [
        ("It crashes on PyPy 7.3.12 (Python 3.10)", "PyPy"),
        ("It crashes on PyPy, and CPython is fine", "PyPy"),
        ("It crashes on PyPy 7.3 and on CPython 3.12", None),
        ("It crashes with the wheel from PyPy", None),
        ("It crashes on Python 2.7.18", "Python 2"),
        ("It crashes on Python 2.7 and Python 3.9", None),
        ("It crashes, though it was fine on Python 2.7", None),
        ("It crashes on Fedora s390x, and x86_64 is fine", "s390x"),
        ("It crashes on s390x and x86_64", None),
        ("It crashes with thing-1.0-cp312-cp312-linux_armv7l.whl", "32-bit ARM"),
        ("It crashes on FreeBSD 13.2", "BSD"),
        ("### OS:\n\nMac aarch64", "macOS"),
        ("It crashes on a MAC address", None),
        ("OS: Win10 x64", "Windows"),
        ("Only on my Raspberry Pi (Raspbian, 32-bit)", "a 32-bit system"),
        ("It crashes on a 32-bit integer", None),
        ("It crashes on FreeBSD and on Debian", None),
    ],
)
def test_a_system_that_no_cell_can_have_is_claimed(text, system):
    assert claim(text).system == system


def test_the_notice_of_zsh_is_not_part_of_the_command():
    report = "zsh: segmentation fault  python3 crash.py\n" + fence("import os\nos.abort()")
    (program,) = read_report(report).programs
    assert (program.table.run, program.table.dependencies) == (("crash.py",), ())


def test_a_requirement_of_uv_run_is_no_variable():
    command = "uv run --with ujson==5.2.0 python -c 'import ujson; ujson.dumps(1)'"
    (program,) = read_report(fence(command)).programs
    assert (program.table.dependencies, program.table.env) == (("ujson==5.2.0",), {})


def test_a_notebook_cell_becomes_a_script():
    cell = "%%time\n!pip install ujson==5.2.0\n%matplotlib inline\nimport ujson\n%time ujson.f()"
    (program,) = read_report(fence(cell, "python")).programs
    assert (program.table.dependencies, program.syntax_error) == (("ujson==5.2.0",), None)
    assert program.files["repro.py"].endswith("\nimport ujson\nujson.f()\n")


def test_a_magic_that_may_run_the_bug_is_not_dropped():
    (program,) = read_report(fence("import ujson\n%run crash.py", "python")).programs
    assert program.syntax_error


CURSOR = "import lmdb\ncursor = lmdb.open('db').begin().cursor()\ncursor.get(1)"


@pytest.mark.parametrize(
    ("prose", "last_lines"),
    [
        ("Now call `cursor.first()` and it segfaults.", ["cursor.first()"]),
        ("`cursor.get(10)` segfaults, but `cursor.get(2)` is fine.", ["cursor.get(10)"]),
        ("It segfaults in `cursor.get()`.", []),
        ("It segfaults in `mdb_get(txn)`.", []),
    ],
)
def test_a_call_that_only_the_prose_makes_is_tried_too(prose, last_lines):
    _, *guesses = read_report(fence(CURSOR) + prose).programs
    assert [guess.files["repro.py"].splitlines()[-1] for guess in guesses] == last_lines


def test_the_prose_may_ask_to_uncomment_a_line():
    report = "Uncomment the last line for a segfault." + fence(f"{CURSOR}\n# cursor.first()")
    assert read_report(report).programs[-1].files["repro.py"].endswith("\ncursor.first()\n")


@pytest.mark.parametrize(
    ("after", "steps"),
    [
        ("Run this and press Ctrl-C while it sleeps.", ["press Ctrl-C"]),
        ("It is fine at first. Run the script a second time.", ["Run the script a second time"]),
        (fence("-cursor.get(1)\n+cursor.get(0)", "diff"), ["-cursor.get(1)"]),
        ("It hangs, so I have to press Ctrl-C.", []),
        (fence("-    free(key);\n+    Py_DECREF(key);", "diff"), []),
    ],
)
def test_a_step_that_is_left_to_the_reader_is_unusable(after, steps):
    assert [step.value for step in read_report(fence(CURSOR) + after).unusable] == steps


def test_an_install_that_cures_the_crash_is_not_made():
    cure = "As a workaround I ran `pip install lmdb==1.3.0`. I have not tried `pip install plyvel`."
    reading = read_report("lmdb 1.4.1 segfaults." + fence(CURSOR) + cure)
    assert (reading.programs[0].table.dependencies, reading.claim.packages) == (
        (),
        {"lmdb": "1.4.1"},
    )


def test_a_variable_that_a_condition_names_is_set():
    prose = "It hangs only when the environment variable `OMP_NUM_THREADS` is set to 64."
    assert read_report(prose + fence(CURSOR)).programs[0].table.env == {"OMP_NUM_THREADS": "64"}


@pytest.mark.parametrize("info", ["cython", "python", ""])
def test_a_cython_cell_is_built_without_its_magic(info):
    (program,) = read_report(fence("%%cython -a\nprint(1)", info)).programs
    (native,) = program.table.native
    assert program.files[native.sources[0]] == "print(1)\n"


def test_a_log_of_setuptools_names_the_package_that_fails_to_build():
    log = "building 'gsd.fl' extension\ngsd/fl.c:706:9: error: implicit declaration of 'f'"
    reading = read_report("gsd 4.2.0 fails to build." + fence(log))
    assert (reading.programs[0].table.from_source, reading.claim.packages) == (
        "gsd",
        {"gsd": "4.2.0"},
    )
