"""Which modules a program needs from packages, and which package may provide each."""

import ast
import re
import sys
from collections.abc import Collection, Iterator

from crashmatrix.model.requirements import name_of
from crashmatrix.reading.languages import parsed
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


def is_standard_module(module: str) -> bool:
    top = module.partition(".")[0]
    return top in _STANDARD or (top.startswith("_") and top not in _DIFFERING)


def provided_name(module: str) -> str:
    """The part of a dotted name that one package provides."""
    parts = module.split(".")
    return ".".join(parts[: 2 if parts[0] in _NAMESPACES else 1])


def foreign_modules(files: dict[str, str], built: Collection[str]) -> list[str]:
    """In the order of their imports. What a `try` guards may be missing, and is left to the run."""
    own = {re.split(r"[./]", name)[0] for name in (*files, *built)}
    found: list[str] = []
    for name, code in files.items():
        if name.endswith(".py") and (tree := parsed(code)):
            found += _imported(tree)
        elif name.endswith((".py", ".pyx")):
            found += sorted(imports_of(code) - {"libc", "libcpp", "cpython", "posix", "openmp"})
    names = dict.fromkeys(map(provided_name, found))
    return [
        each
        for each in names
        if each not in own and each.isascii() and not is_standard_module(each)
    ]


def _imported(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (each.name for each in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield f"{node.module}.{node.names[0].name}"
    elif not (isinstance(node, ast.Try) and _catches_import_errors(node)):
        statements = (ast.stmt, ast.excepthandler)
        for child in (each for each in ast.iter_child_nodes(node) if isinstance(each, statements)):
            yield from _imported(child)


def _catches_import_errors(node: ast.Try) -> bool:
    caught = (ast.unparse(each.type) for each in node.handlers if each.type)
    return any(re.search("ImportError|ModuleNotFoundError", each) for each in caught)


def packages_providing(module: str, named: Collection[str]) -> list[str]:
    """Guesses, the likeliest first: one that the report names, a well-known one, the same name."""
    known = name_of(_DIFFERING.get(module, module))
    stems = {_stem(known), _stem(name_of(module))}
    # Of `pillow` and `pil`, only the first is a package of today.
    alike = [
        each
        for each in named
        if _stem(each) in stems and (each == known or each != name_of(module))
    ]
    return list(dict.fromkeys([*alike, known]))


def spellings_of(package: str, module: str) -> set[str]:
    """What a report may call the package when it gives its version."""
    return {package, name_of(module), _stem(package)}


def _stem(package: str) -> str:
    while (shorter := _AFFIXES.sub("", package, count=1)) != package and len(shorter) > 2:
        package = shorter
    return package
