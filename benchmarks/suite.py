"""A real project's tests, laid out for plain pytest and for tox."""

import os
import subprocess
import tarfile
from pathlib import Path

import work

from crashmatrix.store.channels.uv import index_settings

PROJECT, VERSION, RELEASE = "multidict", "6.7.0", "3.12.3"
NEEDS = ("pytest", "pytest-cov", "pytest-codspeed", "objgraph", "psutil")


def unpack(folder: Path) -> Path:
    """Its source distribution, unedited."""
    tree = folder / f"{PROJECT}-{VERSION}"
    if not tree.exists():
        download = ("download", "-q", "--no-deps", "--no-binary", PROJECT, "--dest", str(folder))
        subprocess.run([work.tool("pip"), *download, f"{PROJECT}=={VERSION}"], check=True)
        with tarfile.open(f"{tree}.tar.gz") as archive:
            archive.extractall(folder)
    return tree


def plain_pytest(tree: Path, python: str) -> list[str]:
    """In a virtual environment, with the extension built in place."""
    uv, venv = work.tool("uv"), tree.parent / "venv"
    for arguments in (
        ("venv", "-q", "--clear", "--python", python, venv),
        ("pip", "install", "-q", "--python", venv / "bin/python", "-e", tree, *NEEDS),
    ):
        subprocess.run([uv, *arguments], env=os.environ | index_settings(), check=True)
    return [str(venv / "bin/python"), "-m", "pytest"]


def tox(tree: Path, python: str) -> list[str]:
    """In the same tree, so that it has nothing to build or install when it is timed."""
    deps = "".join(f"\n {each}" for each in NEEDS)
    (tree / "bench.ini").write_text(
        f"[testenv:suite]\nbase_python = {python}\npackage = editable\ndeps = {deps}\n"
        "commands = python -m pytest\n"
    )
    command = [work.tool("tox"), "-c", "bench.ini", "-e", "suite"]
    # It looks for the interpreter of its build on PATH, and would else download one.
    found = {"PATH": f"{Path(python).parent}:{os.environ['PATH']}", "UV_PYTHON_DOWNLOADS": "never"}
    env = os.environ | index_settings() | found
    subprocess.run([*command, "-qq", "--notest"], cwd=tree, env=env, check=True)
    return [*command, "--skip-pkg-install"]
