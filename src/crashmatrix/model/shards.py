"""Splitting a run between machines."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec

from crashmatrix.model.cells import Cell, published_names
from crashmatrix.model.errors import UsageError


class Shard(msgspec.Struct, frozen=True):
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text, re.ASCII)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"--shard: {text!r} is not I/N with I from 1 to N, such as 1/4")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def take(self, cells: Sequence[Cell]) -> list[Cell]:
        """Return this shard's cells, chosen by their ids alone and not by order or machine.

        An environment's cells stay together, so that one machine installs it. With fewer
        environments than shards they are split by repro and packages, which keeps each control
        with the cases that it gates. Several published packages are split by package, since a
        difference between two Pythons is run again on both.
        """
        labels = [cell.choice.request.label for cell in cells]
        if len(published_names(cells)) > 1:
            labels = [cell.repro.name for cell in cells]
        elif len(set(labels)) < self.count:
            labels = [
                f"{label} {cell.repro.name} {cell.requested_packages}"
                for label, cell in zip(labels, cells, strict=True)
            ]
        sizes = Counter(labels)
        loads = [0] * min(self.count, len(sizes))
        own_labels = set()
        for label in sorted(sizes, key=lambda label: (-sizes[label], label)):
            lightest = loads.index(min(loads))
            loads[lightest] += sizes[label]
            if lightest == self.index - 1:
                own_labels.add(label)
        return [cell for cell, label in zip(cells, labels, strict=True) if label in own_labels]
