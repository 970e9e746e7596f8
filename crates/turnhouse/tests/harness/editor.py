"""An editor that talks to `turnhouse acp` through the protocol's official Python client."""

import asyncio
import subprocess

import acp
from acp.schema import AllowedOutcome, DeniedOutcome, RequestPermissionResponse, TextContentBlock


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Editor:
    """The client's loop runs only while the test waits for something, so tests need no `await`."""

    def __init__(self, house, *flags):
        self.house = house
        self.runner = asyncio.Runner()
        self.updates, self.questions, self.withdrawn = [], [], []
        # What the user picks for each question. With none left, the question stays open.
        self.choices = []
        self.changed = asyncio.Event()
        self.process = house.spawn("acp", *flags, stdin=subprocess.PIPE, encoding=None)
        self.agent = self.runner.run(self.connect())
        self.greeting = self.call("initialize", protocol_version=acp.PROTOCOL_VERSION)

    async def connect(self):
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=1 << 24)
        self.output, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), self.process.stdout
        )
        self.input, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), self.process.stdin
        )
        return acp.connect_to_agent(
            self, asyncio.StreamWriter(self.input, protocol, None, loop), reader
        )

    async def session_update(self, session_id, update, **_):
        self.updates.append(plain(update))
        self.changed.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(plain(tool_call))
        self.changed.set()
        if not self.choices:
            try:
                await asyncio.Future()
            finally:
                self.withdrawn.append(plain(tool_call))
                self.changed.set()
        kind = self.choices.pop(0)
        if kind is None:
            return RequestPermissionResponse(outcome=DeniedOutcome(outcome="cancelled"))
        [id] = [option.option_id for option in options if option.kind == kind]
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=id))

    def begin(self, method, **params):
        return self.runner.get_loop().create_task(getattr(self.agent, method)(**params))

    def finish(self, task):
        result = self.runner.get_loop().run_until_complete(task)
        return result and plain(result)

    def call(self, method, **params):
        return self.finish(self.begin(method, **params))

    def until(self, condition):
        async def wait():
            while not condition():
                self.changed.clear()
                await self.changed.wait()

        self.runner.run(wait())

    def open(self, **params):
        opened = self.call("new_session", cwd=str(self.house.work), **params)
        self.session = opened["sessionId"]
        return opened

    def begin_prompt(self, *blocks):
        self.updates.clear()
        prompt = [
            TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks
        ]
        return self.begin("prompt", session_id=self.session, prompt=prompt)

    def prompt(self, *blocks):
        return self.finish(self.begin_prompt(*blocks))["stopReason"]

    def chunks(self, kind="agent_message_chunk"):
        return [each["content"] for each in self.updates if each["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(chunk["text"] for chunk in self.chunks(kind))

    def calls(self):
        """Each tool call as it is now drawn, with the statuses that it has had."""
        calls = {}
        for update in self.updates:
            if update["sessionUpdate"] == "tool_call":
                assert update["toolCallId"] not in calls
                calls[update["toolCallId"]] = update | {"statuses": []}
            elif update["sessionUpdate"] == "tool_call_update":
                call = calls[update["toolCallId"]]
                call |= update
                call["statuses"] += [update["status"]] if "status" in update else []
        return list(calls.values())

    def hang_up(self):
        async def close():
            await self.agent.close()
            self.input.close()
            self.output.close()

        self.runner.run(close())
