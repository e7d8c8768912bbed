"""Who provides interpreters. A new one is a module, a line here and one in `PROVIDER_NAMES`."""

from crashmatrix.environments.providers.apt import AptProvider
from crashmatrix.environments.providers.base import Provider
from crashmatrix.environments.providers.conda_forge import CondaForge
from crashmatrix.environments.providers.image import ImageProvider
from crashmatrix.environments.providers.path import PathProvider
from crashmatrix.environments.providers.source import SourceProvider
from crashmatrix.environments.providers.standalone import StandaloneProvider

PROVIDERS: dict[str, Provider] = {
    "conda-forge": CondaForge(),
    "apt": AptProvider(),
    "standalone": StandaloneProvider(),
    "source": SourceProvider(),
    "path": PathProvider(),
    "image": ImageProvider(),
}
