"""`test --wheels`: the tests run on the wheel that fits, and on nothing else."""

import json
import platform

import pytest

from support.index import wheel_of
from support.trees import PYPROJECT

ABI3 = f"cp39-abi3-manylinux2014_{platform.machine()}"


@pytest.fixture
def project(project):
    project.write("pyproject.toml", PYPROJECT)
    project.write("setup.py", "raise SystemExit('it must not be built')")
    project.write("kiln/__init__.py", "answer = 'of the tree'")
    project.write("kiln/glaze.py", "")
    return project


def publish(project, answer, tag=ABI3):
    path = project.path / f"dist/linux/kiln-1.0-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(wheel_of("kiln", "1.0", {"kiln/__init__.py": f"answer = {answer}"}, tag=tag))
    return path.name


def run(project, *options, status):
    arguments = ("test", "--wheels", "dist", "--python", "3.13", "--json", *options)
    return json.loads(project.crashmatrix(*arguments, status=status).stdout)


def test_each_environment_gets_its_wheel_or_says_that_it_has_none(project):
    project.write("tests/test_it.py", "import kiln\ndef test_it(): assert kiln.answer == 42")
    fitting, unused = publish(project, 42), publish(project, 42, "cp313-cp313-win_amd64")
    document = run(project, "--python", "3.13t", status=3)
    with_gil, free_threaded = document["cells"]
    assert (with_gil["outcome"], with_gil["wheel"], with_gil["caveats"]) == ("pass", fitting, [])
    assert "--wheels dist" in with_gil["rerun"]
    assert (free_threaded["outcome"], free_threaded["wheel"]) == ("unavailable", None)
    assert document["unused_wheels"] == [unused]
    assert project.crashmatrix("report").stdout.startswith(
        "The wheels pass their tests in 1 environment. No wheel fits 3.13t. 1 wheel went unused."
    )

    publish(project, 41)
    (cell,) = run(project, status=1)["cells"]
    assert cell["tests"]["failures"][0]["message"] == "assert 41 == 42"


@pytest.mark.parametrize(
    ("file", "code", "outcome", "message"),
    [
        ("kiln/tests/test_it.py", "import kiln.glaze", "fail", "No module named 'kiln.glaze'"),
        (
            "tests/test_it.py",
            "import kiln; kiln.__path__.append('kiln'); import kiln.glaze",
            "error",
            "imported kiln/glaze.py from the source tree",
        ),
        ("tests/test_it.py", "pass", "error", "imported no module of kiln-1.0"),
    ],
)
def test_the_tree_does_not_stand_in_for_the_wheel(project, file, code, outcome, message):
    project.write(file, f"def test_it(): {code}")
    publish(project, 42)
    (cell,) = run(project, status=1 if outcome == "fail" else 3)["cells"]
    assert cell["outcome"] == outcome
    assert message in cell["message"]


@pytest.mark.parametrize(
    ("tag", "library", "outcome", "said"),
    [
        (ABI3, "PyInit_fast", "error", "the tests passed without kiln.fast"),
        (ABI3, None, "error", "is for one platform, but has no extension"),
        (ABI3, "a library for ctypes", "pass", "imported none of the project's extensions"),
        ("py3-none-any", None, "pass", "only Python code ran"),
    ],
)
def test_a_fallback_on_python_does_not_prove_the_wheel(project, tag, library, outcome, said):
    project.write("kiln/fast.c", "#include <Python.h>")
    project.write("tests/test_it.py", "def test_it(): import kiln")
    files = {"kiln/__init__.py": "try: import kiln.fast\nexcept ImportError: pass"}
    if library:
        files["kiln/fast.abi3.so"] = library
    project.write(f"dist/kiln-1.0-{tag}.whl", wheel_of("kiln", "1.0", files, tag=tag))
    (cell,) = run(project, status=0 if outcome == "pass" else 3)["cells"]
    assert cell["outcome"] == outcome
    assert said in " ".join((cell["message"], *cell["caveats"]))
