"""A report that is a project's test run or its failed build, read from shell lines or a log."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from posixpath import basename

import msgspec
from msgspec.structs import replace

from crashmatrix.config.repro_file import REVISION
from crashmatrix.model.repro import PYTEST, Origin
from crashmatrix.model.requirements import at_version, extras_in, name_of, with_extras
from crashmatrix.model.suites import file_of
from crashmatrix.reading import logs
from crashmatrix.reading.clues import Clues, ShellCommand
from crashmatrix.reading.commands import FOREIGN_VARIABLE, PYTHON_PROGRAM, split_flags
from crashmatrix.reading.statements import Statement, Topic
from crashmatrix.reading.transcripts import words_of
from crashmatrix.reading.versions import is_version

_REPOSITORY = re.compile(
    r"(?:git\+)?(?:(?P<scheme>https?)://|ssh://git@|git://|git@)(?P<host>[\w.-]+(?::\d+(?=/))?)[/:]"
    r"(?P<path>\w[\w.-]*(?:/\w[\w.-]*?)+?)(?:\.git)?/?"
    r"(?:(?:@|(?:/-)?/archive/(?:refs/\w+/)?)(?P<revision>\w[\w./+-]*?)(?:\.tar\.gz|\.zip)?)?"
    r"(?:#.*)?",
    re.A,
)
_TAG = re.compile(r"(?:[A-Za-z][\w-]*?[-_/])?v?(\d+(?:\.\d+)+\w*)")
_ARCHIVE = re.compile(r"\.(tar\.\w+|tgz|zip)$")
# These change nothing in what is built or run, or the harness does the same by itself.
_HARMLESS = re.compile(
    r"(ls|ll|pwd|mkdir|echo|cat|which|uname|lsb_release|nproc|source|\.|virtualenv|pyenv"
    r"|(de)?activate|grep|head|tail|set -\w+|git (log|status|show|describe|rev-parse|submodule)"
    r"|pip\S* (list|freeze|show|check)|cythonize|ulimit( -[SH]?c ?\w+| -\w+)?$"
    r"|(apt(-get)?|dnf|yum|apk) (?!.*python3-(?!dbg|de|ve))\S*"
    r"|python\S* (-m (venv|virtualenv|pip|build|ensurepip)|setup\.py (build\w*|install|develop)))"
    r"(?![\w-]).*|.* (--version|-VV?)"
)
# What these run is in the project's own configuration, so pytest is only a guess.
_INDIRECT = re.compile(r"(python\S* -m )?(tox|nox)( .*)?|make .*(test|check).*|.*setup\.py test.*")
# Options for reports, coverage and workers, which need plugins and the reporter's folders.
_LEFT_OUT = re.compile(
    r"--(cov|junit|numprocesses|dist|basetemp|rootdir|html|pdb)\S*|-n\w*|.*(\$|=/).*"
)
_TAKES_A_VALUE = re.compile(r"-n|--(cov-\w+|junit-?xml|numprocesses|dist|basetemp|rootdir|html)")


class TestRun(msgspec.Struct, frozen=True, kw_only=True):
    line: int
    # What follows `python`.
    arguments: tuple[str, ...]
    env: dict[str, str] = {}
    is_guess: bool = False


class ProjectRecipe(msgspec.Struct, kw_only=True):
    """What a report does with a project. It is filled in step by step."""

    name: str = ""
    version: str | None = None
    extras: tuple[str, ...] = ()
    repository: str = ""
    revision: str = ""
    requirement_files: tuple[str, ...] = ()
    # The likeliest first. With none, it is the build that fails.
    runs: list[TestRun] = []
    # Each step that was understood, and each that was not.
    statements: list[Statement] = []

    @property
    def requirement(self) -> str:
        return at_version(with_extras(self.name, self.extras), self.version)

    @property
    def origin(self) -> Origin:
        return Origin(package=self.requirement, repository=self.repository, revision=self.revision)

    def note(self, kind: str, text: str, line: int) -> None:
        self.statements.append(Statement(topic=Topic.STEP, name=kind, value=text[:200], line=line))

    def cannot_use(self, text: str, line: int, reason: str) -> None:
        topic, shown = Topic.UNUSABLE_COMMAND, " ".join(text[:200].split())
        self.statements.append(Statement(topic=topic, name=reason, value=shown, line=line))


def version_of_tag(revision: str) -> str | None:
    """Return the release that a tag such as `v1.2` or `name-1.2` stands for."""
    found = _TAG.fullmatch(revision)
    return found[1] if found and is_version(found[1]) else None


def read_project(clues: Clues, *, has_build_error: bool) -> ProjectRecipe | None:
    """Return the project whose tests or build a report is about, if it names one."""
    log, recipe = logs.plain_log(clues.report), ProjectRecipe()
    _read_steps(clues.shell_commands, recipe)
    if unbuilt := logs.unbuilt_package(log):
        # What fails may be a dependency of what the commands install.
        recipe = recipe if recipe.name == unbuilt.name else ProjectRecipe()
    mention = unbuilt or logs.logged_package(log)
    if mention and recipe.name in ("", mention.name):
        recipe.name, recipe.version = mention.name, recipe.version or mention.version
        recipe.note("project", recipe.requirement, mention.line)
    if unbuilt or has_build_error:
        installed = [(line, name_of(requirement)) for line, requirement in clues.installs]
        if not recipe.name and len(installed) == 1:
            line, recipe.name = installed[0]
            recipe.note("project", recipe.name, line)
        recipe.runs = []
        return recipe if recipe.name else None
    _read_log(log, recipe)
    # The report's own files, and CPython's tests, need no tree.
    shown = {source.name for source in clues.sources}
    recipe.runs = [run for run in recipe.runs if shown.isdisjoint(map(file_of, run.arguments))]
    return recipe if recipe.runs and recipe.name not in ("", "cpython") else None


def _read_steps(commands: Sequence[ShellCommand], recipe: ProjectRecipe) -> None:
    """Read the commands up to the first that runs tests, and then only other such commands."""
    exported: dict[str, str] = {}
    for command in commands:
        program, *arguments = command.words
        text, line = shlex.join(command.words), command.line
        env = exported | _usable_variables(command, recipe)
        if program == "export":
            exported = env
        elif run := _test_run(command.words, line, recipe):
            position = 0 if command.shows_crash else len(recipe.runs)
            recipe.runs.insert(position, replace(run, env=env))
            continue
        elif recipe.runs:
            continue
        elif _read_source(program, arguments, recipe):
            recipe.note("source", text, line)
        elif program.startswith("pip") and "install" in arguments:
            _read_install(arguments, recipe)
            recipe.note("install", text, line)
        elif not _HARMLESS.fullmatch(text):
            recipe.cannot_use(text, line, "it is not understood")
        if env and not recipe.runs and re.search(r"install|build", text):
            recipe.cannot_use(f"{min(env)}=... {text}", line, "a build gets no variables")
        for unread in () if recipe.runs else command.unread:
            if not _HARMLESS.fullmatch(unread):
                recipe.cannot_use(unread, line, "it is not understood")


def _usable_variables(command: ShellCommand, recipe: ProjectRecipe) -> dict[str, str]:
    usable = {}
    for name, value in command.env.items():
        if not (FOREIGN_VARIABLE.fullmatch(name) or re.search("[$`]", value)):
            usable[name] = value
        elif name != "PYTHONPATH":  # that only leads to the project's own build
            recipe.cannot_use(f"{name}={value}", command.line, "a report may not set that variable")
    return usable


def _read_source(program: str, arguments: list[str], recipe: ProjectRecipe) -> bool:
    """Note a step that gets the sources or enters them. Return False for any other."""
    words = [word for word in arguments if not word.startswith("-")]
    if (program, *words[:2]) == ("gh", "repo", "clone") and words[2:]:
        return _read_address(f"https://github.com/{words[2]}", recipe)
    if program == "git" and words[:1] == ["clone"]:
        branch = re.search(r" (?:-b|--branch)[ =](\S+)", " ".join(["", *arguments]))
        is_read = any(_read_address(word, recipe) for word in words)
        return is_read and (not branch or _read_revision(branch[1], recipe))
    if program == "git" and words[:1] in (["checkout"], ["switch"], ["reset"]) and len(words) == 2:
        return "-b" not in arguments and _read_revision(words[1], recipe)
    if program in ("wget", "curl") and any("/archive/" in word for word in words):
        return any(_read_address(word, recipe) for word in words)
    if program.startswith("pip") and words[:1] == ["download"]:
        name, _, version = words[-1].partition("==")
        recipe.name, recipe.version = name_of(name), version if is_version(version) else None
        return True
    if program in ("wget", "curl", "tar", "unzip", "cd"):
        for word in words:
            if found := logs.RELEASE.fullmatch(_ARCHIVE.sub("", basename(word.rstrip("/")))):
                recipe.name = recipe.name or logs.package_name(found["name"])
                recipe.version = recipe.version or found["version"]
                return True
        # Tests are started at the top of the tree, whatever folder the reporter was in.
        is_above = program == "cd" and logs.package_name(basename("".join(words).rstrip("/")))
        return bool(is_above and recipe.name in ("", is_above)) or program in ("tar", "unzip")
    return False


def _read_address(address: str, recipe: ProjectRecipe) -> bool:
    if not (found := _REPOSITORY.fullmatch(address[:300])):
        return False
    recipe.repository = f"{found['scheme'] or 'https'}://{found['host']}/{found['path']}"
    recipe.name = logs.package_name(basename(found["path"]))
    return not found["revision"] or _read_revision(found["revision"].split("/")[0], recipe)


def _read_revision(revision: str, recipe: ProjectRecipe) -> bool:
    revision = re.sub("^(origin|tags)/", "", revision)
    if is_usable := bool(REVISION.fullmatch(revision)):
        recipe.revision, recipe.version = revision, version_of_tag(revision)
    return is_usable


def _read_install(arguments: list[str], recipe: ProjectRecipe) -> None:
    """Note what is the project's own. Plain requirements are read with those of any report."""
    for before, word in pairwise(["", *arguments]):
        if before in ("-r", "--requirement"):
            recipe.requirement_files += (word,)
        elif word.startswith("git+") and not recipe.name:
            _read_address(word, recipe)
        elif word.startswith(".") and re.fullmatch(r"[^\[]*\[[\w, -]+\]", word):
            recipe.extras += extras_in(word[word.index("[") :])


def _test_run(words: Sequence[str], line: int, recipe: ProjectRecipe) -> TestRun | None:
    """Return what a command runs, if that is pytest, unittest or a script among the tests."""
    program, *arguments = basename(words[0]), *words[1:]
    text, flags, is_guess = shlex.join(words), list[str](), False
    if _INDIRECT.fullmatch(text):
        recipe.cannot_use(text, line, "pytest is run in its place")
        passed_on = arguments[arguments.index("--") + 1 :] if "--" in arguments else []
        rest, is_guess = [*PYTEST, *passed_on], True
    elif re.fullmatch(r"py\.?test[-\d.]*", program) and "--version" not in arguments:
        rest = [*PYTEST, *arguments]
    elif PYTHON_PROGRAM.fullmatch(program):
        flags, rest = split_flags(arguments)
        is_script = bool(re.fullmatch(r"(?!setup\.py)[\w./-]+\.py", "".join(rest[:1])))
        is_test = is_script and (recipe.name or "test" in rest[0])
        if not (is_test or rest[:2] in (["-m", "pytest"], ["-m", "unittest"])):
            return None
    else:
        return None
    kept, is_pytest = [], tuple(rest[:2]) == PYTEST
    for before, word in pairwise(["", *rest]):
        if not (is_pytest and (_LEFT_OUT.fullmatch(word) or _TAKES_A_VALUE.fullmatch(before))):
            kept.append(word)
    if kept != rest:
        dropped = shlex.join(word for word in rest if word not in kept)
        recipe.cannot_use(dropped, line, "options for reports, workers, pdb and paths are left out")
    recipe.note("test", text, line)
    return TestRun(line=line, arguments=(*flags, *kept), is_guess=is_guess)


def _read_log(log: str, recipe: ProjectRecipe) -> None:
    """Add the commands that a log echoes, and in front of all the test that died."""
    if not any(statement.name == "source" for statement in recipe.statements):
        line = next((found.line for found in recipe.statements if found.name == "project"), 0)
        build = f"the reporter's build of {recipe.name}"
        recipe.cannot_use(build, line, "its patches and flags are not known")
    if all(run.is_guess for run in recipe.runs):
        for line, text in list(logs.echoed_commands(log))[-1:]:
            words = words_of(re.split(r" [|;&>]| 2>", re.sub(r"^([A-Z_]+=\S* )*", "", text))[0])
            if words and (run := _test_run(words, line, recipe)):
                recipe.runs = [run]
    first = recipe.runs[0] if recipe.runs else TestRun(line=0, arguments=PYTEST)
    if "pytest" in first.arguments and (dying := logs.dying_test(log)):
        line, test = dying
        recipe.note("test", shlex.join(test), line)
        runner = first.arguments[: first.arguments.index("pytest") + 1]
        alone = TestRun(line=line, arguments=(*runner, *test), env=first.env)
        # If it passes alone, it may need the tests before it.
        recipe.runs = [alone, *(recipe.runs or [replace(first, line=line)])]
    elif not recipe.runs and "test session starts" in log:
        recipe.runs = [first]
