import json
import socket
from collections import deque


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


class Client:
    """A connection that reads only when asked to, so a test can also leave it stalled."""

    def __init__(self, path, cwd):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(60)
        self.lines = self.socket.makefile("rb")
        self.cwd = cwd
        self.events = deque()
        self.replies = {}
        self.last_id = 0

    def close(self):
        self.lines.close()
        self.socket.close()

    def read(self):
        line = self.lines.readline()
        if not line:
            raise EOFError
        return json.loads(line)

    def exchange(self, line):
        self.socket.sendall((line if isinstance(line, bytes) else line.encode()) + b"\n")
        return self.read()

    def send(self, method, **params):
        self.last_id += 1
        request = {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}
        self.socket.sendall(json.dumps(request).encode() + b"\n")
        return self.last_id

    def reply(self, request_id):
        while request_id not in self.replies:
            self._receive()
        reply = self.replies.pop(request_id)
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def call(self, method, **params):
        return self.reply(self.send(method, **params))

    def until(self, *kinds):
        """The events up to and including the next one of any of these types."""
        seen = []
        while not seen or seen[-1]["type"] not in kinds:
            while not self.events:
                self._receive()
            seen.append(self.events.popleft())
        return seen

    def session(self, model, **params):
        params.setdefault("cwd", str(self.cwd))
        return self.call("session.create", model=model, **params)["session_id"]

    def subscribe(self, session, **params):
        return self.call("session.subscribe", session_id=session, **params)

    def start(self, session, prompt, **params):
        return self.call("turn.start", session_id=session, prompt=prompt, **params)["turn_id"]

    def wait(self, turn):
        return self.call("turn.wait", turn_id=turn)

    def run(self, session, prompt, **params):
        return self.call("turn.run", session_id=session, prompt=prompt, **params)

    def once(self, model, prompt, **params):
        """Runs one turn in a new session."""
        return self.run(self.session(model, **params), prompt)

    def tool(self, name, input=None, **params):
        """Has the script provider call one tool, and gives the result."""
        prompt = f"tool {name} {json.dumps(input or {})}"
        session = self.once("script:mock:default", prompt, **params)["session_id"]
        return self.tool_results(session)[0]

    def results(self, prompt, **params):
        """Runs a script with every tool allowed, and gives the text of each result."""
        params.setdefault("approval", "auto")
        session = self.once("script:mock:default", prompt, **params)["session_id"]
        return [result["content"] for result in self.tool_results(session)]

    def hold(self, model, prompt, **params):
        """Starts a turn in a new session, and returns both ids when its first text has come."""
        session = self.session(model, **params)
        self.subscribe(session)
        turn = self.start(session, prompt)
        self.until("text_delta")
        return session, turn

    def watched(self, model, prompt, **params):
        """Runs one turn in a new session, and gives its events."""
        session = self.session(model, **params)
        self.subscribe(session)
        return self.next_turn(session, prompt)

    def next_turn(self, session, prompt, **params):
        """Runs one more turn in a session that was `watched`, and gives its events."""
        self.start(session, prompt, **params)
        return self.until("turn_finished")

    def stream(self, model, prompt, **params):
        """Makes one call outside any session, and gives its ending."""
        messages = [{"role": "user", "content": prompt}]
        self.call("model.stream", model=model, messages=messages, **params)
        return self.until("finished")[-1]

    def messages(self, session):
        messages, page = [], {"next": 0}
        while "next" in page:
            page = self.call("session.get", session_id=session, after=page["next"])
            messages += page["messages"]
        return messages

    def tool_results(self, session):
        contents = [message["content"] for message in self.messages(session)]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        return [block for block in blocks if block["type"] == "tool_result"]

    def _receive(self):
        message = self.read()
        if "id" in message:
            self.replies[message["id"]] = message
        else:
            assert message["method"] in ("session.event", "model.event", "daemon.event")
            self.events.append(message["params"]["result"])
