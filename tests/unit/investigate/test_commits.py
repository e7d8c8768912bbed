"""Bisecting the commits of an invented repository, whose git answers from a table."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_CRASH, Sought
from crashmatrix.environments.providers.source import checkouts
from crashmatrix.investigate.axes import commits
from crashmatrix.investigate.axes.history import History
from crashmatrix.investigate.bisect.run import bisect_axis
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.errors import HarnessError, Unavailable, UsageError

from support.simulated import CELL, sampler_with

# The branch of x, y and z leaves b, and is merged after d. `alone` has a history of its own.
PARENTS = {
    **{"a": [], "b": ["a"], "c": ["b"], "d": ["c"], "merge": ["d", "z"], "e": ["merge"]},
    **{"x": ["b"], "y": ["x"], "z": ["y"], "alone": [], "import": ["e", "alone"]},
}


def ancestors(commit):
    return {commit}.union(*map(ancestors, PARENTS[commit]))


class Git:
    def __init__(self):
        self.tags, self.remotes, self.files, self.notes = [], {}, {}, []

    def __call__(self, services, folder, *arguments):
        match arguments:
            case ("merge-base", one, other):
                if not (common := ancestors(one) & ancestors(other)):
                    raise HarnessError("git merge-base failed")
                return max(common, key=lambda commit: len(ancestors(commit)))
            case ("rev-list", "--parents", "--ancestry-path", span, "--"):
                old, new = span.split("..")
                between = [commit for commit in ancestors(new) - {old} if old in ancestors(commit)]
                return "\n".join(" ".join([commit, *PARENTS[commit]]) for commit in between)
            case ("rev-parse", parents):
                return "\n".join(PARENTS[parents.removesuffix("^@")])
            case ("log", *_, commit, "--"):
                return f"Change {commit}\n"
            case ("config", _, key):
                return self.remotes.get(key.split(".")[1], "\n")
            case ("tag", "--list"):
                return "\n".join(self.tags)
            case ("ls-tree", *_, name):
                return name if name in self.files else ""
            case ("show", name):
                return self.files[name.partition(":./")[2]]
        raise AssertionError(arguments)


@pytest.fixture
def git(monkeypatch):
    monkeypatch.setattr(checkouts, "git", git := Git())
    monkeypatch.setattr(checkouts, "commit_of", lambda services, folder, revision: revision)
    return git


@pytest.fixture
def history(git, tmp_path):
    (folder := tmp_path / "My_Project").mkdir()
    return History(SimpleNamespace(progress=SimpleNamespace(note=git.notes.append)), folder)


def bisect(history, *causes, fix=None, newest="e", **endings):
    """A commit crashes if it has all the causes, and not the fix. `endings` are exceptions."""

    def ending_of(cell):
        commit = cell.options.requirements[0].rpartition("@")[2]
        if commit in endings:
            return endings[commit]
        has_bug = {*causes} <= ancestors(commit) and fix not in ancestors(commit)
        return "segfault" if has_bug else "pass"

    sampler, sought = sampler_with(ending_of), Sought(symptoms=(ANY_CRASH,))
    search = commits.CommitSearch(
        history, lambda commit: commits.with_project_at(CELL, Path("/project"), (), commit), None
    )
    return search.bisect(
        "a", newest, lambda axis: bisect_axis(sampler, axis, sought, Rules(min_rate=1))
    )


@pytest.mark.parametrize(
    ("cause", "before", "merged_by"),
    [("c", "b", None), ("e", "merge", None), ("x", "b", "merge"), ("z", "y", "merge")],
)
def test_the_first_bad_commit_is_found_inside_a_merge_too(history, cause, before, merged_by):
    found = bisect(history, cause)
    (boundary,) = found.boundaries
    assert (boundary.before, boundary.after, boundary.merged_by) == (before, cause, merged_by)
    assert (boundary.subject, boundary.merge) == (f"Change {cause}", False)
    assert {before, cause} <= set(found.run) - set(found.inferred)


def test_a_merge_is_blamed_if_the_crash_needs_both_of_its_sides(history):
    (boundary,) = bisect(history, "c", "y").boundaries
    assert (boundary.after, boundary.merge, boundary.untested) == ("merge", True, ())


def test_a_merge_is_not_blamed_alone_if_its_branch_cannot_be_tried(history):
    (boundary,) = bisect(history, "y", y="no module", z="no module").boundaries
    assert (boundary.after, boundary.untested) == ("merge", ("y", "z"))


def test_a_fix_is_found_inside_a_merge(history):
    found = bisect(history, "b", fix="y")
    assert [(boundary.after, boundary.change) for boundary in found.boundaries] == [
        ("b", "introduced"),
        ("y", "fixed"),
    ]


def test_an_unrelated_history_is_not_entered(history):
    (boundary,) = bisect(history, "alone", newest="import").boundaries
    assert (boundary.after, boundary.merge) == ("import", True)


@pytest.mark.parametrize(
    ("remotes", "link"),
    [
        ({"origin": "git@github.com:me/x.git"}, "https://github.com/me/x/compare/b...c"),
        (
            {"origin": "git@github.com:me/x.git", "upstream": "https://gitlab.com/them/x"},
            "https://gitlab.com/them/x/-/compare/b...c",
        ),
        ({"origin": "https://me:hunter2@git.example.org/x"}, None),
    ],
)
def test_the_link_leads_upstream_and_never_to_a_private_host(git, history, remotes, link):
    git.remotes = remotes
    assert bisect(history, "c").boundaries[0].compare == link


def test_the_ends_are_put_in_order_and_another_branch_starts_at_its_fork(git, history):
    assert history.ends("a", "d") == history.ends("d", "a") == ("a", "d")
    assert not git.notes
    assert history.ends("y", "d") == ("b", "d")
    assert "y is on another branch" in git.notes[0]


@pytest.mark.parametrize(("good", "said"), [("d", "same commit"), ("alone", "no common ancestor")])
def test_ends_with_nothing_between_them_are_refused(history, good, said):
    with pytest.raises(UsageError, match=said):
        history.ends(good, "d")


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="is not a folder"):
        History(None, tmp_path / "missing")


@pytest.mark.parametrize("tag", ["v1.2", "1.2.0", "name-1.2", "REL_1_2"])
def test_a_release_is_found_however_it_is_tagged(git, history, tag):
    git.tags = ["old", "v1.20", "v1.2rc1", tag]
    assert history.tag_of("1.2") == f"refs/tags/{tag}"
    assert history.tag_of("2.0") is None


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"pyproject.toml": "[project]\nname = 'Fast.Thing'"}, "fast-thing"),
        ({"pyproject.toml": "[project"}, "my-project"),
        ({}, "my-project"),
    ],
)
def test_a_project_is_named_by_its_metadata_or_else_its_folder(git, history, files, name):
    git.files = files
    assert commits.project_name(history, "a") == name
    assert not commits.is_cpython(history, "a")


def test_a_commit_of_cpython_is_asked_for_by_path(history, monkeypatch):
    monkeypatch.chdir(history.folder.parent)
    resolver = SimpleNamespace(
        resolve=lambda request: [replace(CELL.choice, request=request, release=request.python)]
    )
    choice = commits.interpreter_in(resolver, history, "a", CELL.choice.request)
    moved = commits.with_interpreter_at(replace(CELL, choice=choice), "b").choice
    assert choice.release == "./My_Project@a"
    assert moved.release == moved.request.python == "./My_Project@b"


def test_commits_are_built_in_full_if_there_is_no_ccache(git, monkeypatch):
    def no_tools(*_):
        raise Unavailable("offline")

    services = SimpleNamespace(
        progress=SimpleNamespace(note=git.notes.append),
        store=SimpleNamespace(root="/cache", downloads=lambda name: f"/cache/{name}"),
    )
    monkeypatch.setattr(commits.conda, "tools", no_tools)
    monkeypatch.setattr(commits.shutil, "which", lambda name: None)
    assert commits.ccache_launcher(services) == ()
    assert git.notes == ["without ccache, every commit is built in full: offline"]
    monkeypatch.setattr(commits.shutil, "which", lambda name: f"/bin/{name}")
    assert {"CCACHE_DIR=/cache/ccache", "/bin/ccache"} <= set(commits.ccache_launcher(services))


def test_another_failure_on_the_branch_is_not_taken_for_the_change(history):
    (boundary,) = bisect(history, "x", y="unrelated").boundaries
    assert (boundary.after, boundary.merged_by) == ("x", "merge")
