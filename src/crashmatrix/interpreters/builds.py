"""What each kind of build means. `probe_script.py` recognises them in a running interpreter."""

import msgspec

from crashmatrix.model.vocabulary import Build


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
}
