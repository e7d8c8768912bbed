"""Fetching one commit of a stranger's repository, within limits and with nothing of the user's."""

import os
import shutil
import time
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from crashmatrix.model.errors import Unavailable
from crashmatrix.model.jobs import JobReport
from crashmatrix.store.services import Services

MAX_BYTES, MAX_SECONDS = 200 * 10**6, 120
_MAX_NESTING = 2
# All that git gets of the user's environment: how to reach the network.
_PASSED_ON = ("path", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir", "git_ssl_cainfo")
# With no configuration there is no credential helper and no filter, such as that of LFS.
_SETTINGS = (
    *("core.hooksPath=/dev/null", "core.symlinks=false", "protocol.allow=never"),
    # A redirect could lead to any host. One pack file can be held to a size.
    *("http.followRedirects=false", "fetch.unpackLimit=1", "gc.auto=0"),
)


def clone(services: Services, repository: str, revisions: tuple[str, ...], folder: Path) -> str:
    """Check out the first of the revisions that exists, and return its commit's id.

    Submodules come along only from the same host. Raises `Unavailable`.
    """
    if services.settings.offline:
        raise Unavailable(f"--offline forbids cloning {repository}")
    if not shutil.which("git"):
        raise Unavailable(f"cloning {repository} needs git")
    with services.progress.activity(f"cloning {repository}"):
        return _Cloner(services, repository).check_out(repository, revisions, folder, _MAX_NESTING)


class _Cloner:
    def __init__(self, services: Services, repository: str) -> None:
        self._services, self._repository, self._site = services, repository, urlsplit(repository)
        self._end, self._room = time.monotonic() + MAX_SECONDS, MAX_BYTES

    def check_out(self, address: str, revisions: tuple[str, ...], folder: Path, depth: int) -> str:
        folder.mkdir(exist_ok=True)
        self._git(folder, "init", "--template=")
        commit = self._fetch(address, revisions, folder)
        # A small pack may unpack to any size.
        entries = [line.split(None, 4) for line in self._git(folder, "ls-tree", "-rl", commit)]
        self._room -= sum(int(entry[3]) for entry in entries if entry[1] == "blob")
        if self._room < 0:
            raise self._refusal(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
        self._git(folder, "checkout", "--quiet", commit)
        for _, kind, pinned, _, path in entries if depth else ():
            if kind == "commit" and (inner := self._submodule(address, folder, path)):
                self.check_out(inner, (pinned,), folder / path, depth - 1)
        return commit

    def _fetch(self, address: str, revisions: tuple[str, ...], folder: Path) -> str:
        remote = f"{address.removesuffix('.git')}.git"
        for revision in revisions:
            fetch = ("fetch", "--quiet", "--no-recurse-submodules", "--no-tags")
            report = self._try(folder, *fetch, "--depth=1", "--", remote, revision)
            if report.ok:
                return self._git(folder, "rev-parse", "FETCH_HEAD^{commit}")[0]
            if "couldn't find remote ref" not in report.stderr:
                raise self._failure(report)
            # A server takes no shortened id, so that needs the history.
            if len(revision) >= 7 and set(revision) <= set("0123456789abcdef"):
                self._git(folder, *fetch, "--", remote, "refs/heads/*:refs/remotes/all/*")
                found = self._try(folder, "rev-parse", "--verify", f"{revision}^{{commit}}")
                if found.ok:
                    return found.stdout.strip()
        raise self._refusal(f"it has no revision {revisions[0]}")

    def _submodule(self, address: str, folder: Path, path: str) -> str | None:
        listing = self._try(folder, "config", "--file", ".gitmodules", "--no-includes", "--list")
        settings = dict(line.partition("=")[::2] for line in listing.stdout.splitlines())
        for key, value in settings.items():
            if key.endswith(".path") and value == path:
                url = urljoin(f"{address}/", settings.get(f"{key.removesuffix('.path')}.url", ":"))
                if url.startswith(f"{self._site.scheme}://{self._site.netloc}/"):
                    return url.rstrip("/")
        self._services.progress.note(f"the submodule {path!r} is on another host, and is left out")
        return None

    def _git(self, folder: Path, *arguments: str) -> list[str]:
        if not (report := self._try(folder, *arguments)).ok:
            raise self._failure(report)
        return report.stdout.splitlines()

    def _try(self, folder: Path, *arguments: str) -> JobReport:
        env = {name: value for name, value in os.environ.items() if name.lower() in _PASSED_ON}
        env |= {"HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
        settings = (*_SETTINGS, f"protocol.{self._site.scheme}.allow=always")
        seconds = max(1, round(self._end - time.monotonic()))
        words = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
        words += ["sh", "-c", f'ulimit -f {MAX_BYTES // 512} && exec timeout {seconds} "$@"', "sh"]
        words.append("git")
        for setting in settings:
            words += ["-c", setting]
        return self._services.run_tool(*words, "-C", folder, *arguments)

    def _failure(self, report: JobReport) -> Unavailable:
        if time.monotonic() >= self._end - 1:
            return self._refusal(f"it takes longer than the limit of {MAX_SECONDS} s")
        if "index-pack" in report.stderr:
            return self._refusal(f"it is damaged, or over the limit of {MAX_BYTES // 10**6} MB")
        if "could not read Username" in report.stderr:
            return self._refusal("it is private, or does not exist")
        return self._refusal(report.stderr.strip().rpartition("\n")[2].rpartition(": ")[2])

    def _refusal(self, reason: str) -> Unavailable:
        return Unavailable(f"{self._repository} cannot be cloned: {reason}")
