"""The resolver, sampler and package look-ups that a workflow runs its experiments with."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from packaging.requirements import Requirement

from crashmatrix.engine.sampler import Sampler, open_sampler
from crashmatrix.environments.contents import Contents, contents_of
from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.package_releases import PackageReleases, releases_for
from crashmatrix.environments.package_sources import user_sources
from crashmatrix.environments.projects.origins import SourceTree, source_tree
from crashmatrix.environments.resolve import Resolver, resolver_for
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.package_sources import PackageSources
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Origin
from crashmatrix.store.channels.package_index import Distribution, distributions_of
from crashmatrix.store.services import Services


class Lab(msgspec.Struct, frozen=True, kw_only=True):
    """The source of all releases and runs for a workflow. Tests replace it with a simulation."""

    resolver: Resolver
    sampler: Sampler
    package_releases: Callable[[Cell, Requirement], PackageReleases]
    # All that the index has of a package.
    distributions: Callable[[str], list[Distribution]]
    contents: Callable[[Cell], Contents]
    source_tree: Callable[[Origin], SourceTree]
    # The minor version of the glibc that an interpreter runs on, or 0 on musl.
    glibc: Callable[[Choice], int]
    progress: Progress


def open_lab(
    services: Services,
    *,
    providers: Sequence[str] = (),
    jobs: int = 1,
    sources: Callable[[Services], PackageSources] = user_sources,
) -> Lab:
    """Create a lab that runs real cells. `providers` is the order from `matrix.toml`, if any.

    `sources` tells where `distributions` looks. It is called only if a package is asked for.
    """
    return Lab(
        resolver=resolver_for(services, providers),
        sampler=open_sampler(services, jobs),
        package_releases=partial(releases_for, services),
        distributions=lambda name: distributions_of(services, sources(services), name),
        contents=partial(contents_of, services),
        source_tree=partial(source_tree, services),
        glibc=lambda choice: interpreter_for(services, choice).facts.glibc_minor,
        progress=services.progress,
    )
