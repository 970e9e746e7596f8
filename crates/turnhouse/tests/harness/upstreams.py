"""Each kind of provider, behind one way to queue a reply and to see what was sent."""

import json
from contextlib import contextmanager

from . import NARROW, anthropic_mock, ollama_mock, openai_mock, responses_mock

KINDS = ["chat", "responses", "messages", "ollama", "sidecar"]
THOUGHT = "It depends on the city."


class Upstream:
    def __init__(self, mock):
        self.mock = mock
        mock.is_relayed_to = True

    def say(self, text):
        self.mock.say(text)

    @property
    def bodies(self):
        return self.mock.bodies

    def has_thought_back(self):
        return THOUGHT in json.dumps(self.bodies[-1])


class Chat(Upstream):
    model = "openai:vllm:tiny"

    def config(self):
        self.mock.extra_fields |= {"reasoning_content"}
        return f'[providers.vllm]\nbase_url = "{self.mock.origin}/v1"\n'

    def use(self, name, **input):
        self.mock.use(name, **input)
        *head, pieces = self.mock.answers.pop()
        thought = openai_mock.typed_chunk(reasoning_content=THOUGHT)
        self.mock.answers.append((*head, (thought, *pieces)))


class Responses(Upstream):
    model = "openai:openai:gpt-x"

    def config(self):
        return self.mock.config()

    def use(self, name, **input):
        call = responses_mock.function_call(name, json.dumps(input))
        self.mock.reply(responses_mock.reasoning(THOUGHT), call)

    def has_thought_back(self):
        return any("encrypted_content" in item for item in self.bodies[-1]["input"])


class Messages(Upstream):
    model = "anthropic:anthropic:both"

    def config(self):
        return self.mock.config()

    def use(self, name, **input):
        call = anthropic_mock.use(f"toolu_{len(self.mock.requests)}", name, json.dumps(input))
        self.mock.reply(anthropic_mock.thought(THOUGHT), call, reason="tool_use")


class Ollama(Upstream):
    model = "openai:ollama:qwen"

    def config(self):
        self.mock.pull("qwen", can=("tools", "vision", "thinking"))
        return f'[providers.ollama]\nbase_url = "{self.mock.origin}/v1"\n'

    def use(self, name, **input):
        calls = [{"function": {"name": name, "arguments": input}}]
        line = ollama_mock.line
        self.mock.stream(line(thinking=THOUGHT), line(tool_calls=calls), line("stop"))


class Sidecar(Upstream):
    """A third party's provider, which knows nothing of any API."""

    model = NARROW

    def __init__(self, house):
        self.sidecar = house.install(
            "narrow", script="narrow.py", permissions=["providers.register"]
        )
        self.plan = []

    def queue(self, step):
        self.plan.append(step)
        self.sidecar.tell("plan", self.plan)

    def say(self, text):
        self.queue({"say": text})

    def use(self, name, **input):
        thought = {"type": "thinking", "thinking": THOUGHT, "signature": "signed"}
        self.queue({"content": [thought], "calls": [[name, input]]})

    @property
    def bodies(self):
        return self.sidecar.requests()

    def has_thought_back(self):
        return '"signed"' in json.dumps(self.bodies[-1])


@contextmanager
def upstream(house, kind, config=""):
    """`{model}` in the config stands for its model."""
    if kind == "sidecar":
        house.configure(config.replace("{model}", NARROW))
        yield Sidecar(house)
        return
    wrap, make = {
        "chat": (Chat, openai_mock.OpenAiMock),
        "responses": (Responses, responses_mock.ResponsesMock),
        "messages": (Messages, anthropic_mock.AnthropicMock),
        "ollama": (Ollama, ollama_mock.OllamaMock),
    }[kind]
    with make() as mock:
        provider = wrap(mock)
        house.configure(config.replace("{model}", provider.model) + "\n" + provider.config())
        yield provider
