"""Translating a .pyx with the cell's version of Cython."""

import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.native import steps
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.environments.packages import harness_interpreter, packages_for
from crashmatrix.model.errors import CellStopped, Unsupported
from crashmatrix.model.limits import Limits
from crashmatrix.model.repro import Native
from crashmatrix.model.requirements import name_of
from crashmatrix.store.services import Services

_CPLUSPLUS = re.compile(rb"^#\s*distutils\s*:\s*language\s*=\s*c\+\+", re.M)


def translate(
    services: Services,
    interpreter: Interpreter,
    packages: PackageSet,
    native: Native,
    source: str,
    files: dict[str, bytes],
    contained: bool,
) -> dict[str, bytes]:
    """Translate a .pyx, and return the generated files with the C or C++ one first.

    Cython writes the same C whichever Python runs it. So the harness's Python does it, once for
    all interpreters and without emulation. Only the cell's own interpreter can make it a failure.
    """
    cplusplus = "--cplus" in native.cython_flags or _CPLUSPLUS.search(files[source])
    stem = source.removesuffix(".pyx")
    # Not `stem.c`, which the repro may have written by hand.
    outputs = (f"{stem}_pyx.{'cpp' if cplusplus else 'c'}", f"{stem}_pyx.h", f"{stem}_pyx_api.h")
    # Older versions take a module's name from its file's, and have no option for it.
    renamed = stem.replace("/", ".") != native.name
    named = native.name.replace(".", "/") + ".pyx" if renamed else source
    arguments = ["-m", "cython", "-3", "-I", ".", "-I", str(Path(source).parent)]
    if packages.site:
        arguments += ["-I", str(packages.site)]
    if cplusplus:
        arguments.append("--cplus")
    arguments += [*native.cython_flags, "-o", outputs[0], named]
    inputs = {**files, named: files[source]}

    def with_python(translator: Interpreter, python: str, identity: object) -> dict[str, bytes]:
        def make(folder: Path) -> dict[str, Any]:
            job = translator.job(python, *arguments, timeout=steps.BUILD_SECONDS)
            if contained:
                job = replace(translator.runtime.confining(job, is_stranger=True), limits=Limits())
            report = translator.runtime.run(replace(job, files=inputs, collect=outputs))
            if not report.ok:
                if "No module named cython" in report.stderr:
                    raise Unsupported("Cython is not installed here; check its marker")
                raise steps.failure(report, source)
            for index, content in enumerate(report.collected.values()):
                (folder / str(index)).write_bytes(content)
            return {"names": list(report.collected)}

        key = (identity, native.name, source, native.cython_flags, files, packages.pins)
        version = packages.versions.get("cython", "")
        entry = services.store.get("builds", key, make, f"translating {source} (Cython {version})")
        names = enumerate(entry.info["names"])
        return {name: (entry.path / str(index)).read_bytes() for index, name in names}

    pin = next((pin for pin in packages.pins if name_of(pin) == "cython"), "")
    if contained:
        return with_python(interpreter, packages.executable, "contained")
    if "==" in pin:
        try:
            harness = harness_interpreter(services)
            tools = packages_for(services, harness, (pin,), packages.sources, wheels_only=True)
            return with_python(harness, tools.executable, "any")
        except CellStopped:
            pass
    return with_python(interpreter, packages.executable, interpreter.identity)
