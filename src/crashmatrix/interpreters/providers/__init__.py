"""Who provides interpreters. A new one is a module, a line here and one in `PROVIDER_NAMES`."""

from crashmatrix.interpreters.providers.apt import AptProvider
from crashmatrix.interpreters.providers.base import Provider
from crashmatrix.interpreters.providers.conda_forge import CondaForge
from crashmatrix.interpreters.providers.image import ImageProvider
from crashmatrix.interpreters.providers.path import PathProvider
from crashmatrix.interpreters.providers.source import SourceProvider
from crashmatrix.interpreters.providers.standalone import StandaloneProvider

PROVIDERS: dict[str, Provider] = {
    "conda-forge": CondaForge(),
    "apt": AptProvider(),
    "standalone": StandaloneProvider(),
    "source": SourceProvider(),
    "path": PathProvider(),
    "image": ImageProvider(),
}
