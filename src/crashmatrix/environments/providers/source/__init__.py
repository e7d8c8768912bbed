"""Building CPython from source."""
