"""A strict stand-in for the Chat Completions API. It also answers as an HTTP proxy would."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

KEYS = {"model", "messages", "stream", "stream_options", "tools", "temperature", "max_tokens"}


def chunk(finish=None, **delta):
    body = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(body, ensure_ascii=False)}\n\n".encode()


def check(body):
    assert set(body) <= KEYS
    assert body["stream"] is True
    assert body.get("tools") != []
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == unanswered.pop(0)
            assert isinstance(message["content"], str)
            continue
        assert not unanswered
        assert message["role"] in ("system", "user", "assistant")
        assert message["content"] or message.get("tool_calls")
        for call in message.get("tool_calls", []):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            unanswered.append(call["id"])
    assert not unanswered


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.record(None)
        assert urlsplit(self.path).path == "/v1/models"
        listing = {"object": "list", "data": [{"id": "tiny:1b", "object": "model"}]}
        self.answer(200, {"Content-Type": "application/json"}, [json.dumps(listing).encode()])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.record(body)
        assert urlsplit(self.path).path == "/v1/chat/completions"
        check(body)
        self.answer(*self.server.answers.popleft())

    def record(self, body):
        key = self.headers["Authorization"]
        self.server.requests.append({"path": self.path, "key": key, "body": body})

    def answer(self, status, headers, pieces):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            if piece is OpenAiMock.UNTIL_HANG_UP:
                self.rfile.read(1)
                self.server.hung_up.set()
            else:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


class OpenAiMock(ThreadingHTTPServer):
    UNTIL_HANG_UP = object()

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.answers, self.faults = [], deque(), []
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def config(self, name="lab"):
        return (
            f'[providers.{name}]\nplugin = "openai"\n'
            f'base_url = "{self.origin}/v1"\napi_key_env = "LAB_KEY"\n'
        )

    def stream(self, *pieces):
        self.answers.append((200, {"Content-Type": "text/event-stream"}, pieces))

    def say(self, text):
        self.stream(chunk(content=text), chunk("stop"), b"data: [DONE]\n\n")

    def refuse(self, status, error, **headers):
        body = json.dumps({"error": error}).encode()
        self.answers.append((status, {"Content-Type": "application/json"} | headers, [body]))

    def handle_error(self, request, client_address):
        self.faults.append(self.requests[-1:])
        super().handle_error(request, client_address)

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)
        assert not self.faults
