"""The releases, options and time that the steps of a triage work with."""

from collections.abc import Callable, Collection
from functools import cached_property

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.lab import Lab
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.axes.history import History
from crashmatrix.investigate.axes.published import ReleaseIndex
from crashmatrix.investigate.axes.releases import releases_of
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.investigate.conditions import (
    Condition,
    InterpreterSetting,
    condition_named,
    conditions_of,
)
from crashmatrix.investigate.experiments import Experiments
from crashmatrix.investigate.pythons import Pythons, nearest_to, release_of
from crashmatrix.investigate.symptoms import sought_at_first
from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.requirements import is_local, name_of, pinned_version
from crashmatrix.model.versions import OLDEST_DEFAULT_SERIES, OLDEST_SUPPORTED, Release
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.statements import Topic
from crashmatrix.workflows.isolation import Isolation
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.subject import Subject


class Checkout(msgspec.Struct, frozen=True):
    """The user's repository, and what goes before the compiler when a commit is built."""

    history: History
    compiler_launcher: Callable[[], tuple[str, ...]]


class Context(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    lab: Lab
    subject: Subject
    # The report's, with what the options override. None for the user's own code.
    claim: Claim | None
    options: CellOptions
    pythons: Pythons
    # The packages whose names the user has seen, if a stranger's code runs with their rights.
    allowed: Collection[str] | None
    # When the time is up, as a `time.monotonic()`.
    end: float = 0.0
    # A bisection's, if the user has given some.
    rules: Rules | None = None
    checkout: Checkout | None = None

    @cached_property
    def index(self) -> ReleaseIndex:
        return ReleaseIndex(self.lab, self.pythons.releases)

    def seeking(self, cell: Cell) -> Experiments:
        """Return experiments that look for a failure which has not been seen yet."""
        return Experiments(self.lab, sought_at_first(cell, self.claim), cell.case.name, self.end)

    def following(self, failing: Sample) -> Experiments:
        """Return experiments that look for the failure which the sample has."""
        return Experiments(self.lab, failing.sought, failing.cell.case.name, self.end)

    def rules_for(self, failing: Sample) -> Rules:
        return self.rules or self.following(failing).rules_for(failing)

    def stated_pythons(self, choices: list[Choice]) -> list[Choice]:
        """Return the releases that are nearest to the reporter's Python."""
        return nearest_to(self.claim.python if self.claim else None, choices)

    def mentioned_pythons(self, choices: list[Choice]) -> list[Choice]:
        """Return the other releases that the report names. No answer may contradict it untried."""
        mentioned = []
        for version in self.claim.other_pythons if self.claim else ():
            mentioned += nearest_to(version, choices)[:1]
        return mentioned

    def claimed_conditions(self, *, doubtful: bool = False) -> list[Condition]:
        """Return the conditions that the report names and the reporter's Python can have."""
        releases = self.stated_pythons(self.pythons.releases) or self.pythons.releases
        conditions = []
        for condition in conditions_of(self.claim or Claim(), doubtful=doubtful):
            setting = condition.setting
            if not isinstance(setting, InterpreterSetting) or setting.request_for(
                releases[-1], on=True
            ):
                conditions.append(condition)
        return conditions


def context_for(
    lab: Lab, request: TriageRequest, subject: Subject, isolation: Isolation
) -> Context:
    environments, claim = request.environments(), subject.claim
    if isolation is Isolation.CONTAINER:
        environments = [replace(environment, container=True) for environment in environments]
    asked = environments[0]
    if asked.python is None and subject.is_report:
        # An old package has wheels only for old Pythons.
        stated = Release.parse(claim.python or "")
        oldest = min(OLDEST_DEFAULT_SERIES[1], stated.version.minor if stated else 99)
        oldest = OLDEST_SUPPORTED.minor if claim.packages else max(oldest, OLDEST_SUPPORTED.minor)
        environments = [replace(asked, python=f">=3.{oldest}")]
    releases = releases_of(lab.resolver, environments)
    options = replace(
        request.options, wheels_only=subject.is_report, confined=isolation is Isolation.CONFINED
    )
    return Context(
        lab=lab,
        subject=subject,
        claim=_overridden(claim, asked, releases, options) if subject.is_report else None,
        options=options,
        pythons=Pythons(lab.resolver, releases),
        allowed=request.seen if isolation is Isolation.NONE else None,
    )


def _overridden(
    claim: Claim, asked: EnvRequest, releases: list[Choice], options: CellOptions
) -> Claim:
    """Take out of the claim whatever an option settles."""
    stated = Release.parse(claim.python or "")
    offered = {name for choice in releases for name in (choice.release, release_of(choice).series)}
    if asked.python and not (stated and str(stated.version) in offered):
        claim = replace(claim, python=None)
    packages, versions = dict(claim.packages), dict(claim.versions)
    for requirement in options.requirements:
        name = name_of(requirement)
        if requirement.lower() == name:  # a bare name leaves the version to the report
            packages.setdefault(name, None)
        elif not is_local(requirement):
            packages[name] = pinned_version(requirement)
            versions.pop(name, None)
    statements = []
    for statement in claim.statements:
        condition = condition_named(statement.name) if statement.topic is Topic.CONDITION else None
        setting = condition.setting if condition else None
        if not (isinstance(setting, InterpreterSetting) and getattr(asked, setting.field, None)):
            statements.append(statement)
    return replace(claim, packages=packages, versions=versions, statements=tuple(statements))
