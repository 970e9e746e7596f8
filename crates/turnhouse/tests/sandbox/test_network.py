"""Where commands and extensions may connect, and who is asked."""

import json
import os
import pty
import socket
import tomllib

import pytest

from harness import SCRIPT, RpcError, eventually, of_type, script
from harness.mcp import entry
from harness.node_house import NodeHouse
from harness.plugins import publish
from harness.sandbox import USERS, Session, Site

GET = "python -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())'"
BY_PROXY = f"no_proxy= NO_PROXY= {GET}"


@pytest.fixture
def other(house):
    with Site(house.root / "other") as site:
        yield site


@pytest.mark.parametrize("user", USERS)
def test_pip_and_npm_install_after_one_approval(house, site, other, user):
    with Site(house.root / "npm") as npm:
        publish(site)
        publish(npm)
        home = house.root / "user"
        (home / ".config/pip").mkdir(parents=True)
        (home / ".config/pip/pip.conf").write_text(f"[global]\nindex-url = {site.url}/simple\n")
        (home / ".npmrc").write_text(f"registry={npm.url}\n//{npm.host}/:_authToken=sk-npm\n")
        (house.work / "package.json").write_text("{}")
        session = Session(house, user, "allow_session")
        assert "installed tiny-1.0" in session.run("python -m pip install --target lib tiny")
        assert "added 1 package" in session.run("npm install tiny")
        [request] = session.asked
        assert (request["name"], request["input"]) == (
            "network",
            {"host": "127.0.0.1", "port": site.port},
        )
        assert npm.host in request["also"]
    assert "sk-npm" not in session.run('cat ~/.npmrc "$npm_config_userconfig"; env')

    session.answer = "deny"
    for get in (GET, BY_PROXY):
        assert f"denied a connection to {other.host}" in session.run(f"{get} {other.url} | tail -1")
    assert other.asked == []
    decisions = {(it["port"], it["decision"]) for it in house.audit("egress")}
    assert decisions == {(site.port, "allow"), (npm.server_port, "allow"), (other.port, "deny")}
    assert any(record["received_bytes"] for record in house.audit("egress_closed"))


@pytest.mark.parametrize("house", [NodeHouse], indirect=True)
def test_a_nodes_command_asks_and_is_on_record_here(house, site):
    session = Session(house, answer="allow")
    assert session.run(f"echo > /dev/tcp/127.0.0.1/{site.port}") == "[no output]"
    [request], [record] = session.asked, house.audit("egress")
    assert (record["port"], record["call_id"]) == (site.port, request["call_id"])
    assert "project" not in request


@pytest.mark.parametrize(("answer", "asked"), [("allow", 2), ("allow_session", 1)])
def test_an_answer_holds_for_the_command_or_the_session(house, site, answer, asked):
    session = Session(house, answer=answer)
    for _ in range(2):
        assert session.run(f"{GET} {site.url}/page; {BY_PROXY} {site.url}/page") == "served\n" * 2
    assert len(session.asked) == asked
    assert "nobody to ask" in Session(house).run(f"{GET} {site.url}/page")


def test_the_terminal_can_allow_a_host_for_the_project(house, site):
    house.configure("# mine\n")
    screen, terminal = pty.openpty()
    prompt = script(("shell", {"command": f"echo > /dev/tcp/127.0.0.1/{site.port} && echo in"}))
    command = ("run", "-m", SCRIPT, "--approval", "auto", prompt)
    run = house.spawn(*command, stdin=terminal, stderr=terminal)
    shown = b""
    while not shown.endswith(b"for the [p]roject, [N]o: "):
        shown += os.read(screen, 1000)
    os.write(screen, b"p\n")
    assert run.communicate()[0] == "in\n"
    os.close(screen)
    os.close(terminal)
    config = (house.home / "config.toml").read_text()
    assert "# mine" in config
    assert tomllib.loads(config)["projects"] == {
        str(house.work): {"shell": {"network": [site.host]}}
    }
    (house.work / "d").mkdir()
    assert house.cli(*command, cwd=house.work / "d").stdout == "in\n"
    assert "denied a connection" in house.cli(*command, cwd=site.folder).stdout


def test_a_client_that_allows_everything_is_never_asked_to_widen(house, site):
    plain, widener = house.connect(), house.connect()
    session = plain.session(SCRIPT, approval="auto")
    plain.subscribe(session, approver=True)
    prompt = script(("shell", {"command": f"echo > /dev/tcp/127.0.0.1/{site.port}"}))
    assert "nobody to ask" in plain.next_turn(session, prompt)[-1]["text"]

    widener.subscribe(session, approver=True, widen=True)
    plain.start(session, prompt)
    request = widener.until("approval_requested")[-1]["approval_id"]
    with pytest.raises(RpcError, match="widens the sandbox"):
        plain.call("approval.answer", approval_id=request, decision="allow")
    widener.call("approval.answer", approval_id=request, decision="deny")
    assert of_type(plain.until("turn_finished"), "approval_requested") == []
    assert site.asked == []


def test_allow_host_holds_for_the_session_and_its_agents(house, site):
    call = ("shell", {"command": f"echo > /dev/tcp/127.0.0.1/{site.port} && echo in"})
    first = house.cli(
        "run", "-m", SCRIPT, "--approval=auto", "--allow-host", site.host, script(call)
    )
    session = first.stderr.split()[1]
    later = house.cli("run", "-s", session, script(("agent", {"prompt": script(call)})))
    assert (first.stdout, later.stdout[:3]) == ("in\n", "in\n")
    for wrong in (site.url, "443", "*"):
        assert "HOST:PORT" in house.cli("run", "--allow-host", wrong, "hi", code=2).stderr


def test_npm_gives_up_on_a_denied_registry(house, site):
    (house.work / "package.json").write_text("{}")
    shown = Session(house).run(f"npm install tiny --registry {site.url}")
    assert f"denied a connection to {site.host}" in shown


def test_a_project_can_take_the_network_away(house, site):
    house.configure(f'shell.network = true\n[projects."{house.work}"]\nshell.network = false\n')
    assert "denied a connection" in Session(house).run(f"{GET} {site.url}/page")


def test_each_agents_command_asks_through_its_own_call(house, site, other):
    client = house.connect()
    session = client.session(SCRIPT, approval="auto")
    client.subscribe(session, approver=True, widen=True)

    def agent(to):
        command = f"echo > /dev/tcp/127.0.0.1/{to.port}"
        return "agent", {"prompt": script(("shell", {"command": command}))}

    turn = client.start(session, script([agent(site), agent(other)]))
    requests = [client.until("approval_requested")[-1] for _ in range(2)]
    for request in requests:
        client.call("approval.answer", approval_id=request["approval_id"], decision="allow")
    client.wait(turn)
    asked = {(it["child_session_id"], it["input"]["port"]) for it in requests}
    assert asked == {(it["session_id"], it["port"]) for it in house.audit("egress")}


def test_the_users_proxy_is_honoured(house, site):
    session = Session(house, env={"http_proxy": site.url}, allow_hosts=["*.example.test"])
    session.run(f"{GET} http://a.example.test/page")
    assert "denied a connection to example.test:80" in session.run(f"{GET} http://example.test/")
    assert set(site.asked) == {"http://a.example.test/page"}


def test_a_port_or_a_wildcard_does_not_open_this_machine(house, site):
    house.configure(f'[shell]\nnetwork = [{site.port}, "*.example.test"]\n')
    session = Session(house)
    for host in ("localhost", "127.0.0.1", "0x7f.1", "[::ffff:127.0.0.1]"):
        assert "denied a connection" in session.run(f"{BY_PROXY} 'http://{host}:{site.port}/'")
    assert site.asked == []


def test_no_connection_is_made_unless_it_is_on_record(house):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        client = house.connect()
        session = client.session(SCRIPT, approval="auto", allow_hosts=[f"localhost:{port}"])
        client.start(session, script(("shell", {"command": f"cat < /dev/tcp/127.0.0.1/{port}"})))
        with listener.accept()[0] as connection:
            assert [record["port"] for record in house.audit("egress")] == [port]
            connection.sendall(b"12345")
    assert eventually(lambda: house.audit("egress_closed"))[0]["received_bytes"] == 5
    assert f"to 127.0.0.1 port {port}" in house.cli("audit", "list").stdout


def test_an_extension_reaches_only_the_hosts_of_its_grant(house, site, other):
    house.install("web", script="fetcher.py", sandbox={"network": [site.host]})
    client = house.connect()

    def fetch(url, **input):
        return client.tool("web_fetch", {"url": url} | input, approval="auto")["content"]

    assert fetch(f"{site.url}/page") == "served"
    assert "403" in fetch(other.url)
    assert "Permission denied" in fetch(other.url, direct=True)
    assert other.asked == []
    records = [(it["plugin_id"], it["decision"]) for it in house.audit("egress")]
    assert records == [("web", "allow"), ("web", "deny"), ("web", "deny")]
    assert other.host in client.call("extension.get", id="web")["denial"]

    shown = house.cli("trust", "grant", "web", "--yes", "--network", f"{site.host},{other.host}")
    assert f"connect to {other.host}" in shown.stderr
    assert fetch(f"{other.url}/page") == "served"


@pytest.mark.parametrize("user", USERS)
def test_a_relayed_provider_finds_no_key_and_its_token_dies(house, openai_mock, user):
    house.configure(openai_mock.config().replace('"openai"', '"web"'))
    house.install("web", script="fetcher.py", key_relay=True, grant=False)
    assert "never gives it their keys" in house.cli("trust", "grant", "web", "--yes").stderr
    key = house.env["LAB_KEY"] = "sk-only-the-daemon-has-this"
    client = Session(house, user).client
    # Backwards, so that the prompt itself does not bring it.
    found = json.loads(client.once("web:lab:m", key[::-1])["text"])
    assert found["key"] == []
    assert found["token"] == ["memory", "files"], "the search has to be able to find something"
    assert [request["key"] for request in openai_mock.requests] == [f"Bearer {key}"]
    assert "401" in client.tool("web_fetch", found["again"], approval="auto")["content"]
    assert len(openai_mock.requests) == 1


def test_an_mcp_url_asks_for_its_own_host_and_an_import_for_those_it_names(house, site):
    house.configure(entry("far", url=f"{site.url}/mcp"))
    house.cli("trust", "grant", "far", "--yes")
    assert house.json("trust", "list")["grants"]["far"]["sandbox"]["network"] == [site.host]
    servers = {
        "known": {"command": "server", "env": {"API": "https://api.example.test/v1"}},
        "fetched": {"command": "npx", "args": ["server", "https://api.example.test"]},
    }
    (house.root / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    house.cli("mcp", "import", house.root / "mcp.json")
    imported = tomllib.loads((house.home / "config.toml").read_text())["mcp"]
    networks = [imported[name]["sandbox"]["network"] for name in servers]
    assert networks == [["api.example.test:443"], True]
