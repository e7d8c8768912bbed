"""Pruning and clearing remove only what crashmatrix made."""

import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.model.progress import Progress
from crashmatrix.store import upkeep
from crashmatrix.store.entries import Store

USERS = [
    "downloads/thesis.pdf",
    "downloads/conda/Miniconda3-latest-Linux.sh",
    "downloads/conda/my-own-env/notes.txt",
    "downloads/uv/uv-0.5.tar.gz",
    "downloads/apt/python3.deb",
    "listings/flats.json",
    "logs/build-monday.log",
    "store/photos/0123456789abcdef/cat.jpg",
    "store/tools/hammer.txt",
    "notes.txt",
]
# A cache whose entries have no checksums.
OLD_CACHE = [
    "store/interpreters/0123456789abcdef/bin/python3",
    "store/interpreters/0123456789abcdef.seal",
    "store/interpreters/0123456789abcdef.files",
    "store/scratch/fedcba9876543210/half",
    "downloads/conda/python-3.11.2-h1_0_cpython/info/paths.json",
    "downloads/conda/python-3.11.2-h1_0_cpython.lock",
    "downloads/conda-index/3018e552.info.json",
    "downloads/uv/archive-v0/x/six.py",
    "downloads/apt/6ee31111bffa5406/status",
    "listings/049b95acd279caa7.json",
    "logs/build-049b95acd279caa7.log",
]


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def store(tmp_path):
    opened = Store(Settings(cache_dir=tmp_path), Progress())
    yield opened
    opened.close()


def test_a_folder_that_is_no_cache_is_left_as_it_is(project, store):
    for name in USERS:
        project.write(name, "mine")
    assert upkeep.sizes(store) == {}
    assert upkeep.clear(store).removed == 0
    assert files_in(project.path) == set(USERS)


def test_an_old_cache_among_the_users_files_is_cleared_without_them(project, store):
    for name in USERS + OLD_CACHE:
        project.write(name, "text")
    assert set(upkeep.sizes(store)) == {"interpreters", "scratch", "downloads", "listings", "logs"}
    assert upkeep.clear(store).removed == 2
    assert files_in(project.path) == {*USERS, "leases"}


def make_entry(store, content):
    def fill(folder):
        (folder / "content").write_text(content)

    return store.get("interpreters", "3.11", fill).path


def test_an_entry_without_checksums_is_made_again_and_not_used(store):
    entry = make_entry(store, "old")
    assert (make_entry(store, "new") / "content").read_text() == "old"
    entry.with_suffix(".sums").unlink()
    assert not store.has("interpreters", "3.11")
    assert (make_entry(store, "new") / "content").read_text() == "new"
    assert upkeep.verify(store) == upkeep.VerifyResult(checked=1, damaged=[])


def test_pruning_takes_an_old_cache_however_recently_it_was_used(project, store):
    for name in USERS + OLD_CACHE:
        project.write(name, "text")
    assert upkeep.prune(store, unused_days=30).removed == 2
    records = {name for name in OLD_CACHE if name.startswith(("listings/", "logs/"))}
    assert files_in(project.path) == {*USERS, *records, "leases"}


def test_pruning_takes_a_build_tree_however_new(project, store):
    tree = project.write("store/build-trees/0123456789abcdef/contents.json", "{}")
    assert upkeep.prune(store, unused_days=30).removed == 1
    assert not tree.exists()


def test_a_link_is_not_followed(project, store):
    kept = project.write("elsewhere/cat.jpg", "mine")
    (project.path / "store/tools").mkdir(parents=True)
    (project.path / "store/tools/0123456789abcdef").symlink_to(kept.parent)
    upkeep.clear(store)
    assert kept.exists()


def test_opening_the_cache_removes_what_a_killed_run_left_of_the_users_files(project, store):
    for name in USERS:
        project.write(name, "mine")
    finished = store.get("projects", "inputs", lambda folder: (folder / "wheel").touch()).path
    store.close()
    left = [project.write(f"store/{kind}/{'0' * 16}/.env", "") for kind in ("scratch", "projects")]
    with store.scratch() as in_use:
        Store(Settings(cache_dir=project.path), Progress()).close()
        assert in_use.is_dir()
    assert [path.parent.exists() for path in left] == [False, False]
    assert (finished / "wheel").exists()
    assert files_in(project.path) >= set(USERS)
