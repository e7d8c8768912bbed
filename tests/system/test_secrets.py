"""No output holds a secret, and the commands in it still work."""

import json
import re
import shlex

from click.testing import CliRunner

import crashmatrix
from crashmatrix.cli import cli
from crashmatrix.model.secrets import REMOVED

from support.short_triage import with_short_triage
from support.trees import commit, edit, kiln

TOKEN = "ghp_Zq81xK4mW7vB20nRt5Yc"
OTHER_TOKEN = "glpat-Hh73jdP0sLq9"
PASSWORD = "hunter2Xy"
# Either end of the token gives a leak away, even where the rest was cut off.
LEAK = re.compile(f"{TOKEN[:8]}|{TOKEN[-8:]}|{PASSWORD}|home/me")
PYTHON = "--python=3.12"
TELLING = """
    import json, os, sys
    token = os.environ["API_TOKEN"]
    print(token, repr(token.encode()), json.dumps(dict(os.environ)))
    print(token * 20_000)
    sys.stderr.write(f"refused {token}\\n")
    os.kill(os.getpid(), 6)
    """


def assert_no_leak(project, commands, *patterns):
    """Search what the commands printed, the files that match, and every report of every run."""
    texts = [done.stdout + done.stderr for done in commands]
    for pattern in ("results/*", *patterns):
        files = [path for path in project.path.glob(pattern) if path.is_file()]
        assert files or pattern == "results/*"
        texts += [path.read_text() for path in files]
    for run in project.path.glob("results/*.jsonl"):
        for name in ("table", "markdown", "html", "junit", "jsonl"):
            report = CliRunner().invoke(cli, ["report", str(run), "--format", name])
            assert report.stdout, report.exception
            texts.append(report.stdout)
    for text in texts:
        found = LEAK.search(text)
        assert not found, text[max(0, found.start() - 300) : found.end() + 100]


def pasted(project, command, **options):
    return project.json(*shlex.split(command)[1:], **options)


def test_a_run_tells_no_secret_and_is_the_same_cell_with_another(project):
    project.write("a.py", TELLING)
    flags = ("a.py", PYTHON, f"--env=DATABASE=postgres://me:{PASSWORD}@db/x", "-v")
    given = project.crashmatrix(
        "run", *flags, f"--env=API_TOKEN={TOKEN}", "--name=given", "--json", status=1
    )
    passed = project.crashmatrix(
        "run", *flags, "--env=API_TOKEN", "--name=passed", env={"API_TOKEN": OTHER_TOKEN}, status=1
    )
    (cell,) = json.loads(given.stdout)["cells"]
    assert cell["id"] == "a/default@3.12[DATABASE=postgres://db/x,API_TOKEN]"
    assert cell["signature"] == "abort: refused <hidden>"
    assert "bytes left out" in cell["stdout"]
    assert OTHER_TOKEN not in (project.path / "results/passed.jsonl").read_text()
    assert project.json("diff", "results/given.jsonl", "results/passed.jsonl")["changes"] == []
    assert cell["rerun"].endswith("--env DATABASE=postgres://db/x --env API_TOKEN")
    (again,) = pasted(project, cell["rerun"], env={"API_TOKEN": TOKEN})["cells"]
    assert again["signature"] == cell["signature"]
    watched = project.crashmatrix("watch", "results/given.jsonl", "--state=state.json")
    listed = project.crashmatrix("list", *flags, f"--env=API_TOKEN={TOKEN}", "--write-pins=p.json")
    assert_no_leak(project, [given, passed, watched, listed], "state.json", "p.json")


def test_bisect_triage_and_reduce_tell_no_secret_and_save_none(project):
    project = with_short_triage(project, "allocator")
    project.write("bug/repro.py", TELLING.replace("20_000", "2"))
    project.write(
        "bug/repro.toml",
        f"""
        env = {{ API_TOKEN = "{TOKEN}", DATABASE = "postgres://me:{PASSWORD}@db/x" }}
        expect = [{{ outcome = "abort", message = "refused {TOKEN}" }}]
        """,
    )
    given = ("bug", "--python=3.12.1", f"--env=DB_PASSWORD={PASSWORD}", "--json")
    commands = [
        project.crashmatrix("run", *given, status=0),
        project.crashmatrix("bisect", *given, "--python=3.12.2", "--min-rate=0.5"),
        project.crashmatrix("triage", *given, "--save=saved", status=0),
        project.crashmatrix("reduce", *given, "--budget=1", status=0),
    ]
    assert 'API_TOKEN="$API_TOKEN"' in json.loads(commands[2].stdout)["markdown"]
    shell = {"API_TOKEN": TOKEN, "DB_PASSWORD": PASSWORD, "DATABASE": "postgres://db/x"}
    reduced = json.loads(commands[3].stdout)["cells"][-1]
    (again,) = pasted(project, reduced["rerun"], env=shell)["cells"]
    assert (again["outcome"], again["verdict"]) == ("abort", "expected")

    lacking = project.cell("saved", "--python=3.12.1")
    assert lacking["outcome"] == "unavailable"
    assert "give --env API_TOKEN --env DATABASE --env DB_PASSWORD" in lacking["message"]
    passed_on = [f"--env={name}" for name in shell]
    saved = project.cell("saved", "--python=3.12.1", *passed_on, env=shell)
    assert (saved["outcome"], saved["verdict"]) == ("abort", "expected")
    assert_no_leak(project, commands, "saved/*", "bug.reduced/*")


def test_code_that_was_saved_without_its_secret_is_never_called_fixed(project):
    project = with_short_triage(project)
    project.write(
        "a.py",
        f"""
        import os
        if os.environ["API_TOKEN"] == "{TOKEN}":
            os.abort()
        "postgres://me:{PASSWORD}@db/x"
        """,
    )
    flags, shell = ("--python=3.12.1", "--env=API_TOKEN"), {"API_TOKEN": TOKEN}
    triaged = project.crashmatrix("triage", "a.py", *flags, "--save=saved", env=shell)
    assert "note: a secret was taken out of a.py" in triaged.stderr
    assert_no_leak(project, [triaged], "saved/*")
    # The reducer leaves the other files of a folder as they are.
    project.write("bug/repro.py", "import a\n")
    project.write("bug/a.py", (project.path / "a.py").read_text())
    project.write("bug/repro.toml", "")
    reduced = project.crashmatrix("reduce", "bug", *flags, "--budget=1", env=shell, status=0)
    assert "a secret was taken out of a.py" in reduced.stdout + reduced.stderr
    for path in ("saved", "bug.reduced"):
        cell = project.cell(path, *flags, env=shell)
        assert cell["outcome"] == "unavailable"
        assert f"replace {REMOVED}" in cell["message"]
    edit(project.path / "saved/a.py", REMOVED, TOKEN)
    assert project.cell("saved", *flags, env=shell)["verdict"] == "expected"


def test_a_builds_log_tells_no_secret_of_the_shell(project):
    kiln(project).write("setup.py", "import os; raise SystemExit(os.environ['API_TOKEN'] + '!')")
    project.write("a.py", "")
    done = project.crashmatrix(
        "run", "a.py", PYTHON, "--with=.", "--json", "-v", env={"API_TOKEN": TOKEN}
    )
    assert "<hidden>!" in json.loads(done.stdout)["cells"][0]["stderr"]
    assert_no_leak(project, [done])


def test_test_ids_are_cleaned_and_their_commands_run_the_right_test(project, services):
    home = project.path / "home/me"
    home.mkdir(parents=True)
    kiln(project).write(
        "tests/test_it.py",
        f"""
        import os, pytest, kiln
        TOKEN = os.environ["API_TOKEN"]
        URLS = ["postgres://me:{PASSWORD}@db", "postgres://you:{PASSWORD}@db"]
        @pytest.mark.parametrize("where", [*URLS, "{home}/data", TOKEN])
        def test_it(where):
            if "you" in where:
                kiln.crash()
            assert where.startswith("postgres")
        def test_shortened():
            assert TOKEN + "-" * 30 + TOKEN == "other"
        """,
    )
    shell = {"HOME": home, "CRASHMATRIX_CACHE_DIR": services.settings.cache_dir, "API_TOKEN": TOKEN}
    flags = (PYTHON, "--env=API_TOKEN", "--results=results", "--json")
    done = project.crashmatrix("test", *flags, env=shell, status=1)
    tests = json.loads(done.stdout)["cells"][0]["tests"]
    assert [(entry["id"].partition("::")[2], entry["outcome"]) for entry in tests["results"]] == [
        ("test_it[postgres://db#1]", "pass"),
        ("test_it[postgres://db#2]", "segfault"),
        ("test_it[~/data]", "fail"),
        ("test_it[<hidden>]", "fail"),
        ("test_shortened", "fail"),
    ]
    for failure in tests["failures"][:3]:
        _, command, *arguments = shlex.split(failure["rerun"])
        again = project.crashmatrix(command, "--json", *arguments, env=shell)
        (entry,) = json.loads(again.stdout)["cells"][0]["tests"]["results"]
        assert (entry["id"], entry["outcome"]) == (failure["id"], failure["outcome"])
    typed = f"tests/test_it.py::test_it[postgres://you:{PASSWORD}@db]"
    named = project.crashmatrix("test", typed, *flags, env=shell, status=1)
    assert json.loads(named.stdout)["cells"][0]["tests"]["counts"] == {"segfault": 1}
    assert_no_leak(project, [done, named])


def test_the_api_and_the_pytest_plugin_pass_a_variable_on(project, monkeypatch):
    script = project.write("repros/a.py", TELLING)
    monkeypatch.setenv("API_TOKEN", TOKEN)
    (cell,) = crashmatrix.run(script, python="3.12", env={"API_TOKEN": None}).cells
    assert (cell.id, cell.message) == ("a/default@3.12[API_TOKEN]", "refused <hidden>")

    with monkeypatch.context() as patch:
        patch.setattr(project, "command", (project.command[0], "-m", "pytest"))
        options = ("--crashmatrix-python=3.12", "--crashmatrix-env=API_TOKEN", "--junitxml=j.xml")
        done = project.crashmatrix("repros", *options, status=1)
    assert "refused <hidden>" in done.stdout
    assert_no_leak(project, [done], "j.xml")


def test_identify_tells_no_secret(project):
    trace = (
        f"Fatal Python error: refused {TOKEN} by postgres://me:{PASSWORD}@db\n\n"
        'Current thread 0x00007f (most recent call first):\n  File "a.py", line 1 in <module>\n'
    )
    done = project.crashmatrix("identify", "-", "--json", input=trace, env={"API_TOKEN": TOKEN})
    assert json.loads(done.stdout)["message"] == "refused <hidden> by postgres://db"
    assert_no_leak(project, [done])


def test_the_cache_keeps_the_bytecode_of_tracked_files_alone(project, services, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "keys.py").write_text(f"KEY = '{TOKEN}'\n")
    kiln(project).write(
        "tests/test_it.py", "import local, linked.keys, keys\ndef test_it(): assert 'in git'\n"
    )
    (project.path / "tests/keys.py").symlink_to(outside / "keys.py")
    (project.path / "tests/linked").symlink_to(outside)
    commit(project.path, "v1")
    project.write("tests/local.py", f"PASSWORD = '{PASSWORD}'\n")
    folder = services.store.downloads("bytecode")
    earlier = set(folder.glob("*/*"))
    project.crashmatrix("test", PYTHON, status=0)
    kept = b"".join(path.read_bytes() for path in set(folder.glob("*/*")) - earlier)
    assert b"in git" in kept
    assert not LEAK.search(kept.decode("latin-1"))


def test_a_test_is_deselected_by_its_cleaned_id_and_never_in_place_of_another(project):
    kiln(project).write(
        "tests/test_it.py",
        f"""
        import pytest
        @pytest.mark.parametrize("url", ["pg://me:{PASSWORD}@db", "pg://you:{PASSWORD}@db", "pg://db"])
        def test_it(url):
            assert "@" in url
        """,
    )
    name = "tests/test_it.py::test_it"

    def run_without(parameter):
        return json.loads(
            project.crashmatrix(
                "test", PYTHON, "--json", "--", f"--deselect={name}[{parameter}]"
            ).stdout
        )["cells"][0]

    def ran(cell):
        return [entry["id"].removeprefix(name) for entry in cell["tests"]["results"]]

    assert ran(run_without("pg://db#2")) == ["[pg://db#1]", "[pg://db#3]"]
    typed = run_without(f"pg://me:{PASSWORD}@db")
    assert ran(typed) == ["[pg://db#2]", "[pg://db#3]"]
    assert "--deselect" not in typed["tests"]["failures"][0]["rerun"]
    unclear = run_without("pg://db")
    assert unclear["outcome"] == "error"
    assert f"could mean 3 tests; add the number, as in {name}[pg://db#1]" in unclear["message"]
