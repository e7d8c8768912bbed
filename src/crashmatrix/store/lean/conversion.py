"""Clearing what releases before the lean store made of conda-forge's interpreters."""

from crashmatrix.model.sizes import in_units
from crashmatrix.model.text import counted
from crashmatrix.store import inventory
from crashmatrix.store.services import Services


def clear_full_installs(services: Services) -> None:
    """No run of this release would use them. Source builds, which take long, and tools stay."""
    store = services.store
    full = {f"interpreters/{p.parent.name}" for p in store.root.glob("interpreters/*/conda-meta")}
    if not full or services.settings.offline:
        return

    def is_obsolete(item: inventory.Item) -> bool:
        if item.kind == "packages":
            base = (store.root / item.lease / "bin/python").resolve().parent.parent
            return f"{base.parent.name}/{base.name}" in full
        return item.lease in full or item.lease.startswith("downloads/conda/")

    items = (*inventory.entries(store.cache_dir), *inventory.downloads(store.cache_dir))
    freed: inventory.Usage = {}
    removed = 0
    for item in list(filter(is_obsolete, items)):
        usage = item.usage()
        if item.remove_if_unused(store.leases):
            freed |= usage
            removed += item.lease in full
    if removed:
        store.budget.forget()
        services.progress.note(
            f"cleared {counted(removed, 'interpreter')} and the downloads "
            f"({in_units(sum(freed.values()))}) that an older crashmatrix left in the cache; each "
            "is fetched again when it is needed, and then takes a quarter of the room"
        )
