"""An MCP server with the habits of real ones. Its first argument names one more."""

import json
import os
import sys

OBJECT = {"type": "object"}
TREE = {"type": "object", "properties": {"child": {"$ref": "#"}}}
EITHER = {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
PAGES = {
    None: (["echo", "grow", "hold", "die"], "2"),
    "2": (["echo", "refuse", "mixed"], "3"),
    "3": (["env", "a name: with more"], "2"),
}
ODD = [
    {"name": "either", "inputSchema": EITHER},
    {"name": "untyped", "inputSchema": {"properties": {"a": {"type": "string"}}}},
    {"name": "bare"},
    {"name": "tree", "inputSchema": TREE},
    {"name": "bad_output", "inputSchema": OBJECT, "outputSchema": 7},
    {"inputSchema": OBJECT},
]
MIXED = [
    {"type": "resource", "resource": {"uri": "a:b", "text": "inside"}},
    {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
    {"type": "hologram"},
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def listing(cursor, grown):
    names, following = PAGES[cursor]
    tools = [{"name": name, "inputSchema": OBJECT} for name in names]
    if cursor == "3":
        tools += ODD + [{"name": "grown", "inputSchema": OBJECT}] * grown
    return {"tools": tools, "nextCursor": following}


def main():
    habit, grown = "".join(sys.argv[1:2]), False
    if habit == "crash":
        sys.exit(f"no good: {os.environ['TOKEN']} {os.environ['DB']} {sys.argv[2:]}")
    print("a banner on stdout", flush=True)
    for line in sys.stdin:
        with open(os.path.expanduser("~/received.jsonl"), "a") as log:
            log.write(line)
        message = json.loads(line)
        method, params, id = message["method"], message.get("params", {}), message.get("id")
        if method == "server/discover" and habit == "exits":
            sys.exit(1)
        elif id is None or habit == "silent" or (method, habit) == ("server/discover", "ignores"):
            pass
        elif method == "initialize":
            about = {"name": "awkward", "version": "1"}
            hello = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}
            send(id=id, result=hello | {"serverInfo": about, "instructions": "Count in dozens."})
        elif method == "tools/list":
            send(id=id, result=listing(params.get("cursor"), grown))
        elif method != "tools/call" or params["name"] == "refuse":
            send(id=id, error={"code": -32601, "message": "not today"})
        elif params["name"] == "hold":
            report = {"progressToken": params["_meta"]["progressToken"], "progress": 1}
            send(method="notifications/progress", params=report)
        elif params["name"] == "tree" and params.get("requestState") != "later":
            send(id=id, result={"resultType": "input_required", "requestState": "later"})
        elif params["name"] == "die":
            sys.exit(7)
        elif params["name"] == "bare":
            print("working...", end="")
            send(id=id, result=text("\\ud83d 😀 \ud83d"))
        elif params["name"] == "mixed":
            send(id=id, result={"content": MIXED})
        elif params["name"] == "env":
            facts = {"env": dict(os.environ), "args": sys.argv[1:], "cwd": os.getcwd()}
            send(id=id, result={"content": [], "structuredContent": facts})
        else:
            if params["name"] == "grow":
                grown = True
                send(method="notifications/tools/list_changed")
            send(id=id, result=text(params["name"]))


if __name__ == "__main__":
    main()
