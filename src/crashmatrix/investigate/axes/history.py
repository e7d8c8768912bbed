"""Reading the commits of the user's repository. Nothing there is written."""

import re
from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from crashmatrix.environments.providers.source import checkouts
from crashmatrix.model.errors import HarnessError, UsageError
from crashmatrix.store.services import Services


class History:
    def __init__(self, services: Services, folder: Path) -> None:
        if not folder.is_dir():
            raise UsageError(f"--git: {folder} is not a folder; name a git checkout")
        self._services = services
        self.folder = folder

    def commit(self, revision: str) -> str:
        return checkouts.commit_of(self._services, self.folder, revision)

    def tag_of(self, version: str) -> str | None:
        """Find the tag of a release, such as `v1.2`, `1.2.0`, `name-1.2` or `REL_1_2`."""
        for tag in sorted(self._git("tag", "--list").split(), key=len):
            without_prefix = re.sub(r"^.*?(?=\d+[._]\d)", "", tag, count=1)
            number = re.sub(r"(?<=\d)_(?=\d)", ".", without_prefix)
            with suppress(InvalidVersion):
                if Version(number) == Version(version):
                    return f"refs/tags/{tag}"
        return None

    def ends(self, good: str, bad: str) -> tuple[str, str]:
        """Return the older and the newer commit.

        If `good` is on another branch, use the fork point.
        """
        first, second = self.commit(good), self.commit(bad)
        if first == second:
            raise UsageError(f"--good {good} and --bad {bad} are the same commit")
        if (fork := self.fork(first, second)) is None:
            raise UsageError(
                f"{good} and {bad} have no common ancestor; a shallow clone needs "
                "`git fetch --unshallow`"
            )
        if fork not in (first, second):
            self._services.progress.note(
                f"{good} is on another branch; starting from {fork[:12]}, where it forked"
            )
        return (second, first) if fork == second else (fork, second)

    def fork(self, first: str, second: str) -> str | None:
        with suppress(HarnessError):  # git's way of saying that there is none
            return self._git("merge-base", first, second).strip()
        return None

    def path(self, old: str, new: str) -> list[str]:
        """List the commits from `old` to `new`, along the first parents that lead to `old`."""
        listed = self._git("rev-list", "--parents", "--ancestry-path", f"{old}..{new}", "--")
        parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
        path = [new]
        while path[-1] != old:
            path.append(
                next(parent for parent in parents[path[-1]] if parent in parents or parent == old)
            )
        return path[::-1]

    def parents(self, commit: str) -> list[str]:
        return self._git("rev-parse", f"{commit}^@").split()

    def subject(self, commit: str) -> str:
        shown = ("--no-show-signature", "--format=%s", "-1", commit, "--")
        return self._git("log", *shown).strip()

    def remote(self) -> str:
        """Return the project's remote address. Prefer `upstream`, since `origin` may be a fork."""
        for name in ("upstream", "origin"):
            if address := self._git("config", "--default=", f"remote.{name}.url").strip():
                return address
        return ""

    def has(self, commit: str, *names: str) -> bool:
        return bool(self._git("ls-tree", "--name-only", commit, "--", *names))

    def text_of(self, commit: str, name: str) -> str:
        return self._git("show", f"{commit}:./{name}") if self.has(commit, name) else ""

    def _git(self, *arguments: str) -> str:
        return checkouts.git(self._services, self.folder, *arguments)
