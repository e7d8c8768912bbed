"""Who provides interpreters. A new one is a module, a line here and one in `PROVIDER_NAMES`."""

from importlib import import_module

from crashmatrix.environments.providers.base import Provider

_MODULES_AND_CLASSES = {
    "conda-forge": ("conda_forge", "CondaForge"),
    "apt": ("apt", "AptProvider"),
    "standalone": ("standalone", "StandaloneProvider"),
    "source": ("source.provider", "SourceProvider"),
    "path": ("path", "PathProvider"),
    "image": ("image", "ImageProvider"),
}


def provider_named(name: str) -> Provider:
    """Import and return a provider. Most runs ask only one, so the others are never imported."""
    module, class_name = _MODULES_AND_CLASSES[name]
    provider: Provider = getattr(import_module(f"{__name__}.{module}"), class_name)()
    return provider
