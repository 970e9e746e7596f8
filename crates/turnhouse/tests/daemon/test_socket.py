"""The socket API's edges."""

import json
import os
import socket

import pytest

from harness import PROBE, SCRIPT, Client, RpcError, eventually, rounds


def request(method="daemon.status", **more):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method} | more)


def start(**params):
    return request("turn.start", params={"session_id": "s", "prompt": "hi"} | params)


def create(**params):
    return request("session.create", params=params)


DEEP = '{"jsonrpc":"2.0","id":1,"method":"turn.start","params":' + "[" * 200 + "]" * 200 + "}"
RESULT_BLOCK = [{"type": "tool_result", "tool_use_id": "a", "content": "x"}]

BAD = {
    "not JSON": ("hello", None, -32700, "not JSON"),
    "not UTF-8": (b'{"method": "\xff"}', None, -32700, "not JSON"),
    "a scalar": ("42", None, -32600, "jsonrpc"),
    "no version": ('{"id": 1, "method": "daemon.status"}', 1, -32600, "jsonrpc"),
    "an object as id": (request(id={}), None, -32600, "id"),
    "an empty batch": ("[]", None, -32600, "batch"),
    "deep": (DEEP, 1, -32600, "128 levels"),
    "endlessly deep": ("[" * 1_000_000, None, -32600, "128 levels"),
    "oversized": (start(prompt="x" * (32 << 20)), None, -32600, "33554432 bytes"),
    "misspelt method": (request("session.craete"), 1, -32601, "session.create"),
    "misspelt param": (create(modle="a:b:c"), 1, -32602, "nearest valid key is `model`"),
    "positional params": (request("turn.wait", params=["t"]), 1, -32602, "by name"),
    "missing param": (request("turn.wait"), 1, -32602, "turn_id"),
    "wrong type": (create(limits={"max_rounds": "9"}), 1, -32602, "limits.max_rounds"),
    "zero rounds": (create(limits={"max_rounds": 0}), 1, -32602, "limits.max_rounds"),
    "bad model": (create(model="gpt"), 1, -32602, "plugin:provider:model"),
    "relative cwd": (create(cwd="here"), 1, -32602, "absolute"),
    "empty prompt": (start(prompt=" "), 1, -32602, "prompt is empty"),
    "forged result": (start(prompt=RESULT_BLOCK), 1, -32602, "only text blocks"),
    "no such session": (start(), 1, -32001, "no session"),
    "no such turn": (request("turn.cancel", params={"turn_id": "t"}), 1, -32001, "no turn"),
    "subscribe to none": (
        request("session.subscribe", params={"session_id": "s"}),
        1,
        -32001,
        "no session",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_gets_a_clear_error_and_the_connection_goes_on(house, case):
    line, id, code, words = BAD[case]
    client = house.connect()
    reply = client.exchange(line)
    assert (reply["id"], reply["error"]["code"]) == (id, code)
    assert words in reply["error"]["message"]
    assert client.once(SCRIPT, "say fine")["text"] == "fine"


def test_an_endless_line_is_refused_before_it_ends(house):
    house.configure("[daemon]\nmax_frame_bytes = 65536\n")
    client = house.connect()
    client.socket.sendall(b"x" * 70_000)
    assert "65536 bytes" in client.read()["error"]["message"]


def test_a_history_too_large_to_send_is_compacted_and_a_reply_that_is_fails_its_turn(house):
    house.configure("[daemon]\nmax_frame_bytes = 65536\n")
    client = house.connect()
    session = client.session(SCRIPT)
    for _ in range(2):
        assert client.run(session, "say hi\n" + "x" * 40_000)["status"] == "completed"
    assert client.once(SCRIPT, "flood 1 70000")["status"] == "failed"


def test_batches_notifications_blank_lines_crlf_and_a_bom(house):
    client = house.connect()
    notification = '{"jsonrpc": "2.0", "method": "daemon.status"}'
    batch = f"\ufeff[{request(id='a')}, {notification}, 7]\r"
    first, second = client.exchange(f"\n{notification}\n{batch}")
    assert set(first["result"]) == {"version", "api_version", "pid"}
    assert (first["id"], second["error"]["code"]) == ("a", -32600)


def test_a_client_that_closes_its_side_still_gets_its_reply(house):
    client = house.connect()
    sent = client.send("turn.run", session_id=client.session(SCRIPT), prompt="sleep 50 && say late")
    client.socket.shutdown(socket.SHUT_WR)
    assert client.reply(sent)["text"] == "late"
    with pytest.raises(EOFError):
        client.read()


def test_a_full_house_says_busy_and_a_client_that_left_frees_its_place(house, probe):
    house.configure("[daemon]\nmax_connections = 2\nmax_queued_turns = 1\n")
    client = house.connect()
    session, turn = client.hold(PROBE, rounds({"hold": True}))
    client.start(session, "queued")
    with pytest.raises(RpcError, match="too many queued turns") as busy:
        client.start(session, "one more")
    assert (busy.value.code, busy.value.data) == (-32002, {"code": "busy"})

    waiter = Client(house.home / "run" / "daemon.sock", house.work)
    waiter.send("turn.wait", turn_id=turn)
    waiter.call("daemon.status")
    assert "too many connections" in house.cli("status", code=1).stderr
    waiter.close()
    eventually(lambda: house.cli("status", code=None).returncode == 0)


def test_replies_that_nobody_reads_and_shared_environments_take_little_memory(house):
    client, stalled = house.connect(), house.connect()
    turn = client.once(SCRIPT, "flood 1 1000000")["turn_id"]
    before = house.memory()
    waits = [stalled.send("turn.wait", turn_id=turn) for _ in range(100)]
    for _ in range(100):
        client.session(SCRIPT, env={"BIG": "x" * 900_000})
    assert all(stalled.reply(wait)["turn_id"] == turn for wait in waits)
    assert house.memory("VmHWM") - before < 40 << 20


def test_a_session_with_no_cwd_has_its_clients_folder(house, monkeypatch):
    client = house.connect()
    (house.root / "here.txt").write_text("found")
    monkeypatch.chdir(house.root)
    assert client.once(SCRIPT, 'tool read {"path": "here.txt"}', cwd=None)["text"] == "found"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_is_refused_even_if_the_socket_is_opened_up(house):
    path = house.json("start")["socket"]
    for each in (house.root, house.home, house.home / "run", path):
        os.chmod(each, 0o777)
    os.seteuid(65534)
    try:
        stranger = Client(path, house.work)
    finally:
        os.seteuid(0)
    with pytest.raises((EOFError, ConnectionError)):
        stranger.call("daemon.status")
    stranger.close()
    assert house.connect().call("daemon.status")["pid"]


def test_a_search_finds_words_that_json_escapes_or_that_are_not_ascii(house):
    client = house.connect()
    said = ['C:\\Temp said "Ready"', "İstanbul ÉTÉ Привет", "100% a_b", "100 a-b"]
    sessions = [
        client.session(SCRIPT, title="T", messages=[{"role": "user", "content": text}])
        for text in said
    ]
    queries = {"c:\\temp": 0, '"READY"': 0, "İSTANBUL": 1, "été": 1, "привет": 1, "0%": 2, "a_b": 2}
    for query, place in queries.items():
        found = client.call("session.list", query=query)["sessions"]
        assert [session["session_id"] for session in found] == [sessions[place]], query
