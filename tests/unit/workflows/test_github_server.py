"""Which API is asked for an issue, and whether it is given the user's token."""

import pytest

from crashmatrix.model.errors import UsageError
from crashmatrix.workflows.github_server import PUBLIC_API, PUBLIC_SITE, own_server

COMPANY, COMPANY_API = "https://git.example.com", "https://git.example.com/api/v3"
CLOUD, CLOUD_API = "https://acme.ghe.com", "https://api.acme.ghe.com"
PROXY = "https://proxy.example.com/github"


@pytest.fixture
def server_with(monkeypatch):
    def read(site, api):
        monkeypatch.setenv("GITHUB_SERVER_URL", site)
        monkeypatch.setenv("GITHUB_API_URL", api)
        return own_server()

    return read


@pytest.mark.parametrize(
    ("site", "api", "issue_site", "asked", "gets_token"),
    [
        ("", "", PUBLIC_SITE, PUBLIC_API, True),
        (PUBLIC_SITE, PUBLIC_API, PUBLIC_SITE, PUBLIC_API, True),
        ("", PROXY, PUBLIC_SITE, PROXY, True),
        (COMPANY, "", COMPANY, COMPANY_API, True),
        (f" {COMPANY}/\n", "", COMPANY, COMPANY_API, True),
        ("", COMPANY_API, COMPANY, COMPANY_API, True),
        (COMPANY, PROXY, COMPANY, PROXY, True),
        (CLOUD, "", CLOUD, CLOUD_API, True),
        ("", CLOUD_API, CLOUD, CLOUD_API, True),
        (COMPANY, "", PUBLIC_SITE, PUBLIC_API, False),
        ("", COMPANY_API, PUBLIC_SITE, PUBLIC_API, False),
        (COMPANY, COMPANY_API, PUBLIC_SITE, PUBLIC_API, False),
        ("", CLOUD_API, PUBLIC_SITE, PUBLIC_API, False),
    ],
)
def test_an_issue_is_asked_of_its_own_server(server_with, site, api, issue_site, asked, gets_token):
    server = server_with(site, api)
    assert server.api_for(issue_site) == asked
    assert server.may_get_token(f"{asked}/repos/o/r/issues/1") == gets_token


@pytest.mark.parametrize(
    "other", ["http://git.example.com", f"{COMPANY}:8443", f"{COMPANY}.example.org"]
)
def test_a_server_that_only_looks_alike_is_unknown(server_with, other):
    server = server_with(COMPANY, "")
    assert server.api_for(other) is None
    assert not server.may_get_token(f"{other}/api/v3")


@pytest.mark.parametrize(
    ("site", "api", "named"),
    [
        (COMPANY, PUBLIC_API, "GITHUB_API_URL is github.com's"),
        ("git.example.com", "", "GITHUB_SERVER_URL must be an address"),
        ("", "https://[broken", "GITHUB_API_URL must be an address"),
    ],
)
def test_variables_that_name_no_one_server_are_refused(server_with, site, api, named):
    with pytest.raises(UsageError, match=named):
        server_with(site, api)
