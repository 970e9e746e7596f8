"""OAuth sign-in, against the official MCP SDK's authorization server."""

import subprocess
import sys
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

import pytest

from harness import script
from harness.house import TESTS
from harness.mcp import entry

HELLO = ("web_hello", {})


@pytest.fixture
def server(house, request):
    command = [sys.executable, TESTS / "sidecars/mcp_oauth.py", getattr(request, "param", "3600")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        server.url = f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        house.configure(entry("web", url=server.url))
        assert "turnhouse mcp login web" in house.cli("trust", "grant", "web", "--yes").stderr
        yield server
        server.kill()


def begin(house):
    login = house.spawn("mcp", "login", "web")
    return login, next(line for line in login.stderr if line.startswith("http")).strip()


def sign_in(house):
    login, page = begin(house)
    urlopen(page).close()
    assert login.communicate()[0] == "signed in to web\n"


def call(house, *calls):
    return house.connect().results(script(*calls), tools=["web_hello", "web_revoke"])


def test_a_rejected_token_is_refreshed_and_a_lost_sign_in_says_what_to_do(house, server):
    sign_in(house)
    assert call(house, HELLO, ("web_revoke", {}), HELLO) == ["hello", "revoked", "hello"]
    house.cli("stop")
    assert call(house, ("web_revoke", {}), HELLO)[1] == "hello"
    assert [server.stdout.readline() for _ in range(3)] == ["code\n", "refresh\n", "refresh\n"]
    assert "mcp login web" in call(house, ("web_revoke", {"refresh_too": True}), HELLO)[1]
    sign_in(house)
    assert call(house, HELLO) == ["hello"]


@pytest.mark.parametrize("server", ["0"], indirect=True)
def test_a_token_that_has_expired_is_refreshed_before_it_is_used(house, server):
    sign_in(house)
    assert call(house, HELLO) == ["hello"]
    assert [server.stdout.readline() for _ in range(2)] == ["code\n", "refresh\n"]
    assert {"sign_in", "refresh"} == {record["purpose"] for record in house.audit("errand")}


def test_tokens_are_kept_as_keys_are(house, server):
    sign_in(house)
    [saved] = house.home.glob("tokens/web/*")
    assert call(house, HELLO) == ["hello"]
    assert (
        "sesame" not in house.connect().results(script(("shell", {"command": f"cat {saved}"})))[0]
    )
    house.cli("backup", house.root / "copy")
    holders = subprocess.run(["grep", "-rl", "sesame-", house.root], capture_output=True, text=True)
    assert holders.stdout.split() == [str(saved)]
    assert saved.stat().st_mode & 0o077 == 0

    house.cli("mcp", "logout", "web")
    assert not saved.exists()
    assert "mcp login web" in call(house, HELLO)[0]


def test_only_the_answer_to_this_sign_in_counts(house, server):
    login, page = begin(house)
    asked = {key: value for key, [value] in parse_qs(urlsplit(page).query).items()}
    assert (asked["code_challenge_method"], asked["resource"]) == ("S256", server.url)
    urlopen(f"{asked['redirect_uri']}?code=x&state=another").close()
    assert "still waiting" in login.stderr.readline()
    urlopen(f"{asked['redirect_uri']}?error=access_denied&state={asked['state']}").close()
    assert "access_denied" in login.communicate()[1] and login.returncode == 1
