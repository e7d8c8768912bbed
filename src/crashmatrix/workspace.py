"""What one invocation shares between its cells."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from crashmatrix.cache.inspector import Inspector
from crashmatrix.cache.listings import Listings
from crashmatrix.cache.store import Store
from crashmatrix.once import Once
from crashmatrix.progress import Progress
from crashmatrix.runtimes.host import HostRuntime
from crashmatrix.settings import Settings


class Workspace:
    def __init__(self, settings: Settings, progress: Progress | None = None) -> None:
        self.settings = settings
        self.progress = progress or Progress()
        self.store = Store(settings.cache_dir, self.progress)
        self.inspector = Inspector(self.store)
        self.listings = Listings(settings, self.progress)
        self.host = HostRuntime(settings.cache_dir)
        # For version lists and connections, which stay as they are for the whole invocation.
        self.once = Once()
        # For whatever rests on cache entries: forgotten when one turns out to be damaged.
        self.provisioned = Once()
        # Constraints such as `cython<=3.2.1`, by series and requirements; see plan/pins.py.
        self.ceilings: dict[tuple[str, tuple[str, ...]], tuple[str, ...]] = {}
        # Goes before the compiler in a project's build; bisecting commits puts ccache here.
        self.compiler_launcher: tuple[str, ...] = ()
        self._resources = ExitStack()
        self.on_close(self.store.close)
        self.on_close(self.inspector.close)
        self.on_close(self.host.close)

    def on_close(self, release: Callable[[], object]) -> None:
        self._resources.callback(release)

    def close(self) -> None:
        """End every process and container. Safe while other threads still use them."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
