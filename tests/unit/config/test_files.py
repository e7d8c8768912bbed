"""Walking a repro's folder."""

from pathlib import Path

from crashmatrix.config.files import walk


def test_links_to_folders_are_followed_unless_they_lead_back_up(project, monkeypatch):
    for name in ("repro/repro.py", "repro/a/one.txt", "repro/b/two.txt", "shared/data.txt"):
        project.write(name, "")
    links = {"up": "..", "here": ".", "a/up": "..", "a/b": "../b", "b/a": "../a"}
    for link, target in (links | {"shared": "../shared"}).items():
        (project.path / "repro" / link).symlink_to(target)
    monkeypatch.chdir(project.path / "repro")
    for folder in (project.path / "repro", Path()):
        assert [str(path.relative_to(folder)) for path in walk(folder)] == [
            *("repro.py", "a/one.txt", "a/b/two.txt", "b/two.txt", "b/a/one.txt"),
            "shared/data.txt",
        ]
