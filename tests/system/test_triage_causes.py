"""Triage with the memory check, on real interpreters."""

import shutil
import tomllib

from support import DATA

PREBUILT = {"CRASHMATRIX_PROVIDERS": "conda-forge"}
NATIVE = '[[native]]\nname = "faulty"\nsources = ["faulty.c"]\n'


def summary(document):
    return document["markdown"].partition("<details>")[0]


def test_a_null_dereference_is_given_as_the_cause(project):
    project.write("crash.py", "import ctypes\nctypes.string_at(8)\n")
    found = project.json("triage", "crash.py", "--python", "3.12.3", env=PREBUILT, status=0)
    assert "**Reproduced: segfault on CPython 3.12.3." in summary(found)
    assert "- Cause: `null dereference: read in string_at (_ctypes.c:" in summary(found)
    assert "Also seen" not in summary(found)
    assert found["findings"][0]["cause_cell"] == "crash/default@3.12.3[check=memory]"


def test_a_fault_that_crashes_nothing_is_found_and_saved(project):
    shutil.copytree(DATA / "checks", project.path / "silent")
    project.write("silent/repro.py", "import faulty\nfaulty.use_after_free(True)\n")
    project.write("silent/repro.toml", NATIVE)
    options = ("--python", "3.12.3", "--save", "saved")
    found = project.json("triage", "silent", *options, env=PREBUILT, status=0)
    assert "**Reproduced: use after free on CPython 3.12.3." in summary(found)
    assert "freed in drop (faulty.c:11)" in summary(found)
    assert "No run crashed by itself" in summary(found)
    (case,) = tomllib.loads((project.path / "saved/repro.toml").read_text())["cases"].values()
    assert (case["check"], case["expect"][0]["frame"]) == ("memory", "use_after_free")
    assert project.cell("saved", "--python", "3.12.3", status=0)["outcome"] == "sanitizer"


def test_a_flaky_crash_is_bisected_by_its_certain_finding(project):
    shutil.copytree(DATA / "checks", project.path / "flaky")
    project.write(
        "flaky/repro.py",
        """
        import faulty, os, sys
        if sys.version_info < (3, 12, 4):
            faulty.use_after_free(True)
            if os.urandom(1)[0] % 2:
                faulty.null(True)
        """,
    )
    project.write("flaky/repro.toml", NATIVE)
    options = ("--python", ">=3.12.3,<=3.12.4")
    found = project.json("triage", "flaky", *options, env=PREBUILT, status=0)
    assert "**Reproduced: segfault on CPython 3.12.3. Fixed in 3.12.4.**" in summary(found)
    assert "freed in drop" in summary(found)
    assert "That check makes it certain" in summary(found)
    assert [(each["from"], each["to"]) for each in found["boundaries"]] == [("sanitizer", "pass")]
