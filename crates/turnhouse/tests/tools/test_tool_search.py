"""Past a budget of tokens, extensions' tools are searched for."""

import json

import pytest

from harness import NARROW, script


@pytest.fixture
def offer(house, nesting):
    def offer(count):
        tools = ["forecast", *(f"item{number}" for number in range(count - 1))]
        nesting(tools=tools)
        house.cli("stop")

    return offer


def names(request):
    return [tool["name"] for tool in request["tools"]]


def test_a_thousand_tools_cost_no_more_than_thirty(house, narrow, offer):
    for count in (30, 1000):
        offer(count)
        house.connect().once(NARROW, "hi")
    few, many = narrow.requests()
    assert "acme_forecast" in names(few) and "tool_search" not in names(few)
    assert "tool_search" in names(many)
    assert len(json.dumps(many)) <= len(json.dumps(few))


def test_a_tool_that_was_found_stays_on_offer_in_its_session(house, narrow, offer):
    offer(1000)
    narrow.tell("plan", [{"calls": [["tool_search", {"query": "get the forecasts"}]]}])
    session = house.connect().once(NARROW, "hi")["session_id"]
    house.cli("stop")
    narrow.tell("plan", [])
    client = house.connect()
    client.run(session, "again")
    client.once(NARROW, "another")
    assert ["acme_forecast" in names(it) for it in narrow.requests()] == [False, True, True, False]


def test_a_tool_can_be_named_without_a_search(house, narrow, offer):
    offer(1000)
    client = house.connect()
    nested = ("acme_item1", {"parent": "return call('acme_item900')"})
    assert client.results(script(("acme_item2", {}), nested)) == ["done", "done"]
    client.once(NARROW, "hi", tools=["acme_item7"])
    assert names(narrow.requests()[0]) == ["acme_item7"]
