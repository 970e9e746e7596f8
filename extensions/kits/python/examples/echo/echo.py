"""A provider that streams the prompt back, a word at a time."""

import re

from turnhouse import Extension, ProviderRequest, Reply

extension = Extension()


@extension.provider("Says what it is told", models=["words"])
async def parrot(request: ProviderRequest) -> Reply:
    content = request["messages"][-1]["content"]
    text = content if isinstance(content, str) else "".join(b.get("text", "") for b in content)
    words = re.findall(r"\S+\s*", text)
    for word in words:
        yield word
    yield {"usage": {"input_tokens": len(words), "output_tokens": len(words)}}


extension.serve()
