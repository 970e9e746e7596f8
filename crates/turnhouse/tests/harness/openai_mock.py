"""A strict stand-in for the Chat Completions API, as each service speaks it."""

import json

from .mock import IMAGE_TYPES, Mock, check_enforceable, check_name, check_schema

DONE = b"data: [DONE]\n\n"
FIELDS = {"model", "messages", "stream", "stream_options", "tools", "temperature"}
USUAL = {"max_tokens", "reasoning_effort", "response_format"}
OWN_FIELDS = {
    "openai": {"max_completion_tokens", "reasoning_effort", "response_format"},
    "groq": {"max_completion_tokens", "reasoning_effort"},
    "openrouter": {"max_tokens", "reasoning", "response_format"},
}
REPLY_FIELDS = {
    "deepseek": {"reasoning_content"},
    "gemini": {"extra_content"},
    "llamacpp": {"reasoning_content"},
    "lmstudio": {"reasoning", "reasoning_content"},
    "ollama": {"reasoning"},
    "openrouter": {"reasoning", "reasoning_details"},
    "vllm": {"reasoning", "reasoning_content"},
}


def data(**body):
    return f"data: {json.dumps(body, ensure_ascii=False)}\n\n".encode()


def chunk(finish=None, **delta):
    return data(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


def call(name=None, arguments="{}", **more):
    """A chunk with one piece of a tool call."""
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk(tool_calls=[{"function": function} | more])


class OpenAiMock(Mock):
    CALL_PATH = "/v1/chat/completions"
    KEY_HEADER = "Authorization"

    def __init__(self):
        super().__init__({"/v1/models": {"data": [{"id": "tiny:1b", "object": "model"}]}})
        self.service, self.extra_fields = None, set()

    def config(self, name="lab"):
        return (
            f'[providers.{name}]\nplugin = "openai"\n'
            f'base_url = "{self.origin}/v1"\napi_key_env = "LAB_KEY"\n'
        )

    def say(self, text):
        self.stream(chunk(content=text), chunk("stop"), DONE)

    def check(self, body, _headers):
        assert body.keys() <= FIELDS | OWN_FIELDS.get(self.service, USUAL) | self.extra_fields
        assert body["stream"] is True
        assert body.get("tools") != []
        names = [tool["function"]["name"] for tool in body.get("tools", [])]
        assert len(set(names)) == len(names)
        for tool in body.get("tools", []):
            check_name(tool["function"]["name"])
            check_schema(tool["function"]["parameters"])
        if format := body.get("response_format"):
            assert self.service == "openai" or not names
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
            previous = role
            if role == "tool":
                assert message["tool_call_id"] == unanswered.pop(0)
                assert isinstance(message["content"], str)
            elif role == "assistant":
                self.check_reply(message)
                for id in (each["id"] for each in message.get("tool_calls", [])):
                    check_name(id)
                    assert len(id) <= 40 and id not in ids
                    ids.add(id)
                    unanswered.append(id)
            elif isinstance(message["content"], list):
                urls = [it["image_url"]["url"] for it in message["content"] if it["type"] != "text"]
                assert all(url[5:].partition(";")[0] in IMAGE_TYPES for url in urls)
        assert not unanswered

    def check_reply(self, message):
        own = REPLY_FIELDS.get(self.service, set()) | self.extra_fields
        assert message.keys() <= {"role", "content", "tool_calls"} | own
        calls = message.get("tool_calls", [])
        for each in calls:
            assert each.keys() <= {"id", "type", "function"} | own
            check_name(each["function"]["name"])
            assert isinstance(json.loads(each["function"]["arguments"]), dict)
        if calls and self.service == "deepseek":
            assert isinstance(message["reasoning_content"], str)
        if calls and self.service == "gemini":
            assert calls[0]["extra_content"]["google"]["thought_signature"]
