"""Decide whether each end of a bug's range is a boundary or is open, and why."""

from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, EndKind, RangeEnd, Span
from crashmatrix.investigate.compare import Change
from crashmatrix.model.vocabulary import Outcome


def with_ends(found: CaseBisection, axis: Axis) -> CaseBisection:
    """Give each span that has the bug its two ends."""
    spans = []
    for span in found.spans:
        if span.evidence is Evidence.BUG:
            older = _end(span, found, axis, is_newer=False)
            newer = _end(span, found, axis, is_newer=True)
            span = replace(span, older_end=older, newer_end=newer)
        spans.append(span)
    return replace(found, spans=tuple(spans))


def with_open_end(found: CaseBisection, boundary: Boundary, kind: EndKind) -> CaseBisection:
    """Withdraw a boundary that a further experiment has put in doubt, if this bisection has it."""
    if boundary not in found.boundaries:
        return found
    end, spans = RangeEnd(kind, boundary.clean_side), []
    for span in found.spans:
        if boundary.begins_bug and span.first == boundary.after:
            span = replace(span, older_end=end, already_bad=True)
        elif boundary.ends_bug and span.last == boundary.before:
            span = replace(span, newer_end=end)
        spans.append(span)
    return replace(
        found,
        spans=tuple(spans),
        boundaries=tuple(other for other in found.boundaries if other != boundary),
        undecided=(*found.undecided, replace(boundary, kind=Change.UNKNOWN, is_fix=False)),
    )


def _end(span: Span, found: CaseBisection, axis: Axis, *, is_newer: bool) -> RangeEnd:
    """Classify the older or the newer end of a span that has the bug."""
    edge = span.last if is_newer else span.first
    for change in (*found.boundaries, *found.undecided):
        near, far = (change.before, change.after) if is_newer else (change.after, change.before)
        if near != edge:
            continue
        is_clean = change.clean_side or (is_newer and change.is_fix)
        if not is_clean:
            is_bug = change.begins_bug == change.ends_bug
            return RangeEnd(EndKind.CONTINUES if is_bug else EndKind.UNRELATED_ERROR, far)
        if change not in found.boundaries:
            return RangeEnd(EndKind.OUT_OF_TIME if found.expired else EndKind.UNCONFIRMED, far)
        if not change.untested:
            return RangeEnd(EndKind.BOUNDARY, far)
        # The bug ends somewhere among those that could not be tested.
        next_name = change.untested[0 if is_newer else -1]
        neighbor = next(point for point in axis.points if point.name == next_name)
        return RangeEnd(_why_untested(neighbor, found, axis), next_name)
    points = axis.points if is_newer else axis.points[::-1]
    beyond = points[[point.name for point in points].index(edge) + 1 :]
    spans = found.spans if is_newer else found.spans[::-1]
    further = spans[spans.index(span) + 1 :]
    if not is_newer and (not beyond or beyond[0].series != span.series):
        # A series branches off before the patch releases of the one before it.
        if any(other.evidence is Evidence.BUG for other in further):
            return RangeEnd(EndKind.CONTINUES)
    elif further and further[0].series == span.series and further[0].evidence is Evidence.BUG:
        return RangeEnd(EndKind.CONTINUES)
    if is_newer and beyond and beyond[0].series != span.series:
        # The series ends here. A later one leaves that open only if none of its runs told anything.
        beyond = () if further else tuple(point for point in beyond if point.name in found.probes)
    if not beyond:
        return RangeEnd(EndKind.NEWEST if is_newer else EndKind.OLDEST)
    return RangeEnd(_why_untested(beyond[0], found, axis), beyond[0].name)


def _why_untested(point: Point, found: CaseBisection, axis: Axis) -> EndKind:
    if point.cell is None:
        return point.gap_kind
    probe = found.probes.get(point.name)
    if probe is None or point.name in found.too_rare:
        return EndKind.OUT_OF_TIME if found.expired else EndKind.UNCONFIRMED
    if (obstacle := probe.tally.obstacle) is None:
        return EndKind.UNRELATED_ERROR
    # The release has a wheel, so it is another package that keeps it from being installed.
    is_unresolved = obstacle.outcome is Outcome.UNSUPPORTED and not obstacle.packages
    is_unresolved &= not point.cell.options.builds_sdists  # or it does not build
    return EndKind.HELD_BACK if axis.package and is_unresolved else EndKind.UNAVAILABLE
