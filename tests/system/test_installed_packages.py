"""What a cell's packages hold, and which of two wheels gets a file that both have."""

import pytest

from crashmatrix.config.request import Request
from crashmatrix.engine.plan import plan_here
from crashmatrix.environments.contents import contents_of

from support.index import wheel_of
from support.project import Project


def write_wheel(project, name, files, requires=()):
    content = wheel_of(name, "1.0", files, requires)
    return project.write(f"wheels/{name.replace('-', '_')}-1.0-py3-none-any.whl", content)


def contents_in(services, repro, python="3.12"):
    (cell,) = plan_here(services, Request.of({"path": repro, "python": python}))
    return contents_of(services, cell)


def test_the_contents_name_the_scripts_and_exact_pins_of_wheels(project, services):
    requires = ["tool-core==1.0", "loose>=1", "absent==1.0; extra == 'all'"]
    entry_points = {"tool-1.0.dist-info/entry_points.txt": "[console_scripts]\nlint = tool:main"}
    wheels = [
        write_wheel(project, "tool", {"tool.py": "", **entry_points}, requires),
        write_wheel(project, "tool-core", {"core/fast.so": ""}, ["loose==1.*"]),
        write_wheel(project, "loose", {"loose.py": ""}, ["tool==1.0; python_version < '3.12'"]),
    ]
    project.write("bug/repro.py", "")
    project.write("bug/repro.toml", f"dependencies = {[str(wheel) for wheel in wheels]}")
    contents = contents_in(services, project.path / "bug")
    assert contents.scripts == {"lint": "tool"}
    assert contents.pins == {"tool": ["tool-core"]}
    assert (contents.modules["core"], contents.libraries["fast.so"]) == ("tool-core", "tool-core")


def test_a_conda_metapackage_owns_the_files_of_the_packages_that_it_pins(project, services):
    project.write("bug/repro.py", "")
    project.write("bug/repro.toml", 'conda = ["brotli=1.1.0", "pygments"]\ndependencies = "six"')
    contents = contents_in(services, project.path / "bug")
    assert contents.versions["brotli"] == contents.versions["libbrotlidec"] == "1.1.0"
    assert "libbrotlidec" in contents.pins["brotli"]
    assert contents.libraries["libbrotlidec.so.1"] == contents.scripts["brotli"] == "brotli"
    assert contents.modules["pygments"] == contents.scripts["pygmentize"] == "pygments"
    assert contents.modules["six"] == "six"
    assert "python" not in contents.versions
    assert "json" not in contents.modules


@pytest.fixture(scope="module", params=[("alpha", "omega"), ("omega", "alpha")], ids="-".join)
def rival_wheels(request, tmp_path_factory):
    """A wheel and its dependency, which have a file in common."""
    project, (dependent, dependency) = Project(tmp_path_factory.mktemp("rivals")), request.param
    # Left to itself, uv comes to the large wheel's file last.
    ballast = {f"shared/{folder}/part.txt": "" for folder in range(300)}
    files = {**ballast, "shared/z/__init__.py": "print('dependency')  # the longer file"}
    below = write_wheel(project, dependency, files)
    files = {"shared/z/__init__.py": "print('dependent')"}
    return write_wheel(project, dependent, files, [dependency]), below


def test_a_package_overwrites_the_file_of_its_dependency(project, where, rival_wheels):
    above, below = rival_wheels
    project.write("a.py", "import shared.z")
    alone = ("a.py", "--python", "3.12", *where, "--with", below)
    both = project.cell(*alone, "--with", above)
    assert both["stdout"] == "dependent\n"
    assert both["packages"] == {"alpha": "1.0", "omega": "1.0"}
    assert project.cell(*alone)["stdout"] == "dependency\n"


def test_of_unrelated_packages_the_first_by_name_gets_the_file(project):
    wheels = []
    for name in ("beta", "alpha", "omega"):
        wheels += ["--with", write_wheel(project, name, {"shared.py": f"print({name!r})"})]
    project.write("a.py", "import shared")
    assert project.cell("a.py", "--python", "3.12", *wheels)["stdout"] == "alpha\n"


def test_a_library_from_conda_is_on_the_search_path_beside_wheels(project, where):
    project.write("bug/repro.toml", 'conda = "libxkbcommon"\ndependencies = "six"')
    script = (
        "import glob, os; print(glob.glob(os.environ['LD_LIBRARY_PATH'] + '/libxkbcommon.so*'))"
    )
    project.write("bug/repro.py", script)
    assert "libxkbcommon.so.0" in project.cell("bug", "--python", "3.12", *where)["stdout"]
