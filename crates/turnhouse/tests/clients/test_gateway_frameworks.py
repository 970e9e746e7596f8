"""Agent frameworks with their default settings, given only the gateway's address and key."""

import subprocess
import sys

import pytest

from harness.gateway import start_gateway
from harness.upstreams import upstream

TOOL = """
def weather(city: str) -> str:
    "Gives the weather."
    return f"2 degrees in {city}"
"""
PROGRAMS = {
    "openai-agents": """
from agents import Agent, Runner, function_tool
agent = Agent(name="a", tools=[function_tool(weather)])
print(Runner.run_sync(agent, "Weather?").final_output)
""",
    "pydantic-ai": """
from pydantic_ai import Agent
for model in ("openai:gpt-5.2", "anthropic:claude-sonnet-4-6"):
    print(Agent(model, tools=[weather]).run_sync("Weather?").output)
""",
}


@pytest.mark.parametrize("kind", ["chat", "messages"])
@pytest.mark.parametrize(("name", "runs"), [("openai-agents", 1), ("pydantic-ai", 2)])
def test_a_tool_round(house, kind, name, runs):
    aliases = '[aliases]\n"gpt-*" = "{model}"\n"claude-*" = "{model}"'
    with (
        upstream(house, kind, aliases) as provider,
        start_gateway(house, ANTHROPIC_API_KEY="sk-real") as api,
    ):
        for _ in range(runs):
            provider.use("weather", city="Lima")
            provider.say("Cold.")
        env = {
            "OPENAI_BASE_URL": str(api.base_url),
            "OPENAI_API_KEY": api.api_key,
            "ANTHROPIC_BASE_URL": str(api.base_url).removesuffix("/v1/"),
            "ANTHROPIC_API_KEY": api.api_key,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }
        program = [sys.executable, "-c", TOOL + PROGRAMS[name]]
        done = subprocess.run(program, env=env, capture_output=True, text=True, check=False)
        assert done.stdout.split()[-runs:] == ["Cold."] * runs, done.stderr
        assert all("2 degrees in Lima" in str(body) for body in provider.bodies[1::2])
        assert provider.has_thought_back()
    assert len(house.audit("provider_outcome")) == 2 * runs
