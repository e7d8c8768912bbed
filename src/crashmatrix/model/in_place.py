"""Running the user's own command again: what to change in it, and what it was seen to do."""

import msgspec


class HookPlan(msgspec.Struct, frozen=True, kw_only=True):
    """What `environments/startup_hook/sitecustomize.py` changes. Modules are top-level ones."""

    # Code in any other folder is the user's own.
    library_folders: tuple[str, ...] = ()
    # These cannot be imported, as if they were not installed.
    missing: tuple[str, ...] = ()
    # For these the user's own code gets a stub. Unless it is missing, the module is still loaded.
    stubbed: tuple[str, ...] = ()
    # These are imported in this order, as soon as any of `postponed` is asked for.
    imported_first: tuple[str, ...] = ()
    postponed: tuple[str, ...] = ()
    # pytest runs only these, in this order.
    tests: tuple[str, ...] | None = None
    # The file's name, the function and the number of a line whose execution is watched.
    watched_line: tuple[str, str, int] | None = None
    lists_data_files: bool = False


class InPlace(msgspec.Struct, frozen=True, kw_only=True):
    """Makes a case run with exactly its own variables, under the start-up hook."""

    # Where it runs. Without one, it has a scratch folder with the repro's files and these links.
    folder: str | None = None
    links: dict[str, str] = {}
    input_file: str | None = None
    plan: HookPlan = HookPlan()


class ModuleLoad(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    file: str
    # The top-level modules whose own import was under way.
    inside: tuple[str, ...] = ()


class HookLog(msgspec.Struct, frozen=True, kw_only=True):
    """What the hook wrote down. It has this machine's paths, so it is never printed or stored."""

    # In the order in which their imports began.
    modules: tuple[ModuleLoad, ...] = ()
    # The top-level modules that the user's own code asked for, with the first file and line.
    own_imports: dict[str, tuple[str, int]] = {}
    # The tests that pytest started in one process, the one that did not end, and those that passed.
    tests: tuple[str, ...] = ()
    running_test: str | None = None
    passed_tests: tuple[str, ...] = ()
    # The user's own files that pytest had imported.
    test_files: tuple[str, ...] = ()
    # Whether the watched line ran to its end, and never raised an exception.
    passed_the_line: bool = False
    tried_to_connect: bool = False
    data_files: tuple[str, ...] = ()
    # Of the process that crashed or hung.
    library_paths: tuple[str, ...] = ()
