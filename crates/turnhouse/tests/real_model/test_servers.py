"""Real servers, with a model that is too small to be judged: these tests are about the wire."""

import json
import urllib.request

import openai
import pytest

from harness import model_servers, notices, of_type
from harness.gateway import as_anthropic, start_gateway, user
from harness.mcp import NODE_BIN, VENV_BIN, entry
from harness.model_servers import NAME

pytestmark = pytest.mark.timeout(600)

CHAT = f"openai:llamacpp:{NAME}"
OLLAMA = f"openai:ollama:{NAME}"
MODELS = {
    "llama.cpp chat": CHAT,
    "llama.cpp responses": f"openai:responses:{NAME}",
    "llama.cpp messages": f"anthropic:messages:{NAME}",
    "ollama": OLLAMA,
}
REFERENCE_SERVERS = {
    "fs": {"command": NODE_BIN / "mcp-server-filesystem", "args": ["${workspace}"]},
    "all": {"command": NODE_BIN / "mcp-server-everything", "args": ["stdio"]},
    "git": {"command": VENV_BIN / "mcp-server-git"},
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    with model_servers.llama_cpp(tmp_path_factory.mktemp("llama")) as origin:
        yield origin


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with model_servers.ollama(tmp_path_factory.mktemp("ollama")) as origin:
        yield origin


@pytest.fixture(autouse=True)
def config(house, steady_workspace, llama_cpp, ollama):
    house.env["OLLAMA_HOST"] = ollama
    config = (
        f'[providers.llamacpp]\nbase_url = "{llama_cpp}/v1"\n'
        f'[providers.responses]\nplugin = "openai"\nbase_url = "{llama_cpp}/v1"\n'
        'options.api = "responses"\n'
        f'[providers.messages]\nplugin = "anthropic"\nbase_url = "{llama_cpp}"\n'
    )
    house.configure(config)
    return config


def run(house, model, prompt, *flags):
    """Gives the events of a turn, each of whose calls the server took as it was first sent."""
    events = house.events("run", "-m", model, *flags, prompt, code=None)
    assert of_type(events, "retrying") == []
    assert [each for each in notices(events) if not each.startswith("waiting for")] == []
    outcomes = house.audit("provider_outcome")
    assert {(each["outcome"], "losses" in each) for each in outcomes} == {("ok", False)}
    return events


def write_notes(house):
    (house.work / "notes.txt").write_text("the door code is 4817\n")


@each_model
def test_a_tool_round_with_the_default_tools(house, model):
    write_notes(house)
    events = run(house, model, "Read the file notes.txt")
    # Whether or not the model got the path right, the result has reached it if it can repeat it.
    assert of_type(events, "tool_finished")[-1]["content"][:21] in events[-1]["text"]
    assert of_type(events, "text_delta")
    assert all(each["tools_exposed"] for each in house.audit("provider_intent"))


@each_model
def test_the_tools_of_the_reference_mcp_servers_are_taken_too(house, config, model):
    sandbox = {"workspace": "read"}
    entries = [entry(name, sandbox=sandbox, **keys) for name, keys in REFERENCE_SERVERS.items()]
    house.configure(config + "[daemon]\nstart_wait_ms = 60000\n" + "".join(entries))
    for name in REFERENCE_SERVERS:
        house.cli("trust", "grant", name, "--yes")
    offered = {tool.get("extension") for tool in house.json("tools")["tools"]}
    assert offered == {None, *REFERENCE_SERVERS}
    write_notes(house)
    run(house, model, "Read the file notes.txt")
    # The built-in tools alone take under 1,000 tokens.
    usage = house.audit("provider_outcome")[0]["usage"]
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] > 1500


@each_model
def test_schemas_that_the_servers_cannot_read_are_fitted(house, config, model):
    properties = {
        "word": {"type": "string", "pattern": "\\S"},
        "anything": True,
        "odd": {"type": "any", "required": True},
        "lost": {"$ref": "#/$defs/none"},
        "$tree": {"oneOf": [{"$ref": "#"}, {"type": ["string", "null"], "maxLength": 99_999}]},
    }
    inline = json.dumps({"properties": properties}, separators=(", ", " = "))
    tools = f'tools = ["odd"]\nodd = {{ input_schema = {inline} }}\n'
    house.configure(f"{config}[extensions.acme.config]\n{tools}")
    house.install("acme")
    run(house, model, "Say hello.", "--tools", "acme_odd", "--max-tokens", "16")
    assert house.audit("provider_intent")[0]["tools_exposed"]


@pytest.mark.parametrize("model", [CHAT, OLLAMA])
def test_doctor_finds_no_problem_and_the_window(house, model):
    findings = {each["subject"]: each for each in house.json("doctor", "-m", model)["findings"]}
    for subject in ("text", "streaming", "tools", "structured output", "window"):
        assert findings[subject]["level"] == "ok", findings[subject]
    assert findings["tool round"]["message"].startswith(("it read a file", "it called a tool"))
    assert "takes no images" in findings["image"]["message"]
    assert findings["window"]["message"] == "8192 (provider)"


def test_ollama_is_picked_and_loads_the_model_with_our_window(house, config, ollama):
    def loaded_window():
        with urllib.request.urlopen(f"{ollama}/api/ps") as response:
            return json.load(response)["models"][0]["context_length"]

    house.configure("")
    assert f"using {OLLAMA}:latest" in house.cli("run", "--tools", "", "Say hello.").stderr
    assert loaded_window() == 8192
    house.configure(f'[models."{OLLAMA}"]\ncontext_window = 1024')
    house.cli("run", "-m", OLLAMA, "--tools", "", "Say hello.")
    assert loaded_window() == 1024


def test_ollama_refuses_a_prompt_that_it_would_otherwise_cut(house):
    house.configure(f'[models."{OLLAMA}"]\ncontext_window = 1024')
    # Each digit is a token, so this is twice the estimate, and only the server can tell.
    ending = house.events("run", "-m", OLLAMA, "--tools", "", "1234567890" * 150, code=1)[-1]
    assert ending["error"]["code"] == "context_overflow"
    assert "exceeds the context length" in ending["error"]["detail"]


@each_model
def test_each_api_of_the_gateway_streamed_and_not(house, model):
    ask = user("What is the capital of France?")
    with start_gateway(house) as strict:
        # llama.cpp's own events, which are relayed, lack fields that the SDKs declare.
        api = openai.OpenAI(base_url=strict.base_url, api_key=strict.api_key, max_retries=0)
        claude = as_anthropic(api, is_strict=False)
        chat = {"model": model, "messages": ask, "max_tokens": 16, "extra_body": {"temperature": 0}}
        responses = {"model": model, "input": ask, "max_output_tokens": 16, "temperature": 0}
        chunks = api.chat.completions.create(stream=True, **chat)
        events = api.responses.create(stream=True, **responses)
        with api, claude, claude.messages.stream(**chat) as stream:
            texts = [
                "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
                "".join(it.delta for it in events if it.type == "response.output_text.delta"),
                stream.get_final_text(),
                api.chat.completions.create(**chat).choices[0].message.content,
                api.responses.create(**responses).output_text,
                claude.messages.create(**chat).content[0].text,
            ]
    assert all("Paris" in text for text in texts), texts
