"""Who provides interpreters. A new provider is a module and a line in `_MODULES`."""

from collections.abc import Iterable
from importlib import import_module

from crashmatrix.errors import UsageError
from crashmatrix.load.tables import suggestion
from crashmatrix.providers.base import Provider

_MODULES = {
    "conda-forge": "conda_forge",
    "apt": "apt",
    "standalone": "standalone",
    "source": "source",
    "path": "path",
    "image": "image",
}
ONLY_WHEN_NAMED = ("path", "image")
DEFAULT_ORDER = tuple(name for name in _MODULES if name not in ONLY_WHEN_NAMED)


def provider_named(name: str) -> Provider:
    provider: Provider = import_module(f"{__name__}.{_MODULES[name]}").PROVIDER
    return provider


def check_names(names: Iterable[str], where: str) -> None:
    for name in names:
        if name not in _MODULES:
            hint = suggestion(name, _MODULES)
            raise UsageError(f"{where}: there is no provider {name!r}; {hint}")
