"""A strict stand-in for the Messages API. It signs thinking, and checks what comes back."""

import hashlib
import json

from . import sdk
from .mock import IMAGE_TYPES, Mock, check_enforceable, check_name, check_schema, event

THINKING = ("thinking", "redacted_thinking")
# The SDK no longer declares it, but older models and other servers take it.
UNDECLARED = {"top_p", "top_k", "temperature"}
STREAM_EVENT = "anthropic.types.RawMessageStreamEvent"
EFFORTS = ("low", "medium", "high", "xhigh", "max")


def model(id, max_tokens, *, adaptive, budgeted, efforts=(), schemas=True, off=None, **more):
    """`off` is the type of thinking that turns it off."""

    def can(is_supported):
        return {"supported": bool(is_supported)}

    styles = {"adaptive": can(adaptive), "enabled": can(budgeted)}
    styles |= {style: can(style == off) for style in ("disabled", "between_tools")}
    unused = ("async_tools", "batch", "citations", "code_execution", "context_management")
    capabilities = {name: can(False) for name in unused} | {
        "server_tools": can(False) | {"code_execution": can(False), "web_search": can(False)},
        "image_input": can(True),
        "pdf_input": can(schemas),
        "structured_outputs": can(schemas),
        "thinking": can(adaptive or budgeted) | {"types": styles},
        "effort": can(efforts) | {level: can(level in efforts) for level in EFFORTS},
    }
    fields = {"id": id, "type": "model", "display_name": id, "capabilities": capabilities}
    fields |= {"max_input_tokens": 200_000, "max_tokens": max_tokens}
    return fields | {"created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"} | more


MODELS = {
    each["id"]: each
    for each in [
        model("new", 128_000, adaptive=True, budgeted=False, efforts=("low", "high", "max")),
        model("both", 64_000, adaptive=True, budgeted=True, efforts=("low", "high")),
        model("budgeted", 64_000, adaptive=False, budgeted=True),
        model("off", 128_000, adaptive=True, budgeted=False, efforts=EFFORTS, off="disabled"),
        model(
            "quiet", 128_000, adaptive=True, budgeted=False, efforts=EFFORTS, off="between_tools"
        ),
        model("old", 4096, adaptive=False, budgeted=False, schemas=False),
    ]
}


def start(index, **block):
    return event("content_block_start", index=index, content_block=block)


def delta(index, type, **fields):
    return event("content_block_delta", index=index, delta={"type": type} | fields)


def typed(events):
    """The same events, each made by the SDK's type."""
    lines = [line for line in events.splitlines() if line.startswith(b"data: ")]
    return b"".join(event(**sdk.build(STREAM_EVENT, **json.loads(line[6:]))) for line in lines)


def end(reason="end_turn", details=None, **usage):
    ending = {"stop_reason": reason, "stop_details": details}
    stop = event("message_delta", delta=ending, usage={"output_tokens": 0} | usage)
    return stop + event("message_stop")


def with_blocks(body):
    """The same request, with a block for each string that stands for one."""

    def blocks(content):
        if isinstance(content, str):
            return [{"type": "text", "text": content}]
        return [
            it | {"content": blocks(it["content"])} if "content" in it else it for it in content
        ]

    return body | {"system": blocks(body.get("system", [])), "messages": blocks(body["messages"])}


def signature(body, thinking):
    system = [block["text"] for block in with_blocks(body).get("system", [])]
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
        assert "temperature" not in body or thinking["type"] in ("disabled", "between_tools")
        if thinking["type"] == "enabled":
            assert 1024 <= thinking["budget_tokens"] < body["max_tokens"]
            openings = [message["content"][0]["type"] for message in body["messages"]]
            prompt = max(at for at in range(0, len(openings), 2) if openings[at] != "tool_result")
            assert all(opening in THINKING for opening in openings[prompt + 1 : prompt + 2])


class AnthropicMock(Mock):
    CALL_PATH = "/v1/messages"
    KEY_HEADER = "x-api-key"

    def __init__(self):
        sdk.validator(sdk.MESSAGES_REQUEST)
        super().__init__({})
        self.list(*MODELS.values())
        self.extra_fields = set()

    def list(self, *models):
        listed = [sdk.build("anthropic.types.ModelInfo", **each) for each in models]
        self.pages = {f"/v1/models/{each['id']}": each for each in listed}
        self.pages["/v1/models"] = {"data": listed}

    def config(self):
        return f'[providers.anthropic]\nbase_url = "{self.origin}"\n'

    def reply(self, *blocks, reason="end_turn", details=None):
        def events(body):
            stopped = (
                block(at, body) + event("content_block_stop", index=at)
                for at, block in enumerate(blocks)
            )
            return typed(b"".join(stopped))

        message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
        message["usage"] = {"input_tokens": 0, "output_tokens": 0}
        opening = typed(event("message_start", message=message))
        self.stream(opening, event("ping"), events, typed(end(reason, details)))

    def say(self, words):
        self.reply(text(words))

    def check(self, body, headers):
        assert headers["anthropic-version"] == "2023-06-01"
        undeclared = UNDECLARED | self.extra_fields
        sdk.check(sdk.MESSAGES_REQUEST, {key: body[key] for key in body.keys() - undeclared})
        assert body["stream"] is True and body["max_tokens"] > 0
        assert json.dumps(body).count('"cache_control"') <= 4
        body = with_blocks(body)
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
