"""Installing the chosen interpreter, and checking that it is what was asked for."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from crashmatrix.environment import Environment, Request
from crashmatrix.errors import HarnessError, Outage, Unavailable, Unsupported
from crashmatrix.plan.resolve import Choice, target_of
from crashmatrix.providers import provider_named
from crashmatrix.providers.base import Installation, vouches_for
from crashmatrix.runtimes.jobs import Job, Runtime
from crashmatrix.runtimes.selection import needs_container, runtime_for
from crashmatrix.specs import OLDEST_SUPPORTED, Kind, is_path, parse_python
from crashmatrix.vocabulary import Arch, Build, Libc, Outcome, canonical_word
from crashmatrix.workspace import Workspace

_PROBE = Path(__file__).with_name("probe_script.py").read_text(encoding="utf-8")


class Facts(msgspec.Struct, frozen=True):
    """What `probe_script.py` prints."""

    implementation: str
    version: str
    free_threaded: bool
    build: Build
    glibc: str
    machine: str
    extension_suffix: str
    includes: tuple[str, ...]
    base_executable: str
    prefixes: tuple[str, ...]
    venv_packages: tuple[str, ...]


class Interpreter(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    installation: Installation
    runtime: Runtime
    facts: Facts
    environment: Environment

    @property
    def series(self) -> str:
        return "{}.{}".format(*self.facts.version.split("."))

    @property
    def identity(self) -> tuple[str, str]:
        return self.installation.identity, self.runtime.identity

    def job(self, *argv: str, timeout: float) -> Job:
        """A job with this interpreter's variables, and none of the harness's."""
        env = self.runtime.env | self.installation.env
        return Job(argv=argv, env=env, timeout=timeout, sysroot=self.installation.sysroot)


def interpreter_for(
    workspace: Workspace, choice: Choice, conda_packages: tuple[str, ...] = ()
) -> Interpreter:
    if choice.outcome is not None:
        raise (Unavailable if choice.outcome is Outcome.UNAVAILABLE else Outage)(choice.problem)
    return workspace.provisioned(
        ("interpreter", choice, conda_packages),
        lambda: _provision(workspace, choice, conda_packages),
    )


def _provision(workspace: Workspace, choice: Choice, conda: tuple[str, ...]) -> Interpreter:
    request = choice.request
    if conda and choice.provider != "conda-forge":
        raise Unsupported(f"conda packages need an interpreter from conda-forge: {conda[0]}")
    runtime = workspace.provisioned(
        ("runtime", request), lambda: runtime_for(workspace, request, _inputs(workspace, choice))
    )
    if conda:
        from crashmatrix.providers.conda_forge import PROVIDER

        installation = PROVIDER.install_with(workspace, choice.release, target_of(request), conda)
    else:
        installation = _install(workspace, choice, runtime)

    def probe(_: Path | None = None) -> dict[str, Any]:
        return _probe(installation, runtime)

    # The user's own interpreter can change in ways that its executable does not show.
    if installation.provider == "path":
        facts = msgspec.convert(probe(), Facts)
    else:
        inputs = (installation.identity, runtime.identity, _PROBE)
        facts = msgspec.convert(workspace.store.get("facts", inputs, probe).info, Facts)
    environment = _environment(facts, installation, runtime, request)
    _check(environment, choice)
    return Interpreter(
        installation=installation, runtime=runtime, facts=facts, environment=environment
    )


def _inputs(workspace: Workspace, choice: Choice) -> tuple[str, ...]:
    if choice.provider != "path" or not needs_container(choice.request):
        return ()
    target = target_of(choice.request)
    installation = provider_named("path").install(workspace, choice.release, target, workspace.host)
    facts = msgspec.convert(_probe(installation, workspace.host), Facts)
    return tuple(dict.fromkeys(facts.prefixes))


def _install(workspace: Workspace, choice: Choice, runtime: Runtime) -> Installation:
    target = target_of(choice.request)
    try:
        return provider_named(choice.provider).install(workspace, choice.release, target, runtime)
    except Outage:
        for name in choice.substitutes:
            provider = provider_named(name)
            with suppress(Outage, Unavailable):
                release = Version(choice.release)
                vouched = vouches_for(provider, workspace, target, release)
                if vouched or release in provider.releases(workspace, target):
                    installation = provider.install(workspace, choice.release, target, runtime)
                    workspace.progress.note(
                        f"{choice.provider} cannot be reached; {name} provides {choice.release}"
                    )
                    return installation
        raise


def _probe(installation: Installation, runtime: Runtime) -> dict[str, Any]:
    job = Job(
        argv=(installation.executable, "-I", "-c", _PROBE),
        env=runtime.env | installation.env | {"ASAN_OPTIONS": "detect_leaks=0"},
        sysroot=installation.sysroot,
        timeout=60,
    )
    if installation.provider == "path" and runtime.name == "host":
        # A version manager's shim needs the user's home and its own tools.
        user = {"HOME": str(Path.home()), "PATH": os.environ.get("PATH", os.defpath)}
        job = msgspec.structs.replace(job, env=job.env | user)
    report = runtime.run(job)
    with suppress(msgspec.DecodeError):
        if report.ok:
            facts = msgspec.json.decode(report.stdout.strip().rpartition("\n")[2], type=Facts)
            return msgspec.structs.asdict(facts)
    reason = report.output.strip().rpartition("\n")[2] or "it said nothing"
    name = Path(installation.executable).name
    raise HarnessError(f"{name} does not start as CPython 3.7 or newer: {reason}", report.output)


def _environment(
    facts: Facts, installation: Installation, runtime: Runtime, request: Request
) -> Environment:
    if facts.implementation != "cpython":
        raise HarnessError(f"the interpreter is {facts.implementation}, not CPython")
    if Version(facts.version) < OLDEST_SUPPORTED:
        raise HarnessError(f"the interpreter is {facts.version}; crashmatrix tests 3.7 and newer")
    if canonical_word(facts.machine) not in tuple(Arch):
        raise HarnessError(f"the interpreter is for {facts.machine}, not x86-64 or arm64")
    return Environment(
        python=facts.version,
        free_threaded=facts.free_threaded,
        build=facts.build,
        libc=Libc.GLIBC if facts.glibc else Libc.MUSL,
        arch=Arch(canonical_word(facts.machine)),
        provider=installation.provider,
        runtime=runtime.name,
        emulated=runtime.emulated,
        distribution=installation.distribution,
        image=request.image,
    )


def _check(found: Environment, choice: Choice) -> None:
    request = choice.request
    own = choice.provider in ("path", "image")
    asked = request if own else target_of(request)
    # Configure flags may make any build of it.
    custom = bool(request.configure)
    differences = [
        f"{actual} where {wanted} was asked for"
        for wanted, actual in (
            (request.build if custom else asked.build, found.build),
            (asked.libc, found.libc),
            (asked.arch, found.arch),
        )
        if wanted is not None and wanted != actual
    ]
    if request.python and not is_path(request.python):
        spec = parse_python(request.python)
        if own:
            right = spec.kind in (Kind.LATEST, Kind.PRERELEASE) or spec.specifier.contains(
                found.python, prereleases=True
            )
        else:
            right = Version(found.python) == Version(choice.release)
        if not right or (spec.free_threaded != found.free_threaded and not custom):
            actual = found.python + "t" * found.free_threaded
            differences.append(f"{actual} where {request.python} was asked for")
    if differences:
        raise HarnessError(f"the interpreter is {', and '.join(differences)}")
