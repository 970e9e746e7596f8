"""The `openai` sidecar: which models each service has, and their windows."""

import pytest

from harness import of_type
from harness.openai_mock import DONE, chunk, data


@pytest.fixture
def serve(house, openai_mock):
    """Points a built-in endpoint at the mock, which lists these models."""

    def serve(name, *entries, **pages):
        house.configure(f'[providers.{name}]\nbase_url = "{openai_mock.origin}/v1"\n')
        openai_mock.service = name
        openai_mock.pages = {"/v1/models": {"data": entries}} | pages

    return serve


def described(house, name):
    """By id: the window, whether it takes tools, and whether it takes images."""
    return {
        each["id"].split(":", 2)[2]: (
            each.get("context_window"),
            each["tool_use"],
            each.get("images"),
        )
        for each in house.json("models", f"openai:{name}")["models"]
    }


def routed(id, parameters, modalities):
    more = {"supported_parameters": parameters, "architecture": {"input_modalities": modalities}}
    return {"id": id, "context_length": 64000} | more


def studio(key, *windows, type="llm"):
    instances = [{"id": key, "config": {"context_length": window}} for window in windows]
    more = {"max_context_length": 131072, "capabilities": {"vision": True}}
    return {"key": key, "type": type, "loaded_instances": instances} | more


SHOWN = {"a:latest": ["completion", "tools"], "b:1b": ["completion", "vision"], "e": ["embedding"]}
SERVICES = {
    "openai": ([{"id": "a"}], {}, {"a": (None, True, None)}),
    "gemini": ([{"id": "models/a"}], {}, {"a": (None, True, None)}),
    "deepseek": ([{"id": "a"}], {}, {"a": (None, True, False)}),
    "groq": ([{"id": "a", "context_window": 8192}], {}, {"a": (8192, True, None)}),
    "vllm": ([{"id": "a", "max_model_len": 2048}], {}, {"a": (2048, True, None)}),
    "openrouter": (
        [routed("x/a", ["tools"], ["text", "image"]), routed("x/b", ["seed"], ["text"])],
        {},
        {"x/a": (64000, True, True), "x/b": (64000, False, False)},
    ),
    "llamacpp": (
        [{"id": "a", "meta": {"n_ctx_train": 8192}}],
        {
            "/props": {
                "default_generation_settings": {"n_ctx": 4096},
                "modalities": {"vision": False},
            }
        },
        {"a": (4096, True, False)},
    ),
    "lmstudio": (
        [{"id": "a"}, {"id": "b"}, {"id": "e"}],
        {
            "/api/v1/models": {
                "models": [studio("a", 4096), studio("b"), studio("e", type="embedding")]
            }
        },
        {"a": (4096, True, True), "b": (None, True, True)},
    ),
    "ollama": (
        [{"id": id} for id in SHOWN],
        {
            "/api/ps": {"models": [{"name": "a:latest", "context_length": 4096}]},
            "/api/show": lambda body: {"capabilities": SHOWN[body["model"]]},
        },
        {"a:latest": (4096, True, False), "b:1b": (None, False, True)},
    ),
}


@pytest.mark.parametrize("name", SERVICES)
def test_each_service_describes_its_models(house, serve, name):
    entries, pages, expected = SERVICES[name]
    serve(name, *entries, **pages)
    assert described(house, name) == expected


def test_llama_cpp_is_known_under_any_name_and_answers_to_any_model(house, openai_mock):
    house.configure(openai_mock.config())
    entry = {"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 512}}
    openai_mock.pages["/v1/models"] = {"data": [entry]}
    error = house.connect().once("openai:lab:any", "word " * 4000)["error"]
    assert (error["code"], openai_mock.bodies) == ("context_overflow", [])
    assert "512" in error["message"]


def test_ollamas_window_is_learned_once_the_model_is_loaded(house, openai_mock, serve):
    def running(_):
        return {"models": [{"name": "a:latest", "context_length": 4096}] * len(openai_mock.bodies)}

    show = {"capabilities": ["completion", "tools"], "model_info": {"llama.context_length": 131072}}
    serve("ollama", {"id": "a:latest"}, **{"/api/ps": running, "/api/show": show})
    usage = data(usage={"prompt_tokens": 2048, "completion_tokens": 1})
    openai_mock.stream(chunk(content="hm"), chunk("stop"), usage, DONE)
    client, prompt = house.connect(), "word " * 8000

    [notice] = of_type(client.watched("openai:ollama:a", prompt), "notice")
    assert "OLLAMA_CONTEXT_LENGTH" in notice["message"]
    error = client.once("openai:ollama:a", prompt)["error"]
    assert (error["code"], len(openai_mock.bodies)) == ("context_overflow", 1)
    assert "4096" in error["message"]


@pytest.mark.parametrize("listing", ["missing", "odd", "stalled"])
def test_a_call_works_when_discovery_does_not(house, openai_mock, serve, listing):
    serve("ollama")
    pages = {"odd": {"data": "none"}, "stalled": openai_mock.UNTIL_HANG_UP}
    openai_mock.pages = {"/v1/models": pages[listing]} if listing in pages else {}
    openai_mock.say("hi")
    assert house.connect().once("openai:ollama:a", "hi")["text"] == "hi"
    assert listing != "stalled" or openai_mock.hung_up.wait(30)


def test_models_are_listed_through_the_gate_and_a_dead_endpoint_is_named(house, openai_mock):
    dead = openai_mock.config("dead").replace(openai_mock.origin, house.nowhere)
    house.configure(openai_mock.config() + dead)
    listing = house.json("models", "openai")
    assert [model["id"] for model in listing["models"]] == ["openai:lab:tiny:1b"]
    [unavailable] = listing["unavailable"]
    assert unavailable["id"] == "openai:dead"
    assert unavailable["error"]["detail"].startswith(f"{house.nowhere}: Connection refused")
    assert {each["provider_id"] for each in house.audit("provider_listing")} >= {"lab", "dead"}

    house.cli("trust", "disable", "openai:lab")
    house.cli("models", "openai", code=None)
    assert len(openai_mock.requests) == 1
