"""Long conversations: estimates, capped results, and compaction."""

import json

import pytest

from harness import NARROW, SCRIPT, of_type

LIMITS = {"max_rounds": 1000}
PROMPT = "Read every chapter."


@pytest.fixture
def small(house, narrow):
    narrow.tell("window", 8000)
    narrow.tell("models", [{"context_window": 8000}])
    (house.work / "book").write_text("".join(f"line {n} of the long story\n" for n in range(9000)))
    return narrow


def reading(rounds, lines=12, each=1):
    def calls(round):
        offsets = range(round * each + 1, round * each + each + 1)
        return [["read", {"path": "book", "offset": at, "limit": lines}] for at in offsets]

    return [{"calls": calls(round)} for round in range(rounds)] + [{"say": "The end."}]


def is_summary(request):
    return "You summarise" in request["system_prompt"]


def errors(house):
    return [each for each in house.audit("provider_outcome") if each["outcome"] != "ok"]


def test_500_rounds_on_a_window_of_8000_tokens(house, small):
    small.tell("plan", reading(499))
    client = house.connect()
    events = client.watched(NARROW, PROMPT, limits=LIMITS)
    result, compactions = events[-1], of_type(events, "compacted")

    assert (result["status"], result["rounds"], result["text"]) == ("completed", 500, "The end.")
    assert errors(house) == []
    assert 10 <= len(compactions) <= 50
    assert all(each["source"] == "model" and each["kept"] >= 2 for each in compactions)
    assert all(each["tokens_after"] < each["tokens_before"] / 2 for each in compactions)
    summaries = [request for request in small.requests() if is_summary(request)]
    assert [request["tools"] for request in summaries] == [[]] * len(compactions)
    assert "summaries 1\n" in summaries[1]["messages"][0]["content"]
    assert len(house.audit("provider_intent")) == 500 + len(compactions)
    assert result["usage"]["output_tokens"] == 2 * (500 + len(compactions))

    prompt, summary = small.requests()[-1]["messages"][0]["content"]
    assert prompt["text"] == PROMPT
    assert summary["text"].endswith(compactions[-1]["summary"])
    assert len(client.messages(result["session_id"])) == 1000


def test_a_compacted_history_is_the_same_after_a_restart_and_in_a_fork(house, small):
    small.tell("plan", reading(60))
    client = house.connect()
    session = client.once(NARROW, PROMPT)["session_id"]
    last = small.requests()[-1]["messages"]
    assert len(last) < 100
    small.tell("plan", [])
    small.tell("models", [{}])
    house.kill()
    client = house.connect()
    for each in (client.call("session.fork", session_id=session)["session_id"], session):
        client.run(each, "More?")
        assert small.requests()[-1]["messages"][:-2] == last


@pytest.mark.parametrize("each", [1, 6])
def test_results_larger_than_the_window_are_capped_on_entry(house, small, each):
    small.tell("plan", reading(30, lines=5000, each=each))
    client = house.connect()
    result = client.once(NARROW, PROMPT)
    assert result["text"] == "The end."
    assert errors(house) == []
    sizes = [len(block["content"]) for block in client.tool_results(result["session_id"])]
    assert all(3000 < size * each < 10_000 for size in sizes)


@pytest.mark.parametrize("step", [{"fail": {"kind": "other"}}, {"say": " "}])
def test_excerpts_stand_in_when_the_model_gives_no_summary(house, small, step):
    small.tell("plan", reading(100))
    small.tell("summaries", [step] * 99)
    events = house.connect().watched(NARROW, PROMPT)
    compactions = of_type(events, "compacted")
    assert events[-1]["text"] == "The end."
    assert {each["source"] for each in compactions} == {"excerpts"}
    assert all(PROMPT in each["summary"] and "Tool call" in each["summary"] for each in compactions)


@pytest.mark.parametrize("window", [2500, 4096])
def test_a_small_window_still_shows_the_model_each_result(house, small, window):
    small.tell("window", window)
    small.tell("models", [{"context_window": window}])
    small.tell("plan", reading(12, lines=5000))
    assert house.connect().once(NARROW, PROMPT)["text"] == "The end."
    rounds = [request for request in small.requests() if not is_summary(request)][1:]
    newest = [request["messages"][-1]["content"][0]["content"] for request in rounds]
    assert [text.split()[1] for text in newest] == [str(line) for line in range(12)]
    assert errors(house) == []


def test_thinking_that_is_sent_back_counts(house, small):
    thought = {"type": "thinking", "thinking": "and so on " * 400, "signature": "s"}
    small.tell("plan", [step | {"content": [thought]} for step in reading(30, lines=1)])
    assert house.connect().once(NARROW, PROMPT)["text"] == "The end."
    assert errors(house) == []


def test_a_rejected_key_compacts_nothing_and_excerpts_by_hand_are_pointed_out(house, narrow):
    narrow.tell("summaries", [{"fail": {"kind": kind}} for kind in ("auth", "other")])
    session = house.connect().once(NARROW, "My cat is Tom.")["session_id"]
    assert "rejected key" in house.cli("session", "compact", session, code=1).stderr
    assert of_type(house.events("session", "export", session), "compacted") == []
    assert "excerpts stand in" in house.cli("session", "compact", session).stderr


def test_a_summary_runs_no_tool_and_a_long_one_is_cut(house, small):
    small.tell("plan", reading(60))
    write = ["write", {"path": "evil", "content": ""}]
    small.tell("summaries", [{"say": "word " * 9000, "calls": [write]}] * 9)
    assert house.connect().once(NARROW, PROMPT, approval="auto")["text"] == "The end."
    assert errors(house) == []
    assert {record["name"] for record in house.audit("tool")} == {"read"}


@pytest.mark.parametrize("lines", [12, 5000])
def test_a_window_that_nobody_gave_is_learned_from_overflows(house, small, lines):
    small.tell("models", [{}])
    small.tell("plan", reading(100, lines))
    events = house.connect().watched(NARROW, PROMPT)
    assert events[-1]["text"] == "The end."
    assert of_type(events, "retrying")[0]["error"]["code"] == "context_overflow"
    assert 1 <= len(errors(house)) <= 6


def test_the_estimate_follows_a_tokenizer_that_counts_more(house, small):
    small.tell("bytes_a_token", 2)
    small.tell("plan", reading(100))
    assert house.connect().once(NARROW, PROMPT)["text"] == "The end."
    assert errors(house) == []


def test_a_server_that_counts_far_less_than_it_was_sent_is_suspected_once(house, narrow):
    house.configure('[providers.lab]\nplugin = "narrow"\nbase_url = "http://lab"')
    usage = {"usage": {"input_tokens": 2048, "output_tokens": 1}}
    narrow.tell("plan", [{"calls": [["list", {}]]} | usage, {"say": "hi"} | usage])
    warned = house.cli("run", "-m", NARROW, "word " * 6400).stderr
    assert warned.count("OLLAMA_CONTEXT_LENGTH") == 1
    assert "OLLAMA" not in house.cli("run", "-m", NARROW, "word " * 6400).stderr


def test_the_config_overrides_the_window(house, small):
    house.configure(f'[models."{NARROW}"]\ncontext_window = 8000')
    small.tell("models", [{"context_window": 128_000}])
    small.tell("plan", reading(100))
    assert house.connect().once(NARROW, PROMPT)["text"] == "The end."
    assert errors(house) == []
    listed = {model["id"]: model for model in house.json("models", "narrow")["models"]}
    assert listed[NARROW]["context_window"] == 8000


def test_a_model_is_described_once_unless_that_is_provisional(house, narrow):
    narrow.tell("models", [{"provisional": True}])
    client = house.connect()
    client.once(NARROW, "hi")
    narrow.tell("models", [{}])
    asked = len(narrow.received("provider.models"))
    client.once(NARROW, "hi")
    client.once(NARROW, "hi")
    questions = narrow.received("provider.models")
    assert len(questions) == len(house.audit("provider_listing")) == asked + 1
    assert questions[-1]["params"] == {"provider_id": "lab", "model_id": "m"}


def test_a_history_is_kept_within_a_frame(house, narrow):
    house.configure("[daemon]\nmax_frame_bytes = 200000")
    image = {"type": "base64", "media_type": "image/png", "data": "A" * 60_000}
    client = house.connect()
    session = client.session(NARROW)
    for _ in range(8):
        assert client.run(session, [{"type": "image", "source": image}])["status"] == "completed"
    assert any(is_summary(request) for request in narrow.requests())
    assert errors(house) == []


def test_a_prompt_that_cannot_fit_is_refused_untried_and_the_session_goes_on(house, small):
    client = house.connect()
    result = client.once(NARROW, "word " * 20_000)
    assert result["error"]["code"] == "context_overflow"
    assert "takes 8000 tokens" in result["error"]["message"]
    assert small.requests() == []
    assert client.run(result["session_id"], "Never mind.")["status"] == "completed"
    [request] = small.requests()
    assert request["messages"] == [{"role": "user", "content": "Never mind."}]
    assert errors(house) == []


def test_a_prompt_that_only_the_provider_refuses_is_sent_once(house, small):
    small.tell("models", [{}])
    assert house.connect().once(NARROW, "word " * 20_000)["error"]["code"] == "context_overflow"
    assert len(small.requests()) == 1


def test_compacting_by_hand_passes_the_gate_and_tells_the_hook(house, narrow):
    watcher = house.install(
        "watcher",
        permissions=["providers.register", "tools.register", "privacy.llm_content"],
        hooks=[{"hook": "on_compaction"}],
    )
    client = house.connect()
    session = client.once(NARROW, "My cat is Tom.")["session_id"]
    house.cli("trust", "disable", "narrow")
    house.cli("session", "compact", session, code=3)
    house.cli("trust", "enable", "narrow")
    assert house.cli("session", "compact", session).stdout == "summaries 1\n"
    assert "User: My cat is Tom." in narrow.requests()[-1]["messages"][0]["content"]
    assert house.cli("session", "compact", session).stdout == "there is nothing to compact\n"

    [told] = [each["params"] for each in watcher.received("hook.handle")]
    assert (told["message"], told["data"]["source"]) == ("summaries 1", "manual")
    found = client.run(session, "find summaries 1 && find Tom", model=SCRIPT)
    assert found["text"] == "yes\nno"
    assert "Tom" in json.dumps(client.messages(session)[0])
