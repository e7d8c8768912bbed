"""File names: where a report gives them, and what is left of them inside the repro's folder."""

import re
import sys
from collections.abc import Collection, Iterator

from crashmatrix.reading.blocks import CodeBlock
from crashmatrix.reading.clues import Language
from crashmatrix.reading.languages import SUFFIXES, language_of_name

_ENDINGS = "|".join(suffix[1:] for suffixes in SUFFIXES.values() for suffix in suffixes)
_NAME = re.compile(rf"(?<![\w./\\~-])[\w./\\~-]{{0,200}}\w\.(?:{_ENDINGS})(?![\w/-]|\.\w)")
_LABEL = re.compile(
    rf"(?:#|//|/\*)[\s=*-]*(?:(?:file(?: ?name)?|save as|contents? of)[: ]+)?`?({_NAME.pattern})`?"
    r"(?:[\s:=*/-]*| +[-(].*|: .*)",
    re.I,
)
_NOT_A_LABEL = re.compile(
    r"\w{1,10}://\S+|`[^`]{0,200}\b(python[\d.]*|gcc|cythonize) [^`]{0,500}`"
    r"|\babove\b.{0,60}?\.(pyx?|c)\b|\S{1,200} above\b"
)
# Words that give the block below as a file's content, and not as what came of using the file.
_GIVES_CONTENT = re.compile(
    r"(?i)\b(save|create|put|given|contents?|contain(s|ing)|looks like|here is|(with|is) this)\b"
)
_GIVES_OUTPUT = re.compile(r"(?i)\b(output|prints?|gives|get|got|error|traceback|result)\b")
# These would configure crashmatrix or its installer.
_SETTINGS = ("repro.toml", "claims.toml", "matrix.toml", "pyproject.toml", "uv.toml")
_MAX_DEPTH = 5


def inside(name: str) -> str | None:
    """Return a file's path in the repro. One that leads out, or is hidden, keeps its last part."""
    *folders, last = name.replace("\\", "/").split("/")
    is_settings = last.lower() in _SETTINGS
    if not (re.fullmatch(r"\w[\w.+ -]{0,60}", last) and language_of_name(last)) or is_settings:
        return None
    folders = [folder for folder in folders if folder != "."]
    plain = all(re.fullmatch(r"\w[\w-]{0,60}", folder) for folder in folders)
    return "/".join([*folders, last]) if plain and len(folders) <= _MAX_DEPTH else last


def top_module(name: str) -> str:
    """Return the top-level module of a path or a dotted name: `app` for `app/model.py`."""
    return re.split(r"[./]", name)[0]


def label_in(line: str) -> str | None:
    """Return the name in a comment such as `# helper.py` or `/* file: hook.c */`."""
    found = len(line) < 300 and _LABEL.fullmatch(line.strip())
    return inside(found[1]) if found else None


def stated_name(block: CodeBlock) -> str | None:
    """Return the name in the fence's info or the first comment, which leave no doubt."""
    if found := _NAME.search(block.info[:300]):
        return inside(found[0])
    opening = [line for line in block.text.split("\n", 3)[:3] if line and line[:2] != "#!"]
    return label_in(opening[0]) if opening else None


def name_in_prose(
    block: CodeBlock, language: Language | None, taken: Collection[str]
) -> str | None:
    """Return the last file of a fitting kind that the words before the block mention."""
    kinds: tuple[Language | None, ...] = (language,)
    if language == "python" and not re.search(r"^(import|from) ", block.text, re.M):
        kinds = ("python", "cython")
    elif language in ("c", "c++"):
        kinds = ("c", "c++")
    for name, is_title in _mentions(block.lead):
        kind = language_of_name(name)
        # A title outranks the look of the code: much Cython is valid Python.
        titled = is_title and (kind == "data" or (kind, language) == ("cython", "python"))
        is_tagged = name.replace("yml", "yaml").endswith(f".{block.info.replace('yml', 'yaml')}")
        words = _NAME.sub("", block.lead[-1][-300:])
        is_content = (is_tagged or _GIVES_CONTENT.search(words)) and not _GIVES_OUTPUT.search(words)
        is_data = kind == "data" and language is None and is_content
        if name not in taken and (kind in kinds or titled or is_data):
            return name
    return None


def is_standard(name: str) -> bool:
    """Tell whether a name such as `threading.py` marks a quotation of the standard library."""
    top = name.split("/")[0].removesuffix(".py")
    return top == "Lib" or (top in sys.stdlib_module_names and name.endswith(".py"))


def _mentions(lead: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Yield file names, nearest first, each with whether it stands alone, as far ones must."""
    for distance, paragraph in enumerate(reversed(lead[-3:])):
        prose = _NOT_A_LABEL.sub(" ", re.sub(r"</?\w{1,10}>", " ", paragraph[-1000:]))
        is_title = len(prose.split()) <= 3
        if distance == 0 or is_title:
            names = map(inside, reversed(_NAME.findall(prose)))
            yield from ((name, is_title) for name in names if name)
