"""The one issue of a repository in which news is told."""

import itertools
import os
from typing import Any
from urllib.parse import urljoin

import msgspec
import requests

from crashmatrix.model.errors import Error, UsageError
from crashmatrix.workflows.github_server import own_server

LABEL = "crashmatrix"
# Anyone can write this into an issue, but only a maintainer can add the label too.
MARK = "<!-- crashmatrix watch -->"
_VARIABLES = ("GITHUB_REPOSITORY", "GITHUB_TOKEN")
_SERVER_VARIABLES = ("GITHUB_SERVER_URL", "GITHUB_API_URL")
_PAGE_SIZE = 100
_REDIRECTS = 3
_TIMEOUT_SECONDS = 60


class _Issue(msgspec.Struct, frozen=True):
    number: int
    body: str | None = None
    pull_request: Any = None


class Tracker:
    def __init__(self) -> None:
        """Read the variables of GitHub Actions now, so that a missing one fails before any news."""
        values = {name: os.environ.get(name, "").strip() for name in _VARIABLES}
        missing = [name for name, value in values.items() if not value]
        # github.com is no default here: the repository and its token may be another server's.
        if not any(os.environ.get(name, "").strip() for name in _SERVER_VARIABLES):
            missing.append(" or ".join(_SERVER_VARIABLES))
        if missing:
            raise UsageError(f"--issue needs these variables set: {', '.join(missing)}")
        self._repository, self._token = values.values()
        self._server = own_server()
        self._issues = f"{self._server.api}/repos/{self._repository}/issues"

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
        try:
            answer = self._send(method, self._issues + path, content)
            if answer.ok and not answer.is_redirect:
                return msgspec.json.decode(answer.content, type=shape)
            reason = f"GitHub answered {answer.status_code}"
            if answer.is_redirect:
                reason += ", a redirect to another server or in a loop; check GITHUB_API_URL"
            elif answer.status_code in (401, 403, 404, 410):
                reason += "; the repository needs issues turned on, and the token `issues: write`"
        except (requests.RequestException, msgspec.DecodeError, ValueError) as error:
            # Not its text, which may quote the token.
            reason = f"GitHub's API gave no usable answer ({type(error).__name__})"
        raise Error(f"cannot open or update the issue: {reason}. The next run retries")

    def _send(self, method: str, address: str, content: dict[str, Any]) -> requests.Response:
        """Make a request. Follow a redirect, as of a renamed repository, only on the same API."""
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self._token}",
        }
        for _ in range(_REDIRECTS + 1):
            answer = requests.request(
                method,
                address,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
                **content,
            )
            address = urljoin(answer.url, answer.headers.get("Location", ""))
            if not (answer.is_redirect and self._server.may_get_token(address)):
                break
            content = content | {"params": None}  # the new address has the query
        return answer
