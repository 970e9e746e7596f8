"""Ollama's own API, for what the real one in `real_model` cannot show with its tiny model."""

import json

from . import sdk
from .mock import Mock

# The server's own `ChatRequest` has these, and the SDK's does not.
UNDECLARED = {"truncate", "shift", "id", "tool_call_id"}


def line(done_reason=None, **message):
    ending = {"done_reason": done_reason, "prompt_eval_count": 9, "eval_count": 2}
    fields = {"message": {"role": "assistant"} | message, "done": bool(done_reason)}
    built = sdk.build("ollama.ChatResponse", **fields | (ending if done_reason else {}))
    return json.dumps(built).encode() + b"\n"


def declared(value):
    if isinstance(value, list):
        return [declared(each) for each in value]
    if isinstance(value, dict):
        return {key: declared(each) for key, each in value.items() if key not in UNDECLARED}
    return value


class OllamaMock(Mock):
    CALL_PATH = "/api/chat"
    KEY_HEADER = "Authorization"
    STREAM_TYPE = "application/x-ndjson"

    def __init__(self):
        self.models, self.loaded = {}, []
        super().__init__(
            {
                "/api/tags": lambda _: {"models": [{"name": name} for name in self.models]},
                "/api/ps": lambda _: {"models": self.loaded},
                "/api/show": lambda body: self.models.get(body["model"], {}),
            }
        )

    def pull(self, name, window=131_072, parameters="", can=("tools", "vision"), **undeclared):
        info = {"general.architecture": "qwen", "qwen.context_length": window}
        fields = {
            "model_info": info,
            "parameters": parameters,
            "capabilities": ["completion", *can],
        }
        self.models[name] = sdk.build("ollama.ShowResponse", **fields) | undeclared

    def say(self, text):
        self.stream(line(content=text), line("stop"))

    def check(self, body, _headers):
        assert (body["stream"], body["truncate"], body["shift"]) == (True, False, False)
        plain = declared(body)
        # The type of a schema has a field that is named `$defs`, which no class can describe.
        sdk.check(
            "ollama._types.ChatRequest", {key: plain[key] for key in plain.keys() - {"tools"}}
        )
        sdk.check("ollama.Options", body["options"])
        for message in plain["messages"]:
            images = [{"value": image} for image in message.get("images", [])]
            sdk.check("ollama.Message", message | {"images": images})
        for tool in body.get("tools", []):
            sdk.load("ollama.Tool").model_validate(tool)
            assert not any(word in json.dumps(tool) for word in ('"$ref"', '"oneOf"', '"allOf"'))
