"""The cap: the least recently used entries go first, and never those in use."""

import os
import shutil
from contextlib import ExitStack, closing

import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import HarnessError, UsageError
from crashmatrix.model.progress import Progress
from crashmatrix.store import upkeep
from crashmatrix.store.entries import Store
from crashmatrix.store.lean.shared_files import share
from crashmatrix.store.provisioned import Provisioned, RunLongMemo
from crashmatrix.store.seals import seal_of
from crashmatrix.store.threads import together

MEGABYTE = 10**6


class Notes(Progress, list):
    note = list.append


@pytest.fixture
def open_store(tmp_path):
    with ExitStack() as stores:

        def opened(megabytes=3.5, notes=None, **options):
            settings = Settings(cache_dir=tmp_path, cache_max=int(megabytes * MEGABYTE), **options)
            return stores.enter_context(
                closing(Store(settings, Notes() if notes is None else notes))
            )

        yield opened


def get(store, name, needs=()):
    def make(folder):
        (folder / "content").write_bytes(os.urandom(MEGABYTE))
        return {"needs": [get(store, need).name for need in needs]}

    return store.get("interpreters", name, make)


def use(store, *names, needs=()):
    """One after the other, as cells do. Time passes in between."""
    for name in names:
        for seal in store.root.glob("*/*.seal"):
            os.utime(seal, (seal.stat().st_mtime - 10,) * 2)
        with store.leases.holding():
            get(store, name, needs)


def kept(store):
    return "".join(name for name in "abcdefgh" if store.has("interpreters", name))


def test_the_least_recently_used_goes_first(open_store):
    use(store := open_store(notes=(notes := Notes())), *"abcad")
    assert kept(store) == "acd"
    use(store, *"efgh")
    assert kept(store) == "fgh"
    assert len(notes) == 1
    assert "CRASHMATRIX_CACHE_MAX" in notes[0]


def test_what_a_cell_uses_stays_until_it_ends(open_store):
    store = open_store(1.5)
    with store.leases.holding():
        together(lambda: get(store, "a"), lambda: get(store, "b"))
        use(store, "c")
        assert kept(store) == "abc"
    store.close()
    assert kept(store) == "c"


def test_what_another_run_uses_stays(open_store):
    get(other := open_store(), "a")
    use(store := open_store(), *"bcde")
    assert kept(store) == "ade"
    other.close()
    use(store, "f")
    assert kept(store) == "def"


def test_what_is_taken_outside_a_cell_stays_for_the_run(open_store):
    store = open_store(1.5)
    provisioned, once = Provisioned(store.leases), RunLongMemo(store.leases)
    with store.leases.holding():
        provisioned("a", lambda: get(store, "a"))
        once("b", lambda: get(store, "b"))
    provisioned("a", pytest.fail)
    use(store, *"cde")
    assert kept(store) == "abe"


def test_a_remembered_answer_is_made_again_once_its_entry_has_gone(open_store):
    store = open_store(1.5)
    provisioned = Provisioned(store.leases)

    def nested():
        return provisioned("inner", lambda: get(store, "a"))

    for _ in range(2):
        with store.leases.holding():
            assert (provisioned("outer", nested).path / "content").exists()
        use(store, "b", "c")
        assert "a" not in kept(store)


def test_an_entry_keeps_what_it_needs(open_store):
    store = open_store()
    use(store, "a", needs="h")
    use(store, *"bac")
    assert kept(store) == "ach"
    os.utime(seal_of(get(store, "h").path), (1, 1))
    store.close()
    upkeep.prune(open_store(), unused_days=1)
    assert kept(store) == "ach"


def test_an_entry_whose_need_is_gone_is_made_again(open_store):
    store = open_store()
    before = (get(store, "a", needs="h").path / "content").read_bytes()
    shutil.rmtree(get(store, "h").path)
    assert (get(open_store(), "a", needs="h").path / "content").read_bytes() != before


def test_shared_files_count_once_and_go_with_their_last_entry(open_store):
    store, content = open_store(1.5), os.urandom(MEGABYTE)

    def make(folder):
        (folder / "same").write_bytes(content)
        share(store.cache_dir, folder)

    for name in "abc":
        with store.leases.holding():
            store.get("interpreters", name, make)
    assert kept(store) == "abc"
    use(store, "d")
    assert (kept(store), os.listdir(store.root / "files")) == ("d", [])


def test_downloads_go_too_but_not_during_an_install(open_store):
    store = open_store(1.5)
    with store.using_downloads("uv") as folder:
        (folder / "archive-v0").write_bytes(os.urandom(MEGABYTE))
        (folder / "mine.txt").touch()
        os.utime(folder / "archive-v0", (1, 1))
        use(store, "a")
        assert len(os.listdir(folder)) == 2
    with store.using_downloads("uv"):
        pass
    use(store, "b")
    assert os.listdir(folder) == ["mine.txt"]


def test_offline_nothing_is_evicted(open_store):
    use(store := open_store(1.5, offline=True), *"abc")
    store.close()
    assert kept(store) == "abc"


def test_a_large_download_is_told_and_one_too_large_is_refused(open_store, tmp_path):
    open_store(notes=(notes := Notes())).budget.expect("9 interpreters", 250 * MEGABYTE, 1000)
    assert notes == ["fetching 9 interpreters: 250 MB to download, about 1 kB on disk"]
    with pytest.raises(HarnessError, match=r"would take about .* free; make room"):
        open_store(10**12).budget.expect("all", 1, shutil.disk_usage(tmp_path).total * 2)


@pytest.mark.parametrize(
    ("text", "size"),
    [("10G", 10**10), (" 1.5 gb ", 15 * 10**8), ("512MiB", 512 << 20), ("2000000", 2 * 10**6)],
)
def test_the_cap_is_read_as_people_write_it(monkeypatch, text, size):
    monkeypatch.setenv("CRASHMATRIX_CACHE_MAX", text)
    assert Settings.from_environment().cache_max == size


@pytest.mark.parametrize("text", ["10", "0G", "-1G", "1,5G", "lots", "9" * 400 + "G"])
def test_a_cap_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("CRASHMATRIX_CACHE_MAX", text)
    with pytest.raises(UsageError, match="such as 10G"):
        Settings.from_environment()
