"""What each kind of build means. `probe_script.py` recognises them in a running interpreter."""

import msgspec
from packaging.version import Version

from crashmatrix.model.versions import OLDEST_SUPPORTED
from crashmatrix.model.vocabulary import Build, Check

# For a sanitized interpreter that runs as a tool: in a build, for uv, or for Cython.
QUIET_SANITIZERS = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "report_bugs=0"}
# What a check adds to the flags of a repro's native code and of the user's project.
CHECK_CFLAGS = {Check.ADDRESS: ("-fsanitize=address,undefined", "-fno-omit-frame-pointer")}
# Under a prefix: the races that CPython's own tests know of, from `Tools/tsan`.
TSAN_SUPPRESSIONS = "share/tsan"


class BuildKind(msgspec.Struct, frozen=True, kw_only=True):
    # For CPython's own `configure`.
    configure: tuple[str, ...] = ()
    # Follows CPython's own `-g -O3` or `-g -Og`, and compiles in a fraction of the time.
    optimisation: str = "-O1"
    # For a repro's native code, which always has assertions, and for the user's project.
    native_cflags: tuple[str, ...] = ()
    project_cflags: tuple[str, ...] = ()
    # Whether apt and uv have such builds ready, and whether one can be made for musl.
    prebuilt: bool = False
    on_musl: bool = True
    # The first release whose `configure` knows the flags.
    since: Version = OLDEST_SUPPORTED


BUILD_KINDS = {
    Build.RELEASE: BuildKind(prebuilt=True),
    Build.DEBUG: BuildKind(
        configure=("--with-pydebug",),
        optimisation="-O0",
        project_cflags=("-UNDEBUG",),
        prebuilt=True,
    ),
    Build.ASSERT: BuildKind(configure=("--with-assertions",), project_cflags=("-UNDEBUG",)),
    Build.ASAN: BuildKind(
        # pymalloc would hide overflows of small blocks from the sanitizer.
        configure=("--with-address-sanitizer", "--without-pymalloc"),
        native_cflags=("-fsanitize=address",),
        project_cflags=("-fsanitize=address",),
        on_musl=False,
    ),
    Build.TSAN: BuildKind(
        configure=("--with-thread-sanitizer",),
        native_cflags=("-fsanitize=thread",),
        project_cflags=("-fsanitize=thread",),
        on_musl=False,
        since=Version("3.13.0a3"),
    ),
}
