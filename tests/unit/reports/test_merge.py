import pytest

from crashmatrix.model.errors import UsageError
from crashmatrix.reports.html import html
from crashmatrix.reports.junit import junit
from crashmatrix.reports.markdown import markdown
from crashmatrix.reports.merge import files_in, merged, read_merged, results_file
from crashmatrix.reports.runs import read_run
from crashmatrix.reports.summary import counts_line, exit_status

from support.results import cell, hostile_cells, run_of

MONDAY, TUESDAY = "2026-03-02T04:00:00Z", "2026-03-03T04:00:00Z"


def merge(*runs):
    return merged([(f"{number}.jsonl", run) for number, run in enumerate(runs)])


def test_the_run_that_started_later_wins_in_any_order():
    old = run_of(cell(), cell(python="3.13"), started=MONDAY)
    new = run_of(cell("segfault"), started=TUESDAY)
    for run in (merge(old, new), merge(new, old)):
        assert [cell.outcome for cell in run.cells] == ["segfault", "pass"]
        assert run.complete


@pytest.mark.parametrize(
    ("shards", "reasons"),
    [
        ([("2/2", "a"), ("1/2", "a")], []),
        ([("1/2", "a"), ("1/2", "a")], ["shard 2/2 is missing"]),
        ([("2/3", "a")], ["shards 1/3, 3/3 are missing"]),
        ([("1/2", None), ("2/3", None), ("3/3", None)], ["shard 2/2", "shard 1/3"]),
        ([("1/2", "a"), ("2/2", "b")], ["shard 2/2 is missing from one of 2 runs", "shard 1/2"]),
    ],
)
def test_missing_shards_are_named(shards, reasons):
    run = merge(*(run_of(cell(), shard=shard, whole=whole) for shard, whole in shards))
    assert run.complete == (not reasons)
    for said, start in zip(run.incomplete, reasons, strict=True):
        assert said.startswith(start)


def test_only_a_later_run_of_the_same_cells_makes_good_one_that_was_cut_off():
    cut = run_of(cell(), complete=False, plan="a", started=TUESDAY)
    assert merge(cut, run_of(cell(), plan="a", started=TUESDAY)).complete
    assert not merge(cut, run_of(cell(), plan="a", started=MONDAY)).complete
    assert not merge(cut, run_of(cell(), plan="b", started=TUESDAY)).complete


def test_what_is_missing_survives_writing_and_merging_again(tmp_path):
    path = tmp_path / "merged.jsonl"
    path.write_bytes(results_file(merge(run_of(cell(), shard="1/2"))))
    assert not read_run(path).complete
    again = merge(read_run(path), run_of(cell(python="3.13")))
    assert (again.complete, again.incomplete) == (False, ("shard 2/2 is missing",))


def test_a_merged_file_keeps_the_output_and_commands_no_ci_log(tmp_path):
    run, path = merge(run_of(*hostile_cells())), tmp_path / "merged.jsonl"
    path.write_bytes(results_file(run))
    assert read_run(path) == run
    assert b"##" not in path.read_bytes()


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    run = merge(run_of(cell("fail", message="größer")))
    path = tmp_path / "größer als.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + results_file(run).replace(b"\n", b"\r\n"))
    assert read_merged(files_in([tmp_path])) == run


def test_a_folder_is_searched_at_every_depth(tmp_path):
    for name in ("a/b/1.jsonl", "2.json", "README.md", ".half.jsonl", ".git/x.json", "out.jsonl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = files_in([tmp_path], other_than=[tmp_path / "out.jsonl"])
    assert found == [tmp_path / "2.json", tmp_path / "a/b/1.jsonl"]
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="holds no results files"):
        files_in([tmp_path / "empty"])


@pytest.mark.parametrize("later", ["unavailable", "error"])
def test_a_result_outlasts_a_later_run_that_could_not_repeat_it(later):
    old = run_of(cell("segfault"), started=MONDAY)
    run = merge(old, run_of(cell(later, message="no engine"), started=TUESDAY))
    (kept,) = run.cells
    assert (kept.outcome, kept.older_than.outcome) == ("segfault", later)
    assert "1 OLDER" in counts_line(run.cells)
    assert exit_status(run.cells, strict=True) == 3
    for render in (markdown, html, junit):
        assert f"from an older run; a later one had {later}: no engine" in render(run)
    assert merge(run, run_of(cell(), started="2027")).cells == (cell(),)
