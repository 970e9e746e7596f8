"""Who gets into the console, and what a page, a model or a plugin cannot make it do."""

import csv
import http.client
import io
import json
import socket

import pytest
from playwright.sync_api import expect

from harness import PROBE, SCRIPT, rounds, script

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
# Gives how a WebSocket to the console fared, and the reply to each request.
TALK = """([port, secret, requests]) => new Promise((done) => {
  const socket = new WebSocket(`ws://127.0.0.1:${port}/api/socket`, ["turnhouse", secret]);
  const replies = [];
  socket.onerror = () => done("refused");
  socket.onopen = () => requests.forEach((it, id) => socket.send(JSON.stringify({ id, ...it })));
  socket.onmessage = ({ data }) => {
    replies.push(JSON.parse(data));
    if (replies.length === requests.length) done(replies.sort((a, b) => a.id - b.id));
  };
})"""
LIST = [{"method": "session.list", "params": {}}]


def fetch(console, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", console.port)
    headers = {"Content-Type": "application/json"} | headers
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        connection.close()
        return response


def secret_of(page):
    return page.evaluate("localStorage.secret")


def test_the_link_signs_one_browser_in_once(house, console):
    house.connect().once(SCRIPT, "say a private thought")
    stranger = console.stranger()
    stranger.goto(f"{console.origin}/sessions")
    expect(stranger.get_by_role("heading", name="Not signed in")).to_be_visible()
    stranger.goto(f"{console.origin}/#sign-in=guessed")
    expect(stranger.get_by_text("This link has been used, or is from")).to_be_visible()

    page = console.open("/sessions")
    expect(page.get_by_text("say a private thought")).to_be_visible()
    assert page.url == f"{console.origin}/sessions"
    assert page.context.cookies() == []
    # Its own tabs stay signed in, even by the used link.
    tab = page.context.new_page()
    tab.goto(console.link)
    expect(tab.get_by_role("heading", name="Overview")).to_be_visible()

    late = console.stranger()
    late.goto(console.link)
    expect(late.get_by_text("This link has been used")).to_be_visible()
    token = console.link.partition("=")[2]
    assert late.evaluate(TALK, [console.port, token, LIST]) == "refused"
    for bearer in ("", token):
        for path, body in [("hello", {"start": True}), ("export", {"filter": {}, "format": "csv"})]:
            assert (
                fetch(console, f"/api/{path}", body, Authorization=f"Bearer {bearer}").status == 401
            )


def test_other_origins_and_host_names_are_refused_even_with_the_secret(console, site):
    page = console.open()
    secret = secret_of(page)
    bearer = {"Authorization": f"Bearer {secret}"}
    upgrade = UPGRADE | {"Sec-WebSocket-Protocol": f"turnhouse, {secret}"}
    for headers, status in [
        ({}, 200),
        ({"Host": f"localhost:{console.port}", "Origin": f"http://localhost:{console.port}"}, 200),
        ({"Host": f"rebound.example:{console.port}"}, 421),
        ({"Host": f"localhost.example:{console.port}"}, 421),
        ({"Host": site.host}, 421),
        ({"Origin": site.url}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert fetch(console, "/api/hello", {"start": False}, **bearer, **headers).status == status
        assert fetch(console, "/", **headers).status == status
        opened = fetch(console, "/api/socket", **upgrade, **headers)
        assert opened.status == (101 if status == 200 else status)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", console.port))

    # Another port of the same machine is another origin.
    (site.folder / "index.html").write_text(f'<iframe src="{console.origin}"></iframe>')
    with console.browser.new_context() as profile:
        other = profile.new_page()
        with other.expect_console_message(lambda message: "frame-ancestors" in message.text):
            other.goto(site.url)
        assert other.evaluate(TALK, [console.port, secret, LIST]) == "refused"
    assert page.evaluate(TALK, [console.port, secret, LIST]) == [
        {"id": 0, "result": {"sessions": []}}
    ]


def test_the_page_has_only_a_few_of_the_sockets_methods(house, console):
    session = {"session_id": house.connect().session(SCRIPT)}
    page = console.open()
    requests = [
        {"method": "daemon.restart", "params": {"program": "/bin/false"}},
        {"method": "session.update", "params": session | {"approval": "auto"}},
        {"method": "turn.start", "params": session | {"prompt": "say x", "approval": "auto"}},
    ]
    replies = page.evaluate(TALK, [console.port, secret_of(page), requests])
    expected = ["not pass on daemon.restart", "not pass on session.update", "field `approval`"]
    for reply, words in zip(replies, expected, strict=True):
        assert words in reply["error"]["message"]


def test_the_page_can_add_no_rule_of_its_own(house, console):
    page, client = console.open("/approvals"), house.connect()
    session = client.session(SCRIPT)
    client.call("session.subscribe", session_id=session, approver=True)
    client.call(
        "turn.start", session_id=session, prompt=script(("write", {"path": "a", "content": ""}))
    )
    answer = {"approval_id": client.until("approval_requested")[-1]["approval_id"], "rules": ["*"]}
    requests = [{"method": "approval.answer", "params": answer | {"decision": "allow_project"}}]
    [reply] = page.evaluate(TALK, [console.port, secret_of(page), requests])
    assert "only the rules that a request proposes" in reply["error"]["message"]
    assert len(client.call("approval.list")["approvals"]) == 1


def test_the_content_security_policy_stops_what_a_slip_would_let_through(console, site):
    page = console.open()
    stopped = page.evaluate(
        """async (url) => {
          const stopped = new Set();
          const all = new Promise((done) => addEventListener("securitypolicyviolation", (event) => {
            if (stopped.add(event.effectiveDirective).size === 5) done();
          }));
          try { document.body.innerHTML = "<b>markup</b>" } catch {}
          new Image().src = url;
          fetch(url).catch(() => {});
          import(url).catch(() => {});
          document.head.appendChild(document.createElement("style")).append("* {}");
          await all;
          return [...stopped].sort();
        }""",
        f"{site.url}/page",
    )
    directives = "connect-src img-src require-trusted-types-for script-src-elem style-src-elem"
    assert stopped == directives.split()
    assert site.asked == []
    # These were this test's own.
    console.close(is_clean=False)


def test_what_models_tools_and_plugins_write_stays_text(house, probe, console, site):
    markup = f'<img src="{site.url}/tag" onerror="document.title=1">'
    reply = f"**bold** {markup} ![chart]({site.url}/image) [trap](javascript:alert(1)) a &amp; b"
    log = f"print({markup!r}, file=sys.stderr, flush=True)"
    call = ["acme_peek", {"python": log, "result": {"content": markup}}]
    client = house.connect()
    prompt = rounds({"calls": [call]}, {"say": f"{reply}\n\n<script>alert(1)</script>"})
    session = client.once(PROBE, prompt, title=markup)["session_id"]

    page = console.open(f"/sessions/{session}")
    expect(page.get_by_role("heading", name=markup)).to_be_visible()
    said = page.locator(".markdown")
    expect(said).to_have_text(f"bold {markup} [image: chart] trap a & b<script>alert(1)</script>")
    expect(said.locator("strong")).to_have_text("bold")
    assert said.locator("a").evaluate_all("all => all.map((it) => it.href)") == [
        f"{site.url}/image"
    ]
    page.locator("summary", has_text="acme_peek").click()
    expect(page.locator(".call pre").last).to_have_text(markup)
    expect(page.locator("main :is(img, script)")).to_have_count(0)

    page.goto(f"{console.origin}/extensions/acme")
    expect(page.get_by_role("region", name="Log")).to_contain_text(markup)
    assert site.asked == []


def test_an_export_has_every_record_that_passes_and_no_formula(house, console):
    client = house.connect()
    client.once(SCRIPT, script([("list", {"glob": str(number)}) for number in range(1010)]))
    client.once("script:mock:=1+1;@SUM(A1)", "say hi")
    page = console.open("/audit?event=tool,provider_outcome")

    def export(name):
        with page.expect_download() as download:
            page.get_by_role("button", name=f"Export {name}").click()
        return download.value.path().read_text(encoding="utf-8-sig")

    expected = [it for it in house.audit() if it["event"] in ("tool", "provider_outcome")]
    assert [json.loads(line) for line in export("JSONL").splitlines()] == expected
    rows = list(csv.DictReader(io.StringIO(export("CSV"))))
    assert [int(row["seq"]) for row in rows] == [record["seq"] for record in expected]
    assert (rows[-1]["model_id"], rows[-1]["project"]) == ("'=1+1;'@SUM(A1)", str(house.work))


def test_a_port_that_is_taken_is_named(house, site):
    refused = house.cli("console", "--port", str(site.port), code=1)
    assert f"cannot listen on port {site.port}" in refused.stderr
