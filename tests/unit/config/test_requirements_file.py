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
        ("--index-url ftp://127.0.0.1/simple", "--index-url"),
        ("-c http://127.0.0.1/limits.txt", "-c with a URL"),
        ("--use-feature fast-deps", "--use-feature"),
        ("six = 1", "six = 1"),
    ],
)
def test_a_line_that_cannot_be_followed_is_named(project, line, told):
    with pytest.raises(UsageError, match=f"r.txt, line 2.*{told}"):
        read_requirements(project.write("r.txt", f"attrs\n{line}\n"))


def test_hashes_are_kept_and_may_be_required(project):
    one, other = (f"sha256:{digit * 64}" for digit in "ab")
    line = f"six==1 --hash={one} --hash {other} --hash=sha256:TODO"
    path = project.write("r.txt", f"{line}\n--require-hashes\n")
    assert read_requirements(path).hashes == (("six==1", one), ("six==1", other))
    with pytest.raises(UsageError, match=r"line 2: attrs has no --hash"):
        read_requirements(project.write("more.txt", "-r r.txt\nattrs\n"))


def test_index_options_are_read_with_their_variables(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    project.write("needs/wheels/a.whl", "")
    text = """
        -i http://old.invalid/simple
        --index-url=http://me:${TOKEN}@a.invalid/simple --trusted-host a.invalid
        --extra-index-url "http://b.invalid/simple"
        -f wheels
        --only-binary :all: --no-binary a,b
        """
    sources = read_requirements(project.write("needs/r.txt", text)).sources
    assert [(index.url, index.default) for index in sources.indexes] == [
        ("http://me:s3cret@a.invalid/simple", True),
        ("http://b.invalid/simple", False),
    ]
    assert sources.trusted_hosts == ("a.invalid",)
    assert sources.find_links[0].url == (project.path / "needs/wheels").as_uri()
    assert sources.formats == (("only-binary", ":all:"), ("no-binary", "a"), ("no-binary", "b"))
