"""`watch` and the scheduled workflow, against a stand-in for GitHub on loopback."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from crashmatrix.config import scaffold
from crashmatrix.model.errors import Error
from crashmatrix.model.machine import host_arch
from crashmatrix.reports.merge import results_file
from crashmatrix.reports.runs import Run, read_run
from crashmatrix.store.channels import conda
from crashmatrix.workflows.watch.github import MARK, Tracker

from support import ROOT
from support.mirror import Mirror
from support.results import cell

PASS, CRASH, ERROR = (cell(outcome, repro="a") for outcome in ("pass", "segfault", "error"))


class GitHub(BaseHTTPRequestHandler):
    def answer(self):
        url, issues = urlsplit(self.path), self.server.issues
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        number, _, part = url.path.partition("/repos/o/r/issues")[2][1:].partition("/")
        status, content = 200, {}
        self.server.paths.append(url.path)
        if self.headers["Authorization"] != "Bearer secret":
            status = 403
        elif "/o/renamed/" in url.path:
            status = 301 if self.command == "GET" else 307
        elif self.command == "GET":
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            states = ("open", "closed") if query.get("state") == "all" else ("open",)
            found = [i for i in issues if query["labels"] in i["labels"] and i["state"] in states]
            size, page = int(query["per_page"]), int(query["page"])
            content = found[::-1][(page - 1) * size : page * size]
        elif not number:
            content = self.server.add(**sent)
        elif part == "comments":
            issues[int(number) - 1]["said"].append(sent["body"])
        else:
            content = issues[int(number) - 1]
            content.update(sent)
        self.send_response(status)
        if status in (301, 307):
            self.send_header("Location", self.server.moved_to + self.path.replace("renamed", "r"))
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    do_GET = do_POST = do_PATCH = answer

    def log_message(self, *arguments):
        pass


class Repository(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), GitHub)
        self.address = self.moved_to = f"http://127.0.0.1:{self.server_port}"
        self.issues, self.paths = [], []

    def add(self, **fields):
        self.issues.append({"number": len(self.issues) + 1, "state": "open", "said": [], **fields})
        return self.issues[-1]


@pytest.fixture
def github(monkeypatch):
    with Repository() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("GITHUB_API_URL", server.address)
        monkeypatch.delenv("GITHUB_SERVER_URL", raising=False)
        monkeypatch.setenv("GITHUB_REPOSITORY", "o/r")
        monkeypatch.setenv("GITHUB_TOKEN", "secret")
        monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
        yield server
        server.shutdown()


def test_one_issue_is_opened_and_then_reopened(github):
    stranger = github.add(body=MARK, labels=[])
    number = Tracker().tell("first", "one")
    ours = github.issues[number - 1]
    ours["state"] = "closed"
    for _ in range(120):
        github.add(body=None, labels=["crashmatrix"])
    github.add(body=MARK, labels=["crashmatrix"], pull_request={})
    assert Tracker().tell("second", "two") == number != stranger["number"]
    assert (ours["title"], ours["state"], ours["said"][0][:3]) == ("second", "open", "two")


def test_an_enterprise_server_is_told_if_only_its_site_is_named(github, monkeypatch):
    monkeypatch.delenv("GITHUB_API_URL")
    with pytest.raises(Error, match="GITHUB_SERVER_URL or GITHUB_API_URL"):
        Tracker()
    monkeypatch.setenv("GITHUB_SERVER_URL", github.address)
    assert Tracker().tell("title", "news") == 1
    assert set(github.paths) == {"/api/v3/repos/o/r/issues"}


def test_a_redirect_is_followed_only_on_the_same_server(github, monkeypatch):
    monkeypatch.setenv("GITHUB_REPOSITORY", "o/renamed")
    assert Tracker().tell("first", "one") == Tracker().tell("second", "two") == 1
    assert github.issues[0]["said"] == ["two"]
    with Mirror() as elsewhere:
        github.moved_to = elsewhere.address
        with pytest.raises(Error, match="a redirect to another server"):
            Tracker().tell("third", "three")
        assert not elsewhere.requests


def test_news_that_could_not_be_told_is_told_the_next_time(project, github):
    project.write("results/baseline.jsonl", results_file(Run(cells=(PASS,), complete=True)))
    project.write("new.jsonl", results_file(Run(cells=(CRASH,), complete=True)))
    watch = ("watch", "new.jsonl", "--state", "state/known.json", "--issue")

    done = project.crashmatrix(*watch, env={"GITHUB_TOKEN": ""}, status=2)
    assert "GITHUB_TOKEN" in done.stderr
    done = project.crashmatrix(*watch, env={"GITHUB_TOKEN": "expired"}, status=3)
    assert "issues: write" in done.stderr
    assert not github.issues

    assert "the baseline" in project.crashmatrix(*watch, status=1).stdout
    assert project.crashmatrix(*watch, status=0).stdout == ""
    (issue,) = github.issues
    assert "newly broken" in issue["body"]
    assert issue["said"] == []
    assert read_run(project.path / "state/known.json").cells == (CRASH,)


def test_a_run_without_answers_is_never_green_but_is_told_once(project):
    project.write("damaged.jsonl", "<html>")
    watch = ("watch", "nowhere", "damaged.jsonl", "--pins", "no.json", "--state", "known.json")
    told = project.crashmatrix(*watch, "--merged", "merged.jsonl", status=3).stdout
    for words in ("nothing ran", "nowhere", "damaged.jsonl", "never planned"):
        assert words in told
    assert not read_run(project.path / "merged.jsonl").complete
    again = project.crashmatrix(*watch, "--quiet", status=3)
    assert again.stdout + again.stderr == ""


def test_another_file_is_not_taken_for_the_state(project):
    project.write("new.jsonl", results_file(Run(cells=(PASS,), complete=True)))
    notes = project.write("notes.txt", "mine")
    project.crashmatrix("watch", "new.jsonl", "--state", "notes.txt", status=2)
    assert notes.read_text() == "mine"


def test_this_repository_uses_the_workflow_that_init_writes():
    assert (ROOT / scaffold.WORKFLOW).read_text() == scaffold.workflow(
        ".", "--set full --set prerelease"
    )


def test_the_workflows_are_clean_under_actionlint(project, services):
    tools = conda.tools(services, "actionlint", ["actionlint", "shellcheck"]) / "bin"
    written = [
        project.write(f"{number}-{name.name}", scaffold.project_files("", seen)[name])
        for number, seen in enumerate((scaffold.Seen(), scaffold.Seen(project="p", has_tests=True)))
        for name in (scaffold.WORKFLOW, scaffold.PULL_REQUEST)
    ]
    workflows = [*written, *ROOT.glob(".github/workflows/*.yml")]
    command = [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", *workflows]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(workflows)) == (0, "", 6)


class Actions:
    """Runs a workflow's jobs in order. Of its actions, only artifacts have any effect."""

    def __init__(self, project, folder):
        self.workflow = yaml.safe_load((ROOT / scaffold.WORKFLOW).read_text())
        self.checkout, self.folder = project.path, folder
        self.artifacts = folder / "artifacts"
        self.summary = folder / "summary.md"

    def night(self, *, only=None, without_artifact=None):
        """Returns the names of the steps that failed."""
        self.summary.write_text("")
        if without_artifact:
            shutil.rmtree(self.artifacts / without_artifact)
        failed = []
        for name, job in self.workflow["jobs"].items():
            axes = job.get("strategy", {}).get("matrix", {})
            for values in itertools.product(*axes.values()) if only in (None, name) else ():
                failed += self.job(
                    job, {f"matrix.{k}": v for k, v in zip(axes, values, strict=True)}
                )
        return failed

    def job(self, job, context):
        temp = self.folder / "temp"
        shutil.rmtree(temp, ignore_errors=True)
        context |= {"runner.temp": temp, "github.token": "secret"}

        def filled(text):
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda name: str(context[name[1]]), str(text))

        failed = []
        for step in job["steps"]:
            given = step.get("with", {})
            if failed and step.get("if") != "${{ !cancelled() }}":
                continue
            if "upload-artifact" in step.get("uses", ""):
                kept = self.artifacts / filled(given["name"])
                shutil.copytree(filled(given["path"]), kept, dirs_exist_ok=True)
            elif "download-artifact" in step.get("uses", ""):
                for kept in self.artifacts.glob(filled(given.get("name") or given["pattern"])):
                    shutil.copytree(kept, filled(given["path"]), dirs_exist_ok=True)
            elif "run" in step and step["name"] != "Install crashmatrix":
                env = {k: filled(v) for k, v in (job.get("env", {}) | step.get("env", {})).items()}
                env |= {
                    "CI": "true",
                    "HOME": str(self.folder),
                    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
                    "RUNNER_TEMP": str(temp),
                    "GITHUB_STEP_SUMMARY": str(self.summary),
                    # Not the shared one, which the workflow would prune.
                    "CRASHMATRIX_CACHE_DIR": str(self.folder / "cache"),
                }
                command = ["bash", "-e", "-c", step["run"]]
                status = subprocess.call(command, cwd=self.checkout, env=os.environ | env)
                if status and not step.get("continue-on-error"):
                    failed.append(step["name"])
        return failed


def test_the_scheduled_workflows_commands_in_order(project, github, tmp_path_factory):
    # The other architecture's jobs get no cells: here they would be emulated.
    entry = f'arch = "{host_arch()}"\npython = '
    project.write(
        "matrix.toml",
        f'[[sets.full]]\n{entry}"3.11.1"\n[[sets.prerelease]]\n{entry}"{sys.executable}"',
    )
    project.write("repros/steady.py", "")
    project.write("repros/moving.py", "")
    actions = Actions(project, tmp_path_factory.mktemp("runner"))
    report = actions.artifacts / "report"

    assert actions.night() == []
    shards = [read_run(path) for path in actions.artifacts.glob(f"shard-{host_arch()}-*/*")]
    assert [len(shard.cells) for shard in shards] == [2, 2]
    merged = read_run(report / "run.jsonl")
    assert (len(merged.cells), merged.complete) == (4, True)
    assert "moving" in actions.summary.read_text()
    assert "moving" in (report / "report.html").read_text()
    assert not github.issues

    project.write("repros/moving.py", "import sys; sys.exit(sys.version_info[:3] == (3, 11, 1))")
    assert actions.night(only="run") == []
    assert actions.night(only="report") == ["Tell what is new"]
    (issue,) = github.issues
    assert "1 newly broken" in issue["body"]
    assert "moving/default@3.11.1" in issue["body"]

    lost = next(
        path.parent.name
        for path in actions.artifacts.glob("shard-*/*")
        if any(cell.verdict.unexpected for cell in read_run(path).cells)
    )
    assert actions.night(only="report", without_artifact=lost) == ["Tell what is new"]
    (comment,) = issue["said"]
    assert "2 of the planned cells have no result" in comment
    assert "fixed" not in comment
    assert not read_run(report / "run.jsonl").complete
    assert len(github.issues) == 1
