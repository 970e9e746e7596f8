"""A strict stand-in for the Chat Completions API, as each service speaks it."""

import json
import re

from . import sdk
from .mock import IMAGE_TYPES, Mock, check_enforceable, check_name, check_schema

DONE = b"data: [DONE]\n\n"
# The services that publish a type of their own. The others take OpenAI's.
REQUEST_TYPES = {
    "groq": "groq.types.chat.completion_create_params.CompletionCreateParams",
    "mistral": "mistralai.client.models.ChatCompletionStreamRequest",
    "openrouter": "openrouter.components.ChatRequest",
}
# What a service's documentation adds to the type of its requests, and of the replies in them.
OWN_FIELDS = {"deepseek": {"thinking"}, "groq": {"stream", "stream_options"}}
REPLY_FIELDS = {
    "deepseek": {"reasoning_content"},
    "gemini": {"extra_content"},
    "llamacpp": {"reasoning_content"},
    "lmstudio": {"reasoning", "reasoning_content"},
    "ollama": {"reasoning"},
    "vllm": {"reasoning", "reasoning_content"},
}
MAX_TOOLS = {"openai": 128, "azure": 128, "groq": 128, "xai": 350, "gemini": 512}


def data(**body):
    return f"data: {json.dumps(body, ensure_ascii=False)}\n\n".encode()


def chunk(finish=None, **delta):
    return data(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


def call(name=None, arguments="{}", **more):
    """A chunk with one piece of a tool call."""
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk(tool_calls=[{"function": function} | more])


def typed_chunk(finish=None, usage=None, **delta):
    """As `chunk`, which also makes the odd ones that only other servers send."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    head = {"id": "c", "created": 1, "model": "m", "object": "chat.completion.chunk"}
    kind = "openai.types.chat.ChatCompletionChunk"
    return data(**sdk.build(kind, choices=[choice], usage=usage, **head))


def without(fields, value):
    return {key: each for key, each in value.items() if key not in fields}


def check_gemini_schema(schema):
    sdk.load("google.genai.types.Schema").model_validate(schema)
    assert not schema.keys() & {"additionalProperties", "$ref", "$defs"}
    assert all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in schema.get("properties", {}))
    for inner in [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]:
        check_gemini_schema(inner)


class OpenAiMock(Mock):
    CALL_PATH = "/v1/chat/completions"
    KEY_HEADER = "Authorization"

    def __init__(self):
        sdk.validator(sdk.CHAT_REQUEST)
        super().__init__({"/v1/models": {"data": [{"id": "tiny:1b", "object": "model"}]}})
        self.service, self.extra_fields = None, set()

    def config(self, name="lab"):
        return (
            f'[providers.{name}]\nplugin = "openai"\n'
            f'base_url = "{self.origin}/v1"\napi_key_env = "LAB_KEY"\n'
        )

    def say(self, text, **usage):
        usage = usage and usage | {
            "total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]
        }
        self.stream(typed_chunk(content=text), typed_chunk("stop", usage or None), DONE)

    def use(self, name, **input):
        function = {"name": name, "arguments": json.dumps(input)}
        calls = [
            {
                "index": 0,
                "id": f"call_{len(self.requests)}",
                "type": "function",
                "function": function,
            }
        ]
        self.stream(typed_chunk(tool_calls=calls), typed_chunk("tool_calls"), DONE)

    def check_type(self, body):
        own = REPLY_FIELDS.get(self.service, set()) | self.extra_fields

        def standard(message):
            calls = [without(own, each) for each in message.get("tool_calls", [])]
            return without(own, message) | ({"tool_calls": calls} if calls else {})

        body = without(OWN_FIELDS.get(self.service, set()) | self.extra_fields, body)
        body["messages"] = [standard(message) for message in body["messages"]]
        sdk.check(REQUEST_TYPES.get(self.service, sdk.CHAT_REQUEST), body)

    def check(self, body, _headers):
        self.check_type(body)
        assert body["stream"] is True
        assert body.get("tools") != []
        assert len(body.get("tools", [])) <= MAX_TOOLS.get(self.service, 10_000)
        assert self.service not in ("openai", "azure") or "max_tokens" not in body
        names = [tool["function"]["name"] for tool in body.get("tools", [])]
        assert len(set(names)) == len(names)
        for tool in body.get("tools", []):
            check_name(tool["function"]["name"])
            check_schema(tool["function"]["parameters"])
            if self.service == "gemini":
                check_gemini_schema(tool["function"]["parameters"])
        if format := body.get("response_format"):
            assert self.service in ("openai", "azure") or not names or self.is_relayed_to
            assert self.service != "deepseek" or format == {"type": "json_object"}
            if format["type"] == "json_schema" and format["json_schema"]["strict"]:
                check_enforceable(format["json_schema"]["schema"])
        self.check_messages(body["messages"])

    def check_messages(self, messages):
        unanswered, ids, previous = [], set(), None
        for message in messages:
            role = message["role"]
            assert role == "tool" or (role != previous and not unanswered)
            assert message["content"] or message.get("tool_calls")
            assert self.service != "mistral" or (previous, role) != ("tool", "user")
            previous = role
            if role == "tool":
                assert message["tool_call_id"] == unanswered.pop(0)
                assert isinstance(message["content"], str)
            elif role == "assistant":
                self.check_reply(message)
                for id in (each["id"] for each in message.get("tool_calls", [])):
                    check_name(id)
                    assert len(id) <= 40 and id not in ids
                    assert self.service != "mistral" or re.fullmatch("[A-Za-z0-9]{9}", id)
                    ids.add(id)
                    unanswered.append(id)
            elif isinstance(message["content"], list):
                urls = [it["image_url"]["url"] for it in message["content"] if "image_url" in it]
                known = [*IMAGE_TYPES, *["application/pdf"] * (self.service == "gemini")]
                assert all(url[5:].partition(";")[0] in known for url in urls)
        assert not unanswered

    def check_reply(self, message):
        calls = message.get("tool_calls", [])
        for each in calls:
            check_name(each["function"]["name"])
            assert isinstance(json.loads(each["function"]["arguments"]), dict)
        if self.service == "deepseek":
            assert isinstance(message["reasoning_content"], str)
        if calls and self.service == "gemini":
            assert calls[0]["extra_content"]["google"]["thought_signature"]
