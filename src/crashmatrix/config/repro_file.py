"""The keys of `repro.toml`, and the checks that turn them into a `Repro`."""

import posixpath
import re
from pathlib import Path

from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier
from packaging.version import InvalidVersion, Version

from crashmatrix.config.files import Files
from crashmatrix.config.tables import located
from crashmatrix.model import requirements
from crashmatrix.model.errors import UsageError
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import (
    DEFAULT_TIMEOUT,
    PYTEST,
    Case,
    Expectation,
    Native,
    Origin,
    Repro,
    Suite,
    Table,
)
from crashmatrix.model.text import normalised_lines, suggestion
from crashmatrix.model.versions import parse_specifier
from crashmatrix.model.vocabulary import Check, Outcome

DEFAULT_CASE = "default"
SOURCE_SUFFIXES = (".c", ".cpp", ".cc", ".cxx", ".pyx")
MAX_REPEAT = 100_000
REVISION = re.compile(r"\w[\w./+-]{0,200}", re.A)


class CaseTable(Table, frozen=True, kw_only=True):
    program: str | None = None
    run: tuple[str, ...] | None = None
    control: bool = False
    expect: tuple[Expectation, ...] = ()
    env: dict[str, str] = {}
    timeout: float | None = None
    repeat: int | None = None
    requires_python: str | None = None
    native: tuple[str, ...] | None = None
    child_crashes: bool | None = None
    trace: bool | None = None
    endless: bool | None = None
    console_script: str | None = None
    prints: str | None = None
    fails_on: str | None = None
    display: bool | None = None
    check: tuple[Check, ...] = ()


class ReproTable(Table, frozen=True, kw_only=True):
    title: str = ""
    links: tuple[str, ...] = ()
    requires_python: str | None = None
    default: bool = True
    dependencies: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    env: dict[str, str] = {}
    timeout: float = DEFAULT_TIMEOUT
    repeat: int = 1
    child_crashes: bool = True
    trace: bool = True
    endless: bool = False
    console_script: str | None = None
    prints: str | None = None
    fails_on: str | None = None
    display: bool = False
    check: tuple[Check, ...] = ()
    project: Origin | None = None
    from_source: str = ""
    build_with: tuple[str, ...] = ()
    versions: dict[str, tuple[str, ...]] = {}
    native: tuple[Native, ...] = ()
    cases: dict[str, CaseTable] = {}
    program: str | None = None
    # For a repro with one case.
    run: tuple[str, ...] | None = None
    expect: tuple[Expectation, ...] = ()


def make_repro(name: str, path: Path, table: ReproTable, files: Files, script: str | None) -> Repro:
    """Validate a repro's table and build the `Repro`. Cases run `script` by default."""
    if table.cases and table.expect:
        raise UsageError("expect: a repro with [cases] has its expectations there; move it")
    _check_specifier(table.requires_python, "requires-python")
    _check_env(table.env, "env")
    natives = tuple(
        _native(native, files, f"native[{index}]") for index, native in enumerate(table.native)
    )
    if len({native.name for native in natives}) < len(natives):
        raise UsageError("native: two entries have the same name; rename one")
    table = replace(table, native=natives)
    cases = table.cases or {DEFAULT_CASE: CaseTable(expect=table.expect)}

    with located("dependencies"):
        base = path if path.is_dir() else (path.resolve() if path.is_symlink() else path).parent
        dependencies = [requirements.checked(dependency, base) for dependency in table.dependencies]
    _check_conda(table.conda)
    _check_sources(table)
    versions = {
        requirements.name_of(package): _versions(package, listed)
        for package, listed in table.versions.items()
    }
    named = {*versions, *map(requirements.name_of, (*dependencies, *table.conda))}
    sources: list[str] = []
    for native in natives:
        sources += native.sources
    if "cython" not in named and any(source.endswith(".pyx") for source in sources):
        dependencies.append("cython")
    return Repro(
        name=name,
        path=path,
        cases=tuple(
            _case(key, case, table, files, script, f"cases.{key}." if table.cases else "")
            for key, case in cases.items()
        ),
        files=files.contents,
        executables=files.executables,
        title=table.title,
        links=table.links,
        default=table.default,
        dependencies=tuple(dependencies),
        conda=table.conda,
        versions=versions,
    )


def _check_sources(table: ReproTable) -> None:
    project = table.project
    lines = {"from-source": [table.from_source] if table.from_source else []}
    lines |= {"build-with": [*table.build_with], "project": [project.package] if project else []}
    for key, requirements_of_key in lines.items():
        if not all(map(requirements.plain_requirement, requirements_of_key)):
            raise UsageError(f"{key}: name a package of the index, as 'name' or 'name==1.2'")
    if project and not re.fullmatch(r"(https?://[\w.:-]+(/\w[\w.-]*)+)?", project.repository):
        raise UsageError("project.repository: write an address such as https://HOST/OWNER/NAME")
    if project and project.revision and not REVISION.fullmatch(project.revision):
        raise UsageError("project.revision: name a commit, a tag or a branch")


def _check_env(env: dict[str, str], key: str) -> None:
    for name in env:
        if not name or "=" in name or "\0" in name:
            raise UsageError(f'{key}: {name!r} cannot name a variable; write NAME = "value"')


def _case(
    name: str, case: CaseTable, repro: ReproTable, files: Files, script: str | None, key: str
) -> Case:
    if not name.strip() or not name.isprintable():
        raise UsageError(f"cases: {name!r} cannot name a case; use letters, digits and dashes")
    program = case.program or repro.program
    console_script = case.console_script or repro.console_script
    if case.program and not case.console_script:
        console_script = None
    elif case.console_script and not case.program:
        program = None
    if console_script and program:
        raise UsageError(f"{key}console-script: a case runs that or a `program`; remove one")
    if console_script and not re.fullmatch(r"\w[\w.+-]*", console_script):
        raise UsageError(
            f"{key}console-script: {console_script!r} is not the name of a command; "
            'write one such as "mypy", and put its arguments in `run`'
        )
    is_python = not (program or console_script)
    run = case.run or repro.run or ((script,) if script and is_python else ())
    programs = [native.name for native in repro.native if native.kind == "executable"]
    if program and program not in programs:
        raise UsageError(
            f'{key}program: no [[native]] with kind = "executable" is named {program!r}; '
            + suggestion(program, programs)
        )
    if is_python and not run:
        other = f', or give program = "{programs[0]}"' if programs else ""
        raise UsageError(f'{key}run: say what follows `python`, as in run = ["repro.py"]{other}')
    arguments, command = PythonArguments.of(run), () if run[:2] == PYTEST else ("python",)
    if repro.project and not is_python:
        raise UsageError(f"{key}run: with a [project], say what follows `python`")
    if is_python and (file := arguments.script) and not (file.startswith("/") or repro.project):
        _existing(file, files, f"{key}run")
    _check_specifier(case.requires_python, f"{key}requires-python")
    _check_env(case.env, f"{key}env")
    natives = {native.name: native for native in repro.native}
    for wanted in case.native or ():
        if wanted not in natives:
            hint = suggestion(wanted, natives)
            raise UsageError(f"{key}native: no [[native]] is named {wanted!r}; {hint}")
    if (case.repeat or repro.repeat) > MAX_REPEAT:
        raise UsageError(f"{key}repeat: is above the limit of {MAX_REPEAT}; lower it")
    check, *more = case.check or repro.check or (Check.NONE,)
    if more:
        raise UsageError(
            f"{key if case.check else ''}check: a case has one; "
            "write a case for each, or list them in matrix.toml"
        )
    prints = repro.prints if case.prints is None else case.prints
    for index, entry in enumerate(case.expect):
        if entry.printed and Outcome.FAIL in entry.outcome and not normalised_lines(prints):
            raise UsageError(
                f"{key}expect[{index}].printed: describes a wrong output; give the right one "
                "as `prints`"
            )
    fails_on = repro.fails_on if case.fails_on is None else case.fails_on
    if fails_on and len(fails_on.strip().splitlines()) != 1:
        raise UsageError(
            f'{key}fails-on: must be a part of one line, such as "OverflowError: int too big"'
        )
    return Case(
        origin=repro.project,
        suite=Suite(project="", command=command) if repro.project else None,
        from_source=requirements.name_of(repro.from_source),
        build_with=repro.build_with,
        check=check,
        name=name,
        run=run,
        control=case.control,
        expect=tuple(
            _expectation(entry, f"{key}expect[{index}]") for index, entry in enumerate(case.expect)
        ),
        env=repro.env | case.env,
        timeout=case.timeout or repro.timeout,
        repeat=case.repeat or repro.repeat,
        requires_python=case.requires_python or repro.requires_python,
        native=tuple(
            native
            for native in repro.native
            if case.native is None or native.name in (*case.native, program)
        ),
        program=program,
        child_crashes=repro.child_crashes if case.child_crashes is None else case.child_crashes,
        trace=repro.trace if case.trace is None else case.trace,
        endless=repro.endless if case.endless is None else case.endless,
        console_script=console_script,
        prints=prints or None,
        fails_on=fails_on.strip() if fails_on else None,
        display=repro.display if case.display is None else case.display,
    )


def _existing(name: str, files: Files, key: str) -> str:
    normal = posixpath.normpath(name)
    if normal not in files.contents and f"{normal}/__main__.py".removeprefix("./") not in (
        files.contents
    ):
        hint = suggestion(name, list(files.contents)[:20])
        raise UsageError(f"{key}: the repro has no file {name!r}; {hint}")
    return normal


def _native(native: Native, files: Files, key: str) -> Native:
    pattern = r"[\w.+-]+" if native.kind != "extension" else r"[^\W\d]\w*(\.[^\W\d]\w*)*"
    if not re.fullmatch(pattern, native.name):
        raise UsageError(
            f"{key}.name: {native.name!r} is no module name; use letters, digits and _"
        )
    taken = {".", "..", *(name.partition("/")[0] for name in files.contents)}
    if native.kind == "executable" and native.name in taken:
        raise UsageError(f"{key}.name: the repro has a file {native.name!r}; remove or rename it")
    if not native.sources:
        raise UsageError(f"{key}.sources: is empty; list the source files")
    sources = tuple(_existing(source, files, f"{key}.sources") for source in native.sources)
    for source in sources:
        if not source.endswith(SOURCE_SUFFIXES):
            kinds = ", ".join(SOURCE_SUFFIXES)
            raise UsageError(f"{key}.sources: cannot compile {source!r}; list only {kinds} files")
    if sum(source.endswith(".pyx") for source in sources) > 1:
        raise UsageError(f"{key}.sources: a module has one .pyx; give each its own [[native]]")
    return replace(native, sources=sources)


def _expectation(expectation: Expectation, key: str) -> Expectation:
    if not expectation.outcome:
        raise UsageError(f'{key}.outcome: is empty; name one, such as "segfault"')
    for specifier in expectation.python:
        if re.search(r"[\d*]t\b", specifier):
            raise UsageError(f"{key}.python: drop the t, and select with free-threaded = true")
        _check_specifier(specifier, f"{key}.python")
    for name, specifier in expectation.packages.items():
        _check_specifier(specifier, f"{key}.packages.{name}")
    packages = {
        requirements.name_of(name): specifier for name, specifier in expectation.packages.items()
    }
    return replace(expectation, packages=packages)


def _check_specifier(specifier: str | None, key: str) -> None:
    try:
        parse_specifier(specifier or "")
    except InvalidSpecifier:
        raise UsageError(
            f'{key}: {specifier!r} is not a version specifier; write one like ">=3.11.0,<3.11.2"'
        ) from None


def _versions(package: str, versions: tuple[str, ...]) -> tuple[str, ...]:
    if not re.fullmatch(r"\w[\w.-]*", package, re.ASCII) or not versions:
        raise UsageError(f'versions.{package}: write it as name = ["1.2.3", "latest"]')
    tidied = [version.strip().lower().removeprefix("==") for version in versions]
    for version in tidied:
        try:
            if version != "latest":
                Version(version)
        except InvalidVersion:
            raise UsageError(
                f'versions.{package}: {version!r} is no version; write "1.2.3" or "latest"'
            ) from None
    return tuple(dict.fromkeys(tidied))


def _check_conda(specs: tuple[str, ...]) -> None:
    for spec in specs:
        import rattler  # slow to import, and most repros have no need
        from rattler import exceptions

        try:
            rattler.MatchSpec(spec)
            problem = "only conda-forge is used" if "::" in spec else None
        except (exceptions.InvalidMatchSpecError, exceptions.PackageNameMatcherParseError) as error:
            problem = str(error)
        if problem:
            raise UsageError(f"conda: {spec!r}: {problem}; write 'name' or 'name=1.2'")
