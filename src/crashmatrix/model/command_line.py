"""The commands that results offer for copying."""

import shlex
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from crashmatrix.model.limits import Limits
from crashmatrix.model.privacy import home_pattern, unshared, without_credentials
from crashmatrix.model.suite_commands import text_of

# A flag and its value. With True it stands alone; with None or False it is left out.
Option = tuple[str, object]


class CommandLine(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The arguments that decide which cells a command runs, and how."""

    # As `shareable_path` and `shareable_requirement` give them.
    paths: tuple[str, ...]
    # Published packages, whose tests run in place of a path's.
    packages: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    requirement_files: tuple[str, ...] = ()
    build_requirements: tuple[str, ...] = ()
    as_of: str | None = None
    cases: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    build: tuple[str, ...] = ()
    libc: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    check: tuple[str, ...] = ()
    provider: str | None = None
    configure: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    python_args: tuple[str, ...] = ()
    repeat: int | None = None
    timeout: float | None = None
    padding: int = 0
    limits: Limits | None = None
    confined: bool = False
    container: bool = False
    # Set where the path is a project whose tests are run: what follows `--`.
    pytest_args: tuple[str, ...] | None = None
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    # The words of `--command`.
    command: tuple[str, ...] = ()
    wheels: str | None = None

    def text(self, command: str, *own: Option) -> str:
        """Return the command as shell text. `own` are the options specific to `command`."""
        options: list[Option] = [
            *(("--package", requirement) for requirement in self.packages),
            *(("--case", name) for name in self.cases),
            *(("--image", image) for image in self.image),
            *(("--python", python) for python in self.python),
            *own,
            *(("--build", build) for build in self.build),
            *(("--libc", libc) for libc in self.libc),
            *(("--arch", arch) for arch in self.arch),
            *(("--check", check) for check in self.check),
            ("--provider", self.provider),
            *(("--configure", flag) for flag in self.configure),
            *(("--with", requirement) for requirement in self.requirements),
            *(("--with-requirements", file) for file in self.requirement_files),
            *(("--build-with", requirement) for requirement in self.build_requirements),
            *(("--group", name) for name in self.groups),
            *(("--extra", name) for name in self.extras),
            ("--wheels", self.wheels),
            ("--command", text_of(tuple(map(unshared, self.command))) if self.command else None),
            ("--as-of", self.as_of),
            *(("--env", setting) for setting in self.env),
            *(("--python-arg", argument) for argument in self.python_args),
            ("--repeat", self.repeat),
            ("--timeout", f"{self.timeout:.10g}" if self.timeout else self.timeout),
            ("--padding", self.padding or None),
            *(self.limits.options() if self.limits else ()),
            # The other commands that confine do so unasked.
            ("--confined", self.confined and command == "run" and not self.packages),
            ("--container", self.container),
        ]
        is_suite = command == "run" and self.pytest_args is not None
        words = ["crashmatrix", "test" if is_suite else command, *self.paths]
        for flag, value in options:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
        if self.pytest_args:
            words.append("--")
            # A test's id has `~` for the home folder, and is found by that spelling.
            words += [word if "::" in word else unshared(word) for word in self.pytest_args]
        return " ".join(map(shell_word, words))

    def with_settings(self, change: Callable[[str], str]) -> "CommandLine":
        """Return a copy with `change` applied to each text that may hold a path or a URL."""
        lists = ("requirements", "configure", "env", "python_args", "command")
        return replace(self, **{name: tuple(map(change, getattr(self, name))) for name in lists})


def shell_word(text: str) -> str:
    """Quote a word for a shell, without credentials and with `$HOME` for the home folder."""
    parts = home_pattern().split(without_credentials(text))
    return '"$HOME"'.join(part and shlex.quote(part) for part in parts) or "''"
