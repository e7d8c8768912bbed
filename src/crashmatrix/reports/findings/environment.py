"""The user's environment and its clashes, as Markdown."""

from crashmatrix.model.results import Library
from crashmatrix.model.text import counted, in_prose, listed
from crashmatrix.model.user_environment import Clash, ClashKind, Package, UserEnvironment
from crashmatrix.reports.markup import code, fenced, folded, words
from crashmatrix.reports.summary import library_lines

_LIBRARIES_NAMED = 4
_VALUE_CHARACTERS = 300


def clash_sentence(clash: Clash) -> str:
    """Describe a possible clash on one line: what was seen, and what is worth trying."""
    libraries = _some([_library(library) for library in clash.libraries])
    packages = _some([words(name) for name in clash.packages])
    match clash.kind:
        case ClashKind.TWO_OPENMP_RUNTIMES:
            return f"More than one OpenMP runtime is loaded: {libraries}."
        case ClashKind.TWO_BLAS_LIBRARIES:
            return f"More than one BLAS library is loaded: {libraries}."
        case ClashKind.TWO_CXX_RUNTIMES:
            return f"More than one C++ runtime is loaded: {libraries}."
        case ClashKind.DUPLICATE_LIBRARY:
            return f"More than one copy of a library is loaded: {libraries}."
        case ClashKind.DISPLACED_LIBRARY:
            return (
                f"{code(clash.variable)} brought in {libraries}, in place of what came with "
                f"{packages}. Try without that variable."
            )
        case ClashKind.NUMPY_ABI:
            return _numpy_sentence(clash)
        case ClashKind.SHARED_FILES:
            return _shared_files_sentence(clash)
        case ClashKind.MISSING_INSTRUCTION:
            return (
                f"This CPU lacks {in_prose([code(name) for name in clash.missing_extensions])}, "
                f"and {libraries or 'the code that crashed'} may have been built for a newer one. "
                "A deliberate trap gives the same signal."
            )


def environment_blocks(environment: UserEnvironment) -> list[str]:
    """Return a line on the Python and the machine, then the folded packages and libraries."""
    traits = ["set up by uv" if environment.kind == "uv" else environment.kind]
    if environment.is_debug:
        traits.append("debug build")
    if environment.is_free_threaded:
        traits.append("free-threaded")
    platform = environment.platform
    system = ", ".join(map(words, (platform.distribution, platform.libc, platform.architecture)))
    model = f" ({words(environment.cpu)})" if environment.cpu else ""
    line = (
        f"Python {words(environment.python)} ({', '.join(traits)}) on {system}, "
        f"with {counted(environment.cpu_count, 'CPU')}{model}."
    )
    if environment.variables:
        settings = [_setting(name, value) for name, value in environment.variables.items()]
        line += f" Variables: {', '.join(settings)}."
    blocks = [line]
    if packages := environment.packages:
        blocks.append(folded(f"Packages ({len(packages)})", fenced(_package_table(packages))))
    if libraries := environment.libraries:
        title = f"Native libraries, in load order ({len(libraries)})"
        blocks.append(folded(title, fenced("\n".join(library_lines(libraries)))))
    return blocks


def _numpy_sentence(clash: Clash) -> str:
    installed = f"NumPy {words(clash.numpy_version)}"
    if not clash.libraries:
        return f"The output says that a module was built for another NumPy than {installed}."
    # pandas alone has dozens of extension modules.
    culprits = [words(name) for name in clash.packages if name != "numpy"]
    culprits += [code(library.name) for library in clash.libraries if not library.package]
    verb = "was" if len(culprits) == 1 else "were"
    return (
        f"{_some(culprits)} {verb} built for NumPy 1, but {installed} is installed. "
        "Try a newer build, or `numpy<2`."
    )


def _shared_files_sentence(clash: Clash) -> str:
    installers = [words(name) or "an unknown installer" for name in clash.installers]
    names = [words(name) for name in clash.packages]
    if len(names) == 1:
        who = f"{names[0]} was installed by both {in_prose(installers)}, which each wrote"
    elif len(set(installers)) > 1:
        who = f"{names[0]} (by {installers[0]}) and {names[1]} (by {installers[1]}) both install"
    else:
        who = f"{in_prose(names)} both install"
    others = f" and {counted(clash.file_count - 1, 'other file')}" if clash.file_count > 1 else ""
    return f"{who} {code(clash.files[0])}{others}. Try a new environment with only one of the two."


def _some(items: list[str]) -> str:
    return listed(items, _LIBRARIES_NAMED) if len(items) > _LIBRARIES_NAMED else in_prose(items)


def _library(library: Library) -> str:
    return f"{code(library.name)} ({words(library.package) if library.package else 'no package'})"


def _setting(name: str, value: str) -> str:
    cut = "..." if len(value) > _VALUE_CHARACTERS else ""
    return code(f"{name}={value[:_VALUE_CHARACTERS]}{cut}")


def _package_table(packages: tuple[Package, ...]) -> str:
    name_width = max(len(package.conda_name or package.name) for package in packages)
    version_width = max(len(package.version) for package in packages)
    lines = []
    for package in packages:
        origin = [package.installer, package.channel, package.build]
        if package.is_local:
            origin.append("(local)")
        columns = (
            f"{package.conda_name or package.name:{name_width}}  {package.version:{version_width}}"
        )
        lines.append(f"{columns}  {' '.join(filter(None, origin))}".rstrip())
    return "\n".join(lines)
