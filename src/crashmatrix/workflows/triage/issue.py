"""A GitHub issue as a report: its title, body, comments and attachments. It only ever reads."""

import io
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin

import msgspec

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import Error, Outage, UsageError
from crashmatrix.model.text import one_line
from crashmatrix.reading.blocks import POST_BREAK
from crashmatrix.reading.languages import is_python, language_of_name
from crashmatrix.reading.names import inside
from crashmatrix.reading.report import MAX_LINES, MAX_REPORT_BYTES, text_of
from crashmatrix.workflows.github_server import PUBLIC_API, PUBLIC_SITE, origin_of, own_server

MAX_COMMENTS = 300
MAX_ATTACHMENTS = 10
MAX_MEMBERS = 50
_PAGE_SIZE = 100
_PAGE_BYTES = 16 << 20
_REDIRECTS = 3
_TOKEN_WITHHELD = " (yours goes only to the server of GITHUB_SERVER_URL or GITHUB_API_URL)"
# A path has lost the second slash of an address.
_ADDRESS = re.compile(r"(https?):/+(?:www\.)?([^/]+)/(.*)", re.I | re.S)
_ISSUE = re.compile(r"(\w[\w-]*/(?!\.+/)[\w.-]+)/(?:issues|pull)/(\d{1,9})(?:[/?#].*)?", re.A)
_ATTACHMENT = re.compile(r"https?://[^\s/]{1,200}/[\w./-]{1,200}/files/\d+/[\w.%+-]{0,200}\w")
_BROKEN_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError, zlib.error)
_TARBALLS = (".tar.gz", ".tgz")
# Files that are read, though they are no part of a repro, and the tag of each one's fence.
_TAGS = {".log": "text", ".sh": "sh", ".ipynb": "pycon"}
_UNREADABLE = "it is no script, source, notebook or text file"
_STORAGE = re.compile(
    r"https://([\w-]+\.githubusercontent\.com|github-production-repository-file-5c1aeb\.s3\.amazonaws\.com)"
)


class Address(msgspec.Struct, frozen=True):
    server: str
    api: str
    repository: str
    number: int

    def __str__(self) -> str:
        return f"{self.server}/{self.repository}/issues/{self.number}"


class _Post(msgspec.Struct, frozen=True):
    title: str = ""
    body: str | None = None
    created_at: str = ""


class _NotebookCell(msgspec.Struct, frozen=True):
    cell_type: str
    source: str | list[str] = ""


class _Notebook(msgspec.Struct, frozen=True):
    cells: list[_NotebookCell]


def address_in(path: Path) -> Address | None:
    if not (found := _ADDRESS.fullmatch(str(path))):
        return None
    site = PUBLIC_SITE if found[2].lower() == "github.com" else f"{found[1]}://{found[2]}".lower()
    api, issue = own_server().api_for(site), _ISSUE.fullmatch(found[3])
    if not (api and issue):
        raise UsageError(
            f"an address must be that of an issue, as in {PUBLIC_SITE}/OWNER/NAME/issues/1; for "
            "GitHub Enterprise set GITHUB_SERVER_URL, and save any other report as a file"
        )
    return Address(site, api, issue[1], int(issue[2]))


def fetch_issue(address: Address, settings: Settings) -> tuple[str, str | None, list[str]]:
    """Return an issue as one Markdown text, the day it was filed, and notes on omissions."""
    if settings.offline:
        raise UsageError("--offline forbids fetching an issue; save it as a file")
    path, notes = f"{address.api}/repos/{address.repository}/issues/{address.number}", []
    issue: _Post = _ask(path, _Post, settings)
    posts = [issue]
    for page in range(1, MAX_COMMENTS // _PAGE_SIZE + 1):
        batch = _ask(f"{path}/comments?per_page={_PAGE_SIZE}&page={page}", list[_Post], settings)
        posts += batch
        if len(batch) < _PAGE_SIZE:
            break
    else:
        notes.append(f"only the first {MAX_COMMENTS} comments are read")
    text, seen = f"# {one_line(issue.title)}", set[str]()
    for number, post in enumerate(posts):
        body = re.sub(r"\r\n?", "\n", post.body or "").replace("\0", "")
        parts = [(f"comment {number}", body)]
        for link in dict.fromkeys(_ATTACHMENT.findall(body)):
            name = unquote(link.rpartition("/")[2])
            try:
                parts += _attachment(link, name, seen, settings, notes)
            except Error as problem:
                notes.append(f"the attachment {name!r} is left out: {problem}")
        for what, part in parts:
            longer = f"{text}{POST_BREAK}{part}"
            fits = (
                len(longer.encode(errors="replace")) <= MAX_REPORT_BYTES
                and longer.count("\n") <= MAX_LINES
            )
            if fits or what == "comment 0":
                text = longer
            else:
                notes.append(f"{what} is left out: it would pass the limits of a report")
    day = re.match(r"\d{4}-\d\d-\d\d", issue.created_at)
    return f"{text}\n", day and day[0], notes


def _attachment(
    link: str, name: str, seen: set[str], settings: Settings, notes: list[str]
) -> Iterator[tuple[str, str]]:
    if link in seen:
        return
    if not (language_of_name(name) or name.endswith((".zip", *_TARBALLS, *_TAGS))):
        raise UsageError(_UNREADABLE)
    if len(seen) == MAX_ATTACHMENTS:
        raise UsageError(f"only {MAX_ATTACHMENTS} are fetched")
    seen.add(link)
    data = _get(link, settings, MAX_REPORT_BYTES)
    if name.endswith((".zip", *_TARBALLS)):
        files = _unpacked(name, data)
    else:
        # GitHub once took a script only under a name such as `crash.py.txt`.
        files = {re.sub(r"(\.(py|pyx|c|cpp|h|sh|ipynb))\.txt$", r"\1", name): data}
    for path, content in files.items():
        try:
            yield f"the attachment {path[:100]!r}", _fenced_file(path, content)
        except UsageError as problem:
            notes.append(f"the attachment {path[:100]!r} is left out: {problem}")


def _fenced_file(path: str, content: bytes) -> str:
    info = inside(path) or _TAGS.get(Path(path).suffix)
    if not info:
        raise UsageError(_UNREADABLE)
    text = _as_session(content) if path.endswith(".ipynb") else text_of(content)
    # A text file may be a script, a log or data, so only its content tells.
    if info.endswith(".txt") and is_python(text):
        info = f"{info[:-4]}.py"
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}{info}\n{text.rstrip()}\n{ticks}"


def _as_session(notebook: bytes) -> str:
    """Write a notebook's code cells as a `>>>` session, with each magic at a prompt of its own."""
    try:
        cells = msgspec.json.decode(notebook, type=_Notebook).cells
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise UsageError("it is no valid notebook") from None
    inputs = []
    for cell in cells:
        if cell.cell_type == "code":
            inputs += re.split(r"(?m)^((?:!|%(?!%)).*)", text_of("".join(cell.source).encode()))
    return "\n".join(
        ">>> " + code.strip().replace("\n", "\n... ") for code in inputs if code.strip()
    )


def _unpacked(name: str, data: bytes) -> dict[str, bytes]:
    try:
        files = dict(_zip_members(data) if name.endswith(".zip") else _tar_members(data))
    except (*_BROKEN_ARCHIVE, RuntimeError, EOFError, OSError, ValueError) as error:
        raise UsageError("it cannot be unpacked") from error
    # Most archives hold one folder, in which the script was run.
    tops = {path.partition("/")[0] for path in files}
    packed = len(tops) == 1 and all("/" in path for path in files)
    return {path.partition("/")[2] if packed else path: content for path, content in files.items()}


def _zip_members(data: bytes) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        _check_sizes([member.file_size for member in members])
        for member in members:
            if "__MACOSX" not in member.filename:
                with archive.open(member) as file:
                    yield member.filename, file.read(member.file_size)


def _tar_members(data: bytes) -> Iterator[tuple[str, bytes]]:
    # Headers and padding take room too. The limit also bounds what tarfile reads of a header.
    inflater = zlib.decompressobj(wbits=31)
    plain = inflater.decompress(data, 2 * MAX_REPORT_BYTES)
    if inflater.unconsumed_tail:
        _check_sizes([len(plain)])
    with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as archive:
        members = [member for member in archive if member.isfile()]
        _check_sizes([member.size for member in members])
        for member in members:
            if file := archive.extractfile(member):
                yield member.name.removeprefix("./"), file.read()


def _check_sizes(sizes: Sequence[int]) -> None:
    if len(sizes) > MAX_MEMBERS or sum(map(abs, sizes)) > MAX_REPORT_BYTES:
        raise UsageError(f"it holds over {MAX_MEMBERS} files or 1 MiB")


def _ask(address: str, shape: type[Any], settings: Settings) -> Any:
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
    try:
        return msgspec.json.decode(_get(address, settings, _PAGE_BYTES, token), type=shape)
    except msgspec.DecodeError:
        raise Outage("cannot fetch the issue: GitHub's answer is broken") from None
    except Error as problem:
        raise type(problem)(f"cannot fetch the issue: {problem}") from None


def _get(address: str, settings: Settings, limit: int, token: str = "") -> bytes:
    """Download from GitHub, refusing redirects elsewhere. Only the user's API gets the token."""
    import requests

    server = own_server()
    known = {PUBLIC_SITE, PUBLIC_API, origin_of(server.site), origin_of(server.api)}
    for _ in range(_REDIRECTS + 1):
        origin = origin_of(address)
        if not (origin in known or _STORAGE.fullmatch(origin)):
            raise UsageError("it is not on GitHub")
        is_own = server.may_get_token(address)
        headers = {"Authorization": f"Bearer {token}"} if token and is_own else {}
        try:
            with requests.get(
                address,
                headers=headers,
                timeout=settings.network_timeout,
                stream=True,
                allow_redirects=False,
            ) as answer:
                if answer.is_redirect:
                    address = urljoin(address, answer.headers["Location"])
                    continue
                withheld = _TOKEN_WITHHELD if token and not is_own else ""
                if answer.status_code in (404, 410):
                    hint = f"; a private one needs GITHUB_TOKEN{withheld}"
                    raise UsageError(f"GitHub has none such{'' if '/files/' in address else hint}")
                if not answer.ok:
                    limited = answer.status_code in (401, 403, 429)
                    hint = "; set a valid GITHUB_TOKEN, or try later" if limited else ""
                    raise Outage(f"GitHub answered {answer.status_code}{hint}{withheld}")
                content = bytearray()
                for chunk in answer.iter_content(1 << 16):
                    if len(content := content + chunk) > limit:
                        raise UsageError(f"it is over {limit >> 20} MiB")
                return bytes(content)
        except (requests.RequestException, ValueError) as error:
            # Not its text, which may quote the token.
            raise Outage(f"GitHub gave no answer ({type(error).__name__})") from None
    raise Outage("GitHub redirects it too often")
