"""The administrator's policy, which nothing of the user's can widen."""

import pytest

from harness import PROBE, SCRIPT, OpenAiMock, of_type, rounds, script
from harness.house import BINARY
from harness.node_house import NodeHouse
from harness.sandbox import Session, Site

LAB = "openai:lab:m"
GET = "python -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())'"


def code(ending):
    return ending.get("error", {}).get("code")


@pytest.fixture
def lab(house, openai_mock):
    house.configure(openai_mock.config())
    openai_mock.always = lambda _: openai_mock.say("hi")
    return openai_mock


@pytest.fixture
def other(house):
    with Site(house.root / "other") as site:
        yield site


def test_a_model_that_is_not_listed_is_refused_and_the_line_is_named(house, lab):
    policy = house.govern('# Ours.\nmodels = [\n  "script:*",\n]\n')
    refused = house.cli("run", "-m", LAB, "hi", code=3).stderr
    assert "policy_denied" in refused and f"{policy}, line 2" in refused
    assert lab.requests == []
    [record] = house.audit("provider_outcome")
    assert (record["outcome"], record["error_class"]) == ("blocked", "policy_denied")
    for model, allowed, line in [(LAB, False, 2), (SCRIPT, True, 3)]:
        explained = house.json("policy", "explain", "-m", model)
        assert (explained["allowed"], [it["line"] for it in explained["lines"]]) == (
            allowed,
            [line],
        )
    assert {it["id"].partition(":")[0] for it in house.json("models")["models"]} == {"script"}


def test_it_is_judged_on_the_real_destination(house, lab):
    house.govern(f'destinations = ["{lab.origin}", "https://api.openai.com"]')
    house.cli("run", "-m", LAB, "hi")
    with OpenAiMock() as elsewhere:
        redirected = {"OPENAI_BASE_URL": f"{elsewhere.origin}/v1", "OPENAI_API_KEY": "k"}
        for model, env in [
            ("openai:openai:m", redirected),
            (LAB, {"HTTP_PROXY": elsewhere.origin}),
        ]:
            assert elsewhere.origin in house.cli("run", "-m", model, "hi", env=env, code=3).stderr
            assert house.cli("policy", "explain", model, env=env).stdout.startswith("denied")
        house.configure(elsewhere.config())
        house.cli("run", "-m", LAB, "hi", code=3)
        house.cli("models", code=None)
        assert elsewhere.requests == []
    assert len(lab.bodies) == 1


@pytest.mark.parametrize(
    ("network", "allowed"),
    [
        (False, True),
        (["a.lab.test"], True),
        (["*.lab.test"], True),
        (["*.test"], False),
        (True, False),
    ],
)
def test_a_provider_may_reach_nothing_beyond_the_destinations(house, network, allowed):
    house.govern('destinations = ["https://*.lab.test"]')
    house.install("acme", sandbox={"network": network})
    ending = house.connect().once(PROBE, rounds({}))
    assert code(ending) == (None if allowed else "policy_denied")


def test_an_edit_holds_from_the_next_call_and_is_on_record(house):
    policy = house.govern("")
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    client.start(session, script(("write", {"path": "a", "content": ""}), "say done"))
    request = client.until("approval_requested")[-1]
    house.govern("models = []")
    client.call("approval.answer", approval_id=request["approval_id"], decision="allow")
    assert code(client.until("turn_finished")[-1]) == "policy_denied"
    edit, refusal = house.audit()[-2:]
    assert (edit["event"], edit["changed"]) == ("policy", [f"{policy}: models"])
    assert refusal["outcome"] == "blocked"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("models = [", "line 1"),
        ("\nmodel = []", "line 2: unknown key `model`; the nearest valid key is `models`"),
        ('models = ["gpt-5"]', "PLUGIN:PROVIDER:MODEL"),
        ('destinations = ["https://a.test/v1"]', "with no path"),
        ('deny = ["shel(rm *)"]', "the nearest is `shell`"),
        ('[[budgets]]\nper = "day"', "at least one of"),
        ('[prices."*"]\ninput = -1\noutput = nan', "a price must be a number from 0"),
    ],
)
def test_one_that_cannot_be_read_refuses_all_until_it_is_mended(house, text, cause):
    policy = house.govern(text or "")
    if text is None:
        policy.unlink()
    for command in (["run", "-m", SCRIPT, "say hi"], ["run", "hi"], ["policy", "explain"]):
        assert cause in house.cli(*command, code=3).stderr
    assert cause in house.cli("doctor", code=1).stdout
    assert house.audit("spawn") == []
    policy.write_bytes('# Ours\r\nmodels = ["script:*"]\r\n'.encode("utf-16"))
    house.cli("run", "-m", SCRIPT, "say hi")


def test_the_machines_file_holds_and_a_further_one_only_narrows(house, lab):
    (house.root / "etc/turnhouse").mkdir(parents=True)
    (house.root / "etc/turnhouse/policy.toml").write_text('models = ["script:*"]')
    mount = 'mount -t overlay etc -o "lowerdir=$0:/etc" /etc && exec "$@"'
    house.prefix = ["unshare", "-Urm", "sh", "-c", mount, house.root / "etc", BINARY]
    assert "/etc/turnhouse/policy.toml" in house.cli("run", "-m", LAB, "hi", code=3).stderr
    house.govern('models = ["openai:*", "script:mock:default"]')
    assert "started without the policy" in house.cli("run", "-m", SCRIPT, "say hi", code=3).stderr
    house.cli("stop")
    for model, status in [(LAB, 3), ("script:mock:other", 3), (SCRIPT, 0)]:
        house.cli("run", "-m", model, "say hi", code=status)


def test_only_listed_extensions_run_or_are_granted(house, probe):
    house.govern("")
    client = house.connect()
    assert code(client.once(PROBE, rounds({}))) is None
    digest = house.json("trust", "list")["grants"]["acme"]["digest"]
    for entry, expected in [
        ("other", "policy_denied"),
        ("acme@sha256:0", "policy_denied"),
        (f"acme@{digest}", None),
    ]:
        house.govern(f'extensions = ["{entry}"]')
        assert code(client.once(PROBE, rounds({}))) == expected
    house.install("other", grant=False)
    assert "does not allow other" in house.cli("trust", "grant", "other", "--yes", code=3).stderr
    house.write_extension(house.root / "third")
    house.cli("ext", "install", house.root / "third", "--yes", code=3)
    assert not (house.home / "extensions/third").exists()


def test_a_required_sandbox_holds_for_commands_and_extensions(house):
    house.configure("[shell]\nsandbox = false")
    house.install("acme", grant=["--no-sandbox"])
    house.govern("require_sandbox = true")
    assert "Permission denied" in Session(house).run(f"touch {house.root}/outside")
    assert code(house.connect().once(PROBE, rounds({}))) == "policy_denied"
    house.cli("trust", "grant", "acme", "--yes", "--no-sandbox", code=3)


def test_a_turn_that_began_with_no_sandbox_runs_nothing_once_one_is_required(house):
    house.configure("[shell]\nsandbox = false")
    policy = house.govern("")
    commands = [f"echo 'require_sandbox = true' > {policy}", f"touch {house.root}/outside"]
    prompt = script(*(("shell", {"command": it}) for it in commands))
    assert code(house.connect().once(SCRIPT, prompt, approval="auto")) == "policy_denied"
    assert not (house.root / "outside").exists()


@pytest.mark.parametrize("shell", ["", "network = true", "network = true\nsandbox = false"])
def test_commands_reach_only_the_listed_hosts_whoever_allows_more(house, site, other, shell):
    house.configure(f"[shell]\n{shell}")
    house.govern(f'hosts = ["{site.host}"]')
    session = Session(house, answer="allow_session", allow_hosts=[other.host])
    assert session.run(f"{GET} {site.url}/page") == "served\n"
    for get in (GET, f"no_proxy= NO_PROXY= {GET}"):
        assert "the policy forbids it" in session.run(f"{get} {other.url}")
    assert other.asked == []
    assert house.audit("egress")[-1]["decided_by"] == "policy_denied"


@pytest.mark.parametrize("house", [NodeHouse], indirect=True)
def test_hosts_hold_on_a_node(house, other):
    house.govern("hosts = []")
    session = Session(house, answer="allow")
    assert "the policy forbids it" in session.run(f"echo > /dev/tcp/127.0.0.1/{other.port}")
    assert session.asked == []


def test_a_running_extension_with_the_whole_network_is_held_to_new_hosts(house, site, other):
    house.govern("")
    house.install("web", script="fetcher.py", sandbox={"network": True})
    client = house.connect()

    def fetch(url, **input):
        return client.tool("web_fetch", {"url": f"{url}/page"} | input, approval="auto")["content"]

    assert fetch(other.url) == "served"
    house.govern(f'hosts = ["{site.host}"]')
    assert fetch(site.url) == "served"
    assert "served" not in fetch(other.url) + fetch(other.url, direct=True)
    assert len(other.asked) == 1


def test_its_rules_beat_the_users_and_no_answer_lifts_them(house):
    house.configure('[approval]\nallow = ["shell", "write"]')
    house.govern('deny = ["shell(rm *)"]\nask = ["write(ci/*)"]')
    session = Session(house, answer="allow_session")
    assert "the policy's rule `shell(rm *)`" in session.run("true && rm -f x")
    assert house.audit("tool")[-1]["decided_by"] == "policy:deny:shell(rm *)"
    for _ in range(2):
        assert not session.call("write", path="ci/a", content="x").get("is_error")
    assert [it.get("rules") for it in session.asked] == [None, None]
    assert "nobody to ask" in Session(house).call("write", path="ci/b", content="")["content"]
    explained = house.json("policy", "explain", "--tool", "shell(ls; rm x)")
    assert (explained["allowed"], explained["lines"][0]["line"]) == (False, 1)


def test_its_rule_on_a_path_holds_from_any_folder(house):
    (house.work / "ci").mkdir()
    house.govern(f'deny = ["write(ci/*)", "write({house.work}/notes)"]')
    assert (
        "forbids"
        in Session(house, cwd=str(house.work / "ci")).call("write", path="a", content="")["content"]
    )
    assert "forbids" in Session(house).call("write", path="notes", content="")["content"]
    assert not house.json("policy", "explain", "--tool", "write(./ci/a)")["allowed"]


def test_a_model_cannot_edit_a_policy_in_its_workspace(house):
    policy = house.govern('deny = ["delete"]').replace(house.work / "policy.toml")
    house.env["TURNHOUSE_POLICY"] = str(policy)
    prompt = script(
        ("write", {"path": policy.name, "content": ""}), ("shell", {"command": "rm *.toml"})
    )
    events = house.connect().watched(SCRIPT, prompt, approval="auto")
    assert [it["is_error"] for it in of_type(events, "tool_finished")] == [True, True]
    assert policy.read_text()


def test_a_disabled_endpoint_answers_under_no_other_name(house, lab):
    house.configure(lab.config() + lab.config("alias").replace("127.0.0.1", "localhost"))
    house.cli("trust", "disable", "openai:lab")
    env = {"OPENAI_BASE_URL": f"{lab.origin}/v1/", "OLLAMA_HOST": lab.origin}
    for name in ("alias", "openai", "ollama"):
        refused = house.cli("run", "-m", f"openai:{name}:m", "hi", env=env, code=3)
        assert "the address of openai:lab" in refused.stderr
    assert lab.requests == []
