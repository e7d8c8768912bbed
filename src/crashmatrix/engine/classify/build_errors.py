"""What makes two packages' build errors the same error, whichever compiler worded them."""

import re

_QUOTES = str.maketrans("\u2018\u2019`", "'''")
_NOT_DEFINED = "{} is not defined"
# The first pattern that matches counts. Its group is the name that the error is about.
_CAUSES = (
    (r"(?:has no|no) member named '(\w+)'", "no member named {}"),
    (r"(?:implicit declaration of|undeclared) (?:function|identifier) '(\w+)'", _NOT_DEFINED),
    (r"'(?:::)?(\w+)' (?:undeclared|(?:was not|has not been) declared)", _NOT_DEFINED),
    (r"'(\w+)' does not name a type", _NOT_DEFINED),
    (r"(?:unknown type name|undefined reference to) '(\w+)'", _NOT_DEFINED),
    # An older C compiler only warns of an unknown function, and then the import fails.
    (r"\.so: undefined symbol: (\w+)", _NOT_DEFINED),
    (r"\.so: (\w+): symbol not found", _NOT_DEFINED),
    (r"too few arguments to function '(?:[^'(]*[ *&])?(\w+)", "too few arguments to {}"),
    (r"too many arguments to function '(?:[^'(]*[ *&])?(\w+)", "too many arguments to {}"),
    (r"fatal error: '?([\w./-]+?)(?:: No such file|' file not found)", "there is no header {}"),
)
_ADVICE = re.compile(r"; did you mean .*| \[-[Wf][^\]]*\]$")


def known_cause(message: str) -> str | None:
    """Word a compiler's, linker's or loader's error by the C name that it is about."""
    message = message.translate(_QUOTES)
    for pattern, wording in _CAUSES:
        if found := re.search(pattern, message):
            return wording.format(found[1])
    return None


def without_particulars(signature: str) -> str:
    """Reduce a failed build's signature to the error itself, without the package or the file."""
    error = signature.translate(_QUOTES).removeprefix("build-error: ")
    error = re.sub(r"^\S+ (does not build here|builds here only by[^:]*): ", "", error)
    return _ADVICE.sub("", re.sub(r"^\S+\.(p[xy][xdi]|[ch]\w*): ", "", error))
