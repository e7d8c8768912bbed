"""Building a case's extensions, shared libraries and programs, once for each set of inputs."""

from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import replace

from crashmatrix.environments.builds import BUILD_KINDS
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.native import embedding, preprocessor, steps
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.model.errors import BuildError, Unavailable, Unsupported
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.limits import Limits
from crashmatrix.model.repro import Native, Repro
from crashmatrix.runtimes.protocol import CompiledLanguage, Toolchain
from crashmatrix.store.services import Services

# Unoptimised and with assertions: a repro's own fault should be neither removed nor hidden.
_FLAGS = ("-fPIC", "-g", "-O0")
# Errors since GCC 14 and warnings before it. An outcome should not depend on which is installed.
_C_WARNINGS = ("incompatible-pointer-types", "int-conversion", "implicit-function-declaration")


class NativeArtifact(msgspec.Struct, frozen=True):
    # Its path in the scratch folder.
    name: str
    entry: Path
    compiler: str

    @property
    def file(self) -> Path:
        return self.entry / "built.so"


def build_all(
    services: Services,
    interpreter: Interpreter,
    packages: PackageSet,
    repro: Repro,
    natives: tuple[Native, ...],
    contained: bool = False,
) -> list[NativeArtifact]:
    """Build the native code in order, so that each part can link to the libraries before it.

    A compiler reads whatever files a source names, so `contained` keeps it from the user's.
    """
    built: list[NativeArtifact] = []
    libraries: list[NativeArtifact] = []
    for native in natives:
        linked = tuple(libraries) if native.ldflags else ()
        builder = _NativeBuilder(services, interpreter, packages, repro, native, linked, contained)
        key = ("native", interpreter, packages.entry, repro, native, linked, contained)
        built.append(services.provisioned(key, builder.build))
        if native.kind == "library":
            libraries.append(built[-1])
    return built


def _language(source: str) -> CompiledLanguage:
    return "c" if source.endswith(".c") else "c++"


class _NativeBuilder:
    def __init__(
        self,
        services: Services,
        interpreter: Interpreter,
        packages: PackageSet,
        repro: Repro,
        native: Native,
        libraries: tuple[NativeArtifact, ...],
        contained: bool,
    ) -> None:
        self._contained = contained
        self._services = services
        self._interpreter = interpreter
        self._packages = packages
        self._repro = repro
        self._native = native
        self._libraries = libraries

    def build(self) -> NativeArtifact:
        native, interpreter = self._native, self._interpreter
        files = steps.build_inputs(self._repro)
        sources = list(native.sources)
        for index, source in enumerate(sources):
            if source.endswith(".pyx"):
                from crashmatrix.environments.native import cython

                generated = cython.translate(
                    self._services,
                    interpreter,
                    self._packages,
                    native,
                    source,
                    files,
                    self._contained,
                )
                files, sources[index] = files | generated, next(iter(generated))
        language: CompiledLanguage = "c++" if "c++" in map(_language, sources) else "c"
        toolchain = interpreter.toolchain(language)
        leaves_container = interpreter.runtime.in_container and not toolchain.runtime.in_container
        if self._contained and leaves_container:
            raise Unsupported("a report's native code is not compiled outside a container")
        if "-fopenmp" in (*native.cflags, *native.ldflags) and not toolchain.has_openmp:
            raise Unsupported("there is no OpenMP runtime for musl here")

        command = self._command(toolchain, language, sources)
        entry = self._services.store.get(
            "builds",
            (
                command,
                files,
                toolchain.identity,
                interpreter.installation.identity,
                self._libraries,
                preprocessor.TRACING,
                self._contained,
            ),
            lambda folder: self._compile(toolchain, language, command, files, folder),
            f"building {self._repro.name}/{native.name} for Python {interpreter.facts.version}",
            still_valid=steps.outside_files_unchanged,
        )
        return NativeArtifact(self._file_name(), entry.path, entry.info["compiler"])

    def _file_name(self) -> str:
        name = self._native.name
        if self._native.kind == "executable":
            return name
        if self._native.kind == "library":
            return f"lib{name.removeprefix('lib').removesuffix('.so')}.so"
        return name.replace(".", "/") + self._interpreter.facts.extension_suffix

    def _python_flags(self) -> list[str]:
        interpreter = self._interpreter
        return [
            *_FLAGS,
            *BUILD_KINDS[interpreter.facts.build].native_cflags,
            *(f"-I{folder}" for folder in dict.fromkeys(interpreter.facts.includes)),
            *interpreter.installation.cflags,
        ]

    def _command(
        self, toolchain: Toolchain, language: CompiledLanguage, sources: list[str]
    ) -> list[str]:
        native, site = self._native, self._packages.site
        includes = [".", *dict.fromkeys(str(PurePosixPath(source).parent) for source in sources)]
        if site:
            includes += [str(site), *(str(site / folder) for folder in native.package_includes)]
        ldflags = [*native.ldflags, *toolchain.ldflags]
        if self._interpreter.installation.provider == "conda-forge" and self._repro.conda:
            prefix = self._interpreter.installation.entry
            includes.append(f"{prefix}/include")
            ldflags += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        if native.kind == "library":
            ldflags.append(f"-Wl,-soname,{self._file_name()}")
        if self._libraries:
            ldflags += ["-L.", "-Wl,-rpath,$ORIGIN" + "/.." * self._file_name().count("/")]
        is_program = native.kind == "executable"
        if is_program:
            ldflags += embedding.link_flags(self._interpreter)

        command = list(toolchain.command)
        if not is_program:
            command.append("-shared")
        command += self._python_flags()
        if language == "c":
            command += [f"-Wno-error={warning}" for warning in _C_WARNINGS]
        command += [f"-I{folder}" for folder in dict.fromkeys(includes)]
        command += native.cflags
        for source in sources:
            # A C++ driver would compile .c files as C++.
            command += ["-x", _language(source), f"./{source}" if source[0] == "-" else source]
        return [*command, "-x", "none", "-o", "built.so", *ldflags]

    def _compile(
        self,
        toolchain: Toolchain,
        language: CompiledLanguage,
        command: list[str],
        files: dict[str, bytes],
        folder: Path,
    ) -> dict[str, Any]:
        report = self._run(toolchain, command, files)
        if not report.ok:
            failure = steps.failure(report, self._native.name)
            if isinstance(failure, BuildError):
                self._check_toolchain(toolchain, language)
            raise failure
        (folder / "built.so").write_bytes(report.collected["built.so"])
        words = [word for word in command if word not in ("-o", "built.so")]
        tracing = ["/bin/sh", "-c", f'"$@" {preprocessor.TRACING}', "sh", *words]
        trace = self._run(toolchain, tracing, files).stdout
        preprocessor.check_configuration(trace, self._interpreter.facts, self._native.name)
        read = set() if toolchain.runtime.in_container else preprocessor.files_in(trace)
        outside = steps.outside_files(read | steps.linked_files(command), self._services.settings)
        return {
            "compiler": self._services.once(toolchain.identity, lambda: self._version(toolchain)),
            "outside": {path: steps.stamp_of(path) for path in outside},
        }

    def _check_toolchain(self, toolchain: Toolchain, language: CompiledLanguage) -> None:
        """Raise `Unavailable` if even an empty module fails to build: the repro is not at fault."""
        openmp = {"-fopenmp"} & {*self._native.cflags, *self._native.ldflags}
        needs_python = self._native.kind != "library"
        headers = ["Python.h" if needs_python else "stdio.h"]
        if openmp:
            headers.append("omp.h")
        source = "".join(f"#include <{header}>\n" for header in headers).encode()
        command = [*toolchain.command, "-shared", *self._python_flags(), *openmp]
        command += ["-x", language, "empty", "-o", "built.so"]
        report = self._services.provisioned(
            ("toolchain works", *command, toolchain.identity, source),
            lambda: self._run(toolchain, command, {"empty": source}),
        )
        if not report.ok:
            raise Unavailable(
                f"the compiler cannot build even an empty module ({steps.failure(report, 'it')}); "
                "install the headers: `sudo apt-get install build-essential python3-dev`",
                report.output,
            )

    def _version(self, toolchain: Toolchain) -> str:
        return self._run(toolchain, [*toolchain.command, "--version"], {}).stdout.partition("\n")[0]

    def _run(self, toolchain: Toolchain, command: list[str], files: dict[str, bytes]) -> JobReport:
        job = Job(
            argv=tuple(command),
            # Compilers choose their quotation marks by the locale.
            env=toolchain.env | {"LC_ALL": "C"},
            files=files,
            copies={library.name: str(library.file) for library in self._libraries},
            collect=("built.so",),
            keep=4 << 20,
            timeout=steps.BUILD_SECONDS,
        )
        if self._contained:
            # The rules name the compiler, which a shell may stand in front of.
            rules = toolchain.runtime.confining(
                replace(job, argv=toolchain.command), is_stranger=True
            )
            job = replace(rules, argv=job.argv, limits=Limits())
        return toolchain.runtime.run(job)
