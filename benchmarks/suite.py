"""A real project's tests and a large generated suite, laid out for plain pytest and for tox."""

import os
import subprocess
import tarfile
from pathlib import Path

import work

PROJECT, VERSION, RELEASE = "multidict", "6.7.0", "3.12.3"
NEEDS = ("pytest", "pytest-cov", "pytest-codspeed", "objgraph", "psutil")
FILES, TESTS_PER_FILE, CRASHES = 200, 100, 50
# uv does not read pip's variable, though many machines set it.
MIRROR = {"UV_INDEX_URL": os.environ.get("PIP_INDEX_URL", "")}


def unpack(folder: Path) -> Path:
    """Its source distribution, unedited."""
    tree = folder / f"{PROJECT}-{VERSION}"
    if not tree.exists():
        download = ("download", "-q", "--no-deps", "--no-binary", PROJECT, "--dest", str(folder))
        subprocess.run([work.tool("pip"), *download, f"{PROJECT}=={VERSION}"], check=True)
        with tarfile.open(f"{tree}.tar.gz") as archive:
            archive.extractall(folder)
    return tree


def write_crashing_suite(tree: Path) -> Path:
    """Write a project with trivial tests, among which those named `crash` are spread evenly."""
    (tree / "tests").mkdir(parents=True, exist_ok=True)
    (tree / "pyproject.toml").write_text('[project]\nname = "large"\nversion = "1"\n')
    (tree / "large.py").write_text("import ctypes\ndef crash(): ctypes.string_at(0)\n")
    spacing = FILES * TESTS_PER_FILE // CRASHES
    for file in range(FILES):
        lines = ["import large"]
        for number in range(file * TESTS_PER_FILE, (file + 1) * TESTS_PER_FILE):
            if number % spacing == spacing // 2 + 7:
                lines.append(f"def test_crash_{number}(): large.crash()")
            else:
                lines.append(f"def test_{number}(): assert {number} + 1 > {number}")
        (tree / f"tests/test_{file:03}.py").write_text("\n".join(lines) + "\n")
    return tree


def plain_pytest(tree: Path, python: str, needs: tuple[str, ...] = NEEDS) -> list[str]:
    """In a virtual environment, with the extension built in place."""
    uv, venv = work.tool("uv"), tree.parent / "venv"
    for arguments in (
        ("venv", "-q", "--clear", "--python", python, venv),
        ("pip", "install", "-q", "--python", venv / "bin/python", "-e", tree, *needs),
    ):
        subprocess.run([uv, *arguments], env=MIRROR | os.environ, check=True)
    return [str(venv / "bin/python"), "-m", "pytest"]


def tox(tree: Path, python: str) -> list[str]:
    """In the same tree, so that it has nothing to build or install when it is timed."""
    deps = "".join(f"\n {requirement}" for requirement in NEEDS)
    (tree / "bench.ini").write_text(
        f"[testenv:suite]\nbase_python = {python}\npackage = editable\ndeps = {deps}\n"
        "commands = python -m pytest\n"
    )
    command = [work.tool("tox"), "-c", "bench.ini", "-e", "suite"]
    # It looks for the interpreter of its build on PATH, and would else download one.
    found = {"PATH": f"{Path(python).parent}:{os.environ['PATH']}", "UV_PYTHON_DOWNLOADS": "never"}
    env = MIRROR | os.environ | found
    subprocess.run([*command, "-qq", "--notest"], cwd=tree, env=env, check=True)
    return [*command, "--skip-pkg-install"]
