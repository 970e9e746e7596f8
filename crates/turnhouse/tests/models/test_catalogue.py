"""Windows, prices and prompt caches with no config, and where each figure comes from."""

import pytest

from harness import SCRIPT, notices, of_type
from harness.anthropic_mock import model as claude
from harness.responses_mock import listed

# Its list prices, for a million tokens, are 2 in, 0.50 from the cache, and 8 out.
GPT = "openai:openai:gpt-4.1-2025-04-14"
MILLION = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
OWN_PRICE = f'[prices."{SCRIPT}"]\ninput = 1000000\noutput = 0\n'


@pytest.fixture
def mock(house, responses_mock):
    house.configure(responses_mock.config())
    responses_mock.always = lambda _: responses_mock.say("hi", input_tokens=3000, cached=2000)
    return responses_mock


def figures(house, model):
    [info] = house.json("models", model)["models"]
    price = info.get("price", {}).get("input")
    return (
        info.get("context_window"),
        info.get("context_window_source"),
        price,
        info.get("price_source"),
    )


def test_a_hosted_model_has_a_window_and_a_cost_with_no_config(house, mock):
    assert figures(house, GPT) == (1_000_000, "catalogue", 2, "catalogue")
    assert "2 in, 8 out USD (catalogue)" in house.cli("models", GPT).stdout
    assert "cost 0.0030 USD, priced by the catalogue" in house.cli("run", "-m", GPT, "hi").stderr
    [record] = house.audit("provider_outcome")
    assert record["cost"] == pytest.approx((1000 * 2 + 2000 * 0.5 + 5 * 8) / 1e6)
    assert (record["currency"], record["cost_source"]) == ("USD", "catalogue")


def test_the_catalogues_window_compacts_and_its_price_limits(house, mock):
    client = house.connect()
    session = client.watched("openai:openai:gpt-4", "word " * 2500, tools=[])[0]["session_id"]
    events = [it for _ in range(2) for it in client.next_turn(session, "word " * 2500)]
    assert of_type(events, "compacted") and not of_type(events, "retrying")
    ending = client.once(GPT, "hi", limits={"max_turn_cost": 0.001})
    assert "reached its limit max_turn_cost" in ending["error"]["message"]


def test_the_config_wins_then_the_provider_then_the_catalogue(house, openai_mock, service):
    name, pricing = "openai/gpt-4.1", {"prompt": "0.000003", "completion": "0.000009"}
    model = service("openrouter", model=name)
    assert figures(house, model)[1::2] == ("catalogue", "catalogue")
    house.cli("stop")
    openai_mock.pages["/v1/models"] = {
        "data": [{"id": name, "context_length": 9000, "pricing": pricing}]
    }
    assert figures(house, model) == (9000, "provider", 3, "provider")

    def cost(**reported):
        openai_mock.say("hi", **MILLION, **reported)
        house.cli("run", "-m", model, "hi")
        record = house.audit("provider_outcome")[-1]
        return record["cost"], record["cost_source"]

    own_key = {"is_byok": True, "cost_details": {"upstream_inference_cost": 2}}
    assert [cost(), cost(cost=0.5), cost(cost=0.5, **own_key)] == [
        (it, "provider") for it in (3, 0.5, 2.5)
    ]
    assert cost(cost=-1) == (3, "provider")
    own = f'currency = "USD"\n[prices."{model}"]\ninput = 7\noutput = 0\n'
    own += f'[models."{model}"]\ncontext_window = 5000\n'
    service("openrouter", config=own)
    assert (figures(house, model), cost(cost=0.5)) == ((5000, "config", 7, "config"), (7, "config"))


def test_xai_reports_its_cost_in_ticks(house, openai_mock, service):
    openai_mock.say("hi", **MILLION, cost_in_usd_ticks=25 * 10**8)
    model = service("xai")
    assert house.connect().once(model, "hi")["cost"] == 0.25


def test_a_model_of_your_own_is_not_priced_for_its_name(house, openai_mock, service):
    service("vllm")
    openai_mock.pages["/v1/models"] = {"data": [{"id": "gpt-4.1", "max_model_len": 4096}]}
    assert figures(house, "openai:vllm:gpt-4.1") == (4096, "provider", None, None)
    assert figures(house, "openai:lab:anthropic/claude-haiku-4-5") == (
        200_000,
        "catalogue",
        None,
        None,
    )


@pytest.mark.parametrize(
    ("currency", "is_priced"),
    [("", False), ('currency = "EUR"\n', False), ('currency = "USD"\n', True)],
)
def test_dollars_are_used_only_beside_prices_in_dollars(house, mock, currency, is_priced):
    house.configure(currency + OWN_PRICE + mock.config())
    assert ("cost" in house.connect().once(GPT, "hi")) == is_priced
    assert figures(house, GPT)[1::2] == ("catalogue", "catalogue" if is_priced else None)


def test_two_currencies_are_never_added(house, mock):
    session = house.connect().once(GPT, "hi")["session_id"]
    house.configure('currency = "EUR"\n' + OWN_PRICE)
    assert "cost 3.0000 EUR" in house.cli("run", "-s", session, "-m", SCRIPT, "say hi").stderr
    costs = [{"cost": pytest.approx(0.00304), "currency": "USD"}, {"cost": 3, "currency": "EUR"}]
    for total in (house.json("session", "show", session), house.json("audit", "summary")["total"]):
        assert (total.get("cost"), total["costs"]) == (None, costs)
    assert "0.0030 USD + 3.0000 EUR" in house.cli("audit", "summary").stdout
    house.configure('currency = "$"')
    assert "line 1: currency is a code" in house.cli("doctor", code=1).stdout


@pytest.mark.parametrize(
    ("name", "field"),
    [("openai", "prompt_cache_key"), ("mistral", "prompt_cache_key"), ("xai", None)],
)
def test_each_session_has_a_cache_key_of_its_own(house, openai_mock, service, name, field):
    model, client = service(name, '{ api = "chat" }'), house.connect()
    openai_mock.always = lambda _: openai_mock.say("hi")
    session = client.once(model, "hi")["session_id"]
    client.run(session, "more")
    client.once(model, "hi")
    calls = [request for request in openai_mock.requests if request["body"]]
    first, same, other = (
        it["body"][field] if field else it["headers"]["x-grok-conv-id"] for it in calls
    )
    assert first == same != other and session not in first


def test_claude_through_openrouter_is_asked_to_cache(house, openai_mock, service):
    for name in ("anthropic/claude-x", "google/gemini-x"):
        openai_mock.say("hi")
        house.cli("run", "-m", service("openrouter", model=name), "hi")
    assert [body.get("cache_control") for body in openai_mock.bodies] == [
        {"type": "ephemeral"},
        None,
    ]


def test_openais_newest_model_in_service_is_picked_and_an_old_one_is_pointed_out(house, mock):
    day = 86_400
    mock.pages["/v1/models"]["data"] = [
        listed("gpt-5", day, shutdown_date="2026-01-01"),
        listed("gpt-8-vega", 2 * day),
        listed("gpt-9-nova", 3 * day),
        listed("gpt-9-nova-mini", 4 * day),
        listed("gpt-9.1", 5 * day, shutdown_date="2999-01-01"),
        listed("gpt-image-9", 6 * day),
    ]
    assert (
        "using openai:openai:gpt-9-nova,"
        in house.cli("run", "hi", env={"OPENAI_API_KEY": "k"}).stderr
    )
    for name, stage in [("gpt-5", "is retired"), ("gpt-9.1", "is going to be retired")]:
        assert stage in notices(house.connect().watched(f"openai:openai:{name}", "hi"))[0]


def test_anthropics_newest_active_sonnet_is_picked_and_no_name_is_guessed(house, anthropic_mock):
    def entry(id, month, **more):
        return claude(
            id,
            64_000,
            adaptive=True,
            budgeted=False,
            created_at=f"2027-{month}-01T00:00:00Z",
            **more,
        )

    anthropic_mock.list(
        entry("claude-opus-9", "09"),
        entry("claude-sonnet-8", "08", lifecycle="deprecated"),
        entry("claude-sonnet-7", "07"),
        entry("claude-sonnet-6", "06"),
    )
    house.configure(anthropic_mock.config())
    anthropic_mock.say("hi")
    env = {"ANTHROPIC_API_KEY": "k"}
    assert "using anthropic:anthropic:claude-sonnet-7," in house.cli("run", "hi", env=env).stderr
    anthropic_mock.pages = {}
    assert "-m" in house.cli("run", "hi", env=env, code=1).stderr
