"""Reading what pip, conda and a distribution have installed, from folders laid out as theirs."""

import os

import pytest

from crashmatrix.environments.clash_facts import find_overlaps, with_numpy_builds
from crashmatrix.environments.ownership import LibraryOwners, conda_wholes
from crashmatrix.environments.user_machine import shareable_variables
from crashmatrix.environments.user_packages import PythonFacts, listed_packages, take_inventory
from crashmatrix.model.user_environment import LoadedLibrary

from support.installed import install_conda, install_wheel, write_files

SITE = "lib/python3.11/site-packages"


def inventory_of(prefix, *folders):
    path = tuple(map(str, folders or [prefix / SITE]))
    facts = PythonFacts(
        version="3.11.2",
        libc="glibc 2.36",
        machine="x86_64",
        prefix=str(prefix),
        base_prefix=str(prefix),
        path=path,
        site_folders=(str(prefix / SITE),),
        standard_library=str(prefix / "lib/python3.11"),
    )
    return take_inventory(facts)


def packages_in(prefix, *folders):
    return {package.name: package for package in listed_packages(inventory_of(prefix, *folders))}


def overlaps_in(prefix, *in_use):
    inventory = inventory_of(prefix)
    return find_overlaps([*inventory.visible, *inventory.hidden], {}, str(prefix / SITE), in_use)


def test_the_first_package_on_the_path_hides_the_others(tmp_path):
    install_wheel(tmp_path / "user", "Some_Lib", "2.0", {"some/__init__.py": ""}, installer="uv")
    install_wheel(tmp_path / SITE, "some-lib", "1.0", {"some/__init__.py": ""})
    requires = ["some.lib>1", "absent", "old; python_version < '3'", "not a requirement"]
    install_wheel(tmp_path / SITE, "app", "1.0", {"app.py": "", "../../../bin/x.py": ""}, requires)
    install_wheel(tmp_path / SITE, "old", "1.0", {})
    packages = packages_in(tmp_path, tmp_path / "user", tmp_path / SITE, tmp_path / "absent")
    assert (packages["some-lib"].version, packages["some-lib"].installer) == ("2.0", "uv")
    assert (packages["app"].modules, packages["app"].requires) == (("app",), ("some-lib",))


def test_eggs_without_a_list_of_files_own_their_top_level_modules(tmp_path):
    files = {
        "PyYAML-6.0.egg-info/PKG-INFO": "\ufeffName: PyYAML\r\nVersion: 6.0\r\n",
        "PyYAML-6.0.egg-info/top_level.txt": "yaml\n_fast\n",
        "PyYAML-6.0.egg-info/requires.txt": "[:python_version > '3']\nperf\n\n[extra]\nother\n",
        "perf-0.1.egg-info": "Name: perf\nVersion: 0.1\n",
        "other.egg-info": "Name: other\nVersion: 1\n",
        "_fast.abi3.so": "",
    }
    write_files(tmp_path / SITE, files)
    assert packages_in(tmp_path)["pyyaml"].requires == ("perf",)
    owners = LibraryOwners(inventory_of(tmp_path).visible, {})
    assert owners.owner_of(f"{tmp_path}/{SITE}/yaml/_yaml.so") == "pyyaml"
    assert owners.owner_of(f"{tmp_path}/{SITE}/_fast.abi3.so") == "pyyaml"
    assert owners.owner_of(f"{tmp_path}/{SITE}/stray.so") is None


def test_damaged_metadata_is_passed_over(tmp_path):
    files = {
        f"{SITE}/gone-1.0.dist-info/REQUESTED": "",
        f"{SITE}/~umpy-1.0.dist-info/METADATA": "Name: numpy\nVersion: 1.0\n",
        f"{SITE}/odd-1.0.dist-info/METADATA": b"Name: odd\nVersion: 1.0\nAuthor: \xff\n",
        f"{SITE}/odd-1.0.dist-info/direct_url.json": "{",
        "conda-meta/cut-1.0-0.json": '{"name": "cut"',
    }
    write_files(tmp_path, files)
    assert list(packages_in(tmp_path)) == ["odd"]


def test_an_editable_project_owns_its_folder_but_not_the_environment_in_it(tmp_path):
    prefix = tmp_path / ".venv"
    write_files(tmp_path, {"src/mine/__init__.py": "", ".venv/pyvenv.cfg": ""})
    origin = {"url": tmp_path.as_uri(), "dir_info": {"editable": True}}
    install_wheel(prefix / SITE, "my-app", "1", {"_a.pth": f"{tmp_path}/src"}, direct_url=origin)
    package = packages_in(prefix)["my-app"]
    assert (package.is_local, package.modules) == (True, ("mine",))
    owners = LibraryOwners(inventory_of(prefix).visible, {})
    assert owners.owner_of(f"{tmp_path}/src/mine/fast.so") == "my-app"
    assert owners.owner_of(f"{prefix}/{SITE}/stray.so") is None


def test_a_conda_package_is_listed_once_by_condas_name(tmp_path):
    install_wheel(tmp_path / SITE, "torch", "2.0", {"torch/__init__.py": ""}, installer="pip")
    os.utime(tmp_path / SITE / "torch-2.0.dist-info/INSTALLER", (0, 0))
    files = [f"{SITE}/torch/__init__.py", f"{SITE}/torch-2.0.dist-info/METADATA"]
    channel = "https://user:password@example.org/t/token/our-channel/linux-64"
    install_conda(tmp_path, "py_torch", "2.0", files, channel=channel)
    install_wheel(tmp_path / SITE, "timm", "1.0", {}, ["torch"])
    packages = packages_in(tmp_path)
    assert list(packages) == ["py-torch", "timm"]
    torch = packages["py-torch"]
    assert (torch.conda_name, torch.installer, torch.channel) == (
        "py_torch",
        "conda",
        "our-channel",
    )
    assert packages["timm"].requires == ("py-torch",)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_pip_over_conda_is_listed_as_pips_and_is_an_overlap(tmp_path, version):
    files = [f"{SITE}/numpy/core.so", f"{SITE}/numpy-1.0.dist-info/INSTALLER"]
    install_conda(tmp_path, "numpy", "1.0", files)
    os.utime(tmp_path / "conda-meta/numpy-1.0-h0_1.json", (0, 0))
    install_wheel(tmp_path / SITE, "numpy", version, {"numpy/core.so": ""})
    numpy = packages_in(tmp_path)["numpy"]
    assert (numpy.version, numpy.installer) == (version, "pip")
    (overlap,) = overlaps_in(tmp_path, "numpy")
    assert (overlap.installers, overlap.files) == (("conda", "pip"), ("numpy/core.so",))


def test_only_shared_code_of_a_package_in_use_is_an_overlap(tmp_path):
    stray = dict.fromkeys(["space/__init__.py", "tests/test_a.py", "LICENSE"], "")
    install_wheel(tmp_path / SITE, "other", "1", stray)
    for name in ("opencv-python", "opencv-python-headless"):
        install_wheel(tmp_path / SITE, name, "4", stray | {"cv2/cv2.abi3.so": ""})
    assert overlaps_in(tmp_path, "other") == ()
    (overlap,) = overlaps_in(tmp_path, "opencv-python")
    assert overlap.packages == ("opencv-python", "opencv-python-headless")
    assert overlap.files == ("cv2/cv2.abi3.so",)


def test_a_venv_does_not_list_the_conda_packages_that_it_shuts_out(tmp_path):
    install_conda(tmp_path, "libffi", "3.4", ["lib/libffi.so.8"])
    inventory = inventory_of(tmp_path, tmp_path / "venv" / SITE)
    assert listed_packages(inventory) == ()
    assert [package.name for package in listed_packages(inventory, {"libffi"})] == ["libffi"]


def test_the_parts_of_a_conda_release_go_by_the_whole(tmp_path):
    install_conda(tmp_path, "xgboost", "1.4", depends=["py-xgboost 1.4 py39_0", "dask 2.0"])
    install_conda(tmp_path, "py-xgboost", "1.4", [f"{SITE}/xgboost/a.py"], ["libxgboost 1.4 h0"])
    install_conda(tmp_path, "libxgboost", "1.4", ["lib/libxgboost.so"])
    install_conda(tmp_path, "dask", "2.0", depends=["distributed 2.0"])
    install_conda(tmp_path, "distributed", "2.0", [f"{SITE}/distributed/a.py"])
    install_conda(tmp_path, "liblapack", "3.9", depends=["libblas 3.9 h0"])
    install_conda(tmp_path, "libblas", "3.9")
    install_conda(tmp_path, "gst-plugins", "1.2", ["lib/libgstapp.so"], ["gstreamer 1.2 h0"])
    install_conda(tmp_path, "gstreamer", "1.2")
    install_conda(tmp_path, "pytorch", "2.4", [f"{SITE}/torch/_C.so"], ["libtorch 2.4.*"])
    install_conda(tmp_path, "libtorch", "2.4")
    wholes = conda_wholes(inventory_of(tmp_path).visible)
    assert wholes == {"py-xgboost": "xgboost", "libxgboost": "xgboost", "libtorch": "pytorch"}


@pytest.mark.parametrize(
    ("numpy", "strings", "is_old"),
    [
        ("2.1", b"numpy.core._multiarray_umath\0_ARRAY_API", True),
        ("2.1", b"numpy.core.multiarray\0_ARRAY_API", True),
        ("2.1", b"numpy._core._multiarray_umath\0numpy.core._multiarray_umath\0_ARRAY_API", False),
        ("2.1", b"", False),
        ("1.26", b"numpy.core._multiarray_umath\0_ARRAY_API", False),
    ],
)
def test_a_module_for_numpy_1_is_known_by_where_it_looks(tmp_path, numpy, strings, is_old):
    install_wheel(tmp_path / SITE, "numpy", numpy, {})
    write_files(tmp_path, {"fast.abi3.so": strings})
    loaded = [LoadedLibrary(path=f"{tmp_path}/fast.abi3.so")]
    assert with_numpy_builds(loaded, inventory_of(tmp_path).visible)[0].is_for_numpy_1 is is_old


def test_variables_lose_secrets_the_home_folder_and_the_users_name():
    env = {
        "HOME": "/people/a-user",
        "USER": "a-user",
        "API_TOKEN": "s3cr3t-value-42",
        "OMP_NUM_THREADS": "2",
        "LD_LIBRARY_PATH": "/people/a-user/lib:/scratch/a-user/lib:/opt/s3cr3t-value-42",
        "PYTHON_API_KEY": "abc",
        "QT_PLUGIN_PATH": os.fsdecode(b"/opt/\xff"),
    }
    assert shareable_variables(env) == {
        "LD_LIBRARY_PATH": "~/lib:/scratch/<user>/lib:/opt/<hidden>",
        "OMP_NUM_THREADS": "2",
        "PYTHON_API_KEY": "<hidden>",
        "QT_PLUGIN_PATH": "/opt/?",
    }
