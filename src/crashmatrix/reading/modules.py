"""What a program needs from outside: modules, the packages that provide them, and data files."""

import ast
import re
import sys
from collections.abc import Collection, Iterator

from crashmatrix.model.requirements import name_of
from crashmatrix.reading.languages import name_in, nodes_of, parsed
from crashmatrix.reading.natives import imports_of

# With those that other series than the harness's have.
_STANDARD = sys.stdlib_module_names | {
    "aifc", "annotationlib", "asynchat", "asyncore", "audioop", "binhex", "cgi", "cgitb", "chunk",
    "compression", "crypt", "distutils", "formatter", "imghdr", "imp", "lib2to3", "mailcap", "nis",
    "nntplib", "ossaudiodev", "parser", "pipes", "profiling", "smtpd", "sndhdr", "spwd", "sunau",
    "symbol", "telnetlib", "test", "uu", "xdrlib", "xxlimited", "xxsubtype",
}  # fmt: skip
# Several packages share these, so the second part of the name tells which is meant.
_NAMESPACES = ("google", "ruamel", "zope", "backports", "azure", "jaraco")
_DIFFERING = {
    "_cffi_backend": "cffi", "ahocorasick": "pyahocorasick", "argon2": "argon2-cffi",
    "attr": "attrs", "bidi": "python-bidi", "Bio": "biopython", "bs4": "beautifulsoup4",
    "bson": "pymongo", "cairo": "pycairo", "capnp": "pycapnp", "cassandra": "cassandra-driver",
    "cpuinfo": "py-cpuinfo", "Crypto": "pycryptodome", "Cryptodome": "pycryptodomex",
    "cv2": "opencv-python", "dateutil": "python-dateutil", "erfa": "pyerfa", "faiss": "faiss-cpu",
    "fitz": "pymupdf", "flint": "python-flint", "gi": "pygobject", "google.protobuf": "protobuf",
    "grpc": "grpcio", "jpype": "jpype1", "ldap": "python-ldap", "llama_cpp": "llama-cpp-python",
    "lzo": "python-lzo", "magic": "python-magic", "mpl_toolkits": "matplotlib", "mupdf": "pymupdf",
    "MySQLdb": "mysqlclient", "nacl": "pynacl", "OpenGL": "pyopengl", "OpenSSL": "pyopenssl",
    "osgeo": "gdal", "PIL": "pillow", "pkg_resources": "setuptools", "psycopg2": "psycopg2-binary",
    "pylab": "matplotlib", "pywt": "pywavelets", "pyximport": "cython",
    "rapidjson": "python-rapidjson", "re2": "google-re2", "rpds": "rpds-py", "sdl2": "pysdl2",
    "serial": "pyserial", "simdjson": "pysimdjson", "skimage": "scikit-image",
    "sklearn": "scikit-learn", "snappy": "python-snappy", "vtkmodules": "vtk", "wx": "wxpython",
    "yaml": "pyyaml", "z3": "z3-solver", "zmq": "pyzmq",
    # What projects call themselves, where a report gives their version.
    "beautifulsoup": "beautifulsoup4", "messagepack": "msgpack", "ultrajson": "ujson",
}  # fmt: skip
_AFFIXES = re.compile(r"^(python-|py-?)|-(python|py|binary|bin|cpu|headless|ce|lts-cpu)$")
# Neither an address, nor a file that every Linux has.
_FILE = re.compile(r"(?!/(dev|etc|proc|sys|usr)/|\w+://)[\w./\\~: -]{0,200}\w\.[A-Za-z]\w{1,7}")
_READS = re.compile(
    r"(?i)open|read(?<!thread)|load(?!s$)|from_?(file|path|txt)|^scan_|^(iter)?parse$"
    r"|(file|dataset|document|capture|image)$"
)
_WRITES = re.compile(r"(?i)write|save|dump|^to_|tofile|export|touch|create|copy|download|temp")
_WRITING_MODE = re.compile(r"[wax][bt+-]{0,2}([:|]\w*)?")


def is_standard_module(module: str) -> bool:
    top = module.partition(".")[0]
    return top in _STANDARD or (top.startswith("_") and top not in _DIFFERING)


def provided_name(module: str) -> str:
    """Return the part of a dotted name that one package provides."""
    parts = module.split(".")
    return ".".join(parts[: 2 if parts[0] in _NAMESPACES else 1])


def foreign_modules(files: dict[str, str], built: Collection[str]) -> list[str]:
    """Return the modules that need a package, in order. What a `try` guards may be missing."""
    own = {re.split(r"[./]", name)[0] for name in (*files, *built)}
    found: list[str] = []
    for name, code in files.items():
        if name.endswith(".py") and (tree := parsed(code)):
            found += _imported(tree)
        elif name.endswith((".py", ".pyx")):
            found += sorted(imports_of(code) - {"libc", "libcpp", "cpython", "posix", "openmp"})
    names = dict.fromkeys(filter(str.isascii, map(provided_name, found)))
    return [name for name in names if name not in own and not is_standard_module(name)]


def _imported(node: ast.AST) -> Iterator[str]:
    caught = [ast.unparse(clause.type) for clause in getattr(node, "handlers", ()) if clause.type]
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield f"{node.module}.{node.names[0].name}"
    elif not re.search("ImportError|ModuleNotFoundError", " ".join(caught)):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt | ast.excepthandler):
                yield from _imported(child)


def packages_providing(module: str, named: Collection[str]) -> list[str]:
    """Guess a module's package: one that the report names, a well-known one, or its namesake."""
    known = name_of(_DIFFERING.get(module, module))
    stems = {_stem(known), _stem(name_of(module))}
    # Of `pillow` and `pil`, only the first is a package of today.
    outdated = name_of(module) if name_of(module) != known else None
    alike = [name for name in named if _stem(name) in stems and name != outdated]
    return list(dict.fromkeys([*alike, known]))


def spellings_of(package: str, module: str) -> set[str]:
    """Return what a report may call the package when it gives its version."""
    return {package, name_of(module), _stem(package)}


def _stem(package: str) -> str:
    while (shorter := _AFFIXES.sub("", package, count=1)) != package and len(shorter) > 2:
        package = shorter
    return package


def files_read(code: str) -> list[str]:
    """Return the files that the code reads by a literal name, and never writes."""
    variables: dict[str, list[str]] = {}
    for node in nodes_of(code, ast.Assign):
        variables[name_in(node.targets[0])] = list(_files_in([node.value], variables))[:5]
    read, written = list[str](), set[str]()
    for call in nodes_of(code, ast.Call):
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        has_mode = any(_WRITING_MODE.fullmatch(_text_of(argument)) for argument in arguments)
        if _WRITES.search(name_in(call.func)) or has_mode:
            written.update(_files_in([call.func, *arguments], variables))
        elif _READS.search(name_in(call.func)):
            read += _files_in([call.func, *arguments], variables)
    return [name for name in dict.fromkeys(read) if name not in written]


def _files_in(pending: list[ast.AST], variables: dict[str, list[str]]) -> Iterator[str]:
    """Yield the files that expressions name. What was read from a file is not its name."""
    while pending:
        part = pending.pop()
        if _FILE.fullmatch(text := _text_of(part)):
            yield text.removeprefix("./")
        elif isinstance(part, ast.Name):
            yield from variables.get(part.id, ())
        elif not (isinstance(part, ast.Call) and _READS.search(name_in(part.func))):
            pending += ast.iter_child_nodes(part)


def _text_of(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
