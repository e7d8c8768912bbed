"""Which package provides a module that a program imports."""

import re
import sys
from collections.abc import Collection

from crashmatrix.model.requirements import name_of

# Those that some release has taken out of the standard library.
REMOVED_MODULES = {
    "aifc", "asynchat", "asyncore", "audioop", "binhex", "cgi", "cgitb", "chunk", "crypt",
    "distutils", "formatter", "imghdr", "imp", "lib2to3", "mailcap", "nis", "nntplib",
    "ossaudiodev", "parser", "pipes", "smtpd", "sndhdr", "spwd", "sunau", "symbol", "telnetlib",
    "uu", "xdrlib",
}  # fmt: skip
# With those that other series than the harness's have.
_STANDARD = {
    *sys.stdlib_module_names,
    *REMOVED_MODULES,
    *("annotationlib", "compression", "profiling", "test", "xxlimited", "xxsubtype"),
}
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
_AFFIXES = re.compile(r"^(python3?-|py-?)|-(python|py|binary|bin|cpu|headless|ce|lts-cpu)$")


def is_standard_module(module: str) -> bool:
    top = module.partition(".")[0]
    return top in _STANDARD or (top.startswith("_") and top not in _DIFFERING)


def provided_name(module: str) -> str:
    """Return the part of a dotted name that one package provides."""
    parts = module.split(".")
    return ".".join(parts[: 2 if parts[0] in _NAMESPACES else 1])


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
