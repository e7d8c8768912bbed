import pytest

from crashmatrix.investigate.command.secrets import secrets_in_arguments, secrets_in_code

SECRET = "s3cr3t-9f8e7d6c"


@pytest.mark.parametrize(
    "code",
    [
        "API_KEY = {!r}",
        "self.db_password: str = {!r}",
        "connect(host='db', password={!r})",
        "headers = {{'X-Auth-Token': {!r}}}",
        "os.environ.get('SERVICE_TOKEN', {!r})",
        "def login(user, password={!r}): pass",
        "URL = 'postgres://app:{}@db/shop'",
    ],
)
def test_a_secret_in_code_is_found(code):
    assert SECRET in secrets_in_code(code.format(SECRET).encode()).values


def test_a_well_known_token_is_found_under_any_name():
    token = "ghp_" + "a1" * 18
    assert secrets_in_code(f"connect({token!r})".encode()).values == {token}


def test_other_strings_are_no_secrets():
    assert not secrets_in_code(b"NAME = 'quarterly-report-2'\nsort(key='created_at')").values


@pytest.mark.parametrize(
    "arguments", [("--token", SECRET), (f"--api-key={SECRET}",), ("env", f"DB_PASSWORD={SECRET}")]
)
def test_a_secret_among_the_arguments_is_found(arguments):
    assert secrets_in_arguments(("app.py", *arguments, "rows-2024.csv")).values == {SECRET}
