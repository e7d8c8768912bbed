"""The same ten programs, laid out for crashmatrix, nox, tox and xargs."""

import shlex
import subprocess
import sys
from pathlib import Path

from crashmatrix.environments.interpreter import Interpreter, interpreter_for
from crashmatrix.environments.providers.conda_forge import cpython_builds
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.machine import host_arch
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.conda_downloads import Archive, subdir
from crashmatrix.store.channels.rattler_client import RattlerClient
from crashmatrix.store.services import Services
from crashmatrix.store.threads import in_threads

RELEASES = ("3.9.23", "3.10.13", "3.11.0", "3.11.1", "3.11.2", "3.12.3", "3.13.1", "3.14.2")
SCRIPTS = {
    "empty": "pass",
    "arithmetic": "print(sum(range(10_000)))",
    "serialise": "import json; json.dumps({'a': [1, 2]})",
    "thread": "import threading; t = threading.Thread(); t.start(); t.join()",
    "collect": "import gc; a = []; a.append(a); del a; gc.collect()",
    "null_read": "import ctypes; ctypes.string_at(0)",
    "null_write": "import ctypes; ctypes.memset(0, 0, 1)",
    "aborts": "import os; os.abort()",
    "fatal": "import ctypes; ctypes.pythonapi.Py_FatalError(b'benchmark')",
    "extension": "import faulty",
}
CRASHING = 5
EXTENSION = """#include <Python.h>
PyMODINIT_FUNC PyInit_faulty(void) { return *(PyObject *volatile *)NULL; }
"""
NOXFILE = """import nox

@nox.session(python={releases}, venv_backend="rattler", allow_parallel=True)
def matrix(session):
    folder = session.virtualenv.location
    include = f"-I{{folder}}/include/python" + session.python.rpartition(".")[0]
    session.run_install(
        "cc", "-shared", "-fPIC", "-g", include, "faulty.c", "-o", f"{{folder}}/faulty.so",
        external=True,
    )
    for script in {scripts}:
        session.run("python", script, env={{"PYTHONPATH": folder}}, success_codes=[0, -6, -11])
"""


def interpreters(services: Services, specs: tuple[str, ...]) -> list[Interpreter]:
    resolver = resolver_for(services)
    choices = [choice for spec in specs for choice in resolver.resolve(EnvRequest(python=spec))]
    return [interpreter_for(services, choice) for choice in choices]


def archives(services: Services, spec: str) -> list[Archive]:
    """What crashmatrix downloads for these releases."""
    client, found = RattlerClient(services), {}
    builds = conda.builds_of(services, "python", host_arch())
    for choice in resolver_for(services).resolve(EnvRequest(python=spec)):
        own = [
            b for b in cpython_builds(builds, free_threaded=False) if b.version == choice.release
        ]
        solved = client.archives([build.spec for build in own], subdir(host_arch()))
        found |= {record.url: record for record in solved if record.package.name != "libpython"}
    return list(found.values())


def download_and_unpack(services: Services, archives: list[Archive], folder: Path) -> None:
    """The cold floor: two at a time, and nothing else."""
    client = RattlerClient(services)
    list(
        in_threads(
            lambda archive: client.unpack(archive, folder / archive.package.folder), archives, 2
        )
    )


def write_repros(folder: Path, copies: int) -> None:
    """Loose scripts in one folder, as a user would keep them."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "faulty.c").write_text(EXTENSION)
    native = '# /// script\n# [[tool.crashmatrix.native]]\n# name = "faulty"\n'
    native += '# sources = ["faulty.c"]\n# ///\n'
    for copy in range(copies):
        for name, source in SCRIPTS.items():
            (folder / f"{name}_{copy}.py").write_text(native * (name == "extension") + source)


def write_peers(folder: Path, pythons: list[Interpreter]) -> None:
    """The extension is built beforehand for tox and xargs, and by nox when it installs."""
    write_repros(folder, 1)
    scripts = [f"{name}_0.py" for name in SCRIPTS]
    (folder / "noxfile.py").write_text(NOXFILE.format(releases=list(RELEASES), scripts=scripts))
    tox = [f"[tox]\nenv_list = {','.join(f'e{n}' for n in range(len(pythons)))}\nno_package = true"]
    tox.append(
        "[testenv]\ncommands =\n" + "".join(f"    - python {script}\n" for script in scripts)
    )
    for number, python in enumerate(pythons):
        tox.append(f"[testenv:e{number}]\nbase_python = {python.installation.executable}")
        output = f"faulty{python.facts.extension_suffix}"
        flags = ("-shared", "-fPIC", "-g", f"-I{python.facts.includes[0]}")
        subprocess.run(["cc", *flags, "faulty.c", "-o", output], cwd=folder, check=True)
    (folder / "tox.ini").write_text("\n".join(tox))


def floor(folder: Path, pythons: list[Interpreter], scripts: list[str]) -> list[str]:
    """xargs gives up when a command dies of a signal, so a shell stands between them."""
    listing = folder / f"floor-{len(pythons)}-{len(scripts)}.txt"
    lines = (shlex.join([p.installation.executable, script]) for script in scripts for p in pythons)
    listing.write_text("\n".join(lines) + "\n")
    as_in_a_cell = ("env", "-i", "LANG=C.UTF-8")
    return [*as_in_a_cell, "xargs", "-a", str(listing), "-P2", "-L1", "sh", "-c", '"$@"; :', "sh"]


def tool(name: str) -> str:
    return str(Path(sys.executable).with_name(name))
