"""What counts as a secret, and that hiding finds it in any form and leaves other text alone."""

import html
import json
import random
import shlex
import string
from urllib.parse import quote, quote_plus

import pytest

from crashmatrix.config.request import Request
from crashmatrix.config.tables import parse_toml
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import removed_secrets_text, shareable, shareable_file
from crashmatrix.model.secret_names import is_secret_name, secrets_inside
from crashmatrix.model.secrets import REMOVED, Secrets

TOKEN = "ghp_Zq81xK4mW7vB20nRt5Yc"


def hide(text, **variables):
    return Secrets.of_variables(variables).hide(text)


def recorded(env, **options):
    return Request.of({"path": "a.py", "env": env, **options}).command_line().text("run")


def random_secret(seed):
    chance = random.Random(seed)
    alphabet = string.ascii_letters + string.digits + chance.choice(["", "/+= ", "'\"\\é\n&%"])
    return "k7" + "".join(chance.choices(alphabet, k=chance.randrange(14, 90))) + "9z"


@pytest.mark.parametrize(
    "name",
    [
        "API_TOKEN",
        "PGPASSWORD",
        "db_password",
        "dbPassword",
        "SECRET",
        "SECRET_KEY_BASE",
        "OPENAI_API_KEY",
        "APIKEY",
        "AWS_SECRET_ACCESS_KEY",
        "AZURE_CREDENTIALS",
        "MYSQL_PWD",
        "DB_PASS",
        "GH_PAT",
        "TOKEN_2",
        "AUTH_HEADER",
    ],
)
def test_names_of_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "PYTHONHASHSEED",
        "TOKENIZERS_PARALLELISM",
        "KEYBOARD",
        "PWD",
        "OLDPWD",
        "PATH",
        "SSH_AUTH_SOCK",
        "TOKEN_FILE",
        "MAX_TOKENS",
        "GIT_AUTHOR_EMAIL",
        "XAUTHORITY",
        "MONKEY",
        "CACHE_KEY",
        "BYPASS",
        "SECRETARY",
        "42",
    ],
)
def test_other_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize("seed", range(30))
def test_a_secret_is_hidden_however_it_is_quoted(seed):
    secret = random_secret(seed)
    for spell in (str, repr, ascii, json.dumps, quote, quote_plus, shlex.quote, html.escape):
        assert hide(f"a {spell(secret)} b", TOKEN=secret)[2:-2].strip("'\"") == "<hidden>"
    assert hide(repr(secret.encode()), TOKEN=secret)[2:-1] == "<hidden>"


@pytest.mark.parametrize("seed", range(30))
def test_a_secret_is_hidden_wherever_the_output_was_cut(seed):
    secret, filler = random_secret(seed), "x " * 100
    gap = "[... 9 bytes left out ...]"
    for cut in (4, random.Random(seed).randrange(5, len(secret) - 4), len(secret) - 4):
        head, tail = secret[:cut], secret[cut:]
        assert hide(filler + head, TOKEN=secret) == f"{filler}<hidden>"
        assert hide(f"{tail} {filler}", TOKEN=secret) == f"<hidden> {filler}"
        around_gap = hide(f"{head}\n{gap}\n{tail}", TOKEN=secret)
        assert around_gap.replace("\n", "") == f"<hidden>{gap}<hidden>"
        assert hide(f"'{head}...{tail}'", TOKEN=secret) == "'<hidden>'"


def test_one_line_of_a_key_is_hidden():
    key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEF\nAASCBKcwggSjAgEAAoIBAQC7VJTU\n"
    assert hide("E  - MIIEvQIBADANBgkqhkiG9w0BAQEF", SIGNING_KEY=key) == "E  - <hidden>"


@pytest.mark.parametrize("value", ["", "1", "true", "no", "abc", "1234", "test", "postgres", "/"])
def test_an_ordinary_value_does_not_garble_the_output(value):
    text = 'File "/a/test.py", line 1234: abc is true, no postgres 1'
    assert hide(text, PASSWORD=value) == text


def test_an_ordinary_password_is_hidden_beside_its_name():
    assert hide("{'PASSWORD': 'abc'} abc", PASSWORD="abc") == "{'PASSWORD': '<hidden>'} abc"


def test_a_word_is_not_hidden_inside_another():
    assert hide(r"a\nsword swordfish", PASSWORD="sword") == r"a\n<hidden> swordfish"


def test_the_words_of_a_secret_stay_readable_elsewhere():
    text = "an insecure password for testing"
    assert hide(text, SECRET_KEY="insecure-password-for-testing") == text


def test_the_path_of_a_credentials_file_is_no_secret(tmp_path):
    assert hide(f"{tmp_path}/a.py", GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path)).endswith(
        f"{tmp_path.name}/a.py"
    )


@pytest.mark.parametrize(
    "value",
    ["postgres://me:hunter%402@db/x", "https://db/?token=hunter%402", "host=db password=hunter@2"],
)
def test_a_password_inside_any_variable_is_hidden_when_printed_alone(value):
    assert hide("wrong: hunter@2", DATABASE=value) == "wrong: <hidden>"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://me:hun/ter2@db/x", "postgres://db/x"),
        ("'postgres://me:hun...b/x'", "'postgres://...b/x'"),
        ("'postg...nter2@db/x'", "'postg...db/x'"),
        ("t[postgres:/me:hunter2@db]", "t[postgres://db]"),
        ("http://db:8080/a@b ssh://git@db", "http://db:8080/a@b ssh://git@db"),
    ],
)
def test_a_urls_password_is_dropped_from_any_text(text, expected):
    assert shareable(text) == expected


def test_a_command_has_only_the_name_of_a_secret_or_of_a_variable_that_is_passed_on(monkeypatch):
    monkeypatch.setenv("COLOUR", "blue")
    env = {"API_TOKEN": TOKEN, "COLOUR": None, "PASSWORD": "abc", "USE_TOKEN": "1", "A": "b"}
    assert recorded(env) == (
        "crashmatrix run a.py --env API_TOKEN --env COLOUR --env PASSWORD "
        "--env USE_TOKEN=1 --env A=b"
    )


def test_the_last_setting_of_a_variable_counts(monkeypatch):
    monkeypatch.setenv("COLOUR", "blue")
    assert recorded(["COLOUR", "COLOUR=red"]).endswith("--env COLOUR=red")
    assert Request.of({"env": ["COLOUR=red", "COLOUR"]}).options.env == (("COLOUR", "blue"),)


def test_a_secret_that_the_shell_filled_in_is_not_recorded(monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    command = recorded(f"HEADER=Bearer {TOKEN}", python_arg=f"-Xa={TOKEN}")
    assert command == "crashmatrix run a.py --env HEADER '--python-arg=-Xa=<hidden>'"


def test_a_variable_that_is_not_set_is_refused(monkeypatch):
    monkeypatch.delenv("API_TOKEN", raising=False)
    with pytest.raises(UsageError, match="API_TOKEN is not set; export it"):
        recorded("API_TOKEN")


@pytest.mark.parametrize("typed", [TOKEN, f"={TOKEN}"])
def test_a_secret_in_place_of_the_name_is_not_repeated(monkeypatch, typed):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    with pytest.raises(UsageError, match="give NAME") as refusal:
        recorded(typed)
    assert TOKEN not in str(refusal.value)


def test_a_value_that_is_not_utf8_is_refused(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "a\udcff")
    with pytest.raises(UsageError, match="the value of API_TOKEN is not UTF-8"):
        recorded("API_TOKEN")


def test_a_line_of_bad_toml_is_quoted_without_its_secret():
    with pytest.raises(UsageError, match="API_TOKEN = <hidden>"):
        parse_toml(f"[env]\nAPI_TOKEN = {TOKEN}\n")


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("Server=x;Uid=a;Pwd=%s;", "hunter2Xy"),
        ("Server=x;PWD={%s};Uid=a", "hun;ter 2"),
        ("host=db password='%s' port=1", "hun ter2"),
        ('{"user": "me", "password": "%s"}', "hun ter2"),
        ('{"auth":{"apiKey":"%s"}}', "hunter2Xy"),
        ("{'Authorization': 'Basic %s'}", "aHVudGVyMg=="),
        ("Authorization: Bearer %s", "hunterXy"),
        ("-H 'X-Api-Key: %s'", "hunter2Xy"),
        ("Bearer %s", "hunter2Xy"),
        ("user: me\npassword: %s\n", "hunter2Xy"),
        ("--user me --password %s -v", "hunter2Xy"),
        ("https://db/b?sv=1&sig=%s", "hunter2Xy"),
        ("https://db/b?X-Amz-Signature=%s&a=1", "hunter2Xy"),
        ("mysql://root:%s@db/x", "hun@ter#2/Xy"),
    ],
)
def test_a_secret_inside_a_value_is_neither_recorded_nor_printed(template, secret):
    value = template % secret
    assert recorded({"SETTING": value}) == "crashmatrix run a.py --env SETTING"
    assert hide(f"wrong: {secret}.", SETTING=value) == "wrong: <hidden>."


def test_a_short_password_inside_a_value_is_not_recorded():
    assert recorded({"CONN": "Uid=a;Pwd=abc"}) == "crashmatrix run a.py --env CONN"


@pytest.mark.parametrize(
    "text",
    [
        "PWD=/home/me/project",
        "--token-file secrets.txt --no-auth tests/unit --password --verbose",
        '{"key": "colour", "max_tokens": "4096", "auth": {"mode": "plain"}}',
        "TokenError: unexpected token: lambda",
        "Bearer authentication failed",
        "sort=name key=colour sig=SIGSEGV",
        "git+https://example.org/a.git@v1.2",
    ],
)
def test_text_with_no_secret_inside(text):
    assert secrets_inside(text) == []


@pytest.mark.parametrize("outer", [repr, json.dumps])
@pytest.mark.parametrize("inner", [repr, json.dumps])
def test_a_secret_that_is_quoted_twice_is_hidden(inner, outer):
    secret = "k7 \"é\\x$y'&Tail"
    assert hide(outer(inner(secret)), TOKEN=secret).strip("\\'\"") == "<hidden>"


@pytest.mark.parametrize(
    "text",
    [
        "http://example.com?mail=bob@example.org",
        "http://example.com:80?mail=bob@example.org",
        "http://example.com#bob@example.org",
        '["http://db:80","a@b"]',
        '{"url":"http://db","mail":"a@b"}',
        "http://db,bob@example.org",
    ],
)
def test_an_at_sign_after_a_urls_host_is_no_login(text):
    assert shareable(text) == text
    assert secrets_inside(text) == []


@pytest.mark.parametrize(
    "login", ["me:pw", "me@example.org:p?w", "me:123#w", "me:12,w", ":p,w", TOKEN, "me"]
)
def test_a_command_has_a_url_without_its_login(login):
    url = f"postgres://{login}@db/x"
    assert recorded({"DATABASE": url}) == "crashmatrix run a.py --env DATABASE=postgres://db/x"
    assert shareable(url) == "postgres://db/x"


def saved(name, text, **options):
    secrets = Secrets.of_variables({"API_TOKEN": TOKEN})
    return shareable_file(name, text.encode(), secrets, **options).decode()


def test_saved_code_is_marked_where_it_lost_a_secret():
    code = saved("a.py", f'# token: {TOKEN}\nparse("<hidden>{TOKEN}")\n')
    assert code == f'# token: <hidden>\nparse("<hidden>{REMOVED}")\n'
    assert "taken out of a.py;" in removed_secrets_text({"a.py": code.encode(), "b.py": b""})


@pytest.mark.parametrize(
    ("name", "text"),
    [("README.md", TOKEN), ("repro.toml", TOKEN), ("a.py", f"# {TOKEN}"), ("a.xml", "<hidden>")],
)
def test_a_secret_in_prose_or_settings_does_not_stop_the_repro(name, text):
    assert saved(name, text) == text.replace(TOKEN, "<hidden>")
    assert not removed_secrets_text({name: saved(name, text).encode()})


@pytest.mark.parametrize("login", ["me:hunter2Xy", "me:swordfish", "ghp_000111222333444555"])
def test_a_login_in_code_is_taken_out(login):
    assert saved("a.py", f"'pg://{login}@db'", logins=True) == f"'pg://{REMOVED}@db'"


@pytest.mark.parametrize(
    "login", ["user:pass", "a:b", "me", "{user}:{password}", "%(user)s:%(word)s", "me:$PASSWORD"]
)
def test_a_stand_in_for_a_login_stays_in_code(login):
    assert saved("a.py", f"'pg://{login}@db'", logins=True) == f"'pg://{login}@db'"
