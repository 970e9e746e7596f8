"""Keeps well-known kinds of secret in a tool's output from the model."""

import re

from turnhouse import Extension, HookAction, HookEvent

SECRET = re.compile(
    # A key whose end is cut off is still a secret.
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|\b(?:sk-|gh[opsur]_|github_pat_|xox[abp]-)[\w-]{20,}"
)

extension = Extension()


@extension.hook("after_tool_call")
async def redact(event: HookEvent) -> HookAction | None:
    output, found = SECRET.subn("[redacted]", event["tool_output"] or "")
    return {"action": "replace", "output": output} if found else None


extension.serve()
