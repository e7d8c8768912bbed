"""Saving a report as a plan, editing the plan, and going on from it."""

import pytest
from msgspec.structs import replace

from crashmatrix.config.repros import load_repro
from crashmatrix.config.settings import Settings
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.errors import UsageError
from crashmatrix.workflows.triage.description import describe, describe_statements
from crashmatrix.workflows.triage.plan_saving import save_plan
from crashmatrix.workflows.triage.subject import is_own, load_subject

from support import DATA, ROOT

WITHOUT_CODE = ROOT / "corpus/frozenlist-build.md"
REPORT = """\
# shapely segfaults

With shapely 1.8.2 and numpy 1.22.0 on Python 3.10.4:

```python
import shapely
shapely.go()
```

This one works:

```python
import shapely
shapely.stay()
```
"""
NATIVE = '[[native]]\nname = "a"\nsources = ["a.c"]\n'


def load(path, blocks=()):
    return load_subject(path, blocks, None, Settings.from_environment())


def saved(folder, report=REPORT):
    (folder / "report.md").write_text(report)
    save_plan(folder / "plan", load(folder / "report.md"), CellOptions())
    return folder / "plan"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def plan(tmp_path):
    return saved(tmp_path)


def test_a_stored_plan_opens_whole_and_is_saved_whole(tmp_path):
    subject = load(DATA / "formats/1/plan")
    claim, (first, second) = subject.claim, subject.programs
    assert (claim.python, claim.day, claim.system) == ("3.12.1", "2024-05-31", "Windows")
    assert claim.versions == {"shapely": ("2.0.1", "1.8.5")}
    assert (claim.wrong_output, claim.exception, claim.message) == (
        "0.0",
        "SystemError",
        "bad call",
    )
    assert (str(claim.frames[0]), claim.python_stack[0].line) == ("area at geos.c:7 in lib.so", 2)
    assert (len(claim.statements), first.repro.cases[0].prints) == (9, "start\n1.0")
    assert (first.read.line, first.read.mends) == (14, ("added `import shapely`",))
    assert (second.read.block, second.read.is_claimed) == (2, False)
    save_plan(tmp_path / "again", subject, CellOptions())
    assert load(tmp_path / "again").claim == claim


@pytest.mark.parametrize(
    "report",
    sorted({*ROOT.glob("corpus/*-*.md"), *DATA.glob("triage/**/*.md")} - {WITHOUT_CODE}),
    ids=lambda path: path.stem,
)
def test_a_plan_gives_what_its_report_gave(tmp_path, report):
    before = load(report)
    save_plan(tmp_path / "plan", before, CellOptions())
    after = load(tmp_path / "plan")
    platform = {"build": None, "libc": None, "arch": None, "free_threaded": False}
    assert replace(after.claim, **platform) == replace(before.claim, **platform)
    for then, now in zip(before.programs, after.programs, strict=True):
        assert (now.repro.cases, now.repro.files) == (then.repro.cases, then.repro.files)
        assert replace(now.read, table=None, notes=()) == replace(then.read, table=None, notes=())


def test_each_program_of_a_plan_is_an_ordinary_repro(plan):
    main, other = load_repro(plan), load_repro(plan / "block-2.1")
    assert main.dependencies == other.dependencies == ("shapely==1.8.2",)
    assert set(main.files) == set(other.files) == {"README.md", "repro.py", "repro.toml"}


@pytest.mark.parametrize("name", [".", "repro.toml", "claims.toml"])
def test_a_plan_is_not_trusted(plan, name):
    assert not is_own(plan / name)
    assert load(plan / name).is_report


def test_a_block_of_a_plan_can_be_chosen(plan):
    assert b"stay" in load(plan, [2]).repro.files["repro.py"]
    with pytest.raises(UsageError, match="no block 3"):
        load(plan, [3])


def test_edits_change_the_subject(plan):
    (plan / "repro.py").write_text("import yaml\ndef unused(data):\n    pass\n")
    (plan / "input.bin").write_bytes(b"\0\xff")
    edit(plan / "claims.toml", "1.22.0", "1.23.0")
    edit(plan / "claims.toml", '"segfault"', '"timeout"')
    subject = load(plan)
    first = subject.programs[0]
    assert (first.read.modules, first.read.is_inert) == (("yaml",), True)
    assert (subject.packages.listed["numpy"], first.repro.cases[0].timeout) == ("1.23.0", 10)
    assert first.repro.files["input.bin"] == b"\0\xff"
    assert "2 bytes of binary data" in describe(subject, CellOptions())


def test_a_pin_goes_before_a_claim_and_says_so(plan):
    edit(plan / "repro.toml", "1.8.2", "2.0.1")
    subject = load(plan)
    assert subject.claim.packages == {"shapely": "2.0.1"}
    assert "goes before the claimed 1.8.2" in describe(subject, CellOptions())


def test_each_claim_is_shown_with_its_line(plan):
    shown = list(describe_statements(load(plan).claim))
    assert {"line 1:   symptom: segfault", "line 3:   version: numpy 1.22.0"} <= set(shown)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('dependencies = ["../project"]', "'../project' is no plain requirement.*--with"),
        ('dependencies = ["a @ https://example.org/a.whl"]', "no plain requirement.*--with"),
        ('dependencies = ["a-1-py3-none-any.whl"]', "no plain requirement"),
        ('conda = ["https://example.org/a-1-0.conda"]', "no plain requirement"),
        ('env = { LD_PRELOAD = "a.so" }', "'LD_PRELOAD'.*--env"),
        (NATIVE + 'cflags = ["-I/usr/local/include"]', "-I/usr/local/include"),
        (NATIVE + 'ldflags = ["-Wl,-rpath,/opt"]', "-Wl,-rpath,/opt"),
        (NATIVE + 'cython-flags = ["-o", "out.c"]', "'-o'"),
        (NATIVE + 'package-includes = ["../.."]', r"'\.\./\.\.'"),
        ("[cases.other]\ntimeout = 1", "one case"),
    ],
)
@pytest.mark.parametrize("folder", [".", "block-2.1"])
def test_a_plan_may_do_only_what_a_report_may(plan, folder, setting, message):
    (plan / folder / "repro.toml").write_text(setting)
    with pytest.raises(UsageError, match=message):
        load(plan)


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("data", "report.md"),
        ("data", "other"),
        ("claims.toml", "report.md"),
        ("claims.toml", "none"),
    ],
)
def test_a_link_may_not_lead_out(plan, link, target):
    (plan.parent / "other").mkdir()
    (plan.parent / "other/file").write_text("mine")
    (plan / link).unlink(missing_ok=True)
    (plan / link).symlink_to(plan.parent / target)
    with pytest.raises(UsageError, match="links out of the plan"):
        load(plan)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2\nnew = 1", "newer format"),
        ("version = 1", "", "version: this key is missing"),
        ("version = 1", 'version = 1\nday = "yesterday"', "is no date"),
        ("statements", "statement", "unknown key.*statements"),
        ('"symptom"', '"sign"', "'sign' is not known"),
        ('"segfault"', '"segfalt"', "no symptom.*segfault"),
        ('"1.22.0"', '"new"', "'new' is no version of numpy"),
        ('"1.22.0"', "1.20", "put it in quotes"),
        ('"3.10.4"', '"310"', "no version of python"),
        ('"block-2.1"', '"../other"', "name of a subfolder"),
        ('"block-2.1"', '"gone"', "no such file"),
    ],
)
def test_a_wrong_claim_is_explained(plan, old, new, message):
    edit(plan / "claims.toml", old, new)
    with pytest.raises(UsageError, match=message):
        load(plan)


def test_secrets_stay_out_of_a_plan(tmp_path):
    secret = "k8Vq2xLp9wZr"
    report = (
        f"```sh\nAPI_TOKEN={secret} python -c 'print(\"{secret}\")'\n```\n"
        f"Fatal Python error: bad {secret} at postgres://me:m3Tn7bQs@db/x\n"
    )
    files = [path for path in saved(tmp_path, report).rglob("*") if path.is_file()]
    text = "".join(path.read_text() for path in files)
    assert secret not in text
    assert "m3Tn7bQs" not in text
    assert load(tmp_path / "plan").claim.message.startswith("bad <hidden>")
