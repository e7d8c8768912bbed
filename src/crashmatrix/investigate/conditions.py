"""The conditions that a crash may need, such as a debug build or musl. All of this is pure.

An entry of `CONDITIONS` says how a report names the condition, how a cell gets it, what it is
called and how a saved repro selects it. No other code knows any condition by name.
"""

import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.text import suggestion
from crashmatrix.model.vocabulary import Arch, Build, Check, Libc
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.statements import Topic, statements_matching


class InterpreterSetting(msgspec.Struct, frozen=True):
    """A kind of interpreter. `Target`, `Claim` and `Expectation` all have the field."""

    field: str
    value: object
    usual: object

    def holds(self, cell: Cell) -> bool:
        return bool(getattr(target_of(cell.choice.request), self.field) == self.value)

    def request_for(self, choice: Choice, *, on: bool) -> EnvRequest | None:
        """Ask for the same release with or without this. Return None if it cannot exist."""
        if self.field != "free_threaded":
            return replace(choice.request, **{self.field: self.value if on else self.usual})
        if not (choice.version and choice.version.can_be_free_threaded):
            return None
        return replace(choice.request, python=str(replace(choice.version, free_threaded=on)))


class Variable(msgspec.Struct, frozen=True):
    """An environment variable. A saved repro keeps it in its `env`."""

    name: str
    value: str
    # What overrides a value that the repro itself sets.
    usual: str
    # Whether the variable means anything for a cell.
    applies: Callable[[Cell], bool] = lambda cell: True
    # Has the same effect, and works under `-E` and `-I` too.
    flag: str | None = None
    # Whether the cell has this value although the variable is not set.
    is_implied: Callable[[Cell], bool] = lambda cell: False

    def holds(self, cell: Cell) -> bool:
        if self.name in cell.env:
            return cell.env[self.name] == self.value
        return self.flag in cell.options.python_args or self.is_implied(cell)

    def removed_from(self, cell: Cell) -> Cell:
        """Return the cell without what its options add. The repro's own setting stays."""
        env = tuple(pair for pair in cell.options.env if pair[0] != self.name)
        flags = tuple(flag for flag in cell.options.python_args if flag != self.flag)
        return cell.with_options(env=env, python_args=flags)

    def switched(self, cell: Cell, *, on: bool) -> Cell | None:
        """Return the cell with or without this, or None if it cannot be changed."""
        bare = self.removed_from(cell)
        if self.holds(bare) == on:
            return bare
        if on and not self.applies(cell):
            return None
        if not PythonArguments.of(cell.arguments).ignore_variables:
            setting = self.name, self.value if on else self.usual
            return bare.with_options(env=(*bare.options.env, setting))
        if on and self.flag:
            return bare.with_options(python_args=(self.flag, *bare.options.python_args))
        return None


class Condition(msgspec.Struct, frozen=True, kw_only=True):
    # Conditions with the same factor exclude each other.
    factor: str
    # The factor's value with the condition and without it, as JSON and `claims.toml` have them.
    value: str
    usual: str
    setting: InterpreterSetting | Variable
    # The factor as the subject of a sentence, and its two values as objects of "with". Markdown.
    title: str
    noun: str
    usual_noun: str
    # A report that matches `signs` names the condition; doubtfully if it also matches `unless`.
    signs: str = ""
    unless: str = ""
    # The options that ask for it, if they could get what is not prebuilt.
    options: str = ""
    # Whether it is tried to bring out a crash that stays away.
    exposes: bool = False
    # Whether it is tried on a crash that was found, to see if it matters.
    is_varied: bool = True

    @property
    def name(self) -> str:
        return f"{self.factor}={self.value}"

    def holds(self, cell: Cell) -> bool:
        return self.setting.holds(cell)


def _build(build: Build, noun: str, signs: str, options: str = "") -> Condition:
    return Condition(
        factor="build",
        value=build,
        usual=Build.RELEASE,
        setting=InterpreterSetting("build", build, Build.RELEASE),
        title="The kind of build",
        noun=noun,
        usual_noun="a release build",
        signs=signs,
        options=f"--build {build}{options}",
        exposes=build is Build.DEBUG,
        is_varied=build is Build.DEBUG,
    )


def _allocator(setting: Variable, *, exposes: bool = False) -> Condition:
    return Condition(
        factor="allocator",
        value=setting.value,
        usual="default",
        setting=setting,
        title="The allocator",
        noun=f"`{setting.name}={setting.value}`",
        usual_noun="the default allocator",
        exposes=exposes,
    )


def has_a_watched_heap(cell: Cell) -> bool:
    """Tell whether a check has replaced the allocator, and with it the heap's layout."""
    return cell.check in (Check.MEMORY, Check.ADDRESS)


def _lacks_debug_hooks(cell: Cell) -> bool:
    return not (has_a_watched_heap(cell) or target_of(cell.choice.request).build is Build.DEBUG)


def _is_in_dev_mode(cell: Cell) -> bool:
    flags = " ".join(PythonArguments.of(cell.arguments).flags)
    return bool(cell.env.get("PYTHONDEVMODE") or re.search(r"-X ?dev\b", flags))


def _is_free_threaded(cell: Cell) -> bool:
    return target_of(cell.choice.request).free_threaded


DEBUG_HOOKS = Variable(
    "PYTHONMALLOC", "debug", "default", applies=_lacks_debug_hooks, is_implied=_is_in_dev_mode
)
GIL_KEPT_OFF = Variable("PYTHON_GIL", "0", "1", applies=_is_free_threaded, flag="-Xgil=0")
DEBUG_BUILD = _build(
    Build.DEBUG,
    "a debug build",
    r"(?i:with-pydebug|\bPy_DEBUG\b|python[\d.]*-dbg|python_d\.exe|\bpydebug\b|cpython-3\d+t?d-"
    r"|(?<!=)\bdebug[ -](build|interpreter|python))"
    # CPython's own assertions are compiled only into its debug builds.
    r"|\b(Objects|Python|Modules|Include|Parser)/\S+: .*Assertion .* failed"
    r"|Assertion failed: .* \((Objects|Python|Modules|Include|Parser)/|--with-assertions",
)

# In the order in which they are tried.
CONDITIONS = (
    _allocator(DEBUG_HOOKS, exposes=True),
    _allocator(
        Variable("PYTHONMALLOC", "malloc", "default", lambda cell: not _is_free_threaded(cell))
    ),
    DEBUG_BUILD,
    _build(Build.ASSERT, "a build with assertions", ""),
    _build(Build.ASAN, "an asan build", r"ERROR: AddressSanitizer: (?!SEGV)"),
    _build(Build.TSAN, "a tsan build", r"WARNING: ThreadSanitizer", " --check threads"),
    Condition(
        factor="free-threading",
        value="free-threaded",
        usual="with the GIL",
        setting=InterpreterSetting("free_threaded", value=True, usual=False),
        title="Free-threading",
        noun="a free-threaded build",
        usual_noun="the GIL",
        signs=r"(?<![\d.])3\.1\d(\.\d+\w*)?t\b|\bcp31\dt\b|-31\dtd?-|--disable-gil|PYTHON_GIL=0"
        r"|-X ?gil=0|(?i:free.?thread|\bno-gil|GIL (is )?disabled)",
        options="--python '>=3.13t'",
        exposes=True,
    ),
    Condition(
        factor="GIL",
        value="kept off",
        usual="left to the modules",
        setting=GIL_KEPT_OFF,
        title="Keeping the GIL off",
        noun="`PYTHON_GIL=0`",
        usual_noun="the GIL left to the modules",
        is_varied=False,
    ),
    Condition(
        factor="libc",
        value=Libc.MUSL,
        usual=Libc.GLIBC,
        setting=InterpreterSetting("libc", Libc.MUSL, Libc.GLIBC),
        title="The libc",
        noun="musl",
        usual_noun="glibc",
        signs=r"(?i)\balpine\b|\bmusl",
        options="--libc musl",
    ),
    Condition(
        factor="architecture",
        value=Arch.AARCH64,
        usual=Arch.X86_64,
        setting=InterpreterSetting("arch", Arch.AARCH64, Arch.X86_64),
        title="The architecture",
        noun="aarch64",
        usual_noun="x86_64",
        signs=r"(?i)aarch64|arm64|graviton",
        unless=r"(?i)x86.64|amd64|\bx64\b|mac ?os|darwin",
    ),
)


def with_conditions(claim: Claim, report: str) -> Claim:
    """Add a statement for each condition that the report names, and set the claim's fields."""
    statements, fields = list(claim.statements), {}
    for condition in CONDITIONS:
        signs = re.compile(condition.signs or "(?!)")
        if found := statements_matching(report, Topic.CONDITION, condition.name, signs):
            best = min(found, key=lambda statement: statement.is_doubtful)
            is_contradicted = bool(condition.unless and re.search(condition.unless, report))
            statements.append(replace(best, is_doubtful=best.is_doubtful or is_contradicted))
    claim = replace(claim, statements=tuple(statements))
    for condition in conditions_of(claim):
        if isinstance(condition.setting, InterpreterSetting):
            fields[condition.setting.field] = condition.setting.value
    return replace(claim, **fields)


def conditions_of(claim: Claim, *, doubtful: bool = False) -> list[Condition]:
    """Return the conditions that a claim is sure of, or else those that it doubts."""
    conditions = []
    for statement in claim.statements:
        if statement.topic is Topic.CONDITION and statement.is_doubtful == doubtful:
            if not (condition := condition_named(statement.name)):
                hint = suggestion(statement.name, (entry.name for entry in CONDITIONS))
                raise UsageError(f"there is no condition {statement.name!r}; {hint}")
            conditions.append(condition)
    return conditions


def condition_named(name: str) -> Condition | None:
    return next((condition for condition in CONDITIONS if condition.name == name), None)


def value_of(factor: str, cell: Cell) -> str:
    """Return the value that the factor has in the cell, such as "default" for the allocator."""
    entries = [condition for condition in CONDITIONS if condition.factor == factor]
    return next((entry.value for entry in entries if entry.holds(cell)), entries[0].usual)


def moved_to(cell: Cell, choice: Choice) -> Cell:
    """Return the cell on another interpreter. One with the GIL refuses to have it kept off."""
    moved = replace(cell, choice=choice)
    return moved if _is_free_threaded(moved) else GIL_KEPT_OFF.removed_from(moved)


def under_valgrind(cell: Cell) -> Cell:
    return DEBUG_HOOKS.removed_from(cell).with_options(check=Check.MEMORY)


# Scratch paths that fall in different size classes, and flags that mean nothing to a repro.
_LAYOUTS = (
    (100, ()),
    (48, ("-u",)),
    (8, ("-X", "layout")),
    (16, ()),
    (0, ("-B",)),
    (32, ()),
    (0, ("-X", "faulthandler")),
    (64, ("-B",)),
    (24, ("-X", "utf8")),
    (80, ()),
    (150, ("-W", "ignore::FutureWarning")),
)


def layouts_of(cell: Cell) -> list[Cell]:
    """Return the cell, and then variants of it whose heap is laid out differently."""
    cells = [cell]
    for padding, flags in () if has_a_watched_heap(cell) else _LAYOUTS:
        python_args = (*flags, *cell.options.python_args)
        cells.append(cell.with_options(padding=padding, python_args=python_args))
    return cells
