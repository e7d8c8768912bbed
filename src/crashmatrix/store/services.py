"""The settings, cache and helpers that one invocation shares. Nothing of a plan is kept here."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol, Self

import msgspec

from crashmatrix.config.settings import Settings
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.progress import Progress
from crashmatrix.store.damage import DamageGuard
from crashmatrix.store.entries import Store
from crashmatrix.store.listings import Listings
from crashmatrix.store.once import Once


class ToolRunner(Protocol):
    def __call__(
        self,
        *argv: str | Path,
        cwd: Path | None = None,
        env: dict[str, str] | None = None,
        files: dict[str, bytes] | None = None,
    ) -> JobReport:
        """Run one of the machine's own tools, such as apt or git, with the user's variables."""


class Services(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """Made by `runtimes.local.open_services`, and safe to share between threads."""

    settings: Settings
    progress: Progress
    store: Store
    listings: Listings
    guard: DamageGuard
    run_tool: ToolRunner
    # Runs a job under the supervisors of the tools, which may write to the cache.
    run_as_tool: Callable[[Job], JobReport]
    # For version lists and connections, which stay as they are for the whole invocation.
    once: Once
    # For whatever rests on cache entries: forgotten when one turns out to be damaged.
    provisioned: Once
    resources: ExitStack

    def on_close(self, release: Callable[[], object]) -> None:
        self.resources.callback(release)

    def close(self) -> None:
        """End every process and container. Safe while other threads still use them."""
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
