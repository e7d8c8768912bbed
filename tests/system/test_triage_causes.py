"""Triage with the memory check, on real interpreters."""

import re
import shutil
import tomllib

from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import EnvRequest

from support import DATA
from support.short_triage import with_short_triage

PREBUILT = {"CRASHMATRIX_PROVIDERS": "conda-forge"}
# Under valgrind, importing `site` takes much of a short run.
NO_SITE = "--python-arg=-S"
NATIVE = '[[native]]\nname = "faulty"\nsources = ["faulty.c"]\n'


def summary(document):
    return document["markdown"].partition("<details>")[0]


def test_a_null_dereference_is_given_as_the_cause(project, services):
    """This is the whole triage, on the release whose arm64 build the default matrix has too."""
    (python,) = resolver_for(services).resolve(EnvRequest(python="3.12"))
    project.write("crash.py", "import ctypes\nctypes.string_at(8)\n")
    found = project.json("triage", "crash.py", "--python", python.release, env=PREBUILT, status=0)
    assert f"**Reproduced: segfault on CPython {python.release}." in summary(found)
    assert len(summary(found).splitlines()) < 15
    assert re.search(r"Rate: (8|20) of \1 runs", summary(found))
    assert "- Cause: `null dereference: read in string_at (_ctypes.c:" in summary(found)
    assert "Also seen" not in summary(found)
    assert found["findings"][0]["cause_cell"] == f"crash/default@{python.release}[check=memory]"


def test_a_fault_that_crashes_nothing_is_found_and_saved(project):
    project = with_short_triage(project, "memory check")
    shutil.copytree(DATA / "checks", project.path / "silent")
    project.write("silent/repro.py", "import faulty\nfaulty.use_after_free(True)\n")
    project.write("silent/repro.toml", NATIVE)
    options = ("--python", "3.12.3", NO_SITE, "--save", "saved")
    found = project.json("triage", "silent", *options, env=PREBUILT, status=0)
    assert "**Reproduced: use after free on CPython 3.12.3." in summary(found)
    assert "freed in drop (faulty.c:11)" in summary(found)
    assert "No run crashed by itself" in summary(found)
    (case,) = tomllib.loads((project.path / "saved/repro.toml").read_text())["cases"].values()
    assert (case["check"], case["expect"][0]["frame"]) == ("memory", "use_after_free")
    assert project.cell("saved", "--python", "3.12.3", status=0)["outcome"] == "sanitizer"


def test_a_flaky_crash_is_bisected_by_its_certain_finding(project):
    project = with_short_triage(project, "memory check", "repeats")
    shutil.copytree(DATA / "checks", project.path / "flaky")
    project.write(
        "flaky/repro.py",
        """
        import faulty, posix, sys
        if sys.version_info < (3, 12, 3):
            faulty.use_after_free(True)
            if posix.urandom(1)[0] < 100:
                faulty.null(True)
        """,
    )
    project.write("flaky/repro.toml", NATIVE)
    options = ("--python", ">=3.12.2,<=3.12.3", NO_SITE)
    found = project.json("triage", "flaky", *options, env=PREBUILT, status=0)
    assert "**Reproduced: segfault on CPython 3.12.2. Fixed in 3.12.3.**" in summary(found)
    assert "freed in drop" in summary(found)
    assert "That check makes it certain" in summary(found)
    assert [(boundary["from"], boundary["to"]) for boundary in found["boundaries"]] == [
        ("sanitizer", "pass")
    ]
