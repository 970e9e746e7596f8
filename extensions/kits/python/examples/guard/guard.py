"""Stops a model's slips in the shell. A command can be disguised, so this is no sandbox."""

import re

from turnhouse import Extension, HookAction, HookEvent

FORCED_PUSH = re.compile(r"\bgit\b[^;&|]*\spush\b[^;&|]*\s(?:--force|-f)(?![\w-])")
LOSES_WORK = re.compile(r"\brm\s+(?:-\S+\s+)*(?:-[a-z]*[rR]|--recursive)|\bgit\s+reset\s+--hard")

extension = Extension()


@extension.hook("before_tool_call")
async def guard(event: HookEvent) -> HookAction | None:
    command = event["tool_input"]["command"]
    if FORCED_PUSH.search(command):
        return {"action": "block", "reason": "a forced push loses commits; use --force-with-lease"}
    if LOSES_WORK.search(command):
        return {"action": "confirm", "message": "This cannot be undone."}
    return None


extension.serve()
