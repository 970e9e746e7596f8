"""A provider for a Chat Completions API over HTTP, which never holds the API's key.

Its manifest has `key_relay`, so the endpoint that it is sent is a local address and a token.
Give it the real ones in config.toml, and use the model `hosted:api:default`:

    [providers.api]
    plugin = "hosted"
    base_url = "https://api.example.com/v1"
    api_key_env = "EXAMPLE_KEY"
    options = { model = "example-small" }
"""

import asyncio
import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from turnhouse import Extension, Failure, Json, ProviderRequest, Reply

extension = Extension()


def as_text(message: Json) -> Json:
    content = message["content"]
    text = content if isinstance(content, str) else "".join(b.get("text", "") for b in content)
    return {"role": message["role"], "content": text}


@extension.provider("An API", models=[{"id": "default", "capabilities": {"streaming": True}}])
async def api(request: ProviderRequest) -> Reply:
    if not (endpoint := request.get("endpoint")):
        raise Failure("config.toml needs [providers.api]", kind="invalid_request")
    system = {"role": "system", "content": request["system_prompt"]}
    messages = [as_text(each) for each in [system, *request["messages"]] if each["content"]]
    model = endpoint.get("options", {}).get("model", "default")
    post = Request(
        f"{endpoint['base_url']}/chat/completions",
        json.dumps({"model": model, "messages": messages, "stream": True}).encode(),
        {"Authorization": f"Bearer {endpoint['api_key']}", "Content-Type": "application/json"},
    )
    try:
        response = await asyncio.to_thread(urlopen, post)
    except HTTPError as error:
        raise Failure(str(error), kind="auth" if error.code == 401 else None) from error
    while line := await asyncio.to_thread(response.readline):
        if line.startswith(b"data: {"):
            for choice in json.loads(line.removeprefix(b"data: "))["choices"]:
                yield choice["delta"].get("content") or ""


extension.serve()
