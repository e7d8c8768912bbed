"""Where code runs that the user has not written as it stands: a stranger's, or a mutated copy."""

from contextlib import suppress
from enum import StrEnum

from crashmatrix.model.errors import Unavailable
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.host import why_unconfinable
from crashmatrix.store.services import Services

_CONFINED = (
    "It ran confined: without the network, other processes, or the right to change files outside "
    "its folder."
)
_REMEDY = "`--unconfined` runs it with your full rights."
IF_IT_NEEDS_MORE = f"{_CONFINED} If the crash needs one of those, {_REMEDY}"
IF_IT_WAS_REFUSED = f"{_CONFINED} Code that does not check for a refusal may crash of it; {_REMEDY}"


class Isolation(StrEnum):
    CONTAINER = "container"
    CONFINED = "confined"
    NONE = "none"


def first_available(services: Services, *wanted: Isolation) -> Isolation:
    """Return the first of these that works on this machine, or else `NONE`."""
    for isolation in wanted:
        if isolation is Isolation.CONTAINER and _has_engine(services):
            return isolation
        if isolation is Isolation.CONFINED and why_unconfinable(services) is None:
            return isolation
    return Isolation.NONE


def _has_engine(services: Services) -> bool:
    with suppress(Unavailable):
        connect(services)
        return True
    return False
