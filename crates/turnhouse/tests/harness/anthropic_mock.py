"""A strict stand-in for the Messages API. It signs thinking, and checks what comes back."""

import hashlib
import json

from .mock import IMAGE_TYPES, Mock, check_enforceable, check_name, check_schema

FIELDS = {"model", "messages", "max_tokens", "stream", "system", "tools", "temperature"}
BLOCK_FIELDS = {
    "text": {"text", "cache_control"},
    "image": {"source", "cache_control"},
    "tool_use": {"id", "name", "input", "cache_control"},
    "tool_result": {"tool_use_id", "content", "is_error", "cache_control"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
}
THINKING = ("thinking", "redacted_thinking")


def model(id, max_tokens, *, adaptive, budgeted, efforts=(), schemas=True):
    def can(is_supported):
        return {"supported": bool(is_supported)}

    levels = {level: can(level in efforts) for level in ("low", "medium", "high", "max")}
    capabilities = {
        "image_input": can(True),
        "structured_outputs": can(schemas),
        "thinking": {"types": {"adaptive": can(adaptive), "enabled": can(budgeted)}},
        "effort": can(efforts) | levels,
    }
    limits = {"max_input_tokens": 200_000, "max_tokens": max_tokens}
    return {"id": id, "capabilities": capabilities} | limits


MODELS = {
    each["id"]: each
    for each in [
        model("new", 128_000, adaptive=True, budgeted=False, efforts=("low", "high", "max")),
        model("both", 64_000, adaptive=True, budgeted=True, efforts=("low", "high")),
        model("budgeted", 64_000, adaptive=False, budgeted=True),
        model("old", 4096, adaptive=False, budgeted=False, schemas=False),
    ]
}


def event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type} | fields)}\n\n".encode()


def start(index, **block):
    return event("content_block_start", index=index, content_block=block)


def delta(index, type, **fields):
    return event("content_block_delta", index=index, delta={"type": type} | fields)


def end(reason="end_turn", **usage):
    stop = event("message_delta", delta={"stop_reason": reason}, usage=usage or None)
    return stop + event("message_stop")


def signature(body, thinking):
    system = [block["text"] for block in body.get("system", [])]
    return hashlib.sha256(json.dumps([body["model"], system, thinking]).encode()).hexdigest()


# Each of these gives a block for `reply`: a function from its index and the request to its events.
def text(words):
    return lambda at, _: start(at, type="text", text="") + delta(at, "text_delta", text=words)


def thought(words):
    return lambda at, body: (
        start(at, type="thinking", thinking="", signature="")
        + delta(at, "thinking_delta", thinking=words)
        + delta(at, "signature_delta", signature=signature(body, words))
    )


def redacted(data):
    return lambda at, _: start(at, type="redacted_thinking", data=data)


def use(id, name, input=""):
    return lambda at, _: (
        start(at, type="tool_use", id=id, name=name, input={})
        + delta(at, "input_json_delta", partial_json=input)
    )


def check_block(block):
    assert block.keys() <= {"type"} | BLOCK_FIELDS[block["type"]]
    assert block["type"] != "text" or block["text"].strip()
    assert block["type"] != "image" or block["source"]["media_type"] in IMAGE_TYPES
    assert block["type"] != "thinking" or block["signature"]
    for inner in block.get("content", []):
        check_block(inner)
        assert inner["type"] == "text" or not block.get("is_error")


def check_messages(messages):
    unanswered, ids = [], []
    for at, message in enumerate(messages):
        blocks = message["content"]
        assert message["role"] == ("user", "assistant")[at % 2]
        assert blocks[-1]["type"] not in THINKING
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert blocks[: len(results)] == results
        assert sorted(result["tool_use_id"] for result in results) == sorted(unanswered)
        calls = [block for block in blocks if block["type"] == "tool_use"]
        unanswered = [call["id"] for call in calls]
        ids += unanswered
        for block in blocks:
            check_block(block)
        for call in calls:
            check_name(call["id"])
            check_name(call["name"])
            assert isinstance(call["input"], dict)
    assert len(messages) % 2 and len(set(ids)) == len(ids)


def check_abilities(body, described):
    can, config = described["capabilities"], body.get("output_config", {})
    assert body["max_tokens"] <= described["max_tokens"]
    assert "effort" not in config or can["effort"][config["effort"]]["supported"]
    if "format" in config:
        assert can["structured_outputs"]["supported"]
        check_enforceable(config["format"]["schema"])
    if thinking := body.get("thinking"):
        assert can["thinking"]["types"][thinking["type"]]["supported"]
        assert "temperature" not in body
        if thinking["type"] == "enabled":
            assert 1024 <= thinking["budget_tokens"] < body["max_tokens"]
            openings = [message["content"][0]["type"] for message in body["messages"]]
            prompt = max(at for at in range(0, len(openings), 2) if openings[at] != "tool_result")
            assert all(opening in THINKING for opening in openings[prompt + 1 : prompt + 2])


class AnthropicMock(Mock):
    CALL_PATH = "/v1/messages"
    KEY_HEADER = "x-api-key"

    def __init__(self):
        pages = {f"/v1/models/{id}": described for id, described in MODELS.items()}
        super().__init__(pages | {"/v1/models": {"data": list(MODELS.values())}})
        self.extra_fields = set()

    def config(self):
        return f'[providers.anthropic]\nbase_url = "{self.origin}"\n'

    def reply(self, *blocks, reason="end_turn"):
        def events(body):
            stopped = (
                block(at, body) + event("content_block_stop", index=at)
                for at, block in enumerate(blocks)
            )
            return b"".join(stopped)

        self.stream(event("message_start", message={}), event("ping"), events, end(reason))

    def say(self, words):
        self.reply(text(words))

    def check(self, body, headers):
        assert headers["anthropic-version"] == "2023-06-01"
        assert body.keys() <= FIELDS | {"thinking", "output_config"} | self.extra_fields
        assert body["stream"] is True and body["max_tokens"] > 0
        assert json.dumps(body).count('"cache_control"') <= 4
        for block in body.get("system", []):
            check_block(block)
        names = [tool["name"] for tool in body.get("tools", [])]
        assert len(set(names)) == len(names)
        for tool in body.get("tools", []):
            check_name(tool["name"])
            check_schema(tool["input_schema"])
        check_messages(body["messages"])
        if described := MODELS.get(body["model"]):
            check_abilities(body, described)
        for block in (block for message in body["messages"] for block in message["content"]):
            if "signature" in block and block["signature"] != signature(body, block["thinking"]):
                message = "messages.1.content.0: Invalid `signature` in `thinking` block"
                return self.refusal(400, {"type": "invalid_request_error", "message": message})
