"""Which variables hold a secret, judged by their names and values. This is pure."""

import re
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
_URL_LOGIN = re.compile(r"://([^/\s:@]*)(?::([^\s/]*|[^\s@]*))?@")
_PORT_AND_PATH = re.compile(r"\d+/")
# As in a URL's query, a connection string, or a line of TOML.
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)["']?\s*=\s*["']?([^\s"'&;#]+)""")
# A shorter name before the @ of a URL is a user's, and a longer one may be a token.
_SHORTEST_TOKEN = 16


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
        if password and not _PORT_AND_PATH.match(password):
            found += [password, unquote(password)]
        if len(user) >= _SHORTEST_TOKEN:
            found.append(user)
    for name, value in _ASSIGNMENT.findall(text):
        if is_secret(name, value):
            found += [value, unquote(value)]
    return found
