"""`test --wheels`: reading the folder, and choosing the wheel for an interpreter."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from crashmatrix.config.selection import Selection
from crashmatrix.config.suites import SuiteRequest
from crashmatrix.environments.projects.ready_wheels import fitting_wheel
from crashmatrix.model.errors import Unavailable, UsageError
from crashmatrix.model.repro import WheelFile, WheelFolder

from support.index import wheel_of

MANY = "manylinux_2_17_x86_64.manylinux2014_x86_64"


def chosen(tags, abi="313", glibc="2.36", arch="x86_64", requires=""):
    minor = abi.rstrip("tdm")[1:]
    facts = SimpleNamespace(
        version=f"3.{minor}.1",
        extension_suffix=f".cpython-{abi}-{arch}-linux-gnu.so",
        glibc=glibc,
        glibc_minor=int(glibc[2:] or 0),
    )
    interpreter = SimpleNamespace(facts=facts, environment=SimpleNamespace(arch=arch))
    files = tuple(WheelFile(Path(f"kiln-1.0-{tag}.whl"), "", requires) for tag in tags)
    wheel = fitting_wheel(WheelFolder(Path("dist"), files), interpreter)
    return wheel.path.stem.removeprefix("kiln-1.0-")


@pytest.mark.parametrize(
    ("best", "worse", "interpreter"),
    [
        (f"cp313-cp313-{MANY}", f"cp39-abi3-{MANY}", {}),
        (f"cp312-abi3-{MANY}", f"cp39-abi3-{MANY}", {}),
        ("cp39-abi3-linux_x86_64", "py3-none-any", {}),
        (f"cp313-cp313-{MANY}", "cp313-cp313-linux_x86_64", {}),
        ("cp313-cp313-manylinux_2_28_x86_64", f"cp313-cp313-{MANY}", {}),
        (f"cp313-cp313-{MANY}", "cp313-cp313-manylinux_2_28_x86_64", {"glibc": "2.27"}),
        ("10-py3-none-any", "9-py3-none-any", {}),
        ("py2.py3-none-any", f"cp39-abi3-{MANY}", {"abi": "313t"}),
        (f"cp313-cp313t-{MANY}", "py3-none-any", {"abi": "313td"}),
        ("cp311-cp311d-linux_x86_64", f"cp311-cp311-{MANY}", {"abi": "311d"}),
        ("cp37-cp37m-manylinux1_x86_64", "py3-none-any", {"abi": "37m"}),
        ("cp313-cp313-musllinux_1_1_x86_64", f"cp313-cp313-{MANY}", {"glibc": ""}),
        ("cp39-abi3-manylinux2014_aarch64", f"cp313-cp313-{MANY}", {"arch": "aarch64"}),
    ],
)
def test_the_best_wheel_is_chosen(best, worse, interpreter):
    assert chosen([worse, best], **interpreter) == chosen([best, worse], **interpreter) == best


@pytest.mark.parametrize(
    "tag",
    [
        *(f"{python}-{MANY}" for python in ("cp313-cp313t", "cp313-cp313d", "cp314-abi3")),
        *("cp313-cp313-musllinux_1_2_x86_64", "cp313-cp313-manylinux_2_39_x86_64"),
        *("cp313-cp313-win_amd64", "cp313-cp313-macosx_11_0_x86_64"),
    ],
)
def test_a_wheel_for_something_else_does_not_fit(tag):
    with pytest.raises(Unavailable, match=r"no wheel in dist fits cp313-cp313-manylinux_2_36"):
        chosen([tag])


def test_a_wheel_that_requires_another_python_does_not_fit():
    with pytest.raises(Unavailable, match=r"requires Python >=3\.14"):
        chosen(["py3-none-any"], requires=">=3.14")


KILN = "kiln-1.0-py3-none-any.whl"
SOUND = wheel_of("kiln", "1.0", {"kiln.py": "answer = 42"})
OTHER = {"clay-1.0-py3-none-any.whl": wheel_of("clay", "1.0", {})}


def read(folder, files, project=("pyproject.toml", '[project]\nname = "Kiln"\nversion = "1.1"')):
    (folder / project[0]).write_text(project[1])
    for name, content in files.items():
        (folder / "dist" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "dist" / name).write_bytes(content)
    selection = Selection(paths=(folder,), suite=SuiteRequest(), wheels=folder / "dist")
    return selection.load_repros()[0].cases[0].suite.wheels


def test_only_the_projects_wheels_count_and_each_once(tmp_path):
    files = {f"a/{KILN}": SOUND, f"{KILN}/{KILN}": SOUND, "kiln-1.0.tar.gz": b"", f"._{KILN}": b""}
    folder = read(tmp_path, files | OTHER)
    assert [wheel.path.name for wheel in folder.files] == [KILN]
    others, version = folder.notes
    assert others.endswith("also has wheels of clay, which are not used")
    assert version == "the wheels are of kiln 1.0, and the tests are of 1.1"


def test_a_name_that_setup_py_computes(tmp_path):
    folder = read(tmp_path, {KILN: SOUND} | OTHER, ("setup.py", 'NAME = "kiln"\nsetup(name=NAME)'))
    assert [wheel.path.name for wheel in folder.files] == [KILN]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "does not exist"),
        ({"kiln-1.0.tar.gz": b""}, "has no wheel, only kiln-1.0.tar.gz"),
        (OTHER, "no wheel of kiln, only of clay"),
        ({KILN: SOUND, "kiln-0.9-py3-none-any.whl": b""}, "kiln 0.9 and 1.0"),
        ({KILN: SOUND, f"a/{KILN}": wheel_of("kiln", "1.0", {})}, "different contents"),
        ({KILN: SOUND[:100]}, "not a sound wheel"),
        ({KILN: SOUND.replace(b"answer", b"ANSWER")}, "kiln.py in it is damaged"),
        ({KILN: wheel_of("kiln", "0.9", {})}, "it holds kiln 0.9"),
        ({"kiln.whl": SOUND}, "not named as a wheel must be"),
    ],
)
def test_a_folder_that_cannot_be_used(tmp_path, files, message):
    with pytest.raises(UsageError, match=f"--wheels: .*{message}"):
        read(tmp_path, files)
