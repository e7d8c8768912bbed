"""Which variables hold a secret, judged by their names and values. This is pure."""

import re
from functools import lru_cache
from urllib.parse import unquote

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"\w*(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|(API|ACCESS|PRIVATE|SECRET)KEY)S?"
    r"|CREDS|AUTH|AUTHORIZATION|COOKIE|JWT|WEBHOOK|SSHPASS"
)
# These tell of a secret only at the end of a longer name, as in DB_PASS and MYSQL_PWD.
_SECRET_ENDINGS = ("KEY", "KEYS", "PASS", "PWD", "PW", "PAT")
_OTHER_KEYS = ("PUBLIC", "CACHE", "SORT", "PRIMARY", "FOREIGN", "PARTITION", "GPG")
# Such a variable is about a secret, or about another kind of token, as in TOKEN_FILE.
_HARMLESS_ENDING = re.compile(
    r"FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|TYPE|MODE|METHOD|BACKEND|PROVIDER|HOST|PORT|ENABLED"
    r"|LIMIT|LENGTH|SIZE|COUNT|TIMEOUT|TTL|TOKENS"
)
_SWITCH = re.compile(r"|0|1|true|false|yes|no|on|off|none|null", re.IGNORECASE)
# What follows a host's colon is a port, and no password, if a path, a query or a quote is next.
NOT_A_PORT = r"""(?!\d+(?:/|["'][,:\]}]|\?[\w-]+=))"""
_URL_LOGIN = re.compile(rf'://([^/\s:@?#",\[]*)(?::{NOT_A_PORT}([^\s/]*|[^\s@]*))?@')
# Database drivers accept an @ in a password. In a web address, a second @ starts a revision.
_PASSWORD_WITH_AT = re.compile(
    rf"(?<!http)(?<!https)(?<!ssh)://[\w.%+-]*:{NOT_A_PORT}([^\s,@]*@[^\s,=]*)@"
)
# In quotes, in ODBC's braces, or bare.
_VALUE = r"""("(?:[^"\\\n]|\\.)+"|'[^'\n]+'|\{[^{}\n"']+\}|["']?[^\s"'&;#]+)"""
# The ways to write a setting inside a text. Each has a group for the name and one for the value.
_SETTINGS = (
    # a URL's query, a connection string, or a line of TOML
    re.compile(rf"""(?<![\w-])([\w-]+)["']?\s*=\s*{_VALUE}"""),
    # JSON, or a Python dict
    re.compile(rf"""["']([\w-]+)["']\s*:\s*(?=["']){_VALUE}"""),
    # an HTTP header or a line of YAML, but not a message such as "TokenError: bad input"
    re.compile(
        r"""(?m)(?:^ *|["'])(Authorization|Cookie|\w+-[\w-]+|[a-z_]+)["']?: +"""
        rf"""(?:["']?(?i:Bearer|Basic|Token) +|(?![{{\[])){_VALUE}"""
    ),
    # a command's option
    re.compile(rf"(?<!\S)--(?!no-)([\w-]+) +(?!-){_VALUE}"),
)
# These names are too common to tell of a secret, except in such a place.
_OTHER_SECRETS = (
    re.compile(r"(?i)[?&](?:sig|(?:[\w-]*-)?signature|key)=([^\s\"'&;#]+)"),
    # PWD=/home/me is the working folder.
    re.compile(rf"(?i)(?<![\w-])(?:pwd|pass)=(?![/$]){_VALUE}"),
    re.compile(r"\bBearer +(?=\S*\d)([\w.~+/=-]+)"),
    # Well-known services begin their tokens so.
    re.compile(
        r"\b((?:gh[opsur]_|github_pat_|glpat-|hf_|pypi-Ag|npm_|[rs]k_(?:live|test)_|sk-|xox[a-z]-)"
        r"(?=[\w-]*\d)[\w-]{16,}|A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{35})"
    ),
)
# A shorter name before the @ of a URL is a user's, and a longer one may be a token.
_SHORTEST_TOKEN = 16


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Tell whether a name such as API_TOKEN or dbPassword says that its value is a secret."""
    words = [word.upper() for word in _WORD.findall(name)]
    if not words or _HARMLESS_ENDING.fullmatch(words[-1]):
        return False
    if any(map(_SECRET_WORD.fullmatch, words)):
        return True
    return len(words) > 1 and words[-1] in _SECRET_ENDINGS and words[-2] not in _OTHER_KEYS


def is_secret(name: str, value: str) -> bool:
    """Tell whether the whole value is a secret. That of a switch, as in USE_TOKEN=1, is none."""
    return is_secret_name(name) and not _SWITCH.fullmatch(value)


def secrets_inside(text: str) -> list[str]:
    """Return the passwords of the text's URLs, and the values of settings such as `?token=abc`."""
    found = []
    for user, password in _URL_LOGIN.findall(text):
        if password:
            found += [password, unquote(password)]
        if len(user) >= _SHORTEST_TOKEN:
            found.append(user)
    values = _PASSWORD_WITH_AT.findall(text)
    for pattern in _SETTINGS:
        for name, value in pattern.findall(text):
            if is_secret(name, _without_quotes(value)):
                values.append(_without_quotes(value))
    for pattern in _OTHER_SECRETS:
        values += map(_without_quotes, pattern.findall(text))
    for value in values:
        found += [value, unquote(value)]
    return found


def _without_quotes(value: str) -> str:
    if value[0] + value[-1] in ('""', "''", "{}"):
        return value[1:-1]
    return value.lstrip("\"'")
