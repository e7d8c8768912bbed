"""The package ecosystems that things come from: conda-forge, apt and PyPI."""
