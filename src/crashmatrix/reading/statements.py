"""One thing that a report says, with the line that says it."""

from enum import StrEnum

from crashmatrix.model.repro import Table


class Topic(StrEnum):
    # `name` is a package or "python", and `value` its version.
    VERSION = "version"
    # `name` is the symptom, and `value` its message, if it has one.
    SYMPTOM = "symptom"
    # `name` is an entry of the table of conditions, such as "musl".
    CONDITION = "condition"
    # `name` is an operating system other than Linux.
    SYSTEM = "system"
    # `value` is a command that the bug may need, and that cannot be run. `name` says why not.
    UNUSABLE_COMMAND = "unusable-command"


class Statement(Table, frozen=True, kw_only=True):
    topic: Topic
    name: str
    value: str = ""
    line: int = 0
    # The report seems to say that the bug is absent there, or may mean something else. Such a
    # statement is tried last, and no answer depends on it.
    is_doubtful: bool = False
