"""What a report claims, how its code is mended, and what a run says of the claim."""

import pytest

from crashmatrix.reading.modules import packages_providing
from crashmatrix.reading.report import read_report


def reading(prose, code="import shapely\nshapely.go()"):
    return read_report(f"{prose}\n\n```python\n{code}\n```\n")


@pytest.mark.parametrize(
    "prose",
    [
        "# Shapely 1.8.2 dies",
        "# Segfault in 1.8.2",
        "- Shapely version: 1.8.2",
        "* **shapely**: `v1.8.2`",
        "| package | version |\n|---|---|\n| shapely | 1.8.2 |\n| GEOS | 3.10.2 |",
        "### Shapely version\n\n1.8.2",
        "### Python and Shapely versions\n\n3.10.4\n1.8.2",
        "```\nattrs==21.4.0\nShapely==1.8.2\nsix==1.16.0\n```",
        "```\nPackage  Version\n-------- -------\nShapely  1.8.2\n```",
        "```\nshapely   1.8.2   py310h5e49deb_0  conda-forge\n```",
        "```dockerfile\nFROM python:3.10\nRUN pip install shapely==1.8.2\n```",
        "```\n>>> shapely.__version__\n'1.8.2'\n```",
        '```\n  File "/x/site-packages/Shapely-1.8.2-py3.10-linux-x86_64.egg/shapely/a.py"\n```',
        "It works with shapely 1.7.1, but shapely 1.8.2 crashes.",
        "Since upgrading shapely from 1.7.1 to 1.8.2 it crashes.",
        "I use version 1.8.2 of Shapely on Ubuntu 22.04, with GEOS 3.10.2.",
    ],
)
def test_a_version_is_read_wherever_it_stands(prose):
    assert reading(prose).claim.packages == {"shapely": "1.8.2"}


@pytest.mark.parametrize(
    "prose", ["It works with shapely 1.8.2.", "Ubuntu 22.04, GEOS 3.10.2", "We need shapely>=1.8.2"]
)
def test_other_numbers_are_no_version_of_the_bug(prose):
    assert reading(prose).claim.packages == {"shapely": None}


@pytest.mark.parametrize(
    ("prose", "claimed"),
    [
        ("Python 3.11.3", {"python": "3.11.3", "free_threaded": False, "build": None}),
        ("```\n/usr/lib/python3.10/site-packages/x.py\n```", {"python": "3.10"}),
        ("### CPython versions tested on:\n\n3.13", {"python": "3.13"}),
        ("Python 3.13.1 experimental free-threading build (main)", {"free_threaded": True}),
        ("I use python3.13t", {"python": "3.13", "free_threaded": True}),
        ("Configured with --with-pydebug", {"build": "debug"}),
        ("On macOS 14", {"system": "macOS"}),
        ("On macOS and on Ubuntu", {"system": None}),
        ("Alpine Linux on aarch64", {"libc": "musl", "arch": "aarch64"}),
        ("Process finished with exit code 139", {"symptom": "segfault"}),
        ("# It hangs\n\nNo crash, though.", {"symptom": "timeout"}),
        ("Fatal Python error: none_dealloc: oh no", {"symptom": "abort", "message": "oh no"}),
        ("The kernel dies.", {"symptom": "crash"}),
    ],
)
def test_the_conditions_are_read(prose, claimed):
    claim = reading(prose).claim
    assert {key: getattr(claim, key) for key in claimed} == claimed


@pytest.mark.parametrize(
    "stack",
    [
        "#0  0x00007f01 in inner (x=1) at a.c:3\n#1  outer () at a.c:9",
        "  * frame #0: 0x0001 a.so`inner + 4\n    frame #1: 0x0002 a.so`outer + 8",
        "==7==    at 0x4A01: inner (a.c:3)\n==7==    by 0x4A02: outer (a.c:9)",
        "    #0 0x7f01 in inner /src/a.c:3\n    #1 0x7f02 in outer /src/a.c:9",
    ],
    ids=["gdb", "lldb", "valgrind", "sanitizer"],
)
def test_a_pasted_stack_is_read(stack):
    frames = reading(f"```\n{stack}\n```").claim.frames
    assert [each.function for each in frames] == ["inner", "outer"]


@pytest.mark.parametrize(
    ("module", "named", "packages"),
    [
        ("msgspec", [], ["msgspec"]),
        ("yaml", [], ["pyyaml"]),
        ("PIL", ["pil"], ["pillow"]),
        ("cv2", ["numpy", "opencv-python-headless"], ["opencv-python-headless", "opencv-python"]),
    ],
)
def test_a_named_package_goes_before_a_known_one(module, named, packages):
    assert packages_providing(module, named) == packages


@pytest.mark.parametrize(
    ("code", "added", "mend"),
    [
        ("np.zeros(1)", "import numpy as np", "added `import numpy as np`"),
        ("def test_it():\n    print()", "test_it()", "added a call of `test_it`"),
        (
            "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass",
            "unittest.main()",
            "added `unittest.main()`",
        ),
        ("def test_it(tmp_path):\n    print()", "", "ran it with pytest"),
    ],
)
def test_each_mend_is_told(code, added, mend):
    first = reading("It dies.", code).programs[0]
    assert added in first.files["repro.py"].split("\n")
    assert mend in first.mends[0]
    assert not first.is_inert


def test_code_that_cannot_be_called_is_known_not_to_run():
    assert all(each.is_inert for each in reading("", "def work(data):\n    print()").programs)


def test_a_traceback_from_a_string_means_dash_c():
    first = reading('```\n  File "<string>", line 2, in <module>\n```', "print()").programs[0]
    assert first.table.run == ("-c", "print()\n")


def test_a_variable_in_the_shebang_is_set():
    code = "#!/usr/bin/env -S PYTHONMALLOC=debug python3\nprint()"
    assert reading("", code).programs[0].table.env == {"PYTHONMALLOC": "debug"}
