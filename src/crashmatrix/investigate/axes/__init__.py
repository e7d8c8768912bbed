"""The things that can be bisected: CPython's releases, a package's releases, and commits."""
