"""`nox -s matrix -- ARGS` is `crashmatrix run ARGS`, and `nox -s bisect -- ARGS` likewise."""

import hashlib
import os
import subprocess
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"


def install(session: nox.Session, *groups: str) -> None:
    """Install the checkout, unless its requirements are as they were the last time."""
    project = Path("pyproject.toml")
    stamp = Path(session.virtualenv.location, "installed")
    wanted = hashlib.sha256(project.read_bytes() + os.fsencode(Path.cwd())).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        extra = nox.project.dependency_groups(nox.project.load_toml(project), *groups)
        session.install("-e", ".", *extra, env={"UV_COMPILE_BYTECODE": "1"})
        stamp.write_text(wanted)


def crashmatrix(session: nox.Session, command: str) -> None:
    install(session)
    # Not session.run, which would turn every exit status into 1.
    if status := subprocess.call([f"{session.bin}/crashmatrix", command, *session.posargs]):
        raise SystemExit(status)


@nox.session
def matrix(session: nox.Session) -> None:
    """Run the repros across the environments of matrix.toml."""
    crashmatrix(session, "run")


@nox.session
def bisect(session: nox.Session) -> None:
    """Find the versions at which a repro's outcome changes."""
    crashmatrix(session, "bisect")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, on real interpreters."""
    install(session, "test")
    session.run(
        "pytest", *(session.posargs or ["-n", "auto", "--maxprocesses=4", "--dist=loadfile"])
    )


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and strict mypy and import-linter on the source."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def bench(session: nox.Session) -> None:
    """Time crashmatrix against nox, tox and the bare processes."""
    install(session, "bench")
    session.run("python", "benchmarks/bench.py", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Type the commands of the README and the tutorial, and compare what they print."""
    install(session, "test")
    session.run("pytest", "tests/docs", *session.posargs)


@nox.session
def hosts(session: nox.Session) -> None:
    """Run the table of outcomes on other kernels, in emulated Debian guests. It needs root."""
    install(session)
    session.run("python", "tests/hosts/boot.py", *session.posargs)


@nox.session
def fidelity(session: nox.Session) -> None:
    """Run CPython's own tests directly, as cells and in a container, and compare."""
    install(session)
    session.run("python", "tests/fidelity/compare.py", *session.posargs)


@nox.session
def corpus(session: nox.Session) -> None:
    """Triage the reports in corpus/, and count the right, refused and wrong answers."""
    install(session)
    session.run("python", "corpus/score.py", *session.posargs)
