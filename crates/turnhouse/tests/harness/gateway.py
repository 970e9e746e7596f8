import json

import anthropic
import openai


def start_gateway(house, port=0, **env):
    """Gives OpenAI's client, with the gateway's own token."""
    ready = json.loads(
        house.spawn("gateway", "--port", str(port), "--json", env=env).stdout.readline()
    )
    token = env.get("TURNHOUSE_GATEWAY_TOKEN") or (house.home / "gateway.token").read_text().strip()
    return openai.OpenAI(
        base_url=ready["url"], api_key=token, max_retries=0, _strict_response_validation=True
    )


def as_anthropic(api, is_strict=True):
    """Anthropic's client of the same gateway."""
    origin = str(api.base_url).removesuffix("/v1/")
    return anthropic.Anthropic(
        base_url=origin, api_key=api.api_key, max_retries=0, _strict_response_validation=is_strict
    )


def user(content):
    return [{"role": "user", "content": content}]
