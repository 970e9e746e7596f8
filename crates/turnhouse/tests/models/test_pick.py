"""The model of a user who has named none. The last resort is tested with `local`."""

import pytest

from harness import SCRIPT


def listing(*names, **capabilities):
    abilities = {"streaming": True, "tool_use": True} | capabilities
    return [{"id": name, "capabilities": abilities} for name in names]


@pytest.fixture
def keyed(openai_mock):
    return {"OPENAI_API_KEY": "sk", "OPENAI_BASE_URL": f"{openai_mock.origin}/v1"}


def test_a_key_wins_over_a_running_ollama_and_the_session_keeps_the_pick(house, openai_mock, keyed):
    env = keyed | {"OLLAMA_HOST": openai_mock.origin}
    openai_mock.say("hi")
    ran = house.cli("run", "hello", env=env)
    assert ran.stdout == "hi\n"
    assert "using openai:openai:tiny:1b, because OPENAI_API_KEY is set\n" in ran.stderr

    [session] = house.json("session", "list")["sessions"]
    openai_mock.say("again")
    assert "using" not in house.cli("run", "-s", session["session_id"], "more", env=env).stderr


def test_a_running_ollama_is_next_and_a_disabled_provider_is_passed_over(house, openai_mock, keyed):
    house.cli("trust", "disable", "openai:openai")
    openai_mock.say("hi")
    ran = house.cli("run", "hello", env=keyed | {"OLLAMA_HOST": openai_mock.origin})
    assert "using openai:ollama:tiny:1b, because Ollama is running\n" in ran.stderr
    assert {request["key"] for request in openai_mock.requests} == {None}


def test_a_configured_model_needs_no_explanation(house, openai_mock, keyed):
    house.configure(f'model = "{SCRIPT}"')
    assert "using" not in house.cli("run", "say hi", env=keyed).stderr
    assert openai_mock.requests == []


@pytest.mark.parametrize(("setting", "model"), [("", "able"), ('model = "mine"', "mine")])
def test_an_entry_gives_its_own_model_or_one_that_takes_tools(house, narrow, setting, model):
    house.configure(f'[providers.lab]\nplugin = "narrow"\nbase_url = "http://lab"\n{setting}')
    narrow.tell("models", listing("plain", tool_use=False) + listing("embedder", "able"))
    said = f"using narrow:lab:{model}, because config.toml has [providers.lab]"
    assert said in house.cli("run", "hi").stderr


def test_an_endpoint_with_a_key_that_lists_nothing_is_an_error(house):
    house.configure(
        f'[providers.lab]\nplugin = "openai"\nbase_url = "{house.nowhere}"\n'
        'api_key_command = ["false"]'
    )
    assert "openai:lab has a key, but" in house.cli("run", "hi", code=1).stderr


def test_entries_are_tried_in_the_files_order_and_one_that_is_down_is_named(house, narrow):
    entries = [
        f'[providers.{name}]\nplugin = "narrow"\nbase_url = "http://lab"\n'
        for name in ("other", "lab")
    ]
    house.configure('[providers.ollama]\nmodel = "qwen3"\n' + "".join(entries))
    said = house.cli("run", "hi").stderr
    assert "using narrow:other:m, because" in said
    assert "openai:ollama is passed over" in said


def test_with_nothing_to_pick_the_user_is_told_what_to_do(house):
    house.cli("trust", "disable", "local")
    assert "export a provider's key, start Ollama" in house.cli("run", "hi", code=1).stderr
    assert house.json("session", "list")["sessions"] == []


def test_doctor_names_the_pick_and_warns_if_that_is_only_the_tiny_model(house, keyed):
    def finding(env):
        findings = house.json("doctor", env=env)["findings"]
        return next((it["level"], it["message"]) for it in findings if it["subject"] == "model")

    assert finding(keyed) == ("ok", "is openai:openai:tiny:1b, because OPENAI_API_KEY is set")
    level, message = finding({})
    assert level == "warning" and "only proves the set-up" in message
