"""The `openai` sidecar: the odd streams that compatible servers send."""

import itertools
import time

import pytest

from harness import of_type
from harness.mock import endlessly
from harness.openai_mock import DONE, call, chunk, data

MODEL = "openai:lab:tiny:1b"
A, B = '{"path": "a"}', '{"path": "b"}'
NO_FILES = "There are no files, unless git ignores them."
NO_RETRIES = {"max_retries": 0}


@pytest.fixture
def client(house, openai_mock):
    house.configure(openai_mock.config())
    return house.connect()


@pytest.fixture
def results_of(client, openai_mock):
    """Streams each round and then an answer, and gives the results of the calls."""

    def run(*rounds, finish="tool_calls"):
        for pieces in rounds:
            openai_mock.stream(*pieces, chunk(finish), DONE)
        openai_mock.say("done")
        result = client.once(MODEL, "hi", approval="auto")
        assert result["text"] == "done"
        return client.tool_results(result["session_id"])

    return run


TWO_CALLS = {
    "no index": [[call("read", A[:5], id="x"), call(None, A[5:]), call("read", B, id="y")]],
    "one index": [
        [
            call("read", A, id="x", index=0),
            call("read", B[:5], id="y", index=0),
            call(None, B[5:], index=0),
        ]
    ],
    "interleaved": [
        [
            call("read", "", id="x", index=0),
            call("read", B, id="y", index=1),
            call(None, A, index=0),
        ]
    ],
    "empty ids": [[call("read", A, id="", index=0), call("read", B, id="", index=1)]],
    "neither id nor index": [[call("read", A, id=""), call("read", B, id="")]],
    "name in every piece": [
        [call("read", A[:5], id="x"), call("read", A[5:], id="x"), call("read", B, id="y")]
    ],
    "id used again": [[call("read", A, id="call_0")], [call("read", B, id="call_0")]],
    "odd ids": [[call("read", A, id="functions.read:0"), call("read", B, id="functions_read:0")]],
}


@pytest.mark.parametrize("rounds", TWO_CALLS.values(), ids=TWO_CALLS)
def test_two_calls_stay_apart(house, results_of, rounds):
    (house.work / "a").write_text("first")
    (house.work / "b").write_text("second")
    results = results_of(*rounds)
    assert [result["content"] for result in results] == ["first", "second"]
    assert len({result["tool_use_id"] for result in results}) == 2


def test_arguments_may_be_empty_null_absent_or_an_object(results_of):
    spellings = [{"arguments": ""}, {"arguments": None}, {}, {"arguments": {"path": "."}}]
    pieces = [
        chunk(tool_calls=[{"index": at, "id": f"c{at}", "function": {"name": "list"} | spelling}])
        for at, spelling in enumerate(spellings)
    ]
    *listed, invalid = results_of([*pieces, call("read", "", id="r", index=4)])
    assert [result["content"].splitlines()[0] for result in listed] == [NO_FILES] * 4
    assert invalid["is_error"] and "path" in invalid["content"]


def test_a_call_runs_although_the_stream_says_stop(results_of):
    assert results_of([call("list", id="a")], finish="stop")[0]["content"] == NO_FILES


@pytest.mark.parametrize(
    ("arguments", "finish", "words"),
    [
        ('{"path": "a", "content": "hal', "length", "token limit"),
        ("", "length", "token limit"),
        ("{'path': 'a', 'content': ''}", "tool_calls", "not a valid JSON object"),
        ("[1]", "tool_calls", "not a valid JSON object"),
    ],
)
def test_unreadable_arguments_never_run_and_are_replayed_as_json(
    house, openai_mock, results_of, arguments, finish, words
):
    whole, faulty = results_of(
        [call("list", id="a"), call("write", arguments, id="b")], finish=finish
    )
    assert (whole["content"], list(house.work.iterdir())) == (NO_FILES, [])
    assert faulty["is_error"] and words in faulty["content"]
    assert openai_mock.bodies[1]["messages"][2]["tool_calls"][1]["function"]["arguments"] == "{}"


def test_retries_on_500_are_capped(client, openai_mock):
    for _ in range(9):
        openai_mock.refuse(500, {"message": "Failed to parse tool call"}, **{"Retry-After": "0"})
    assert client.once(MODEL, "hi")["status"] == "failed"
    assert len(openai_mock.bodies) == 5


USAGE = {"prompt_tokens": 10, "completion_tokens": 2}
CACHED = {"prompt_tokens_details": {"cached_tokens": 6, "cache_write_tokens": 3}}
TRAILERS = {
    "empty choices": (data(choices=[], usage=USAGE), [10, 2, 0, 0]),
    "no choices": (data(usage=USAGE), [10, 2, 0, 0]),
    "placeholder": (data(choices=[{"index": 0, "delta": {}}], usage=USAGE), [10, 2, 0, 0]),
    "twice": (
        data(usage={"prompt_tokens": 1}) + data(usage=USAGE) + data(usage=None),
        [10, 2, 0, 0],
    ),
    "cached": (data(usage=USAGE | CACHED), [1, 2, 6, 3]),
    "deepseek": (data(usage=USAGE | {"prompt_cache_hit_tokens": 6}), [4, 2, 6, 0]),
    "gemini": (data(usage=USAGE | {"total_tokens": 17}), [10, 7, 0, 0]),
    "groq": (data(x_groq={"usage": USAGE}), [10, 2, 0, 0]),
    "never": (b"", None),
}


def test_usage_is_read_to_the_end_of_the_stream(house, client, openai_mock):
    for name, (trailer, counts) in TRAILERS.items():
        openai_mock.stream(chunk(content="hi"), chunk("stop"), trailer, DONE)
        assert client.once(MODEL, "hi")["text"] == "hi"
        usage = house.audit("provider_outcome")[-1].get("usage")
        assert (usage and list(usage.values())) == counts, name


def test_comments_are_ignored(client, openai_mock):
    ping = b": OPENROUTER PROCESSING\n\n"
    openai_mock.stream(ping, chunk(content="a"), ping, chunk(content="b"), chunk("stop"), ping)
    assert client.once(MODEL, "hi")["text"] == "ab"


@pytest.mark.parametrize(
    ("timer", "opening"),
    [("first_token_ms", b""), ("idle_ms", call("write", '{"pa', id="a"))],
    ids=["pings are not a first token", "arguments are, and pings are then no progress"],
)
def test_pings_do_not_keep_a_stalled_stream_open(house, openai_mock, timer, opening):
    house.configure(f"{openai_mock.config()}{timer} = 200")
    pings = endlessly(b": ping\n\n" + chunk(role="assistant", content=""))
    openai_mock.stream_from(itertools.chain([opening], pings))
    assert house.connect().once(MODEL, "hi", limits=NO_RETRIES)["error"]["code"] == "timeout"


def test_silence_before_the_first_token_is_not_idleness(house, openai_mock):
    house.configure(f"{openai_mock.config()}idle_ms = 20")
    openai_mock.stream(chunk(role="assistant"), lambda _: time.sleep(0.3) or chunk("stop"), DONE)
    assert house.connect().once(MODEL, "hi")["status"] == "completed"


BREAKS = {
    "a string": (data(error="boom") + DONE, "boom"),
    "a string and no end": (data(error="boom"), "boom"),
    "an object": (data(error={"message": "boom", "code": 400}) + DONE, "boom"),
    "an object and no end": (
        data(error={"message": "boom"}, choices=[{"finish_reason": "stop"}]),
        "boom",
    ),
    "a finish reason": (chunk("error") + DONE, "gave up"),
    "groq's": (data(x_groq={"error": "over_capacity"}) + DONE, "over_capacity"),
    "no end": (call("list", id="a"), "ended before"),
    "not JSON": (b"data: {\n\n" + DONE, "not JSON"),
}


def test_a_stream_that_breaks_is_a_failure(house, client, openai_mock):
    for name, (rest, words) in BREAKS.items():
        openai_mock.stream(chunk(content="half"), rest)
        result = client.once(MODEL, "hi", limits=NO_RETRIES)
        assert (result["error"]["code"], result["text"]) == ("provider_error", ""), name
        assert words in result["error"]["detail"], name
        assert client.tool_results(result["session_id"]) == []


@pytest.mark.parametrize("rest", [data(error={"code": 502, "message": "upstream"}), b""])
def test_a_passing_break_is_retried_and_its_text_discarded(client, openai_mock, rest):
    openai_mock.stream(chunk(content="half"), rest)
    openai_mock.say("whole")
    events = client.watched(MODEL, "hi")
    shown = [each.get("text") for each in events if each["type"] in ("text_delta", "retrying")]
    assert (shown, events[-1]["text"]) == (["half", None, "whole"], "whole")


def test_reasoning_is_shown_once_in_either_spelling_or_both(client, openai_mock):
    both = chunk(reasoning="c", reasoning_content="c")
    openai_mock.stream(
        chunk(reasoning="a"), chunk(reasoning_content="b"), both, chunk("stop"), DONE
    )
    events = client.watched(MODEL, "hi")
    assert "".join(each["text"] for each in of_type(events, "thinking_delta")) == "abc"
    assert of_type(events, "message")[-1]["content"][0]["thinking"] == "abc"


@pytest.mark.parametrize(
    ("piece", "words"),
    [
        (lambda _: b"x" * 65536, "an event is larger than 16 MiB"),
        (lambda _: call("write", "x" * 65536, id="a"), "the reply is larger than 16 MiB"),
        (lambda at: call("list", id=f"c{at}"), "more than 1024 tool calls"),
    ],
    ids=["event", "reply", "calls"],
)
def test_a_reply_without_end_is_refused(client, openai_mock, piece, words):
    openai_mock.stream_from(map(piece, itertools.count()))
    assert words in client.once(MODEL, "hi")["error"]["detail"]


def test_a_cancel_hangs_up_on_the_server(client, openai_mock):
    openai_mock.stream(chunk(content="so"), openai_mock.UNTIL_HANG_UP)
    _, turn = client.hold(MODEL, "hi")
    client.call("turn.cancel", turn_id=turn)
    assert openai_mock.hung_up.wait(30)
