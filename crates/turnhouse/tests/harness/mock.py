"""A server on loopback that gives the answers it was handed. It also answers as a proxy would."""

import json
import re
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

JSON = {"Content-Type": "application/json"}
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def endlessly(piece):
    while True:
        yield piece
        time.sleep(0.01)


def event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type} | fields)}\n\n".encode()


def check_name(name):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)


def check_schema(schema):
    assert schema["type"] == "object"
    assert isinstance(schema["properties"], dict)
    assert not schema.keys() & {"allOf", "anyOf", "oneOf", "not", "enum"}
    assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in schema["properties"])
    assert all("items" in it for it in schema["properties"].values() if it.get("type") == "array")


def check_enforceable(schema):
    assert schema["additionalProperties"] is False
    assert set(schema["required"]) == set(schema["properties"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, mock = unquote(urlsplit(self.path).path), self.server
        body = json.loads(sent) if sent else None
        is_call = path == mock.CALL_PATH
        request = {"path": self.path, "key": self.headers[mock.KEY_HEADER], "headers": self.headers}
        mock.requests.append(request | {"body": body if is_call else None, "bytes": sent})
        status, headers, pieces = (
            mock.answer(body, self.headers) if is_call else mock.page(path, body)
        )
        # Turnhouse hangs up on a reply that it has no more use for.
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in pieces:
                if piece is Mock.UNTIL_HANG_UP:
                    self.rfile.read(1)
                    mock.hung_up.set()
                else:
                    self.wfile.write(piece(body) if callable(piece) else piece)

    do_POST = do_GET

    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    """A subclass's `check` asserts what the real service demands, and a breach fails the test."""

    STREAM_TYPE = "text/event-stream"
    UNTIL_HANG_UP = object()
    # A function that queues an answer to a call's body, for when none is queued.
    always = None
    # Its calls come from the gateway's clients, which need not keep to Turnhouse's own habits.
    is_relayed_to = False

    def __init__(self, pages):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        # By path: JSON, a function from the request's body to JSON, a status, or UNTIL_HANG_UP.
        self.pages = pages
        self.requests, self.answers, self.faults = [], deque(), []
        # A function from a call's body to the answer that it gets in place of the next, or to None.
        self.rule = lambda _: None
        self.hung_up, self.lock = threading.Event(), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    @property
    def bodies(self):
        """Those of the model calls. `requests` also has the look-ups, each with no body."""
        return [request["body"] for request in self.requests if request["body"]]

    def stream(self, *pieces):
        """A piece is bytes, or a function from the request's body to bytes."""
        self.stream_from(pieces)

    def stream_from(self, pieces):
        self.answers.append((200, {"Content-Type": self.STREAM_TYPE}, pieces))

    def refuse(self, status, error, **headers):
        self.answers.append(self.refusal(status, error, **headers))

    def refusal(self, status, error, **headers):
        return status, JSON | headers, [json.dumps({"error": error}).encode()]

    def answer(self, body, headers):
        try:
            return self.rule(body) or self.check(body, headers) or self.next_answer(body)
        except Exception:
            self.handle_error(None, None)
            return self.refusal(400, {"message": "the mock found a fault in the request"})

    def next_answer(self, body):
        with self.lock:
            if not self.answers and self.always:
                self.always(body)
            return self.answers.popleft()

    def rejects(self, message, when, status=400, **fields):
        """From now on, the calls for which `when` holds get this error."""
        error = {"type": "invalid_request_error", "message": message} | fields
        self.rule = lambda body: self.refusal(status, error) if when(body) else None

    def page(self, path, body):
        if path not in self.pages:
            return self.refusal(404, {"message": "not found"})
        page = self.pages[path]
        if isinstance(page, int):
            return self.refusal(page, {"message": "not now"})
        if page is self.UNTIL_HANG_UP:
            return 200, JSON, [page]
        return 200, JSON, [json.dumps(page(body) if callable(page) else page).encode()]

    def handle_error(self, request, client_address):
        self.faults.append(self.requests[-1:])
        super().handle_error(request, client_address)

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)
        assert not self.faults
