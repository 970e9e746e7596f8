"""Budgets, and the keys of applications."""

import json
from collections import Counter

import openai
import pytest

from harness import NARROW, PROBE, SCRIPT, eventually, notices, rounds
from harness.gateway import start_gateway, user

# A token costs 1.
PRICE = f'[prices."{NARROW}"]\ninput = 1e6\noutput = 1e6\n'


def budget(per="month", **keys):
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in ({"per": per} | keys).items()]
    return "[[budgets]]\n" + "".join(lines)


def code(ending):
    return ending.get("error", {}).get("code")


def race(client, count, prompt):
    sessions = [client.session(SCRIPT) for _ in range(count)]
    return [client.send("turn.run", session_id=it, prompt=prompt) for it in sessions]


def used(house):
    return house.json("budget")["budgets"][0]["used"]


def test_200_racing_calls_under_a_budget_of_50_make_50(house):
    house.configure(budget(calls=50))
    client = house.connect()
    endings = [client.reply(it) for it in race(client, 200, "say hi")]
    assert Counter(map(code, endings)) == {None: 50, "budget_exceeded": 150}
    assert len(house.audit("provider_intent")) == 50


@pytest.mark.parametrize("before_the_kill", [1, 30])
def test_they_make_50_across_a_kill(house, before_the_kill):
    house.configure(budget(calls=50))
    race(house.connect(), before_the_kill + 10, "sleep 60000")
    eventually(lambda: len(house.audit("provider_intent")) >= before_the_kill)
    house.kill()
    client = house.connect()
    endings = [client.reply(it) for it in race(client, 200, "say hi")]
    assert len(house.audit("provider_intent")) == used(house)["calls"] == 50
    assert 0 < Counter(map(code, endings))[None] <= 50 - before_the_kill


def test_a_running_call_holds_its_estimate_and_a_crash_keeps_it(house):
    house.configure(budget(tokens=1500))
    client = house.connect()
    client.call(
        "model.stream", model=SCRIPT, messages=user("sleep 60000"), sampling={"max_tokens": 1000}
    )
    eventually(lambda: house.audit("provider_intent"))
    held = used(house)["tokens"]
    assert 1000 < held < 1100
    refused = house.connect().stream(SCRIPT, "say hi", sampling={"max_tokens": 1000})
    assert "what running calls have reserved" in refused["error"]["message"]
    house.kill()
    assert used(house)["tokens"] == held
    usage = house.connect().stream(SCRIPT, "say hi")["usage"]
    assert used(house)["tokens"] == held + usage["input_tokens"] + usage["output_tokens"]


def test_a_reply_that_is_cut_off_counts_by_its_length(house, probe):
    house.configure("[limits]\nmax_response_bytes = 400000\n" + budget(tokens=10**7))
    assert code(house.connect().stream(PROBE, rounds({"flood": 1000})))
    assert used(house)["tokens"] > 50_000


def test_a_call_settles_at_its_real_cost_and_warns_from_80_percent(house, narrow):
    house.configure(budget(cost=10_000) + PRICE)
    costs = [{"say": "hi", "usage": {"input_tokens": it}} for it in (7999, 1, 1999)]
    narrow.tell("plan", [{"fail": {"kind": "auth"}}, *costs])
    client = house.connect()
    turns = [client.watched(NARROW, "hi", tools=[]) for _ in range(5)]
    assert [code(it[-1]) for it in turns] == ["provider_error", None, None, None, "budget_exceeded"]
    assert ["80%" in str(notices(it)) for it in turns[:4]] == [False, False, True, True]
    for _ in ("running", "restarted"):
        [shown] = house.json("budget")["budgets"]
        assert (shown["left"], shown["warning"]) == ({"cost": 1}, True)
        house.cli("stop")


def test_an_unknown_cost_is_refused_only_under_a_budget_that_covers_it(house):
    house.configure(budget(cost=5, model="script:mock:d*"))
    assert f'[prices."{SCRIPT}"]' in house.cli("run", "-m", SCRIPT, "say hi", code=1).stderr
    house.cli("run", "-m", "script:mock:other", "say hi")


def test_a_new_budget_counts_earlier_calls_and_only_its_projects(house):
    (house.work / "sub").mkdir()
    (house.root / "work2").mkdir()
    (house.root / "link").symlink_to(house.work)
    house.cli("run", "-m", SCRIPT, "say hi", cwd=house.work / "sub")
    house.configure(budget(calls=1, project=str(house.root / "link")))
    assert (
        "config.toml, line 1) is used up" in house.cli("run", "-m", SCRIPT, "say hi", code=1).stderr
    )
    house.cli("run", "-m", SCRIPT, "say hi", cwd=house.root / "work2")


def test_a_refused_prompt_is_not_sent_later(house, narrow):
    house.configure(budget(calls=0))
    session = house.connect().once(NARROW, "hush-hush")["session_id"]
    house.configure("")
    house.cli("run", "-s", session, "hi")
    assert "hush-hush" not in json.dumps(narrow.requests())


def test_the_config_cannot_lift_the_policys_budget_or_cheapen_its_calls(house, narrow):
    house.govern(budget(cost=1000))
    house.configure(budget(cost=1e9) + PRICE.replace("1e6", "0"))
    narrow.tell("models", [{"price_usd": {"input": 1e6, "output": 0}}])
    narrow.tell("plan", [{"say": "hi", "usage": {"input_tokens": 1000}}])
    assert code(house.connect().stream(NARROW, "hi")) is None
    house.cli("stop")
    assert "policy.toml, line 1" in house.connect().stream(NARROW, "hi")["error"]["message"]


def test_a_policy_with_prices_takes_none_from_the_config(house, narrow):
    house.govern(budget(cost=1000) + PRICE.replace(NARROW, "narrow:lab:*"))
    house.configure((PRICE + PRICE.replace(NARROW, SCRIPT)).replace("1e6", "0"))
    narrow.tell("plan", [{"say": "hi", "usage": {"input_tokens": 700}}])
    assert code(house.connect().stream(NARROW, "hi")) is None
    assert "to the policy" in house.connect().stream(SCRIPT, "say hi")["error"]["message"]
    assert used(house) == {"cost": 700}


def test_a_reply_with_no_usage_counts_by_its_size(house, narrow):
    house.configure(budget(tokens=100_000))
    narrow.tell("plan", [{"say": "word " * 6000, "usage": None}])
    house.connect().stream(NARROW, "hi", sampling={"max_tokens": 1})
    assert used(house)["tokens"] > 6000


@pytest.mark.parametrize("limit", ["max_turn_tokens", "max_turn_cost"])
def test_a_client_cannot_raise_the_configs_limit_on_a_turn(house, probe, limit):
    house.configure(f"[limits]\n{limit} = 1\n" + PRICE.replace(NARROW, PROBE))
    ending = house.connect().once(PROBE, rounds({}), limits={limit: 1_000_000})
    assert f"{limit} = 1;" in ending["error"]["message"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (budget("week", calls=1), "`minute`, `day`, `month`"),
        (budget(), "at least one of"),
        (budget(cost=-1), "0 or more"),
        (budget(calls=1, model="gpt-5"), "PLUGIN:PROVIDER:MODEL"),
        (budget(calls=1) + budget(calls=1, model="gpt-*"), "line 4: a model is"),
        (budget(calls=1, project="app"), "must start with /"),
    ],
)
def test_a_budget_that_could_hold_for_nothing_is_refused(house, entry, cause):
    house.configure(entry)
    assert cause in house.cli("budget", code=1).stderr


def test_a_key_has_its_models_and_budgets_and_is_revoked_at_once(house):
    house.configure(budget("minute", calls=2, key="app"))
    own = start_gateway(house)
    made = house.json("key", "create", "app", "--model", "script:mock:d*")
    app = own.with_options(api_key=made["token"])

    def ask(client, model=SCRIPT):
        return client.chat.completions.create(model=model, messages=user("say hi"))

    assert [model.id for model in app.models.list()] == [SCRIPT]
    with pytest.raises(openai.PermissionDeniedError, match="may not use"):
        ask(app, "script:mock:other")
    for client in (app, app, own):
        ask(client)
    with pytest.raises(openai.RateLimitError) as limited:
        ask(app)
    assert 0 < int(limited.value.response.headers["retry-after"]) <= 61
    house.cli("key", "create", "app", code=1)
    assert [key["name"] for key in house.json("key", "list")["keys"]] == ["app"]
    house.cli("key", "revoke", "app")
    with pytest.raises(openai.AuthenticationError):
        ask(app)
    ask(own)

    rows = house.json("audit", "summary", "--by", "key")["rows"]
    assert [(it.get("key"), it["calls"], it["refusals"]) for it in rows] == [
        (None, 2, 0),
        ("app", 2, 2),
    ]
    assert len(house.events("audit", "list", "--key", "app", "--event", "provider_intent")) == 2
    assert [it["action"] for it in house.audit("trust")] == ["create_key", "revoke_key"]
    files = [file for file in house.home.rglob("*") if file.is_file()]
    assert not any(made["token"].encode() in file.read_bytes() for file in files)


def test_a_client_is_told_not_to_retry_a_budget_that_is_spent(house):
    house.configure(budget(calls=0))
    api = start_gateway(house).with_options(max_retries=3)
    with pytest.raises(openai.RateLimitError, match="is used up"):
        api.chat.completions.create(model=SCRIPT, messages=user("say hi"))
    assert len(house.audit("provider_outcome")) == 1
