"""Each of the gateway's APIs, with its maker's own client, against each kind of provider."""

import json

import anthropic
import openai
import pytest

from harness import NARROW, SCRIPT
from harness.attachments import block, encoded, pdf, picture
from harness.gateway import as_anthropic, start_gateway, user
from harness.mock import event
from harness.openai_mock import DONE, call, chunk, data
from harness.upstreams import KINDS, THOUGHT, upstream

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Looks", "parameters": CITY}
PNG, PDF = picture(3, 3), pdf("The invoice is due")
PNG_URL, PDF_URL = (
    f"data:image/png;base64,{encoded(PNG)}",
    f"data:application/pdf;base64,{encoded(PDF)}",
)


class Chat:
    """A client of one API. `ask` gives the reply's text, its thinking, and its call's input."""

    def __init__(self, api, model, streamed=False):
        self.api, self.model, self.streamed = api, model, streamed
        self.history = user(self.prompt())

    def prompt(self):
        return [
            {"type": "text", "text": "Weather?"},
            {"type": "image_url", "image_url": {"url": PNG_URL}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
        ]

    def ask(self, **more):
        tools = [{"type": "function", "function": WEATHER}]
        request = {"model": self.model, "messages": self.history, "tools": tools} | more
        if self.streamed:
            with self.api.chat.completions.stream(**request) as stream:
                reply = stream.get_final_completion()
        else:
            reply = self.api.chat.completions.create(**request)
        assert reply.model == self.model
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        [call] = message.tool_calls
        # As most clients do, it keeps only the standard fields.
        function = {"name": call.function.name, "arguments": call.function.arguments}
        calls = [{"id": call.id, "type": "function", "function": function}]
        self.history.append({"role": "assistant", "content": None, "tool_calls": calls})
        self.history.append({"role": "tool", "tool_call_id": call.id, "content": "2 degrees"})
        return message.reasoning_content, json.loads(call.function.arguments)


class Responses(Chat):
    def prompt(self):
        return [
            {"type": "input_text", "text": "Weather?"},
            {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
            {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
        ]

    def ask(self, **more):
        tools = [{"type": "function", "strict": False} | WEATHER]
        request = {"model": self.model, "input": self.history, "tools": tools} | more
        if self.streamed:
            with self.api.responses.stream(**request) as stream:
                deltas = [it.delta for it in stream if it.type == "response.output_text.delta"]
                reply = stream.get_final_response()
            assert "".join(deltas) == reply.output_text
        else:
            reply = self.api.responses.create(**request)
        assert (reply.model, reply.status) == (self.model, "completed")
        if reply.output_text:
            return reply.output_text
        thought, call = reply.output
        output = {"type": "function_call_output", "call_id": call.call_id, "output": "2 degrees"}
        self.history += [thought, call, output]
        return thought.summary[0].text, json.loads(call.arguments)


class Messages(Chat):
    def prompt(self):
        return [{"type": "text", "text": "Weather?"}, block(PNG), block(PDF, "application/pdf")]

    def ask(self, **more):
        tools = [{"name": "weather", "description": "Looks", "input_schema": CITY}]
        request = {"model": self.model, "messages": self.history, "tools": tools, "max_tokens": 99}
        with as_anthropic(self.api) as api:
            if self.streamed:
                with api.messages.stream(**request | more) as stream:
                    reply = stream.get_final_message()
            else:
                reply = api.messages.create(**request | more)
        assert reply.model == self.model
        if reply.stop_reason != "tool_use":
            self.last = reply
            return reply.content[0].text
        thought, call = reply.content
        self.history.append({"role": "assistant", "content": reply.content})
        self.history += user(
            [{"type": "tool_result", "tool_use_id": call.id, "content": "2 degrees"}]
        )
        return thought.thinking, call.input


CLIENTS = [Chat, Responses, Messages]


@pytest.fixture
def api(house):
    with start_gateway(house, OPENAI_API_KEY="sk-real", ANTHROPIC_API_KEY="sk-real") as api:
        yield api


def losses(house):
    return set(house.audit("provider_outcome")[-1].get("losses", []))


@pytest.mark.parametrize("kind", KINDS)
def test_a_tool_loop_keeps_its_reasoning_and_attachments_in_each_api(house, api, kind):
    with upstream(house, kind, '[aliases]\n"usual-*" = "{model}"') as provider:
        for client in (it(api, "usual-5.1", streamed) for it in CLIENTS for streamed in (0, 1)):
            provider.use("weather", city="Tromsø")
            provider.say("Cold.")
            assert client.ask() == (THOUGHT, {"city": "Tromsø"}), client
            assert client.ask() == "Cold."
            sent = json.dumps(provider.bodies[-1])
            assert provider.has_thought_back(), client
            assert "2 degrees" in sent and encoded(PNG) in sent
            assert (encoded(PDF) in sent) == (kind in ("responses", "messages"))
            assert (encoded(PDF) in sent) != ("The invoice is due" in sent)
            assert losses(house) <= {"pdfs"}
    assert {it["model_id"] for it in house.audit("provider_intent")} == {
        provider.model.split(":")[2]
    }


@pytest.mark.parametrize(
    ("kind", "honoured", "lost"),
    [
        (
            "chat",
            {"top_p": 0.5, "seed": 7, "stop": ["END"], "tool_choice": "required"},
            set(),
        ),
        ("responses", {"top_p": 0.5, "tool_choice": "required"}, {"seed"}),
        (
            "messages",
            {"top_p": 0.5, "stop_sequences": ["END"], "tool_choice": {"type": "any"}},
            {"seed"},
        ),
        ("ollama", {"top_p": 0.5, "seed": 7}, {"tool_choice", "strict", "response_format"}),
        ("sidecar", {}, {"top_p", "seed", "tool_choice", "strict", "response_format"}),
    ],
)
def test_each_control_is_honoured_or_on_record_as_a_loss(house, api, kind, honoured, lost):
    closed = CITY | {"additionalProperties": False}
    request = {
        "messages": user("x"),
        "tools": [
            {"type": "function", "function": WEATHER | {"parameters": closed, "strict": True}}
        ],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "place", "schema": closed, "strict": True},
        },
    } | {"top_p": 0.5, "seed": 7, "stop": "END", "tool_choice": "required"}
    with upstream(house, kind) as provider:
        provider.say("one END two")
        raw = api.chat.completions.with_raw_response.create(model=provider.model, **request)
        [sent] = provider.bodies
    assert raw.parse().choices[0].message.content == "one "
    assert (sent | sent.get("options", {})).items() >= honoured.items()
    assert ("strict" in lost) != ('"strict": true' in json.dumps(sent["tools"]))
    assert ("response_format" in lost) != ('"json_schema"' in json.dumps(sent))
    assert (
        losses(house)
        == lost
        == set(filter(None, raw.headers.get("x-turnhouse-losses", "").split(", ")))
    )
    assert raw.headers["x-turnhouse-call-id"] == house.audit("provider_intent")[0]["call_id"]


def test_a_stop_sequence_ends_a_stream_of_a_provider_that_has_none(house, api):
    with upstream(house, "responses") as provider:
        provider.say("a EN b END c")
        client = Messages(api, provider.model, streamed=True)
        assert client.ask(stop_sequences=["END"]) == "a EN b "
    assert (client.last.stop_reason, client.last.stop_sequence) == ("stop_sequence", "END")


@pytest.mark.parametrize("kind", KINDS[:3])
def test_an_unknown_field_passes_in_the_same_api_and_is_a_loss_in_another(house, api, kind):
    with upstream(house, kind) as provider:
        provider.mock.extra_fields.add("novel")
        for client, speaks in zip(CLIENTS, KINDS, strict=False):
            provider.say("ok")
            assert client(api, provider.model).ask(extra_body={"novel": {"a": 1}}) == "ok"
            # One that cannot take the PDF is sent a translation, in whatever API.
            passes = speaks == kind != "chat"
            assert (provider.bodies[-1].get("novel") == {"a": 1}) == passes
            assert ("novel" in losses(house)) != passes


@pytest.mark.parametrize("streamed", [False, True])
def test_a_servers_own_chunks_come_back_whole(house, api, streamed):
    head = {"id": "c", "created": 1, "model": "m", "object": "chat.completion.chunk", "novel": 1}
    logprobs = {"content": [{"token": "a", "logprob": -1, "bytes": [97], "top_logprobs": []}]}
    pieces = [
        {"delta": {"role": "assistant", "content": "a"}, "logprobs": logprobs},
        {"delta": {"content": "a"}, "logprobs": logprobs, "finish_reason": "stop"},
    ]
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
    with upstream(house, "chat") as provider:
        chunks = (data(choices=[{"index": 0} | it], **head) for it in pieces)
        provider.mock.stream(*chunks, data(choices=[], usage=usage, **head), DONE)
        reply = api.chat.completions.create(
            model=provider.model, messages=user("x"), logprobs=True, stream=streamed
        )
        if streamed:
            assert [(it.novel, it.choices[0].logprobs.content[0].token) for it in reply] == [
                (1, "a")
            ] * 2
        else:
            [choice] = reply.choices
            assert (choice.message.content, len(choice.logprobs.content)) == ("aa", 2)
            assert (reply.novel, reply.usage.total_tokens) == (1, 5)
    assert house.audit("provider_outcome")[0]["usage"]["output_tokens"] == 2


def test_output_that_only_its_own_api_has_is_relayed(house, api):
    call = {"type": "custom_tool_call", "id": "a", "call_id": "b", "name": "patch", "input": "x"}
    with upstream(house, "responses") as provider:
        provider.mock.reply(call)
        tools = [{"type": "custom", "name": "patch"}, {"type": "web_search"}]
        reply = api.responses.create(model=provider.model, input="x", tools=tools)
        assert (provider.bodies[0]["tools"], reply.output[0].to_dict()) == (tools, call)


def test_custom_and_namespaced_tools_go_round_as_functions(house, api):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /x+/"}
    inner = [{"type": "custom", "name": "patch", "format": grammar}]
    tools = [{"type": "namespace", "name": "files", "description": "", "tools": inner}]
    request = {"tools": [*tools, {"type": "web_search"}]}
    with upstream(house, "messages") as provider:
        provider.use("files__patch", input="xx")
        provider.say("ok")
        _, call = api.responses.create(model=provider.model, input="x", **request).output
        output = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "done"}
        api.responses.create(model=provider.model, input=[*user("x"), call, output], **request)
    assert (call.type, call.namespace, call.name, call.input) == (
        "custom_tool_call",
        "files",
        "patch",
        "xx",
    )
    assert "start: /x+/" in json.dumps(provider.bodies[0]["tools"])
    assert provider.bodies[1]["messages"][1]["content"][-1]["input"] == {"input": "xx"}
    assert "tools.web_search" in losses(house)


def test_a_callers_cache_marks_stand_in_place_of_ours(house, api):
    mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    text = [{"type": "text", "text": "long"} | mark]
    messages = [
        {"role": "system", "content": [*text, {"type": "text", "text": "now"}]},
        *user(text),
    ]
    messages += [{"role": "assistant", "content": "so"}, *user("more")]
    with upstream(house, "messages") as provider:
        provider.say("ok")
        api.chat.completions.create(
            model=provider.model, messages=messages, reasoning_effort="none"
        )
    [sent] = provider.bodies
    assert (sent["system"][:-1], sent["messages"][0]["content"]) == (text, text)
    assert json.dumps(sent).count("cache_control") == 2 and losses(house) == set()


def test_a_control_that_the_server_rejects_is_a_loss(house, api):
    with upstream(house, "responses") as provider:
        provider.mock.rejects(
            "Unsupported parameter: 'reasoning.effort' is not supported with this model.",
            lambda body: "effort" in body.get("reasoning", {}),
        )
        provider.say("ok")
        thinking = {"type": "enabled", "budget_tokens": 2000}
        assert Messages(api, provider.model).ask(thinking=thinking) == "ok"
    assert (provider.bodies[0]["reasoning"]["effort"], losses(house)) == ("low", {"effort"})


def test_what_cannot_be_translated_is_refused_by_name(house, api):
    for kind in ("messages", "chat"):
        with upstream(house, kind) as provider, pytest.raises(openai.BadRequestError) as refused:
            api.responses.create(model=provider.model, input="x", previous_response_id="resp_1")
        assert (refused.value.param, provider.bodies) == ("previous_response_id", [])


def test_anthropics_client_gets_errors_in_its_own_shape(house, narrow, api):
    narrow.tell("plan", [{"fail": {"kind": it}} for it in ("rate_limited", "context_overflow")])
    with as_anthropic(api) as client:
        for using, request, status, kind, words in [
            (client, {}, 429, "rate_limit_error", ""),
            (client, {}, 400, "invalid_request_error", "prompt is too long"),
            (client, {"model": "claude-9"}, 404, "not_found_error", "[aliases]"),
            (client, {"messages": user(7)}, 400, "invalid_request_error", "messages[0].content"),
            (client.with_options(api_key="guess"), {}, 401, "authentication_error", ""),
        ]:
            with pytest.raises(anthropic.APIStatusError) as raised:
                using.messages.create(
                    **{"model": NARROW, "messages": user("x"), "max_tokens": 9} | request
                )
            error = raised.value.body["error"]
            assert (raised.value.status_code, error["type"]) == (status, kind)
            assert words in error["message"]


@pytest.mark.parametrize("kind", ["chat", "messages"])
def test_a_failure_in_mid_stream_is_raised_in_each_api(house, api, kind):
    with upstream(house, kind) as provider:
        for client in CLIENTS:
            provider.say("ha")
            *head, pieces = provider.mock.answers.pop()
            failure = event("error", error={"type": "overloaded_error", "message": "Overloaded"})
            provider.mock.answers.append(
                (*head, [*(pieces[:-1] if kind == "messages" else [chunk(content="ha")]), failure])
            )
            with pytest.raises((openai.APIError, anthropic.APIError), match="Overloaded"):
                client(api, provider.model, streamed=True).ask()


def test_tokens_are_counted_and_models_listed_with_no_call(house, api):
    house.configure(f'[aliases]\nfast = "{SCRIPT}"\n"claude-*" = "{SCRIPT}"')
    assert api.models.retrieve("claude-9").id == "claude-9"
    with as_anthropic(api) as client:
        short, long = (
            client.messages.count_tokens(model="fast", messages=user(text)).input_tokens
            for text in ("word", "word " * 1000)
        )
        assert {"fast", SCRIPT} <= {
            model["id"] for model in client.get("/v1/models", cast_to=object)["data"]
        }
    assert 0 < short < 50 and 1000 <= long < 1500
    assert house.audit("provider_intent") == []
    health = api.with_options(api_key="none").get(
        str(api.base_url).replace("v1/", "health"), cast_to=object
    )
    assert health == {"status": "ok"}


def embedding_page(asked):
    def answer(body):
        asked.append(body)
        items = [
            {"object": "embedding", "index": at, "embedding": [at, 0.5]}
            for at, _ in enumerate(body["input"])
        ]
        usage = {"prompt_tokens": 4, "total_tokens": 4}
        return {"object": "list", "model": "m", "data": items, "usage": usage}

    return answer


def test_embeddings_pass_the_gate_and_a_budget(house, api):
    asked = []
    with upstream(house, "chat", '[[budgets]]\nper = "day"\ncalls = 2') as provider:
        provider.mock.pages["/v1/embeddings"] = embedding_page(asked)
        reply = api.embeddings.create(model=provider.model, input=["a", "b"], dimensions=2)
        api.embeddings.create(model=provider.model, input=[[1, 2]])
        with pytest.raises(openai.RateLimitError):
            api.embeddings.create(model=provider.model, input="c")
        with pytest.raises(openai.BadRequestError, match="have embeddings"):
            api.embeddings.create(model=SCRIPT, input="c")
    assert [it.embedding for it in reply.data] == [[0, 0.5], [1, 0.5]]
    assert [(it["model"], it["input"], it.get("dimensions")) for it in asked] == [
        ("tiny", ["a", "b"], 2),
        ("tiny", [[1, 2]], None),
    ]
    assert house.audit("provider_outcome")[0]["usage"]["input_tokens"] == 4


def test_a_guard_sees_what_only_the_original_has(house, api):
    secret = "ghp_" + "a1B2" * 9
    house.cli("ext", "install", "secret-guard", "--yes")
    asked = []
    with upstream(house, "messages") as provider:
        for prompt, user_id in [("x", "me"), (f"use {secret}", "me"), ("x", secret)]:
            provider.say("ok")
            client = Messages(api, provider.model)
            client.history = user(prompt)
            client.ask(metadata={"user_id": user_id})
            assert ("metadata" in provider.bodies[-1]) == (secret not in prompt + user_id)
        assert losses(house) == {"metadata"}
    with upstream(house, "chat") as embedder:
        embedder.mock.pages["/v1/embeddings"] = embedding_page(asked)
        api.embeddings.create(model=embedder.model, input=[secret])
        with pytest.raises(openai.BadRequestError, match="only of text"):
            api.embeddings.create(model=embedder.model, input=[[1, 2]])
    assert len(asked) == 1 and secret not in json.dumps([provider.bodies, asked])


def test_capture_keeps_the_original_under_the_digest(house, api):
    with upstream(house, "messages", "[audit]\ncapture = true") as provider:
        provider.say("ok")
        Messages(api, provider.model).ask(metadata={"user_id": "me"}, system="Be brief.")
    shown = house.json("audit", "show", house.audit("provider_intent")[0]["call_id"])
    original = shown["request"]["original"]
    assert shown["request_verified"]
    own = {"model": "both", "stream": True, "messages": original["history"]}
    assert original["fields"] | own == provider.bodies[0]


def test_a_chat_request_that_is_rejected_as_written_is_mended(house, api, service, openai_mock):
    model = service("mistral")
    openai_mock.rejects("Extra inputs are not permitted", lambda body: "user" in body)
    openai_mock.say("ok")
    api.chat.completions.create(model=model, messages=user("x"), seed=1, user="me")
    assert (openai_mock.bodies[-1]["random_seed"], losses(house)) == (1, {"user"})


def test_the_gate_judges_what_only_the_original_has(house, api):
    found = {"type": "search_result", "content": [{"type": "text", "text": "word " * 9000}]}
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": "other"}
    with upstream(house, "messages", '[[budgets]]\nper = "day"\ntokens = 2000') as provider:
        client = Messages(api, provider.model)
        with pytest.raises(anthropic.BadRequestError, match=r"tools\.model"):
            client.ask(tools=[advisor])
        with pytest.raises(anthropic.RateLimitError):
            client.ask(messages=user([found]))
    assert provider.bodies == []


def test_a_secret_in_a_control_or_a_schema_stays_here(house, api):
    secret = "ghp_" + "a1B2" * 9
    house.cli("ext", "install", "secret-guard", "--yes")
    format = {"type": "json_schema", "json_schema": {"schema": CITY | {"description": secret}}}
    with upstream(house, "chat") as provider:
        provider.say("{}")
        Chat(api, provider.model).ask(stop=secret, prompt_cache_key=secret, response_format=format)
    assert secret not in json.dumps(provider.bodies)
    assert losses(house) >= {"prompt_cache_key", "response_format"}


def test_a_call_with_malformed_input_is_not_given_to_anthropics_client(house, api):
    with upstream(house, "chat") as provider:
        provider.mock.stream(
            chunk(content="a"), call("weather", '{"a":', id="x"), chunk("tool_calls"), DONE
        )
        client = Messages(api, provider.model)
        client.ask()
    assert ([it.type for it in client.last.content], client.last.stop_reason) == (
        ["text"],
        "max_tokens",
    )


def test_relayed_calls_stay_apart_whatever_their_kind(house, api):
    custom = {"index": 0, "id": "3", "type": "custom", "custom": {"name": "p", "input": "x"}}
    with upstream(house, "chat") as provider:
        calls = [call("weather", "{}", index=0, id=id, type="function") for id in "12"]
        provider.mock.stream(*calls, chunk(tool_calls=[custom]), chunk("tool_calls"), DONE)
        raw = api.chat.completions.with_raw_response.create(
            model=provider.model, messages=user("x"), user="me"
        )
    [choice] = json.loads(raw.text)["choices"]
    assert [it["id"] for it in choice["message"]["tool_calls"]] == ["1", "2", "3"]


def test_a_servers_own_code_and_param_reach_the_caller(house, api):
    with upstream(house, "responses") as provider, pytest.raises(openai.BadRequestError) as raised:
        provider.mock.rejects(
            "Gone", bool, code="previous_response_not_found", param="previous_response_id"
        )
        api.responses.create(model=provider.model, input="x", previous_response_id="resp_1")
    assert (raised.value.code, raised.value.param) == (
        "previous_response_not_found",
        "previous_response_id",
    )
