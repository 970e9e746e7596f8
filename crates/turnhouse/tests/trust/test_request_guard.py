"""The hook `before_request`, and the secret guard that ships."""

import json

import pytest

from harness import NARROW, RpcError, notices

KEY = "ghp_" + "a1B2" * 9
READ = ["read", {"path": "notes.txt"}]


@pytest.fixture
def guarded(house, narrow):
    def install(*settings):
        flags = [part for setting in settings for part in ("--config", setting)]
        house.cli("ext", "install", "secret-guard", "--yes", *flags)
        (house.work / "notes.txt").write_text(f"token {KEY}\n")
        return house.connect()

    return install


@pytest.fixture
def watcher(house, narrow):
    hooks = [{"hook": "before_request"}]
    permissions = ["providers.register", "tools.register", "privacy.llm_content"]
    return house.install("guard", permissions=permissions, hooks=hooks)


def stream(client, text):
    client.call("model.stream", model=NARROW, messages=[{"role": "user", "content": text}])
    return client.read()["params"]["result"]


def test_a_secret_is_redacted_on_every_path_and_the_history_keeps_it(house, narrow, guarded):
    client = guarded()
    (house.work / "AGENTS.md").write_text(f"Use {KEY}")
    child = ["agent", {"prompt": f"Try {KEY}"}]
    narrow.tell("plan", [{"calls": [READ]}, {"calls": [child]}])
    events = client.watched(NARROW, f"Mine is {KEY}", approval="auto")
    session = events[0]["session_id"]
    client.wait(client.call("session.compact", session_id=session)["turn_id"])
    stream(house.connect(), KEY)

    requests = [json.dumps(request) for request in narrow.requests()]
    assert len(requests) == 6
    assert all(KEY not in each and "[redacted GitHub token]" in each for each in requests)
    assert any("secret-guard has changed" in notice for notice in notices(events))
    assert KEY in house.cli("session", "export", session).stdout


def test_a_blocked_request_is_never_sent_and_the_session_goes_on(house, narrow, guarded):
    client = guarded("action=block")
    narrow.tell("plan", [{"calls": [READ]}])
    session = client.session(NARROW)
    for prompt in (KEY, "Read my notes"):
        error = client.run(session, prompt)["error"]
        assert (error["code"], error["detail"]) == ("blocked", "it has a secret (GitHub token)")
    assert client.run(session, "hi")["status"] == "completed"
    assert "may have changed files" in json.dumps(narrow.requests()[-1])
    assert "secret-guard" in house.cli("run", "-m", NARROW, KEY, code=3).stderr
    assert KEY not in json.dumps(narrow.requests()) + str(house.audit())


def test_the_guard_takes_patterns_and_can_spare_a_model(house, narrow, guarded):
    client = guarded('patterns=["ACME-[0-9]+"]', "skip_models=narrow:other:*")
    for model in (NARROW, "narrow:other:m"):
        client.once(model, "Mine is ACME-12.")
    sent = [request["messages"][0]["content"] for request in narrow.requests()]
    assert sent == ["Mine is [redacted secret].", "Mine is ACME-12."]


def test_a_password_is_redacted_and_code_about_one_is_not(house, narrow, guarded):
    code = "password = read_password(user)\nPASSWORD=$FROM_VAULT"
    guarded().once(NARROW, f'DB_PASSWORD=Tr0ub4dor&3!\n"password": "hunter"\n{code}')
    hidden = 'DB_PASSWORD=[redacted password]\n"password": "[redacted password]"\n'
    assert narrow.requests()[0]["messages"][0]["content"] == hidden + code


def test_an_optional_guard_that_failed_sees_the_text_again(house, narrow, watcher):
    house.configure("[extensions.guard]\noptional = true")
    watcher.tell("before_request", {"fail": {"error": "a bug"}})
    client = house.connect()
    session = client.once(NARROW, "one")["session_id"]
    watcher.tell("before_request", {"action": "replace", "output": "hidden"})
    client.run(session, "two")
    assert [it["messages"][0]["content"] for it in narrow.requests()] == ["one", "hidden"]


def test_a_guard_is_shown_the_model_and_only_what_is_new(house, watcher):
    client = house.connect()
    session = client.session(NARROW, system="Be brief.")
    for prompt in ("one", "two"):
        client.run(session, prompt)
    events = [each["params"] for each in watcher.received("hook.handle")]
    assert {event["data"]["model"] for event in events} == {NARROW}
    assert [event["data"]["part"] for event in events] == ["system", "user", "assistant", "user"]
    assert [event["message"] for event in events[1:]] == ["one", "plan 1", "two"]


@pytest.mark.parametrize(
    "order", [{"fail": {"exit": 1}}, {"fail": {"error": "a bug"}}, {"action": "replace"}, None]
)
def test_a_guard_that_cannot_answer_stops_every_request(house, narrow, watcher, order):
    if order:
        watcher.tell("before_request", order)
    else:
        (watcher.folder / "changed").touch()
    client = house.connect()
    assert client.once(NARROW, "hi")["error"]["code"] == "guard_unavailable"
    try:
        assert stream(client, "hi")["error"]["code"] == "guard_unavailable"
    except RpcError as error:
        assert error.data["code"] == "guard_unavailable"
    assert narrow.requests() == []


def test_the_hook_needs_its_permission(house):
    house.install("guard", grant=False, hooks=[{"hook": "before_request"}])
    assert "privacy.llm_content" in house.cli("trust", "grant", "guard", "--yes", code=1).stderr
