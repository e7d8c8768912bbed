"""Answers from package servers, such as version lists, kept for an hour."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import AccessRefused, Outage
from crashmatrix.model.progress import Progress
from crashmatrix.store.files import digest, unwritable, write_atomically
from crashmatrix.store.once import Once

T = TypeVar("T")

FRESH_SECONDS = 3600


class Listings:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings = settings
        self._progress = progress
        self._once = Once()

    def get(self, what: str, inputs: object, shape: type[T], fetch: Callable[[], T]) -> T:
        """Return a cached or freshly fetched answer, which then stays fixed for the whole run.

        `what` completes the message "fetching ...".
        """
        key = digest(what, inputs)
        return self._once(key, lambda: self._get(what, key, shape, fetch))

    def _get(self, what: str, key: str, shape: type[T], fetch: Callable[[], T]) -> T:
        path = self._settings.cache_dir / "listings" / f"{key}.json"
        kept, age = None, 0.0
        with suppress(OSError, msgspec.DecodeError):
            age = time.time() - path.stat().st_mtime
            kept = msgspec.json.decode(path.read_bytes(), type=shape)
        if self._settings.offline:
            if kept is None:
                raise Outage(f"the cache does not hold {what}, and --offline forbids fetching")
            return kept
        fresh = age < min(FRESH_SECONDS, time.time() - self._settings.lists_not_before)
        if kept is not None and fresh and not self._settings.refresh:
            return kept
        try:
            with self._progress.activity(f"fetching {what}"):
                fetched = fetch()
        except Outage as outage:
            # A refusal does not pass by itself, so an old copy would hide new releases for good.
            if kept is None or isinstance(outage, AccessRefused):
                raise
            reason = str(outage).removeprefix(f"cannot fetch {what}: ")
            self._progress.note(
                f"could not renew {what}; using a copy {age / 3600:.1f} hours old ({reason})"
            )
            return kept
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, msgspec.json.encode(fetched))
        except OSError as error:
            raise unwritable(error) from error
        return fetched
