"""Run a native crash reproducer across CPython releases, builds, libcs and architectures."""

__version__ = "0.1.0"
