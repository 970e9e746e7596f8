"""The `openai` sidecar with the Responses API, and how it chooses between that and Chat."""

import json

import pytest

from harness import SCRIPT, notices, of_type
from harness.attachments import block, encoded, picture
from harness.mock import event
from harness.openai_mock import DONE, chunk
from harness.responses_mock import function_call, listed, message, reasoning

MODEL = "openai:openai:gpt-x"
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}


@pytest.fixture
def mock(house, responses_mock):
    house.configure(responses_mock.config())
    return responses_mock


@pytest.fixture
def client(house, mock):
    return house.connect()


def kinds(body):
    return [item.get("role", item["type"]) for item in body["input"]]


def test_a_tool_round_keeps_its_reasoning_across_a_restart(house, client, mock):
    (house.work / "a").write_text("buy 🥛")
    aside = message("Looking.", phase="commentary")
    mock.reply(reasoning("One.", "Two."), aside, function_call("read", '{"path": "a"}'))
    mock.say("Buy 🥛.", input_tokens=50, cached=40)
    events = client.watched(MODEL, "Read it", system="Hi", effort="low")
    assert "".join(each["text"] for each in of_type(events, "thinking_delta")) == "One.\n\nTwo."
    assert "".join(each["text"] for each in of_type(events, "text_delta")) == "Looking.Buy 🥛."
    assert list(events[-1]["usage"].values()) == [10 + 10, 5 + 5, 40, 0]

    house.kill()
    mock.say("Yes.")
    assert house.connect().run(events[0]["session_id"], "Sure?")["text"] == "Yes."
    body = mock.bodies[-1]
    assert {each["prompt_cache_key"] for each in mock.bodies} == {body.pop("prompt_cache_key")}
    assert "read" in [tool["name"] for tool in body.pop("tools")]
    call = function_call("read", '{"path":"a"}') | {"id": "fc_3", "call_id": "call_3"}
    assert body == {
        "model": "gpt-x",
        "instructions": "Hi",
        "input": [
            {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_text", "text": "Read it"}],
            },
            reasoning("One.", "Two.") | {"id": "rs_1", "encrypted_content": "sealed1"},
            aside | {"id": "msg_2"},
            call,
            {"type": "function_call_output", "call_id": "call_3", "output": "buy 🥛"},
            {"type": "message", "role": "assistant", "content": "Buy 🥛."},
            {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_text", "text": "Sure?"}],
            },
        ],
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"effort": "low", "summary": "auto"},
        "store": False,
        "stream": True,
    }


def test_reasoning_goes_only_to_its_model_and_never_without_what_followed_it(client, mock):
    mock.reply(reasoning(), function_call("list"))
    mock.reply(
        reasoning("cut"), status="incomplete", incomplete_details={"reason": "max_output_tokens"}
    )
    session = client.once(MODEL, "hi")["session_id"]
    for model in (MODEL, "openai:openai:gpt-y"):
        mock.say("fine")
        assert client.run(session, "more", model=model)["text"] == "fine"
    same, other = mock.bodies[2:]
    assert kinds(same) == ["user", "reasoning", "function_call", "function_call_output", "user"]
    assert "reasoning" not in kinds(other)


def test_reasoning_that_the_server_cannot_decrypt_is_dropped(client, mock):
    mock.reply(reasoning(), message("one"))
    session = client.once(MODEL, "hi")["session_id"]
    error = "The encrypted content for item rs_1 could not be verified."
    mock.rejects(error, lambda body: "reasoning" in kinds(body), code="invalid_encrypted_content")
    mock.say("two")
    assert client.run(session, "more")["text"] == "two"


def test_another_providers_history_is_taken(client, mock):
    session = client.once(SCRIPT, "say Looking. && tool list")["session_id"]
    mock.say("fine")
    assert client.run(session, "more", model=MODEL)["text"] == "fine"


def test_images_go_in_prompts_and_in_results(house, client, mock):
    (house.work / "a.png").write_bytes(picture(2, 2))
    mock.reply(function_call("read", '{"path": "a.png"}'))
    mock.say("seen")
    assert client.once(MODEL, [block(picture(1, 1))])["text"] == "seen"
    prompt, _, result = mock.bodies[1]["input"]
    assert prompt["content"][0]["image_url"] == f"data:image/png;base64,{encoded(picture(1, 1))}"
    assert result["output"][1]["image_url"].endswith(encoded(picture(2, 2)))


def test_a_schema_is_enforced_beside_the_tools(client, mock):
    mock.say('{"n": 1}')
    session = client.session(MODEL, sampling={"max_tokens": 9})
    assert client.run(session, "hi", output_schema=SCHEMA)["output"] == {"n": 1}
    format = {"type": "json_schema", "name": "reply", "schema": SCHEMA, "strict": True}
    assert (mock.bodies[0]["text"], "tools" in mock.bodies[0]) == ({"format": format}, True)


def test_a_cut_call_does_not_run(house, client, mock):
    cut = function_call("write", '{"path": "a", "content": "hal')
    mock.reply(cut, status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    mock.say("done")
    [result] = client.tool_results(client.once(MODEL, "hi", approval="auto")["session_id"])
    assert ("token limit" in result["content"], list(house.work.iterdir())) == (True, [])


def test_failures_that_may_pass_are_retried_and_their_calls_do_not_run(house, client, mock):
    write = function_call("write", '{"path": "a", "content": ""}')
    mock.reply(write, status="failed", error={"code": "server_error", "message": "oops"})
    mock.stream(event("error", code="server_is_overloaded", message="busy", sequence_number=0))
    mock.say("fine")
    events = client.watched(MODEL, "hi", approval="auto")
    assert [each["error"]["detail"] for each in of_type(events, "retrying")] == ["oops", "busy"]
    assert (events[-1]["text"], list(house.work.iterdir())) == ("fine", [])


def test_each_form_of_refusal_is_one(client, mock):
    mock.reply(message(refusal="I cannot."))
    mock.reply(message("So"), status="incomplete", incomplete_details={"reason": "content_filter"})
    mock.reply(status="failed", error={"code": "bio_policy", "message": "Not that."})
    mock.refuse(400, {"code": "invalid_prompt", "message": "It was flagged."})
    for reason in ("I cannot.", "content_filter", "Not that.", "It was flagged."):
        error = client.once(MODEL, "hi")["error"]
        assert (error["code"], reason in error["detail"]) == ("refused", True)


def test_an_item_of_another_kind_is_not_dropped_in_silence(client, mock):
    other = {"type": "compaction", "id": "cmp", "encrypted_content": "x"}
    mock.reply(other, message("hi"))
    assert "`compaction`" in notices(client.watched(MODEL, "hi"))[0]
    mock.reply(other)
    assert "only `compaction`" in client.once(MODEL, "hi")["error"]["detail"]


@pytest.mark.parametrize(
    ("field", "error"),
    [
        ("temperature", "Unsupported parameter: 'temperature' is not supported with this model."),
        ("include", "Encrypted content is not supported with this model."),
        ("reasoning", "Your organization must be verified to generate reasoning summaries."),
    ],
)
def test_a_field_that_a_model_does_not_take_is_left_out_from_then_on(
    house, client, mock, field, error
):
    mock.rejects(error, lambda body: field in body)
    for _ in range(2):
        mock.say("hi")
        events = client.watched(MODEL, "hi", sampling={"temperature": 0})
        told = ["this model takes no temperature, so none is sent"] * (field == "temperature")
        assert (events[-1]["text"], notices(events)) == ("hi", told)
    assert [field in body for body in mock.bodies] == [True, False, False]


def test_a_value_out_of_range_is_the_users_to_mend(client, mock):
    mock.rejects("Invalid 'temperature': decimal above maximum value.", lambda _: True)
    assert client.once(MODEL, "hi", sampling={"temperature": 9})["status"] == "failed"
    assert len(mock.bodies) == 1


def calls(mock):
    return [each["path"] for each in mock.requests if each["bytes"]]


def test_a_server_without_the_api_gets_plain_chat_unless_the_user_named_it(
    house, openai_mock, service
):
    model, client = service("openai"), house.connect()
    for _ in range(2):
        openai_mock.say("hi")
        assert client.once(model, "hi")["text"] == "hi"
    assert calls(openai_mock) == ["/v1/responses", *["/v1/chat/completions"] * 2]
    assert "prompt_cache_key" not in openai_mock.bodies[0]

    service("openai", '{ api = "responses" }')
    assert "HTTP 404" in house.cli("run", "-m", model, "hi", code=1).stderr


@pytest.mark.parametrize(
    ("options", "owner"),
    [('{ api = "chat" }', "openai"), ("{ extra_body.seed = 7 }", "openai"), ("{}", "vllm")],
    ids=["named", "an option that only it has", "a self-hosted server"],
)
def test_chat_is_used_where_it_is_meant(house, openai_mock, service, options, owner):
    openai_mock.pages["/v1/models"] = {"data": [listed("tiny:1b", owned_by=owner)]}
    openai_mock.say("hi")
    assert house.cli("run", "-m", service("openai", options), "hi").stdout == "hi\n"
    assert calls(openai_mock) == ["/v1/chat/completions"]


def test_a_gateway_that_asks_for_the_api_gets_it(house, mock):
    house.configure(mock.config("gateway"))
    error = {"message": "Function tools with reasoning are not supported. Use /v1/responses."}
    page = mock.page
    mock.page = lambda path, body: mock.refusal(400, error) if body else page(path, body)
    mock.say("hi")
    assert house.cli("run", "-m", "openai:gateway:gpt-x", "hi").stdout == "hi\n"
    assert json.loads(mock.requests[-2]["bytes"])["messages"]


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (403, "Route not allowed"),
        (400, "The requested operation is unsupported."),
        (404, "Unknown path. Available: /v1/chat/completions, /v1/models"),
        (500, "not implemented"),
        (200, "Unexpected endpoint or method. (POST /v1/responses)"),
        (400, "'messages' is a required property"),
        (302, "Found"),
    ],
)
def test_a_gateway_with_only_chat_works_however_it_says_so(house, openai_mock, status, error):
    page = openai_mock.page
    refusal = openai_mock.refusal(status, {"message": error})
    openai_mock.page = lambda path, body: refusal if body else page(path, body)
    openai_mock.say("hi")
    env = {"OPENAI_BASE_URL": f"{openai_mock.origin}/v1"}
    assert house.cli("run", "-m", MODEL, "hi", env=env).stdout == "hi\n"


def test_two_messages_are_kept_apart_and_go_back_as_they_came(house, client, mock):
    mock.reply(message("Let me see.", phase="commentary"), message("Two.", phase="final_answer"))
    events = client.watched(MODEL, "hi")
    shown = "".join(each["text"] for each in of_type(events, "text_delta"))
    assert shown == events[-1]["text"] == "Let me see.\n\nTwo."
    mock.say("fine")
    client.run(events[0]["session_id"], "more")
    assert '"Two."' in json.dumps(mock.bodies[1])


def test_an_answer_in_the_form_of_chat_names_the_setting(client, mock):
    mock.stream(chunk(content="hi"), chunk("stop"), DONE)
    assert 'api = "chat"' in client.once(MODEL, "hi")["error"]["detail"]


def test_an_error_of_a_server_that_has_the_api_is_reported_as_it_is(client, mock):
    mock.refuse(403, {"message": "Not in your country."})
    assert "your country" in client.once(MODEL, "hi")["error"]["detail"]
    mock.say("hi")
    mock.refuse(404, {"message": "Not found."})
    assert [client.once(MODEL, "hi")["status"] for _ in range(2)] == ["completed", "failed"]
    assert calls(mock)[2:] == ["/v1/responses"] * 2
