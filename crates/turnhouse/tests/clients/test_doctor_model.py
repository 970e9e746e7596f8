"""`doctor -m`, against a mock that acts as a capable model, and then fails one way at a time."""

import json

import pytest

LAB = "openai:lab:tiny:1b"
CHECKS = [
    "text",
    "streaming",
    "tools",
    "tool round",
    "structured output",
    "image",
    "window",
    "price",
]


@pytest.fixture
def mock(house, openai_mock):
    def answer(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            openai_mock.say(last["content"])
        elif "notes.txt" in last["content"] and "tools" in body:
            openai_mock.use("read", path="notes.txt")
        else:
            is_image = isinstance(last["content"], list)
            openai_mock.say("Green" if is_image else '{"capital": "Paris"}')

    house.configure(openai_mock.config())
    openai_mock.pages["/v1/models"]["data"][0]["max_model_len"] = 9000
    openai_mock.always = answer
    return openai_mock


def faults(house, model=LAB, code=0):
    findings = house.json("doctor", "-m", model, code=code)["findings"]
    return {it["subject"]: (it["level"], it["message"]) for it in findings if it["level"] != "ok"}


def test_a_sound_model_passes_each_check_through_the_gate_and_nothing_is_left(house, mock):
    findings = house.json("doctor", "-m", LAB)["findings"]
    assert [(it["subject"], it["level"]) for it in findings] == [(it, "ok") for it in CHECKS]
    assert len(house.audit("provider_intent")) == len(mock.bodies) == 6
    assert (house.json("session", "list")["sessions"], list(house.work.iterdir())) == ([], [])

    house.cli("trust", "disable", "openai:lab")
    assert "disabled" in faults(house, code=1)["text"][1]
    assert len(mock.bodies) == 6


@pytest.mark.parametrize(
    ("check", "when", "setting"),
    [
        ("text", lambda _: True, "[providers.lab]"),
        ("tools", lambda body: len(body.get("tools", [])) > 1, "tools = false"),
        ("tool round", lambda body: body["messages"][-1]["role"] == "tool", "options.api"),
        ("structured output", lambda body: "response_format" in body, "options.omit"),
        ("image", lambda body: "image_url" in json.dumps(body), "images = false"),
    ],
)
def test_what_the_server_rejects_is_a_problem_with_its_setting(house, mock, check, when, setting):
    mock.rejects("Nope.", when)
    [(subject, (level, message))] = faults(house, code=1).items()
    assert (subject, level, "Nope." in message, setting in message) == (
        check,
        "problem",
        True,
        True,
    )


def test_a_missing_key_is_named(house):
    assert "export XAI_API_KEY" in faults(house, "openai:xai:m", code=1)["text"][1]


def test_what_the_model_does_badly_is_a_warning(house, mock):
    mock.always = lambda _: mock.say("Bananas.")
    found = faults(house, "openai:lab:other")
    assert list(found) == ["tool round", "structured output", "image", "window"]
    assert {level for level, _ in found.values()} == {"warning"}


def test_no_default_tool_is_run(house, mock):
    sound = mock.always
    mock.always = lambda body: mock.use("list") if len(body.get("tools", [])) > 1 else sound(body)
    assert faults(house) == {}
    assert [record["name"] for record in house.audit("tool")] == ["read"]


def test_a_server_that_rejects_all_tools_is_a_problem_until_it_is_mended(house, mock):
    mock.rejects(
        '"auto" tool choice requires --enable-auto-tool-choice', lambda body: "tools" in body
    )
    level, message = faults(house, code=1)["tools"]
    assert (level, "--enable-auto-tool-choice" in message) == ("problem", True)
    mock.rule = lambda _: None
    assert faults(house) == {}
