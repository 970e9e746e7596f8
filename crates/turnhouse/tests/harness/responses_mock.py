"""A strict stand-in for the Responses API, which stores nothing and so needs its reasoning back."""

import json
from itertools import pairwise

from . import sdk
from .mock import Mock, check_enforceable, check_name, check_schema, event

STREAM_EVENT = "openai.types.responses.ResponseStreamEvent"


def listed(id, created=1, **more):
    fields = {"id": id, "created": created, "object": "model", "owned_by": "openai"}
    return sdk.build("openai.types.Model", **fields | more)


def reasoning(*summaries):
    summary = [{"type": "summary_text", "text": text} for text in summaries]
    return {"type": "reasoning", "summary": summary}


def message(text=None, refusal=None, **more):
    said = {"type": "output_text", "text": text, "annotations": []}
    part = {"type": "refusal", "refusal": refusal} if refusal else said
    return {"type": "message", "role": "assistant", "status": "completed", "content": [part]} | more


def function_call(name, arguments="{}"):
    return {"type": "function_call", "name": name, "arguments": arguments}


def deltas(item):
    """The type and the fields of each event between an item's start and its end."""
    for at, part in enumerate(item.get("summary", [])):
        yield "reasoning_summary_part.added", {"summary_index": at, "part": part | {"text": ""}}
        yield "reasoning_summary_text.delta", {"summary_index": at, "delta": part["text"]}
    for part in item.get("content", []):
        if "text" in part:
            yield "content_part.added", {"content_index": 0, "part": part | {"text": ""}}
        for piece in part.get("text", ""):
            yield "output_text.delta", {"content_index": 0, "delta": piece, "logprobs": []}
    if "arguments" in item:
        yield "function_call_arguments.delta", {"delta": item["arguments"]}


def opening(item):
    empty = {"summary": [], "content": [], "arguments": "", "encrypted_content": "unfinished"}
    return item | {key: value for key, value in empty.items() if key in item}


class ResponsesMock(Mock):
    CALL_PATH = "/v1/responses"
    KEY_HEADER = "Authorization"

    def __init__(self):
        sdk.validator(sdk.RESPONSES_REQUEST)
        super().__init__({"/v1/models": {"data": [listed("gpt-x")]}})
        # By id: each reasoning item's secret, and the id of the item that followed it.
        self.issued, self.count = {}, 0
        self.extra_fields = set()

    def config(self, name="openai"):
        plugin = "" if name == "openai" else 'plugin = "openai"\n'
        return f'[providers.{name}]\n{plugin}base_url = "{self.origin}/v1"\n'

    def reply(self, *items, status="completed", input_tokens=10, cached=0, **more):
        items = [self.identified(item) for item in items]
        for item, following in pairwise([*items, {"id": None}]):
            if item["type"] == "reasoning":
                self.issued[item["id"]] = (item["encrypted_content"], following["id"])
        head = {"id": "resp", "created_at": 1, "model": "m", "object": "response", "tools": []}
        head |= {"parallel_tool_calls": True, "tool_choice": "auto"}
        events = [("created", {"response": head | {"status": "in_progress", "output": []}})]
        for at, item in enumerate(items):
            place = {"output_index": at, "item_id": item["id"]}
            events.append(("output_item.added", {"output_index": at, "item": opening(item)}))
            events += [(kind, place | fields) for kind, fields in deltas(item)]
            events.append(("output_item.done", {"output_index": at, "item": item}))
        usage = {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": 5,
            "output_tokens_details": {"reasoning_tokens": 2},
            "total_tokens": input_tokens + 5,
        }
        response = head | {"status": status, "output": items, "usage": usage} | more
        events.append((status, {"response": response}))
        built = (
            sdk.build(STREAM_EVENT, type=f"response.{kind}", sequence_number=at, **fields)
            for at, (kind, fields) in enumerate(events)
        )
        self.stream(*(event(**each) for each in built))

    def say(self, text, **more):
        self.reply(message(text), **more)

    def identified(self, item):
        self.count += 1
        own = {
            "reasoning": {"id": f"rs_{self.count}", "encrypted_content": f"sealed{self.count}"},
            "message": {"id": f"msg_{self.count}"},
            "function_call": {"id": f"fc_{self.count}", "call_id": f"call_{self.count}"},
        }
        own["function_call"]["status"] = "completed"
        return own.get(item["type"], {}) | item

    def check(self, body, _headers):
        sdk.check(
            sdk.RESPONSES_REQUEST, {key: body[key] for key in body.keys() - self.extra_fields}
        )
        assert body["stream"] is True
        assert self.is_relayed_to or body["store"] is False
        assert body.get("max_output_tokens", 16) >= 16 and len(body.get("tools", [])) <= 128
        for tool in body.get("tools", []):
            if tool["type"] == "function":
                check_name(tool["name"])
                check_schema(tool["parameters"])
                assert self.is_relayed_to or tool["strict"] is False
        if (format := body.get("text", {}).get("format")) and format["strict"]:
            check_enforceable(format["schema"])
        if isinstance(body["input"], list):
            self.check_items([{"type": "message"} | item for item in body["input"]])

    def check_items(self, items):
        def call_ids(kind):
            return [item["call_id"] for item in items if item["type"] == kind]

        assert call_ids("function_call") == call_ids("function_call_output")
        followers = {following: id for id, (_, following) in self.issued.items()}
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            if item["type"] == "reasoning":
                assert (item["encrypted_content"], after["id"]) == self.issued[item["id"]]
            elif "id" in item and item["id"] in followers:
                assert before.get("id") == followers[item["id"]]
            if item["type"] == "function_call":
                assert isinstance(json.loads(item["arguments"]), dict)
