"""The one issue of a repository in which news is told."""

import itertools
import os
from typing import Any

import msgspec
import requests

from crashmatrix.model.errors import Error, UsageError

LABEL = "crashmatrix"
# Anyone can write this into an issue, but only a maintainer can add the label too.
MARK = "<!-- crashmatrix watch -->"
_VARIABLES = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
_PAGE_SIZE = 100
_TIMEOUT_SECONDS = 60


class _Issue(msgspec.Struct, frozen=True):
    number: int
    body: str | None = None
    pull_request: Any = None


class Tracker:
    def __init__(self) -> None:
        """Takes the variables of GitHub Actions, and misses them before there is any news."""
        values = {name: os.environ.get(name, "").strip() for name in _VARIABLES}
        if missing := [name for name, value in values.items() if not value]:
            raise UsageError(f"--issue needs these variables set: {', '.join(missing)}")
        api, self._repository, self._token = values.values()
        self._issues = f"{api.rstrip('/')}/repos/{self._repository}/issues"

    def tell(self, title: str, markdown: str) -> int:
        """Open the issue, or comment on it and reopen it. Returns its number."""
        server, run = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_RUN_ID")
        if server and run:
            markdown += f"\n[The whole report]({server}/{self._repository}/actions/runs/{run})\n"
        if (number := self._find()) is None:
            issue = {"title": title, "body": f"{MARK}\n{markdown}", "labels": [LABEL]}
            opened: _Issue = self._call("POST", "", _Issue, json=issue)
            return opened.number
        self._call("PATCH", f"/{number}", _Issue, json={"title": title, "state": "open"})
        # GitHub notifies people of a comment, and not of an edit.
        self._call("POST", f"/{number}/comments", dict, json={"body": markdown})
        return number

    def _find(self) -> int | None:
        for page in itertools.count(1):
            query = {"labels": LABEL, "state": "all", "per_page": _PAGE_SIZE, "page": page}
            issues: list[_Issue] = self._call("GET", "", list[_Issue], params=query)
            for issue in issues:
                if MARK in (issue.body or "") and issue.pull_request is None:
                    return issue.number
            if len(issues) < _PAGE_SIZE:
                break
        return None

    def _call(self, method: str, path: str, shape: type[Any], **content: Any) -> Any:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self._token}",
        }
        try:
            answer = requests.request(
                method, self._issues + path, headers=headers, timeout=_TIMEOUT_SECONDS, **content
            )
            if answer.ok:
                return msgspec.json.decode(answer.content, type=shape)
            reason = f"GitHub answered {answer.status_code}"
            if answer.status_code in (401, 403, 404, 410):
                reason += "; the repository needs issues turned on, and the token `issues: write`"
        except (requests.RequestException, msgspec.DecodeError) as error:
            # Not its text, which may quote the token.
            reason = f"GITHUB_API_URL gave no usable answer ({type(error).__name__})"
        raise Error(f"cannot open or update the issue: {reason}. The next run retries")
