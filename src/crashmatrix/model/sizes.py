"""Amounts of disk or memory, as people write them. A gigabyte is 10^9 bytes and a GiB 2^30."""

import re

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", re.I | re.A)


def parse_size(text: str) -> int | None:
    found = _SIZE.fullmatch(text.strip())
    if not found or len(found[1]) > 20:
        return None
    if not found[2]:
        # A bare `10` is more likely meant as gigabytes than as bytes.
        return size if (size := round(float(found[1]))) >= 10**6 else None
    power = "kmgt".index(found[2].lower()) + 1
    return round(float(found[1]) * int((1024 if found[3] else 1000) ** power))


def in_units(size: int) -> str:
    if size >= 10**9:
        return f"{size / 10**9:.1f} GB"
    return f"{size / 10**6:.0f} MB" if size >= 10**6 else f"{size / 10**3:.0f} kB"
