"""What a set of packages takes from earlier sets, and what it must never take or change."""

import importlib.util
import marshal
import subprocess
import zipfile

import pytest

from crashmatrix.environments.package_sources import user_sources
from crashmatrix.environments.packages import harness_interpreter, packages_for
from crashmatrix.store.package_bytecode import reusing_bytecode

from support.index import wheel_of


@pytest.fixture
def own_services(project, monkeypatch, request):
    monkeypatch.setenv("CRASHMATRIX_CACHE_DIR", str(project.path / "cache"))
    services = request.getfixturevalue("services")
    assert services.store.cache_dir.is_relative_to(project.path)
    return services


def write_wheel(project, name, files, requires=()):
    content = wheel_of(name, "1.0", files, requires)
    return project.write(f"wheels/{name}-1.0-py3-none-any.whl", content)


def install(services, *wheels):
    requirements = tuple(f"{wheel.name.partition('-')[0]} @ {wheel.as_uri()}" for wheel in wheels)
    interpreter, sources = harness_interpreter(services), user_sources(services)
    return packages_for(services, interpreter, requirements, sources, wheels_only=True)


def output_of(packages, code):
    command = [packages.executable, "-I", "-B", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout + done.stderr


def records_of(services):
    return list(services.store.cache_dir.glob("downloads/bytecode/*/*"))


def test_a_second_set_reuses_bytecode_and_has_its_own_paths(project, own_services):
    common = write_wheel(project, "common", {"common.py": "def fail():\n    1 / 0\n"})
    first = install(own_services, common)
    (record,) = records_of(own_services)
    written = record.stat().st_mtime_ns
    second = install(own_services, common, write_wheel(project, "extra", {"extra.py": ""}))
    assert record.stat().st_mtime_ns == written
    compiled = importlib.util.cache_from_source("common.py")
    assert (first.site / compiled).samefile(second.site / compiled)
    command = [second.executable, "-I", "-B", "-v", "-c", "import common; common.fail()"]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"{second.site / compiled} matches" in log
    assert f'File "{second.site}/common.py", line 2, in fail' in log


def test_bytecode_belongs_to_one_source_and_one_interpreter(project, own_services):
    for name in ("one", "two"):
        packages = install(own_services, write_wheel(project, name, {"m.py": f"print('{name}')"}))
        assert output_of(packages, "import m") == f"{name}\n"
    site = project.write("site/m.py", "print('one')").parent
    own = harness_interpreter(own_services).installation.identity
    for compiler in (own, "another"):
        reusing = reusing_bytecode(
            own_services.store, site, compiler=compiler, tag="t", excluded="^$"
        )
        with reusing as is_incomplete:
            assert is_incomplete == (compiler != own)


def test_the_bytecode_that_a_wheel_brings_is_not_kept(project, own_services):
    site = project.write("site/m.py", "print('source')").parent
    project.write("site/__pycache__/m.t.pyc", marshal.dumps(compile("print(1)", "m.py", "exec")))
    with reusing_bytecode(own_services.store, site, compiler="any", tag="t", excluded="^$"):
        pass
    assert not records_of(own_services)


def test_damaged_bytecode_is_compiled_again(project, own_services):
    common = write_wheel(project, "common", {"common.py": "print('right')"})
    install(own_services, common)
    (record,) = records_of(own_services)
    record.write_bytes(record.read_bytes().replace(b"right", b"wrong"))
    second = install(own_services, common, write_wheel(project, "extra", {"extra.py": ""}))
    assert output_of(second, "import common") == "right\n"
    assert b"right" in record.read_bytes()


def test_downloads_are_neither_changed_nor_linked_to(project, own_services):
    def write_rival(name, script, requires=()):
        files = {
            "shared.py": f"print('{name}')",
            f"{name}-1.0.data/scripts/tool": script,
            f"{name}-1.0.data/scripts/entry": script,
            f"{name}-1.0.data/data/share/text": name,
            f"{name}-1.0.data/purelib/moved.py": f"# {name}",
            f"{name}-1.0.dist-info/entry_points.txt": "[console_scripts]\nentry = shared:main",
        }
        for own in ("INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json"):
            files[f"{name}-1.0.dist-info/{own}"] = "{}"
        return write_wheel(project, name, files, requires)

    wheels = write_rival("below", "binary"), write_rival("above", "#!python\n", ["below"])
    assert output_of(install(own_services, *wheels), "import shared") == "above\n"
    downloads = own_services.store.cache_dir / "downloads/uv"
    for wheel in wheels:
        name = wheel.name.partition("-")[0]
        folders = list(downloads.glob(f"archive-*/*/{name}-1.0.dist-info"))
        assert folders
        with zipfile.ZipFile(wheel) as archive:
            for folder in folders:
                for member in archive.namelist():
                    unpacked = folder.parent / member
                    assert unpacked.stat().st_nlink == 1, member
                    if not member.endswith("/RECORD"):
                        assert unpacked.read_bytes() == archive.read(member), member


def test_the_tally_counts_a_shared_file_once_and_its_download_once(project, own_services):
    def tally():
        return sum(map(int, (own_services.store.root / ".tally").read_text().split()))

    size = 10**7
    large = write_wheel(project, "large", {"large.bin": "x" * size})
    install(own_services, write_wheel(project, "first", {"first.py": ""}))
    start = tally()
    install(own_services, large)
    assert (tally() - start) // size == 2
    install(own_services, large, write_wheel(project, "extra", {"extra.py": ""}))
    # uv may unpack a local wheel again.
    unpacked = list(own_services.store.cache_dir.glob("downloads/uv/archive-*/*/large.bin"))
    assert (tally() - start) // size == 1 + len(unpacked)
