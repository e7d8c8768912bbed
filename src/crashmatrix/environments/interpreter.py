"""Installing the chosen interpreter, and checking that it is what was asked for."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.environments.builds import QUIET_SANITIZERS
from crashmatrix.environments.providers import provider_named
from crashmatrix.environments.providers.base import Installation, LazyRuntime, vouches_for
from crashmatrix.environments.providers.conda_forge import CondaForge
from crashmatrix.model.cells import Choice, target_of
from crashmatrix.model.environment import Environment, EnvRequest
from crashmatrix.model.errors import HarnessError, Outage, Unavailable, Unsupported, stop_for
from crashmatrix.model.jobs import Job
from crashmatrix.model.versions import OLDEST_SUPPORTED, SpecKind, is_path, parse_python
from crashmatrix.model.vocabulary import Arch, Build, Libc, canonical_word
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.runtimes.protocol import CompiledLanguage, Runtime, Toolchain
from crashmatrix.runtimes.selection import check_runtime, needs_container, runtime_for
from crashmatrix.store.services import Services
from crashmatrix.store.threads import together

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
    # libpython, if it is there; and what a static one must be linked with.
    library: str
    system_libraries: str
    # Without it `decimal` still works, in Python, and hides any bug in the C module.
    has_c_decimal: bool

    @property
    def glibc_minor(self) -> int:
        return int(self.glibc.split(".")[1]) if self.glibc else 0


class Interpreter(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    installation: Installation
    runtime: Runtime
    facts: Facts
    environment: Environment

    @property
    def identity(self) -> tuple[str, str]:
        return self.installation.identity, self.runtime.identity

    @property
    def markers(self) -> dict[str, str]:
        """The PEP 508 markers in which this interpreter may differ from the harness's."""
        return {
            "python_version": ".".join(self.facts.version.split(".")[:2]),
            "python_full_version": self.facts.version,
            "platform_machine": str(self.environment.arch),
        }

    def toolchain(self, language: CompiledLanguage) -> Toolchain:
        return self.runtime.toolchain(language, self.environment.libc)

    def job(self, *argv: str, timeout: float) -> Job:
        """Return a job with this interpreter's variables, and none of crashmatrix's own."""
        env = self.runtime.env | self.installation.env | QUIET_SANITIZERS
        return Job(argv=argv, env=env, timeout=timeout, sysroot=self.installation.sysroot)


def interpreter_for(
    services: Services, choice: Choice, conda_packages: tuple[str, ...] = ()
) -> Interpreter:
    if choice.outcome is not None:
        raise stop_for(choice.outcome, choice.problem)
    return services.provisioned(
        ("interpreter", choice, conda_packages),
        lambda: _provision(services, choice, conda_packages),
    )


def _provision(services: Services, choice: Choice, conda: tuple[str, ...]) -> Interpreter:
    request = choice.request
    if conda and choice.provider != "conda-forge":
        raise Unsupported(f"conda packages need an interpreter from conda-forge: {conda[0]}")
    check_runtime(services, request)

    def make_runtime() -> Runtime:
        return services.provisioned(
            ("runtime", request), lambda: runtime_for(services, request, _inputs(services, choice))
        )

    def install() -> Installation:
        if conda:
            return CondaForge().install_with(services, choice.release, target_of(request), conda)
        return _install(services, choice, make_runtime)

    # A first image takes longer than all else, and most providers need not wait for it.
    runtime, installation = together(make_runtime, install)

    def probe(_: Path | None = None) -> dict[str, Any]:
        return _probe(installation, runtime)

    # The user's own interpreter can change in ways that its executable does not show.
    if installation.provider == "path":
        facts = msgspec.convert(probe(), Facts)
    else:
        inputs = (installation.identity, runtime.identity, _PROBE)
        facts = msgspec.convert(services.store.get("facts", inputs, probe).info, Facts)
    # The path that it is known by in containers, where the two differ.
    location, cache_dir = services.settings.cache_location, services.settings.cache_dir
    for field in ("base_executable", "library"):
        if (path := Path(getattr(facts, field))).is_relative_to(location):
            facts = replace(facts, **{field: str(cache_dir / path.relative_to(location))})
    environment = _environment(facts, installation, runtime, request)
    _check(environment, choice)
    return Interpreter(
        installation=installation, runtime=runtime, facts=facts, environment=environment
    )


def _inputs(services: Services, choice: Choice) -> tuple[str, ...]:
    if choice.provider != "path" or not needs_container(choice.request):
        return ()
    target = target_of(choice.request)
    installation = provider_named("path").install(
        services, choice.release, target, lambda: host_runtime(services)
    )
    facts = msgspec.convert(_probe(installation, host_runtime(services)), Facts)
    return tuple(dict.fromkeys(facts.prefixes))


def _install(services: Services, choice: Choice, runtime: LazyRuntime) -> Installation:
    target = target_of(choice.request)
    try:
        return provider_named(choice.provider).install(services, choice.release, target, runtime)
    except Outage:
        for name in choice.substitutes:
            provider = provider_named(name)
            with suppress(Outage, Unavailable):
                release = Version(choice.release)
                vouched = vouches_for(provider, services, target, release)
                if vouched or release in provider.releases(services, target):
                    installation = provider.install(services, choice.release, target, runtime)
                    services.progress.note(
                        f"{choice.provider} cannot be reached; {name} provides {choice.release}"
                    )
                    return installation
        raise


def _probe(installation: Installation, runtime: Runtime) -> dict[str, Any]:
    job = Job(
        argv=(installation.executable, "-I", "-c", _PROBE),
        env=runtime.env | installation.env | QUIET_SANITIZERS,
        sysroot=installation.sysroot,
        timeout=60,
    )
    if installation.provider == "path":
        # A version manager's shim needs the user's home and its own tools.
        user = {name: value for name, value in runtime.tool_env.items() if name in ("HOME", "PATH")}
        job = msgspec.structs.replace(job, env=job.env | user)
    report = runtime.run(job)
    with suppress(msgspec.DecodeError):
        if report.ok:
            facts = msgspec.json.decode(report.stdout.strip().rpartition("\n")[2], type=Facts)
            return msgspec.structs.asdict(facts)
    reason = report.output.strip().rpartition("\n")[2] or "it said nothing"
    name = Path(installation.executable).name
    if "libcrypt.so.1: cannot open" in report.output:
        raise Unavailable(
            f"{name} needs libcrypt.so.1, as uv's builds from before mid-2023 do; install "
            "libcrypt1 (Fedora, Arch: libxcrypt-compat), or add --container"
        )
    raise HarnessError(f"{name} does not start as CPython 3.7 or newer: {reason}", report.output)


def _environment(
    facts: Facts, installation: Installation, runtime: Runtime, request: EnvRequest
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
    differences = []
    for wanted, actual in (
        (request.build if custom else asked.build, found.build),
        (asked.libc, found.libc),
        (asked.arch, found.arch),
    ):
        if wanted is not None and wanted != actual:
            differences.append(f"{actual} where {wanted} was asked for")
    if request.python and not is_path(request.python):
        spec = parse_python(request.python)
        if own:
            right = spec.kind in (SpecKind.LATEST, SpecKind.PRERELEASE) or spec.specifier.contains(
                found.python, prereleases=True
            )
        else:
            right = Version(found.python) == Version(choice.release)
        if not right or (spec.free_threaded != found.free_threaded and not custom):
            differences.append(f"{found.release} where {request.python} was asked for")
    if differences:
        raise HarnessError(f"the interpreter is {', and '.join(differences)}")
