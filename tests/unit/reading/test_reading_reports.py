"""Reading reports. Nothing runs here; test_triage.py runs what these extract."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crashmatrix.model.errors import UsageError
from crashmatrix.reading.blocks import _parser
from crashmatrix.reading.names import inside
from crashmatrix.reading.report import MAX_REPORT_BYTES, read_report, text_of

from support import DATA

REPORTS = DATA / "triage"
CRASH = "import ctypes\nctypes.string_at(0)\n"
OTHER = "import os\nos.abort()\n"
MODULE = "#include <Python.h>\nPyMODINIT_FUNC PyInit_hook(void) { return NULL; }\n"


def fence(code, info=""):
    return f"\n```{info}\n{textwrap.dedent(code).strip()}\n```\n"


def read(*parts, blocks=()):
    return extract("".join(parts).encode(), blocks)


def extract(data, blocks=()):
    """The likeliest program."""
    return read_report(text_of(data), blocks).programs[0]


def sample(name):
    return extract((REPORTS / f"{name}.md").read_bytes())


@pytest.mark.parametrize(
    ("name", "files", "run", "env", "dependencies"),
    [
        ("template", ["repro.py"], "repro.py", {}, ()),
        ("untagged", ["repro.py"], "repro.py", {}, ()),
        ("indented", ["view.py"], "-X dev view.py", {"PYTHONMALLOC": "debug"}, ()),
        ("prompt", ["repro.py"], "-X dev repro.py", {"PYTHONHASHSEED": "1"}, ()),
        ("ipython", ["repro.py"], "repro.py", {}, ()),
        ("command", ["repro.py"], "-B repro.py", {"PYTHONMALLOC": "malloc"}, ()),
        ("heredoc", ["view.py"], "-X dev view.py", {"PYTHONFAULTHANDLER": "1"}, ()),
        ("cat", ["walk.py"], "walk.py", {}, ("greenlet==3.0.1", "six")),
        ("extension", ["callbacks.py", "jump.c", "main.py"], "main.py", {}, ()),
        ("cython", ["repro.py", "traced.pyx"], "repro.py", {}, ("cython==0.29.32",)),
    ],
)
def test_each_form_of_report_also_as_windows_saves_it(name, files, run, env, dependencies):
    found = sample(name)
    assert sorted(found.files) == files
    assert (" ".join(found.table.run), found.table.env) == (run, env)
    assert found.table.dependencies == dependencies
    saved = (REPORTS / f"{name}.md").read_bytes().replace(b"\n", b"\r\n")
    assert extract(b"\xef\xbb\xbf" + saved) == found


def test_native_code_is_built_as_the_report_builds_it():
    (jump,) = sample("extension").table.native
    assert (jump.name, jump.sources) == ("jump", ("jump.c",))
    assert (jump.cflags, jump.ldflags) == (("-DCODE=1",), ("-lm",))
    (traced,) = sample("cython").table.native
    assert (traced.cflags, traced.cython_flags) == (("-DCYTHON_PROFILE=1",), ("-X", "profile=True"))


@pytest.mark.parametrize(
    "report",
    [
        CRASH,
        fence(CRASH, "Python3"),
        fence(CRASH, "text"),
        fence(CRASH).replace("```", "~~~"),
        fence(CRASH).removesuffix("```\n"),
        fence(CRASH + "about to read\nSegmentation fault (core dumped)"),
        fence(CRASH + "Aborted"),
        fence(CRASH + "free(): invalid pointer\nAborted (core dumped)"),
        fence(CRASH + "Process finished with exit code 139 (interrupted by signal 11: SIGSEGV)"),
        fence(CRASH + "Program received signal SIGSEGV, Segmentation fault.\n0x1 in strlen ()"),
        fence(CRASH + 'Thread 1 "python" received signal SIGSEGV, Segmentation fault.'),
        fence(CRASH + "$ python crash.py\nSegmentation fault"),
        fence(CRASH) + "Once more:" + fence(CRASH),
        fence(CRASH) + fence("TypeError: bad", "python") + fence("3.12.1", "python"),
        fence(CRASH) + fence("-import os\n+import sys", "diff"),
        fence(CRASH) + "The fault is in `Lib/threading.py`:" + fence(OTHER, "python"),
        fence(CRASH) + fence(">>> import sys\n>>> sys.version\n'3.12.1'"),
        f"<details><summary>code</summary>{fence(CRASH)}</details>",
        f"<details>\n\n{textwrap.indent(fence(CRASH), '    ')}\n</details>",
        f"<pre><code>{CRASH}</code></pre>",
        textwrap.indent(fence(CRASH), "> "),
        f"- a step\n{textwrap.indent(fence(CRASH), '  ')}",
        fence(f"$ python - <<EOF\n{CRASH}EOF"),
        fence(f"$ cat <<EOF | python3\n{CRASH}EOF"),
        fence("$ cat <<EOF >x.py\n> import ctypes\n> ctypes.string_at(0)\n> EOF\n$ python <x.py"),
        fence(r"% python -c $'import ctypes\nctypes.string_at(0)'"),
        fence(rf"PS C:\work> type x.py{chr(10)}{CRASH}PS C:\work> .\python.exe .\x.py"),
        fence(f"root@0a1b:/# cat x.py\n{CRASH}root@0a1b:/# valgrind -q python3 x.py"),
        fence(f"[me@box src]$ cat x.py\n{CRASH}\n[me@box src]$ uv run --python 3.12 x.py"),
        fence(f"\u279c  src git:(main) cat x.py\n{CRASH}\u279c  src git:(main) py -3.12 x.py"),
        fence(f"python3 -c '\n{CRASH}'", "bash"),
        f"It dies:\n$ python -c '{CRASH}'\nSegmentation fault\n",
    ],
)
def test_the_code_is_found_among_the_rest(report):
    found = read(report)
    assert [text.strip() for text in found.files.values()] == [CRASH.strip()]
    assert found.table.run == tuple(found.files)


@pytest.mark.parametrize(
    "command",
    [
        "PYTHONMALLOC=debug uv run --with=six x.py",
        "PYTHONMALLOC=debug uv run --python=3.12 --with six python x.py",
        "env PYTHONMALLOC=debug uv run --with six x.py",
    ],
)
def test_variables_and_packages_are_read_around_a_wrapper(command):
    found = read(fence(CRASH), fence(f"$ {command}\nAborted"))
    assert (found.table.env, found.table.dependencies) == ({"PYTHONMALLOC": "debug"}, ("six",))


def test_a_piped_script_keeps_its_exact_end_and_its_docstring():
    script = '"""\n```\nprint(1)\n```\n>>> 1\n"""\nimport os\n\n\nif os:\n\n    os.abort()\n# end'
    assert read(script).files == {"repro.py": script}


@pytest.mark.parametrize("code", ["type A[T] = list[T]\nprint(A)\n", "f'{a $ b}' (\n"])
def test_code_need_not_parse_on_the_harness(code):
    assert read(fence(code, "python")).files == {"repro.py": code}


def test_a_session_goes_on_after_an_exception_and_shows_values(capsys):
    session = """
        >>> class Loud:
        ...     def __repr__(self):
        ...         print("repr")  # doctest: +NOSUCH
        ...         return "loud"
        ...
        >>> 1 / 0
        Traceback (most recent call last):
          ...
        ZeroDivisionError: division by zero
          >>> "\u00e9"; 2, 3
        (2, 3)
        >>> Loud()
    """
    exec(read(fence(session)).files["repro.py"], {})
    assert capsys.readouterr().out == "(2, 3)\nrepr\nloud\n"


def test_a_session_needs_no_fence():
    found = read("I typed\n\n>>> import os\n>>> x = os.abort()\n\nand it died.")
    assert found.files == {"repro.py": "import os\nx = os.abort()\n"}


def test_a_cython_cell_becomes_a_module():
    cells = """
        In [1]: !pip install cython==3.0.12
        In [2]: %%cython
           ...: def f(): pass
        In [3]: x = f()
    """
    found = read(fence(cells))
    assert found.files == {
        "cell_1.pyx": "def f(): pass\n",
        "repro.py": "from cell_1 import *\nx = f()\n",
    }
    assert found.table.dependencies == ("cython==3.0.12",)


@pytest.mark.parametrize(
    "helper",
    [
        "With this in `helper.py`:" + fence(OTHER),
        "### helper.py\n\nIt is short." + fence(OTHER),
        "**helper.py**" + fence(OTHER),
        "<details><summary>helper.py</summary>\n" + fence(OTHER) + "</details>",
        fence(OTHER, "python:helper.py"),
        fence(OTHER, "helper.py"),
        fence("# file: helper.py\n" + OTHER),
        fence("$ cat ~/bugs/helper.py\n" + OTHER),
    ],
)
def test_where_a_file_gets_its_name(helper):
    found = read(helper, "\nand then", fence("import helper"))
    assert found.table.run == ("repro.py",)
    assert found.files["helper.py"].endswith(OTHER)


def test_one_block_may_hold_several_files():
    found = read(fence(f"# pkg/__init__.py\n{OTHER}\n# main.py\nimport pkg"))
    assert (sorted(found.files), found.table.run) == (["main.py", "pkg/__init__.py"], ("main.py",))


def test_a_data_file_and_the_arguments_go_along():
    found = read(
        fence(f"$ cat /tmp/in.json\n[1]\n$ cat x.py\n{CRASH}$ python x.py /tmp/in.json -v")
    )
    assert (found.files["in.json"], found.table.run) == ("[1]\n", ("x.py", "in.json", "-v"))


def test_pytest_runs_the_block():
    found = read(fence("def test_it():\n    pass"), fence("$ pytest -x test_it.py::test_it"))
    assert found.table.run == ("-m", "pytest", "-x", "test_it.py::test_it")
    assert (list(found.files), found.table.dependencies) == (["test_it.py"], ())


@pytest.mark.parametrize(
    ("native", "program", "expected"),
    [
        (fence(MODULE), "import hook", ("hook", "hook.c", "extension")),
        (fence("cdef int x = 1"), "import os, fast", ("fast", "fast.pyx", "extension")),
        ("`fast.pyx`" + fence("def f(): pass"), "import fast", ("fast", "fast.pyx", "extension")),
        (
            fence("def f(): pass") + fence("$ cythonize -i fast.pyx"),
            "import fast",
            ("fast", "fast.pyx", "extension"),
        ),
        (
            fence("$ cat pure.py\nimport cython\n$ cythonize -i pure.py"),
            "import pure",
            ("pure", "pure.pyx", "extension"),
        ),
        (
            fence("int f(void) { return 1; }", "c") + fence("cc -shared f.c -o libone.so"),
            "import ctypes\nctypes.CDLL('./libone.so')",
            ("one", "f.c", "library"),
        ),
    ],
)
def test_native_blocks_are_named_by_their_use(native, program, expected):
    (built,) = read(native, "\nthen", fence(program)).table.native
    assert (built.name, *built.sources, built.kind) == expected


def test_a_lone_cython_block_is_imported():
    found = read(
        fence("cdef int *p = NULL\nprint(p[0])"), fence("$ cythonize -i -X cdivision=True n.pyx")
    )
    assert found.files["repro.py"] == "import n\n"
    assert found.table.native[0].cython_flags == ("-X", "cdivision=True")


@pytest.mark.parametrize(
    "more", ["", fence("$ python x.py\nSegmentation fault")], ids=["alone", "with a command"]
)
def test_each_of_two_programs_is_a_candidate(more):
    report = fence(CRASH) + "or" + fence(OTHER) + more
    found = {
        program.block: program.files[program.script] for program in read_report(report).programs
    }
    assert found == {1: CRASH, 2: OTHER}
    assert list(read(report, blocks=[2]).files.values()) == [OTHER]
    assert list(read(report, blocks=[1, 2]).files.values()) == [CRASH + OTHER]
    with pytest.raises(UsageError, match=r"(?s)only these.*1\. line 3.*string_at.*2\. line 8"):
        read(report, blocks=[3])


def test_a_module_named_in_passing_does_not_outrank_the_code():
    assert read("I also saw it in `python -m test`.", fence(CRASH)).files == {"repro.py": CRASH}


def test_the_run_that_is_shown_crashing_comes_first():
    found = read(fence("$ python -c 'print(1)'\n1\n$ python -c 'import os; os.abort()'\nAborted"))
    assert found.files == {"repro.py": "import os; os.abort()\n"}
    assert found.block == 2


@pytest.mark.parametrize(
    "name",
    ["../../x.py", "/etc/x.py", "~/x.py", "a/../../x.py", "..\\x.py", ".git/x.py", "C:/x.py"],
)
def test_a_name_cannot_leave_the_folder(name):
    assert inside(name) == "x.py"
    assert list(read(fence(f"$ cat '{name}'\n{CRASH}$ python '{name}'")).files) == ["x.py"]


@pytest.mark.parametrize("name", ["repro.toml", ".bashrc", "..", "x.pth", "-x.py", "a\nb.py", ""])
def test_other_names_are_no_files(name):
    assert inside(name) is None


@pytest.mark.parametrize(
    "unwanted",
    [
        "git+https://example.invalid/a.git",
        "'a @ https://example.invalid/a.whl'",
        "./project",
        ".",
        "a-1.0-py3-none-any.whl",
        "a.tar.bz2",
        "-e project",
        "-i https://example.invalid/simple",
        "--extra-index-url=https://example.invalid/simple",
        "-r unseen.txt",
    ],
)
def test_only_plain_requirements_are_taken(unwanted):
    found = read(fence(f"pip install {unwanted} 'b[c]>=1'"), fence(CRASH))
    assert found.table.dependencies == ("b[c]>=1",)
    assert len(found.notes) == 1


def test_a_requirements_file_is_read():
    shown = "$ cat needs.txt\na==1  # pinned\n--find-links x\nb\n$ pip install -r needs.txt"
    assert read(fence(shown), fence(CRASH)).table.dependencies == ("a==1", "b")


def test_a_script_block_gives_only_its_plain_dependencies():
    block = """
        # /// script
        # requires-python = ">=3.12"
        # dependencies = ["a", "../project"]
        # [tool.crashmatrix]
        # conda = ["b"]
        # ///
        import a
    """
    table = read(fence(block)).table
    assert (table.dependencies, table.conda, table.requires_python) == (("a",), (), ">=3.12")


def test_flags_and_variables_that_name_other_files_are_left_out():
    commands = """
        $ gcc -shared -O2 -fplugin=x.so -specs=y -B/z -I/usr/include -Wl,-T,s hook.c -o hook.so
        $ LD_PRELOAD=x.so PYTHONPATH=/x A=$(id) B='1 2' python x.py
    """
    found = read(fence(MODULE), fence("import hook"), fence(commands))
    (hook,) = found.table.native
    assert (hook.cflags, hook.ldflags, found.table.env) == (("-O2",), (), {"B": "1 2"})
    for word in ("-fplugin", "-specs", "-B/z", "LD_PRELOAD", "PYTHONPATH", "variable A"):
        assert any(word in note for note in found.notes)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"It crashes.\n```\nSegmentation fault\n```", "no Python code"),
        (b"```\n$ python big.py\n```", "runs 'big.py', which the report does not show"),
        (fence(CRASH).encode("utf-16"), "save it as UTF-8"),
        (fence(CRASH).encode("utf-16-le"), "save it as UTF-8"),
        (b"x" * (MAX_REPORT_BYTES + 1), "limit of 1 MiB"),
        (b"x\n" * 10_001, "limit of 10,000 lines"),
        (fence(CRASH).encode() * 201, "over 200 blocks"),
    ],
    ids=["empty", "output", "no file", "UTF-16", "UTF-16-LE", "large", "long", "many"],
)
def test_what_cannot_be_read_says_why(data, message):
    with pytest.raises(UsageError, match=message):
        extract(data)


PIECES = [
    *("\n", "\n", "\n```\n", "\n```python\n", "\n$ ", "\n>>> ", "\n... ", "\nIn [1]: ", "\n# "),
    *("python ", "-c ", "-m ", "-X ", "cat ", "pip install ", "gcc ", "env ", "uv run ", "--with "),
    *("x.py ", "x.c ", "x.pyx ", "import x", "cdef int a", "%%cython", MODULE, "-o ", "-r "),
    *("'", '"', "\\", "<< ", "> ", "< ", "| ", "; ", "A=1 ", "`", "    ", "''", "echo ", "tee "),
    *("mypy ", "cython ", "./a ", "conda install ", "make ", "if x:", "pytest ", "uvx ", "Aborted"),
]


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_text_gives_a_repro_or_a_message(pieces):
    try:
        found = read(*pieces)
    except UsageError:
        return
    assert found.table.run or found.table.console_script
    assert all(inside(name) == name for name in found.files)


def test_a_paragraph_is_not_searched_for_links():
    """That is what made a mebibyte of brackets slow."""
    (token,) = _parser().parseInline("[[a](b) ![c](d) <e:f> *g*")
    assert [child.type for child in token.children] == ["text"]
    with pytest.raises(UsageError):
        extract(b"[" * 100_000)
