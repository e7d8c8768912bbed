"""A project's tests do not inherit the shell's variables, and the user is told which matter."""

import json

from support.trees import kiln


def test_a_variable_that_the_tests_would_read_is_named_without_its_value(project):
    kiln(project).write(
        "tests/test_it.py",
        """
        import os, kiln
        def test_slow(): os.environ.get("RUN_SLOW") and kiln.crash()
        def test_passed_on(): assert os.getenv("GLAZE") == "blue"
        """,
    )
    shell = dict.fromkeys(("RUN_SLOW", "PYTEST_ADDOPTS", "GLAZE", "UNRELATED"), "a-secret")
    done = project.crashmatrix("test", "--python=3.12", "--json", "--env=GLAZE=blue", env=shell)
    (cell,) = json.loads(done.stdout)["cells"]
    (caveat,) = (text for text in cell["caveats"] if "your shell's" in text)
    assert [name for name in shell if name in caveat] == ["RUN_SLOW", "PYTEST_ADDOPTS"]
    assert "a-secret" not in done.stdout
