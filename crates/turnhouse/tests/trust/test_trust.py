"""No sidecar runs, and no provider is called, without consent."""

import json
import os
import pty

import pytest

from harness import PROBE, SCRIPT, RpcError, is_alive, rounds

HI = rounds({"say": "hi"})


def refusal(house, model=PROBE):
    ending = house.events("run", "-m", model, HI, code=3)[-1]
    assert (ending["type"], ending["status"]) == ("turn_finished", "failed")
    return ending["error"]["code"]


def test_with_no_grant_the_process_never_starts(house):
    probe = house.install("acme", grant=False)
    assert refusal(house) == "untrusted"
    for command in (["models"], ["tools"], ["run", "-m", SCRIPT, "say hi"]):
        house.cli(*command)
    assert house.extension("acme")["state"] == "untrusted"
    assert probe.starts() == []
    [blocked] = [record for record in house.audit() if record.get("plugin_id") == "acme"]
    assert (blocked["outcome"], blocked["error_class"]) == ("blocked", "untrusted")

    house.cli("trust", "grant", "acme", "--yes")
    assert house.cli("run", "-m", PROBE, HI).stdout == "hi\n"
    assert len(probe.starts()) == 1


def append(path):
    with path.open("a") as file:
        file.write("\n")


CHANGES = {
    "script": lambda folder: append(folder / "probe.py"),
    "manifest": lambda folder: append(folder / "extension.json"),
    "new file": lambda folder: (folder / "new.py").write_text(""),
    "hidden file": lambda folder: (folder / ".hidden").write_text(""),
    "mode": lambda folder: (folder / "probe.py").chmod(0o755),
    "linked file": lambda folder: append(folder / "linked.py"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_grant_keeps_the_process_from_starting(house, change):
    probe = house.install("acme", grant=False)
    (house.root / "outside.py").write_text("")
    (probe.folder / "linked.py").symlink_to(house.root / "outside.py")
    house.cli("trust", "grant", "acme", "--yes")
    CHANGES[change](probe.folder)

    assert refusal(house) == "untrusted"
    assert probe.starts() == []
    assert "changed after its grant" in house.extension("acme")["error"]
    assert {record["decision"] for record in house.audit("spawn")} == {"deny"}

    house.cli("trust", "grant", "acme", "--yes")
    house.cli("run", "-m", PROBE, HI)


def test_git_and_pycache_are_outside_the_digest(house, probe):
    for name in (".git", "__pycache__"):
        (probe.folder / name).mkdir()
        (probe.folder / name / "new").write_text("")
    house.cli("run", "-m", PROBE, HI)


def test_a_link_to_a_folder_outside_cannot_be_pinned(house):
    probe = house.install("acme", grant=False)
    (probe.folder / "lib").symlink_to(house.work)
    assert "--unpinned" in house.cli("trust", "grant", "acme", "--yes", code=1).stderr


def test_a_new_grant_replaces_the_running_process(house, probe):
    house.cli("run", "-m", PROBE, HI)
    append(probe.folder / "probe.py")
    house.cli("trust", "grant", "acme", "--yes")
    house.cli("run", "-m", PROBE, HI)
    assert len(probe.starts()) == 2


def test_an_unpinned_grant_survives_edits_but_gives_no_more(house):
    probe = house.install("acme", grant=False)
    house.cli("trust", "grant", "acme", "--yes", "--unpinned")
    append(probe.folder / "probe.py")
    house.cli("run", "-m", PROBE, HI)

    house.cli("stop")
    manifest = probe.folder / "extension.json"
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text()) | {"sandbox": {"network": True}})
    )
    assert refusal(house) == "untrusted"


def disable(target):
    def break_it(house):
        house.cli("trust", "disable", target)
        return lambda: house.cli("trust", "enable", target)

    return break_it


def revoke(house):
    house.cli("trust", "revoke", "acme")
    return lambda: house.cli("trust", "grant", "acme", "--yes")


def replace(name, make):
    def break_it(house):
        path, kept = house.home / name, house.root / "kept"
        path.rename(kept)
        make(path)

        def mend():
            path.rmdir() if path.is_dir() else path.unlink(missing_ok=True)
            kept.rename(path)

        return mend

    return break_it


def trust_file(text):
    return replace("trust.json", lambda path: path.write_text(text))


OBSTACLES = {
    "plugin disabled": (disable("acme"), "trust_disabled"),
    "provider disabled": (disable("acme:lab"), "trust_disabled"),
    "revoked": (revoke, "untrusted"),
    "trust malformed": (trust_file('{"grants": '), "trust_unreadable"),
    "trust empty": (trust_file(""), "trust_unreadable"),
    "trust a list": (trust_file("[]"), "trust_unreadable"),
    "trust misspelt": (trust_file('{"disable": {}}'), "trust_unreadable"),
    "trust newer": (trust_file('{"version": 2}'), "trust_unreadable"),
    "trust missing": (replace("trust.json", lambda path: None), "trust_unreadable"),
    "audit a folder": (replace("audit.jsonl", lambda path: path.mkdir()), "audit_unavailable"),
    "audit discarded": (
        replace("audit.jsonl", lambda path: path.symlink_to("/dev/null")),
        "audit_unavailable",
    ),
}


@pytest.mark.parametrize("running", [True, False], ids=["sidecar running", "sidecar stopped"])
@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_an_obstacle_has_its_own_code_and_mending_it_needs_no_restart(house, obstacle, running):
    probe = house.install("acme", permissions=["providers.register"])
    house.configure("[extensions.acme.config]\ntools = []\n")
    house.cli(*(["run", "-m", PROBE, HI] if running else ["start"]))
    pid, received = house.pid(), probe.received()
    break_it, code = OBSTACLES[obstacle]

    mend = break_it(house)
    assert refusal(house) == code
    assert [each for each in probe.received() if each["method"] != "shutdown"] == received

    mend()
    assert house.cli("run", "-m", PROBE, HI).stdout == "hi\n"
    assert house.pid() == pid
    house.cli("audit", "verify")


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_whatever_refuses_a_prompt_no_later_turn_sends_it(house, probe, obstacle):
    client = house.connect()
    session = client.once(PROBE, HI)["session_id"]
    break_it, code = OBSTACLES[obstacle]
    mend = break_it(house)
    assert client.run(session, "private")["error"]["code"] == code
    mend()
    assert client.run(session, "find private", model=SCRIPT)["text"] == "no"
    house.kill()
    assert house.connect().run(session, HI, model=PROBE)["status"] == "completed"
    assert {"role": "user", "content": "private"} not in probe.requests()[-1]["messages"]


@pytest.mark.parametrize("fallbacks", [[], [PROBE]])
def test_a_prompt_that_the_budget_refused_is_not_sent_later(house, fallbacks):
    house.configure("[limits]\nmax_turn_cost = 5.0\n")
    client = house.connect()
    refused = client.once(SCRIPT, "say private", fallback_models=fallbacks)
    assert refused["error"]["code"] == "budget_exceeded"
    house.configure("")
    client.call("daemon.reload")
    assert client.run(refused["session_id"], "find private")["text"] == "no"


def test_a_refused_steering_prompt_stays_out_and_the_results_beside_it_stay_in(house, probe):
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    turn = client.start(session, 'tool write {"path": "a", "content": ""}')
    request = client.until("approval_requested")[-1]
    client.call("turn.steer", turn_id=turn, prompt="private")
    house.cli("trust", "disable", "script")
    client.call("approval.answer", approval_id=request["approval_id"], decision="allow")
    assert client.wait(turn)["error"]["code"] == "trust_disabled"
    client.run(session, HI, model=PROBE)
    sent = str(probe.requests()[-1]["messages"])
    assert ("private" in sent, "Created a" in sent) == (False, True)


def test_disabling_between_two_rounds_stops_the_second(house, probe):
    client = house.connect()
    prompt = rounds({"hold": True, "calls": [["read", {"path": "a"}]]}, {"say": "second"})
    _, turn = client.hold(PROBE, prompt)
    trust = json.loads((house.home / "trust.json").read_text())
    trust["disabled"] = {"acme:lab": {"disabled": True, "reason": "under review"}}
    (house.home / "trust.json").write_text(json.dumps(trust))
    assert client.once("acme:other:m1", rounds({"release": 1}))["status"] == "completed"

    result = client.wait(turn)
    assert (result["error"]["code"], result["rounds"]) == ("trust_disabled", 1)
    assert "under review" in result["error"]["message"]
    assert [call["params"]["provider_id"] for call in probe.received("provider.")] == [
        "lab",
        "other",
    ]
    outcomes = [each for each in house.audit("provider_outcome") if each["turn_id"] == turn]
    assert [each["outcome"] for each in outcomes] == ["ok", "blocked"]


def test_a_call_that_waited_for_its_slot_is_checked_when_it_gets_one(house, probe):
    house.configure("[extensions.acme]\nconfig = { concurrency = 1 }\n")
    client = house.connect()
    _, first = client.hold("acme:other:m1", rounds({"hold": True}))
    session = client.session(PROBE)
    client.subscribe(session)
    second = client.start(session, HI)
    client.until("message")
    house.cli("trust", "disable", "acme:lab")
    client.call("turn.cancel", turn_id=first)

    assert client.wait(second)["error"]["code"] == "trust_disabled"
    assert len(probe.received("provider.")) == 1


def test_a_refused_prompt_is_not_sent_by_a_later_turn(house):
    client = house.connect()
    session = client.session("script:mock:default")
    house.cli("trust", "disable", "openai")
    assert client.run(session, "private", model="openai:a:b")["error"]["code"] == "trust_disabled"
    assert client.run(session, "find private")["text"] == "no"


def test_bundled_sidecars_are_gated_too(house):
    house.cli("trust", "disable", "script:mock")
    assert refusal(house, SCRIPT) == "trust_disabled"


def test_a_missing_trust_file_is_not_made_anew_by_a_restart(house):
    house.cli("trust", "disable", "script")
    (house.home / "trust.json").unlink()
    assert refusal(house, SCRIPT) == "trust_unreadable"


def test_a_synaps_trust_file_is_valid_with_a_bom_and_crlf(house):
    house.home.mkdir()
    text = '{\r\n"disabled": {"script:mock": {"disabled": true}, "x:y": {"disabled": false}}}\r\n'
    (house.home / "trust.json").write_text(text, encoding="utf-8-sig")
    assert refusal(house, SCRIPT) == "trust_disabled"


def test_reset_sets_a_broken_file_aside(house, probe):
    (house.home / "trust.json").write_text("{broken")
    assert "trust reset" in house.cli("trust", "list", code=3).stderr
    house.cli("trust", "grant", "acme", "--yes", code=3)
    with open(house.json("trust", "reset")["set_aside"]) as aside:
        assert aside.read() == "{broken"
    assert house.json("trust", "list") == {"version": 1, "grants": {}, "disabled": {}}
    assert not house.json("status")["running"]


def test_narrowing_trust_needs_no_audit_log_and_widening_it_does(house, probe):
    replace("audit.jsonl", lambda path: path.mkdir())(house)
    assert "not on record" in house.cli("trust", "disable", "script").stderr
    assert "not on record" in house.cli("trust", "revoke", "acme").stderr
    house.cli("trust", "enable", "script", code=3)
    house.cli("trust", "grant", "acme", "--yes", code=3)
    trust = house.json("trust", "list")
    assert (trust["grants"], list(trust["disabled"])) == ({}, ["script"])


@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"\n", 1)])
def test_a_grant_shows_what_is_asked_and_asks(house, answer, code):
    house.install("acme", grant=False, sandbox={"read": ["~/notes\x1b[2K"], "network": [443]})
    assert "--yes" in house.cli("trust", "grant", "acme", code=2).stderr

    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    shown = house.cli("trust", "grant", "acme", stdin=terminal, code=code).stderr
    os.close(keyboard)
    os.close(terminal)
    for asked in ("probe.py", "providers.register", "~/notes\\u{1b}", "port 443", "sha256:"):
        assert asked in shown
    assert ("acme" in house.json("trust", "list")["grants"]) == (code == 0)


def test_a_client_can_disable_and_revoke_and_is_on_record_for_it(house, probe):
    client = house.connect()
    details = client.call("extension.get", id="acme", start=True)
    assert "offer tools to every model (tools.register)" in details["granted"]["may"]
    assert client.call("extension.disable", id="acme", reason="under review") == {}
    assert "under review" in client.once(PROBE, rounds({}))["error"]["message"]
    assert client.call("extension.revoke", id="acme") == {}
    assert not is_alive(details["pid"])
    assert "granted" not in client.call("extension.get", id="acme")
    assert [(it["action"], it["actor"]) for it in house.audit("trust")[1:]] == [
        (action, f"client:{os.getpid()}") for action in ("disable", "revoke")
    ]
    for method, id in [("extension.disable", "acne"), ("extension.revoke", "acme")]:
        with pytest.raises(RpcError) as refused:
            client.call(method, id=id)
        assert refused.value.data == {"code": "not_found"}
