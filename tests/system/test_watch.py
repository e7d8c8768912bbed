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
        elif url.path == "/repos/o/r/actions/artifacts":
            status, content = self.server.artifacts_answer(parse_qs(url.query)["name"][0])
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
        self.issues, self.paths, self.artifacts = [], [], []
        self.artifacts_status = 200

    def add_artifact(self, name, run, branch="main", *, from_fork=False, expired=False):
        origin = {"id": run, "head_branch": branch, "repository_id": 1}
        origin["head_repository_id"] = 2 if from_fork else 1
        created = f"2025-01-01T00:00:{len(self.artifacts):02}Z"
        self.artifacts.append(
            {"name": name, "expired": expired, "created_at": created, "workflow_run": origin}
        )

    def artifacts_answer(self, name):
        named = [artifact for artifact in self.artifacts if artifact["name"] == name]
        return self.artifacts_status, {"artifacts": named[::-1]}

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
    weekly = scaffold.project_files("", scaffold.Seen(has_native_code=True))[scaffold.STRESS]
    workflows = [
        *written,
        project.write("weekly.yml", weekly),
        *ROOT.glob(".github/workflows/*.yml"),
    ]
    command = [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", *workflows]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(workflows)) == (0, "", 7)


class Actions:
    """Runs a workflow's jobs in order, each on a new machine. No cache is ever saved."""

    def __init__(self, project, folder, github, tools):
        self.workflow = yaml.safe_load((ROOT / scaffold.WORKFLOW).read_text())
        self.checkout, self.folder, self.github, self.tools = project.path, folder, github, tools
        self.home, self.temp = folder / "home", folder / "temp"
        self.artifacts = folder / "artifacts"
        self.summary = folder / "summary.md"
        # What the cache holds under `crashmatrix-state-`.
        self.cached_state = folder / "cached-state"
        self.run_id, self.branch = 0, "main"

    def night(self, *, only=None, without_artifact=None):
        """Returns the names of the steps that failed. Jobs that are left out keep their results."""
        self.summary.write_text("")
        self.run_id += 1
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
        for folder in (self.home, self.temp):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        context |= {"runner.temp": self.temp, "github.token": "secret"}
        context["github.event.repository.default_branch"] = "main"
        context["github.run_id"] = self.run_id

        def filled(table):
            return {
                key: re.sub(r"\$\{\{ (\S+) \}\}", lambda name: str(context[name[1]]), str(text))
                for key, text in table.items()
            }

        failed = []
        for step in job["steps"]:
            condition = step.get("if", "").strip("${ }")
            if condition != "!cancelled()" and (failed or not holds(condition, context)):
                continue
            if "uses" in step:
                self.use(step["uses"].partition("@")[0], filled(step.get("with", {})))
            elif step["name"] != "Install crashmatrix":
                status, outputs = self.shell(step, filled(job.get("env", {}) | step.get("env", {})))
                for name, value in outputs.items():
                    context[f"steps.{step['id']}.outputs.{name}"] = value
                if status and not step.get("continue-on-error"):
                    failed.append(step["name"])
        return failed

    def use(self, action, given):
        path = Path(re.sub("^~", str(self.home), given.get("path", "")))
        if action == "actions/upload-artifact" and path.exists():
            for folder in (self.artifacts, self.folder / f"run-{self.run_id}"):
                (folder / given["name"]).mkdir(parents=True, exist_ok=True)
                for file in path.iterdir() if path.is_dir() else [path]:
                    shutil.copy(file, folder / given["name"])
            self.github.add_artifact(given["name"], self.run_id, self.branch)
        elif action == "actions/download-artifact" and "run-id" in given:
            shutil.copytree(self.folder / f"run-{given['run-id']}" / given["name"], path)
        elif action == "actions/download-artifact":
            for kept in self.artifacts.glob(given.get("name") or given["pattern"]):
                shutil.copytree(kept, path, dirs_exist_ok=True)
        elif action == "actions/cache/restore" and self.cached_state.exists():
            shutil.copytree(self.cached_state, path, dirs_exist_ok=True)

    def shell(self, step, env):
        """Run a step's commands, and return their exit status and outputs."""
        outputs = self.folder / "outputs"
        outputs.write_text("")
        env |= {
            "CI": "true",
            "HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:{self.tools}",
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_REF_NAME": self.branch,
            "GITHUB_STEP_SUMMARY": str(self.summary),
            # Not the shared one, which the workflow would prune.
            "CRASHMATRIX_CACHE_DIR": str(self.folder / "cache"),
        }
        command = ["bash", "-e", "-c", step["run"]]
        status = subprocess.call(command, cwd=self.checkout, env=os.environ | env)
        return status, dict(line.split("=") for line in outputs.read_text().splitlines())


def holds(condition, context):
    """Evaluate a step's `if`: nothing, a name, or a name after `!`."""
    if not condition:
        return True
    return bool(context[condition.removeprefix("!")]) != condition.startswith("!")


@pytest.fixture
def actions(project, github, services, tmp_path_factory):
    """GitHub's runners have curl and jq, and this machine may not."""
    tools = conda.tools(services, "curl and jq", ["curl", "jq"]) / "bin"
    return Actions(project, tmp_path_factory.mktemp("runner"), github, tools)


@pytest.fixture
def tonight(actions):
    """Return a function that runs the job `report` on one cell, and says if there was news."""

    def report(result):
        shard = actions.artifacts / "shard-1/run.jsonl"
        shard.parent.mkdir(parents=True, exist_ok=True)
        shard.write_bytes(results_file(Run(cells=(result,), complete=True)))
        actions.night(only="report")
        return "segfault" in actions.summary.read_text()

    # Without pins, and without the report that follows the news in the summary.
    steps = actions.workflow["jobs"]["report"]["steps"]
    steps[:] = [step for step in steps if step.get("name") != "Report"]
    for step in steps:
        if "run" in step:
            step["run"] = re.sub(r"--pins \S+", "", step["run"])
    return report


def test_old_news_is_not_repeated_though_no_cache_survives(actions, github, tonight):
    assert [tonight(result) for result in (PASS, CRASH, CRASH)] == [False, True, False]
    # These runs do not exist, so taking a state from one would fail.
    github.add_artifact("watch-state", 101, from_fork=True)
    github.add_artifact("watch-state", 102, "other")
    github.add_artifact("watch-state", 103, expired=True)
    assert not tonight(CRASH)

    actions.branch = "trial"
    assert [tonight(result) for result in (CRASH, PASS)] == [False, True]
    actions.branch = "main"
    assert not tonight(CRASH)
    actions.branch = "trial"
    assert not tonight(PASS)


def test_a_state_that_cannot_be_looked_up_is_not_replaced(actions, github, tonight):
    assert [tonight(result) for result in (PASS, CRASH)] == [False, True]
    github.artifacts_status = 403
    assert actions.night(only="report") == ["Find the last state"]
    github.artifacts_status = 200
    assert not tonight(CRASH)
    assert github.issues[0]["said"] == []


def test_a_state_in_the_cache_is_taken_over_once(project, actions, tonight):
    project.write("results/baseline.jsonl", results_file(Run(cells=(PASS,), complete=True)))
    project.write("old.jsonl", results_file(Run(cells=(CRASH,), complete=True)))
    project.crashmatrix(
        "watch", "old.jsonl", "--state", actions.cached_state / "known.json", status=1
    )
    assert [tonight(result) for result in (CRASH, PASS, PASS)] == [False, True, False]


@pytest.fixture
def small_channel(actions, monkeypatch):
    """Serve the workflow's empty cache a Python 3.11.2 that starts the one in the shared cache."""
    with Mirror() as mirror:
        for name, value in mirror.serve_packages("3.11.2").items():
            monkeypatch.setenv(name, value)
        yield


def test_the_scheduled_workflows_commands_in_order(project, github, actions, small_channel):
    # The other architecture's jobs get no cells: here they would be emulated.
    entry = f'arch = "{host_arch()}"\npython = '
    project.write(
        "matrix.toml",
        f'[[sets.full]]\n{entry}"3.11.2"\n[[sets.prerelease]]\n{entry}"{sys.executable}"',
    )
    project.write("repros/steady.py", "")
    project.write("repros/moving.py", "")
    report = actions.artifacts / "report"

    assert actions.night() == []
    shards = [read_run(path) for path in actions.artifacts.glob(f"shard-{host_arch()}-*/*")]
    assert [len(shard.cells) for shard in shards] == [2, 2]
    merged = read_run(report / "run.jsonl")
    assert (len(merged.cells), merged.complete) == (4, True)
    assert "moving" in actions.summary.read_text()
    assert "moving" in (report / "report.html").read_text()
    assert not github.issues

    project.write("repros/moving.py", f"import sys; sys.exit(sys.prefix != {sys.prefix!r})")
    assert actions.night(only="run") == []
    assert actions.night(only="report") == ["Tell what is new"]
    (issue,) = github.issues
    assert "1 newly broken" in issue["body"]
    assert "moving/default@3.11.2" in issue["body"]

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
