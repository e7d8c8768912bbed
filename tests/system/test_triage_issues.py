"""An issue's address, with a stand-in for GitHub on loopback that answers nothing but GET."""

import io
import json
import re
import tarfile
import zipfile

import pytest

from support.mirror import Mirror
from support.short_triage import with_short_triage

ISSUE = "/api/repos/owner/name/issues/7"
CRASH = "import ctypes\nctypes.string_at(0)\n"


class GitHub(Mirror):
    def file(self, body, comments=(), title="It crashes"):
        issue = {"title": title, "body": body, "created_at": "2023-05-06T07:08:09Z"}
        self.answers[ISSUE] = json.dumps(issue).encode()
        for page in range(len(comments) // 100 + 1):
            batch = [{"body": comment} for comment in comments[100 * page :][:100]]
            path = re.escape(f"{ISSUE}/comments?per_page=100&page={page + 1}")
            self.answers[path] = json.dumps(batch).encode()

    def attach(self, name, content):
        self.answers[f"/user-attachments/files/1/{name}"] = content
        return f"[{name}]({self.address}/user-attachments/files/1/{name})"

    def ask(self, project, *more, status=0, **env):
        address = f"{self.address}/owner/name/issues/7#issuecomment-1"
        env = {"GITHUB_API_URL": f"{self.address}/api", "GITHUB_TOKEN": "", "GH_TOKEN": ""} | env
        options = more or ("--extract-only",)
        return project.crashmatrix("triage", address, *options, env=env, status=status)


@pytest.fixture
def github():
    with GitHub() as server:
        yield server


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    return packed.getvalue()


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "Boom"}, *code]}).encode()


def test_the_repro_may_be_in_a_comment_on_a_later_page(project, engine, github):
    project = with_short_triage(project)
    comments = [*["Me too."] * 120, f"Shorter:\r\n```python\r\n{CRASH}```"]
    github.file("```python\nprint('the application')\n", comments, "Segfault on Python 3.11.1")
    found = json.loads(github.ask(project, "--python", "3.11.1", "--json").stdout)
    assert found["markdown"].startswith("**Reproduced: segfault on CPython 3.11.1.**")
    assert (found["claim"]["python"], found["claim"]["day"]) == ("3.11.1", "2023-05-06")
    assert f"{github.address}/owner/name/issues/7 " in found["markdown"]


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        ("crash.py", CRASH.encode(), ["--- crash.py"]),
        ("crash.py.txt", b"\xef\xbb\xbf" + CRASH.replace("\n", "\r\n").encode(), ["--- crash.py"]),
        ("notes.txt", CRASH.encode(), ["--- notes.py"]),
        (
            "all.zip",
            zipped({"top/main.py": "import helper\nhelper.go()", "top/helper.py": CRASH}),
            ["--- main.py", "--- helper.py"],
        ),
        ("out.zip", zipped({"../../crash.py": CRASH, "x.txt": "text"}), ["--- crash.py"]),
        ("all.tar.gz", tarred({"top/crash.py": CRASH}), ["--- crash.py"]),
        ("run.sh", f"cat > go.py <<EOF\n{CRASH}EOF\npython go.py\n".encode(), ["--- go.py"]),
        ("session.log", f"$ cat go.py\n{CRASH}$ python go.py\n".encode(), ["--- go.py"]),
        ("cells.ipynb", notebook("!pip install six\nimport os", CRASH + "x = 1"), ["six"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_attachments_are_read(project, github, name, content, shown):
    github.file(f"See {github.attach(name, content)}.")
    text = github.ask(project).stdout
    for expected in (*shown, "| ctypes.string_at(0)"):
        assert expected in text


def test_attachments_past_a_limit_or_from_elsewhere_are_left_out(project, github):
    with Mirror() as elsewhere:
        github.headers["/user-attachments/files/1/moved.py"] = {"Location": elsewhere.address}
        links = [
            github.attach("large.py", b"#" * (2 << 20)),
            github.attach("bomb.zip", zipped({"x.py": "#" * (50 << 20)})),
            github.attach("broken.zip", b"PK"),
            github.attach("moved.py", b""),
            f"{elsewhere.address}/owner/name/files/1/other.py",
            *(github.attach(f"log{number}.txt", b"A log.") for number in range(6)),
        ]
        github.file("\n\n".join([f"```python\n{CRASH}```", *links]))
        text = github.ask(project).stdout
        assert not elsewhere.requests
    for name, reason in [
        ("large.py", "it is over 1 MiB"),
        ("bomb.zip", "it holds over 50 files or 1 MiB"),
        ("broken.zip", "it cannot be unpacked"),
        ("moved.py", "it is not on GitHub"),
        ("other.py", "it is not on GitHub"),
        ("log5.txt", "only 10 are fetched"),
    ]:
        assert f"'{name}' is left out: {reason}" in text


def test_an_attached_c_file_is_built(project, github):
    module = b"#include <Python.h>\nPyMODINIT_FUNC PyInit_hook(void) { return NULL; }\n"
    github.file(f"```python\nimport hook\n```\n{github.attach('hook.c', module)}")
    assert "--- hook.c" in github.ask(project).stdout


def test_every_attachment_that_is_not_read_is_named(project, github):
    attachments = {
        "gone.py": (404, "GitHub has none such"),
        "data.parquet": (b"PAR1", "it is no script"),
        "bomb.tar.gz": (tarred({"x.py": "#" * (50 << 20)}), "it holds over 50 files or 1 MiB"),
        "many.tgz": (tarred({f"{n}.py": "" for n in range(51)}), "it holds over 50 files"),
        "broken.tar.gz": (b"no", "it cannot be unpacked"),
        "broken.ipynb": (b"[]", "it is no valid notebook"),
    }
    links = [github.attach(name, content) for name, (content, _) in attachments.items()]
    github.file("\n\n".join([f"```python\n{CRASH}```", *links]))
    text = github.ask(project).stdout
    for name, (_, reason) in attachments.items():
        assert f"'{name}' is left out: {reason}" in text


@pytest.mark.parametrize(
    "first",
    ["```\nA title\n~~~~~\n```", "- ```\n  a log\n  ```", "```\na log", "<!-- a hint"],
    ids=["tildes in a fence", "fence in a list", "open fence", "open comment"],
)
def test_one_comment_does_not_change_how_the_next_is_read(project, github, first):
    github.file(first, [f"Here is a shorter one.\n```python\n{CRASH}```\nThat is all."])
    shown = re.findall(r"(?m)^ *\| (.*)", github.ask(project).stdout)
    assert shown == CRASH.splitlines()


def test_only_the_api_is_given_the_token(project, github):
    with GitHub() as site:
        github.file(site.attach("crash.py", CRASH.encode()))
        github.ask(project, GITHUB_TOKEN="secret", GITHUB_SERVER_URL=site.address)
        assert [headers["Authorization"] for headers in site.received.values()] == [None]
    assert {headers["Authorization"] for headers in github.received.values()} == {"Bearer secret"}


def test_an_enterprise_server_is_asked_if_only_its_site_is_named(project, github):
    path = "/api/v3/repos/owner/name/issues/7"
    github.answers[path] = json.dumps({"body": f"```python\n{CRASH}```"}).encode()
    github.answers[f"{path}/comments.*"] = b"[]"
    variables = {"GITHUB_SERVER_URL": github.address, "GITHUB_API_URL": ""}
    assert "string_at(0)" in github.ask(project, GITHUB_TOKEN="secret", **variables).stdout
    assert github.received[path]["Authorization"] == "Bearer secret"


def test_a_redirect_does_not_take_the_token_to_another_server(project, github):
    with GitHub() as site:
        github.file("")
        github.headers[ISSUE] = {"Location": f"{site.address}/moved"}
        done = github.ask(project, status=2, GITHUB_TOKEN="secret", GITHUB_SERVER_URL=site.address)
        assert site.received["/moved"]["Authorization"] is None
    assert "yours goes only to" in done.stderr


def test_comments_past_the_limit_are_not_fetched(project, github):
    github.file(f"```python\n{CRASH}```", ["+1"] * 450)
    assert "only the first 300 comments are read" in github.ask(project).stdout
    assert len(github.requests) == 4


@pytest.mark.parametrize(
    ("answer", "status", "said"),
    [(404, 2, "a private one needs GITHUB_TOKEN"), (403, 3, "answered 403"), (b"<", 3, "broken")],
)
def test_a_refusal_is_explained(project, github, answer, status, said):
    github.answers[ISSUE] = answer
    assert said in github.ask(project, status=status).stderr


def test_any_other_address_is_refused_unasked(project, github):
    done = project.crashmatrix("triage", f"{github.address}/owner/name/issues/7", status=2)
    assert "must be that of an issue" in done.stderr
    assert not github.requests
