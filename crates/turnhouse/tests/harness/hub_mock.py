"""A strict stand-in for a Hugging Face hub, and for the CDN that it sends large files to."""

import hashlib
import json
import re
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API = re.compile(r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/?]+)(?:\?cursor=(\d+))?")
RESOLVE = re.compile(r"/([^/]+/[^/]+)/resolve/([0-9a-f]{40})/([^/]+)")
SMALL = re.compile(r"/api/resolve-cache/models/([^/]+/[^/]+)/([0-9a-f]{40})/([^/]+)")
CDN = re.compile(r"/(edge|store)/([0-9a-f]{64})")


def is_large(name):
    return name.endswith(".safetensors")


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def listed(name, content, is_allowed):
    entry = {"type": "file", "path": name, "size": len(content), "oid": git_hash(content)}
    if is_large(name):
        digest = hashlib.sha256(content).hexdigest() if is_allowed else "*" * 64
        entry |= {"oid": git_hash(b"pointer"), "lfs": {"oid": digest}}
    return entry


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", headers=None):
        self.begin(status, len(body), headers)
        self.wfile.write(body)

    def begin(self, status, length, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": length} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class HubHandler(Handler):
    def do_GET(self):
        hub, token = self.server.hub, self.headers["Authorization"]
        hub.requests.append(self.path)
        if hub.answers:
            return self.answer(*hub.answers.popleft())
        api, small = API.fullmatch(self.path), SMALL.fullmatch(self.path)
        repository, *rest = (api or small or RESOLVE.fullmatch(self.path)).groups()
        is_allowed = not hub.token or token == f"Bearer {hub.token}"
        if repository not in hub.commits:
            return self.answer(404 if token else 401, headers={"X-Error-Code": "RepoNotFound"})
        commits = hub.commits[repository]
        if api and rest[0] == "revision":
            commit = list(commits)[-1] if rest[1] == "main" else rest[1]
            return self.answer(
                200 if commit in commits else 404, json.dumps({"sha": commit}).encode()
            )
        if api:
            tree = [listed(*file, is_allowed) for file in commits[rest[1]].items()]
            start = int(rest[2] or 0)
            end = start + hub.page_size
            link = f'<{hub.origin}{self.path.partition("?")[0]}?cursor={end}>; rel="next"'
            headers = {"RateLimit": '"api";r=9;t=300'} | ({"Link": link} if tree[end:] else {})
            return self.answer(200, json.dumps(tree[start:end]).encode(), headers)
        if not is_allowed:
            return self.answer(403 if token else 401, headers={"X-Error-Code": "GatedRepo"})
        commit, name = rest
        content = commits[commit][name]
        if small:
            return self.answer(200, content)
        if not is_large(name):
            location = f"/api/resolve-cache/models/{repository}/{commit}/{name}"
            return self.answer(307, headers={"Location": location})
        digest = hashlib.sha256(content).hexdigest()
        hub.large_files[digest] = content
        return self.answer(302, headers={"Location": f"{hub.cdn.origin}/edge/{digest}"})


class CdnHandler(Handler):
    def do_GET(self):
        hub = self.server.hub
        assert "Authorization" not in self.headers
        tier, digest = CDN.fullmatch(self.path).groups()
        if tier == "edge":
            return self.answer(307, headers={"Location": f"/store/{digest}"})
        start = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "bytes=0-")[1])
        hub.downloads.append(start)
        mishap = hub.mishaps.popleft() if hub.mishaps else None
        start = 0 if mishap == "ignore the range" else start
        body = hub.large_files[digest][start:]
        half = len(body) // 2
        self.begin(206 if start else 200, len(body))
        self.wfile.write(body[:half])
        if mishap == "stall":
            self.rfile.read(1)
            hub.hung_up.set()
        elif mishap == "corrupt":
            self.wfile.write(b"?" * (len(body) - half))
        elif mishap != "cut":
            assert mishap != "pause" or hub.resume.wait(60)
            self.wfile.write(body[half:])


class Server(ThreadingHTTPServer):
    def __init__(self, hub, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.hub, self.origin = hub, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def handle_error(self, request, client_address):
        self.hub.faults.append(self.hub.requests[-1:])
        super().handle_error(request, client_address)


class HubMock:
    def __init__(self):
        self.commits, self.large_files = {}, {}
        # When set, every model is gated behind it.
        self.token = None
        self.page_size = 1000
        # The hub's paths, and the offset at which each download from the CDN began.
        self.requests, self.downloads = [], []
        # What the next requests to the hub get instead, and what befalls the next downloads.
        self.answers, self.mishaps = deque(), deque()
        self.hung_up, self.resume = threading.Event(), threading.Event()
        self.faults = []
        self.front, self.cdn = Server(self, HubHandler), Server(self, CdnHandler)
        self.origin = self.front.origin

    def publish(self, repository, files):
        """Makes a commit on the main branch, and gives its hash."""
        commit = git_hash(b"".join(files.values()))
        self.commits.setdefault(repository, {})[commit] = files
        return commit

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.resume.set()
        for server in (self.front, self.cdn):
            server.shutdown()
            server.server_close()
        assert not self.faults
