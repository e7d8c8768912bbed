"""Describing a set of cells as a few regions, each of which can be said in one true phrase.

A region is some Pythons, times some versions of each varied package, narrowed by traits such as
"debug". It grows from one cell for as long as every combination in it was seen to end alike.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, product

import msgspec
from msgspec.structs import replace

from crashmatrix.model.results import CellResult
from crashmatrix.reports.axes import AxisValue, Position, Space

Predicate = Callable[[CellResult], bool]


class Region(msgspec.Struct, frozen=True):
    # For each axis of the space, the chosen points in order. Python is the first axis.
    points: tuple[tuple[AxisValue, ...], ...]
    # A cell is inside if it has all the required traits and none of the excluded ones.
    required: tuple[str, ...]
    excluded: tuple[str, ...] = ()

    def admits(self, traits: Sequence[str]) -> bool:
        return set(self.required) <= set(traits) and set(self.excluded).isdisjoint(traits)

    def along(self, axis: int, points: Sequence[AxisValue]) -> "Region":
        """Return the same region with other points on one axis."""
        return replace(self, points=(*self.points[:axis], tuple(points), *self.points[axis + 1 :]))


class Cover:
    """Finds regions that contain the `members` and avoid each cell that `contradicts` them.

    Other cells may lie in a region, but are no evidence for it. A contradicting cell is included
    only if it has the same position and traits as a member.
    """

    def __init__(
        self,
        space: Space,
        cells: Sequence[CellResult],
        members: Sequence[CellResult],
        contradicts: Predicate,
    ) -> None:
        self._space = space
        self._members = members
        self._member_ids = {cell.id for cell in members}
        self._member_traits = {trait for cell in members for trait in space.traits[cell.id]}
        self._contradicts = contradicts
        self._cells_at: dict[Position, list[CellResult]] = {}
        pythons = {python.label: python for python in space.points[0]}
        for cell in cells:
            python, *packages = position = space.positions[cell.id]
            self._cells_at.setdefault(position, []).append(cell)
            # A cell that never started is at "3.12", which a reader takes for all its releases.
            if (series := pythons.get(python.series, python)) != python:
                self._cells_at.setdefault((series, *packages), []).append(cell)

    def regions(self, limit: int) -> tuple[list[Region], list[CellResult]]:
        """Return at most `limit` regions, and the members that they leave out."""
        regions: list[Region] = []
        # The plainest builds go first, since their regions take in the others.
        left = sorted(self._members, key=self._space.order_of)
        while left and len(regions) < limit:
            regions.append(self._grow_from(left[0]))
            covered = {cell.id for cell in self._inside(regions[-1])}
            left = [cell for cell in left if cell.id not in covered]
        return regions, left

    def members_in(self, region: Region) -> list[CellResult]:
        return [cell for cell in self._inside(region) if cell.id in self._member_ids]

    def contradictions_in(self, region: Region) -> list[CellResult]:
        others = (cell for cell in self._inside(region) if cell.id not in self._member_ids)
        return list(filter(self._contradicts, others))

    def stretches(self, region: Region, axis: int) -> list[list[AxisValue]]:
        """Split the region's points on one axis into runs that can be written "A to B"."""
        chosen = set(region.points[axis])
        points = list(self._space.points[axis])
        if axis == 0:
            points = [
                point
                for point in points
                if point in chosen or self._interrupts(region.along(0, [point]))
            ]
        return [list(run) for is_chosen, run in groupby(points, chosen.__contains__) if is_chosen]

    def _interrupts(self, one_python: Region) -> bool:
        """Tell whether a Python splits a range. One tried only as another build does not."""
        is_tried = any(self._is_exact(one_python, cell) for cell in self._inside(one_python))
        return is_tried or bool(self.contradictions_in(one_python))

    def _grow_from(self, seed: CellResult) -> Region:
        """Widen a region from one cell, axis by axis, while every position in it has a member."""
        points = tuple((point,) for point in self._space.positions[seed.id])
        region = Region(points, required=self._space.traits[seed.id])
        region = self._excluding_contradictions(region, any_trait=True)
        if self.contradictions_in(region):
            return region
        for axis, candidates in enumerate(self._space.points):
            chosen = []
            for point in candidates:
                part = self._excluding_contradictions(region.along(axis, [point]))
                if self._has_member_everywhere(part) and not self.contradictions_in(part):
                    chosen.append(point)
                    region = replace(region, excluded=part.excluded)
            region = region.along(axis, chosen)
        return region

    def _excluding_contradictions(self, region: Region, *, any_trait: bool = False) -> Region:
        """Exclude traits that no member has, or if asked, also traits that some members have."""
        for cell in sorted(self.contradictions_in(region), key=self._space.order_of):
            traits = self._space.traits[cell.id]
            if not region.admits(traits):
                continue
            choices = [trait for trait in traits if trait not in self._member_traits]
            if any_trait:
                choices += [trait for trait in traits if trait not in region.required]
            region = replace(region, excluded=(*region.excluded, *choices[:1]))
        return region

    def _has_member_everywhere(self, region: Region) -> bool:
        """Tell whether each position has a member with the required traits and no others."""
        members = (cell for cell in self.members_in(region) if self._is_exact(region, cell))
        seen = {self._space.positions[cell.id] for cell in members}
        return all(position in seen for position in product(*region.points))

    def _is_exact(self, region: Region, cell: CellResult) -> bool:
        return self._space.traits[cell.id] == region.required

    def _inside(self, region: Region) -> Iterator[CellResult]:
        for position in product(*region.points):
            for cell in self._cells_at.get(position, ()):
                if region.admits(self._space.traits[cell.id]):
                    yield cell
