import pytest

from crashmatrix.config.requirements_file import read_requirements
from crashmatrix.model.errors import UsageError

TEXT = "# café\nsix==1.16.0  # why\n\nattrs>=23 \\\n    --hash=sha256:00\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_however_it_was_saved(project, encoding, ending):
    path = project.write("r.txt", TEXT.replace("\n", ending).encode(encoding))
    assert read_requirements(path).requirements == ("six==1.16.0", "attrs>=23")


def test_included_files_are_relative_to_their_own_and_may_form_a_circle(project):
    path = project.write("needs/a.txt", "-r b.txt\n-c ../limits.txt\nsix\n")
    project.write("needs/b.txt", "--requirement=a.txt\nattrs\n")
    project.write("limits.txt", "six<2\n")
    found = read_requirements(path)
    assert (found.requirements, found.constraints) == (("attrs", "six"), ("six<2",))


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("-r absent.txt", "absent.txt"),
        ("--index-url http://127.0.0.1/simple", "UV_DEFAULT_INDEX"),
        ("--no-binary :all:", "--no-binary"),
        ("six = 1", "six = 1"),
    ],
)
def test_a_line_that_cannot_be_followed_is_named(project, line, told):
    with pytest.raises(UsageError, match=f"r.txt, line 2.*{told}"):
        read_requirements(project.write("r.txt", f"attrs\n{line}\n"))
