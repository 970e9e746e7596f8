"""What a turn can ask of its model: structured output, effort and images."""

import base64
import json

import pytest

from harness import NARROW, SCRIPT, RpcError

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize(
    ("prompt", "rounds"),
    [
        ('emit {"n": 1}', 1),
        ('say See [it]: && say ```json && emit {"n": 1} && say ```', 1),
        ('tool list ;; say no ;; emit {"n": "1"} ;; emit {"n": 1}', 4),
    ],
)
def test_the_last_reply_becomes_the_output(house, prompt, rounds):
    client = house.connect()
    result = client.run(client.session(SCRIPT), prompt, output_schema=SCHEMA)
    assert (result["output"], result["rounds"]) == ({"n": 1}, rounds)


def test_the_model_is_told_what_is_wrong_twice_and_then_the_turn_fails(house, narrow):
    narrow.tell("plan", [{"say": '{"n": "one"}'}] * 9)
    client = house.connect()
    result = client.run(client.session(NARROW), "Count.", output_schema=SCHEMA)
    assert (result["error"]["code"], result["rounds"]) == ("output_invalid", 3)
    assert "output" not in result
    last = narrow.requests()[-1]
    assert last["output_schema"] == SCHEMA
    assert '"required":["n"]' in last["system_prompt"]
    assert '/n: value is not of type "integer"' in last["messages"][-1]["content"]


@pytest.mark.parametrize("schema", [{"type": "nothing"}, {"$ref": "file:///no/such.json"}])
def test_a_faulty_schema_is_refused_before_the_turn(house, schema):
    client = house.connect()
    with pytest.raises(RpcError, match="output_schema is not a valid JSON Schema"):
        client.start(client.session(SCRIPT), "hi", output_schema=schema)


def test_run_prints_only_the_output(house):
    (house.work / "s.json").write_text("\ufeff" + json.dumps(SCHEMA) + "\r\n")
    run = ["run", "-m", SCRIPT, "--output-schema", "s.json"]
    assert house.cli(*run, 'say no ;; emit {"n": 1}').stdout == '{"n":1}\n'
    assert house.cli(*run, "say no", code=1).stdout == ""


def test_effort_is_checked_against_the_models_levels(house, narrow):
    narrow.tell("models", [{"effort_levels": ["low", "high"]}])
    client = house.connect()
    session = client.once(NARROW, "hi", effort="low")["session_id"]
    house.cli("run", "-s", session, "--effort", "high", "--max-tokens", "7", "hi")
    assert "one of low, high" in client.run(session, "hi", effort="max")["error"]["message"]
    sent = [(each["effort"], each["max_tokens"]) for each in narrow.requests()]
    assert sent == [("low", None), ("high", 7)]


def test_run_attaches_an_image_by_its_content(house, narrow):
    (house.work / "photo.txt").write_bytes(b"\x89PNG dot")
    (house.work / "fake.png").write_text("hello")
    house.cli("run", "-m", NARROW, "--image", "photo.txt", "What is it?")
    data = base64.b64encode(b"\x89PNG dot").decode()
    assert narrow.requests()[0]["messages"][0]["content"] == [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        {"type": "text", "text": "What is it?"},
    ]
    assert "not a PNG" in house.cli("run", "-m", NARROW, "--image", "fake.png", code=2).stderr


def test_progress_is_shown_and_not_stored(house, narrow):
    steps = [{"type": "progress", "delta": "fetch\x1b", "done": n, "total": 2048} for n in (1, 9)]
    narrow.tell("plan", [{"events": steps, "say": "hi"}] * 2)
    assert house.cli("run", "-m", NARROW, "hi").stderr.count("fetch\\u{1b} (2.00 KiB)\n") == 1
    shown = [each for each in house.events("run", "-m", NARROW, "hi") if "task" in each]
    assert [(each["done"], "seq" in each) for each in shown] == [(1, False), (9, False)]
