"""Which environments give a lead, and which are healthy."""

import pytest

from crashmatrix.investigate.clashes import find_clashes
from crashmatrix.model.results import Frame
from crashmatrix.model.user_environment import Displacement, LoadedLibrary, Overlap, Package
from crashmatrix.reports.findings.environment import clash_sentence

from support.installed import environment_with

# As pip installs them.
HEALTHY = {
    "/usr/lib/libc.so.6": None,
    "/usr/lib/libstdc++.so.6.0.30": None,
    "/usr/lib/liblzma.so.5.4.1": None,
    "/s/numpy/_multiarray_umath.cpython-311-x86_64-linux-gnu.so": "numpy",
    "/s/numpy.libs/libscipy_openblas64_-32a4b2a6.so": "numpy",
    "/s/numpy.libs/libgfortran-040039e1-0352e75f.so.5.0.0": "numpy",
    "/s/scipy.libs/libscipy_openblas-6cdc3b4a.so": "scipy",
    "/s/scipy.libs/libgfortran-8f1e9814.so.5.0.0": "scipy",
    "/s/scipy/_sparsetools.cpython-311-x86_64-linux-gnu.so": "scipy",
    "/s/scikit_learn.libs/libgomp-e985bcbb.so.1.0.0": "scikit-learn",
    "/s/pillow.libs/liblzma-de26b416.so.5.8.4": "pillow",
    "/s/PIL/_imaging.cpython-311-x86_64-linux-gnu.so": "pillow",
    "/s/pandas/lib.cpython-311-x86_64-linux-gnu.so": "pandas",
    "/s/pyarrow/lib.cpython-311-x86_64-linux-gnu.so": "pyarrow",
}
HDF5 = {
    "/s/h5py/h5f.so": "h5py",
    "/s/h5py.libs/libhdf5-1a2b3c4d.so.310": "h5py",
    "/s/netCDF4.libs/libhdf5-5e6f7a8b.so.200": "netcdf4",
}


def clashes_of(libraries, *modules, stderr=""):
    frames = [Frame(module=module) for module in modules]
    return find_clashes(environment_with(libraries), "SIGSEGV", frames, stderr)


def leads(libraries, *modules):
    return [(clash.kind, *clash.packages) for clash in clashes_of(libraries, *modules)]


def test_a_healthy_installation_gives_no_lead_for_a_crash_in_any_extension():
    extensions = [path.rpartition("/")[2] for path in HEALTHY if "cpython" in path]
    assert leads(HEALTHY, "libc.so.6", "libstdc++.so.6.0.30", *extensions) == []


@pytest.mark.parametrize(
    ("module", "kind"),
    [
        ("libscipy_openblas-6cdc3b4a.so", "two-blas-libraries"),
        ("libgfortran-8f1e9814.so.5.0.0", "duplicate-library"),
    ],
)
def test_private_copies_are_a_lead_when_the_crash_goes_through_one(module, kind):
    assert leads(HEALTHY, module) == [(kind, "numpy", "scipy")]


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("two-openmp-runtimes", "libiomp5.so", "libomp.so"),
        ("two-openmp-runtimes", "libgomp-a34b3233.so.1", "libgomp.so.1.0.0"),
        ("two-blas-libraries", "libmkl_rt.so.2", "libopenblasp-r0.3.21.so"),
        ("two-cxx-runtimes", "libstdc++.so.6.0.28", "libstdc++-1a2b3c4d.so.6.0.30"),
        ("duplicate-library", "libQt5Core-195a14c9.so.5.15.0", "libQt6Core.so.6"),
    ],
)
def test_some_pairs_are_a_lead_wherever_the_crash_is(kind, first, second):
    (clash,) = clashes_of({f"/a/{first}": "alpha", f"/b/{second}": "beta"})
    assert (clash.kind, clash.packages, clash.touches_crash) == (kind, ("alpha", "beta"), False)
    assert f"`{first}` (alpha) and `{second}` (beta)" in clash_sentence(clash)


@pytest.mark.parametrize(
    "names",
    [
        ("libmkl_rt.so.2", "libmkl_core.so.2", "libmkl_intel_thread.so.2"),
        ("libblas.so.3", "libopenblasp-r0.3.21.so"),
        ("libomp.so", "libomptarget.so", "libompd.so"),
        ("libc++.so.1", "libc++abi.so.1"),
        ("libQt5Core.so.5", "libQt5Core5Compat.so.5", "libQt5Gui.so.5"),
    ],
)
def test_the_parts_of_one_library_are_no_lead(names):
    assert leads({f"/lib/{name}": "part" for name in names}, *names) == []


def test_a_library_that_two_wheels_bundle_is_a_lead_only_for_a_crash_in_either():
    assert leads(HDF5, "libc.so.6") == []
    assert leads(HDF5, "h5f.so") == [("duplicate-library", "h5py", "netcdf4")]


def test_leads_that_touch_the_crash_come_first():
    libraries = HDF5 | {"/a/libomp.so": "alpha", "/b/libiomp5.so": "beta"}
    kinds = [clash.kind for clash in clashes_of(libraries, "libhdf5-1a2b3c4d.so.310")]
    assert kinds == ["duplicate-library", "two-openmp-runtimes"]
    (clash,) = clashes_of(libraries, stderr="OMP: Error #15: Initializing libomp.so")
    assert clash.touches_crash


def test_modules_for_numpy_1_are_named_by_their_package():
    numpy = (Package(name="numpy", version="2.1.3"),)
    old = [LoadedLibrary(path=f"/s/{n}.so", package="pandas", is_for_numpy_1=True) for n in "ab"]
    (clash,) = find_clashes(environment_with({}, numpy, loaded=tuple(old)), "SIGSEGV", (), "")
    assert clash.packages == ("pandas", "numpy")
    assert clash_sentence(clash).startswith("pandas was built for NumPy 1, but NumPy 2.1.3 is")


def test_numpys_own_complaint_is_a_lead_but_its_harmless_warning_is_not():
    environment = environment_with({}, (Package(name="numpy", version="1.21.0"),))
    complaint = "RuntimeError: module compiled against API version 0x10 but this version is 0xe"
    (clash,) = find_clashes(environment, "SIGSEGV", (), complaint)
    assert "another NumPy than NumPy 1.21.0" in clash_sentence(clash)
    assert not find_clashes(environment, "SIGSEGV", (), "RuntimeWarning: numpy.ufunc size changed")


def illegal_instruction(frame, *, lacks=("avx2", "avx512f"), signal="SIGILL", stderr=""):
    usual = {"ssse3", "sse4_1", "sse4_2", "popcnt", "avx", "f16c", "fma", "bmi2", "avx2", "avx512f"}
    extensions = frozenset(usual - set(lacks))
    environment = environment_with({"/s/fast.so": "fast"}, cpu_extensions=extensions)
    return find_clashes(environment, signal, [frame], stderr)


def test_an_illegal_instruction_is_a_lead_on_a_cpu_that_lacks_an_extension():
    frame = Frame(function="extrapolate", module="fast.so")
    (clash,) = illegal_instruction(frame)
    assert (clash.packages, clash.missing_extensions) == (("fast",), ("avx2", "avx512f"))
    assert "lacks `avx2` and `avx512f`, and `fast.so` (fast)" in clash_sentence(clash)
    assert not illegal_instruction(frame, lacks=())
    assert not illegal_instruction(frame, signal="SIGSEGV")


def test_a_deliberate_illegal_instruction_is_no_lead():
    assert not illegal_instruction(Frame(function="std::process::abort", module="fast.so"))
    assert not illegal_instruction(Frame(module="libc.so.6"))
    assert not illegal_instruction(Frame(module="fast.so"), stderr="thread 'main' panicked at")


def test_a_variable_that_displaces_libraries_is_one_lead():
    intruder = LoadedLibrary(path="/opt/libhdf5.so.310")
    displacements = tuple(
        Displacement(by=intruder, package=package, variable="LD_LIBRARY_PATH")
        for package in ("h5py", "netcdf4")
    )
    environment = environment_with({"/s/h5py/h5f.so": "h5py"}, displacements=displacements)
    for module, touches_crash in (("h5f.so", True), ("other.so", False)):
        (clash,) = find_clashes(environment, "SIGSEGV", [Frame(module=module)], "")
        assert (clash.variable, clash.packages) == ("LD_LIBRARY_PATH", ("h5py", "netcdf4"))
        assert clash.touches_crash == touches_crash


def test_packages_that_share_files_are_a_lead():
    overlap = Overlap(packages=("cv", "cv-lite"), installers=("pip", "pip"), files=tuple("abcde"))
    environment = environment_with({"/s/cv2/cv2.so": "cv"}, overlaps=(overlap,))
    (clash,) = find_clashes(environment, "SIGSEGV", [Frame(module="cv2.so")], "")
    assert (clash.kind, clash.touches_crash) == ("shared-files", True)
    assert (clash.files, clash.file_count) == (("a", "b", "c"), 5)
