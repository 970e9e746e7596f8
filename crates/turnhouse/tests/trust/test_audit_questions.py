"""Where a call went and for whom, and the questions that the log's index answers."""

import getpass
import json
import os
import random
import socket
from datetime import UTC, datetime, timedelta

import pytest

from harness import SCRIPT, RpcError, eventually, script
from harness.sandbox import Session

START = datetime(2026, 3, 1, tzinfo=UTC)


def invent(house, count, first=1):
    """Adds calls over some days, with a clock that is not steady."""
    house.cli("trust", "list")
    dice, records = random.Random(first), []
    for seq in range(first, first + count):
        time = START + timedelta(seconds=20 * seq + dice.randrange(90))
        records.append(
            {
                "seq": seq,
                "timestamp": time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
                "event": dice.choice(["provider_intent", "provider_outcome"]),
                "session_id": f"s{seq // 50}",
                "plugin_id": "p",
                "provider_id": "q",
                "model_id": dice.choice(["big", "small", "small-2"]),
                "caller": {"project": dice.choice(["/a", "/a/b", "/ab"])},
                "outcome": "ok",
                "duration_ms": dice.randrange(1000),
            }
        )
    with (house.home / "audit.jsonl").open("a") as log:
        log.writelines(json.dumps(record) + "\n" for record in records)
    return records


QUESTIONS = {
    "--since 2026-03-02 --until 2026-03-02": lambda it: it["timestamp"].startswith("2026-03-02"),
    "--since 2026-03-01T11:30+01:00": lambda it: it["timestamp"] >= "2026-03-01T10:30",
    "--until 2026-03-02T01:00 -m p:q:big": lambda it: (
        it["timestamp"] < "2026-03-02T01" and it["model_id"] == "big"
    ),
    "--model *:small* --project /a": lambda it: (
        it["model_id"] != "big" and it["caller"]["project"] != "/ab"
    ),
    "-s s7 --event provider_outcome": lambda it: (
        it["session_id"] == "s7" and it["event"] == "provider_outcome"
    ),
}


def test_the_index_answers_as_a_scan_of_the_log_would(house):
    records = invent(house, 9000)
    house.cli("audit", "summary")
    (house.home / "audit.jsonl").rename(house.home / "audit.000000009000.jsonl")
    records += invent(house, 1000, first=9001)
    for flags, passes in QUESTIONS.items():
        expected = list(filter(passes, records))
        assert expected and house.events("audit", "list", *flags.split()) == expected
        times = sorted(it["duration_ms"] for it in expected if it["event"] == "provider_outcome")
        total = house.json("audit", "summary", *flags.split())["total"]
        assert (total["calls"], total["p50_ms"]) == (len(times), times[(len(times) - 1) // 2])
    rows = house.json("audit", "summary", "--by", "project")["rows"]
    assert [(row["project"], "day" in row) for row in rows] == [
        (project, False) for project in ("/a", "/a/b", "/ab")
    ]


def another_log(house):
    (house.home / "audit.jsonl").unlink()
    invent(house, 40, first=500)


MISHAPS = {
    "deleted": lambda house: (house.home / "index/audit.db").unlink(),
    "damaged": lambda house: (house.home / "index/audit.db").write_text("x" * 9000),
    "archived": lambda house: (house.home / "audit.000000000020.jsonl").unlink(),
    "another log": another_log,
    "asked for": lambda house: house.cli("audit", "reindex"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_the_index_is_built_again(house, mishap):
    invent(house, 20)
    (house.home / "audit.jsonl").rename(house.home / "audit.000000000020.jsonl")
    invent(house, 20, first=21)
    house.cli("audit", "summary")
    MISHAPS[mishap](house)
    assert house.events("audit", "list", "--since", "2026-01-01") == house.audit()


def test_a_line_that_is_no_record_and_a_wrong_flag_are_named(house):
    invent(house, 2)
    with (house.home / "audit.jsonl").open("a") as log:
        log.write("junk\n")
    for _ in range(2):
        assert "audit verify" in house.cli("audit", "summary").stderr
    assert "such as 7d" in house.cli("audit", "list", "--since", "Tuesday", code=2).stderr
    assert "'tool'" in house.cli("audit", "list", "--event", "tools", code=2).stderr


def test_a_call_has_its_real_destination_and_its_caller(house, openai_mock):
    openai_mock.service = "openai"
    openai_mock.say("hi")
    env = {"OPENAI_BASE_URL": f"{openai_mock.origin}/v1", "OPENAI_API_KEY": "sesame"}
    house.cli("run", "-m", "openai:openai:gpt-4o", "hi", env=env)
    house.connect().results(script(("list", {})))
    redirected, local, _ = house.audit("provider_intent")
    assert redirected["destination"] == openai_mock.origin and "destination" not in local
    who = {"user": getpass.getuser(), "machine": socket.gethostname(), "project": str(house.work)}
    assert redirected["caller"].items() > who.items()
    assert local["caller"]["client"] == f"client:{os.getpid()}"
    assert f"at {openai_mock.origin}" in house.cli("audit", "list", "--since", "1h").stdout

    here = ["audit", "list", "--project", ".", "--event", "tool"]
    assert house.events(*here) == house.audit("tool") != []
    assert house.events("audit", "list", "--project", "/nowhere") == []
    assert house.json("audit", "summary", "-m", SCRIPT)["total"]["calls"] == 2


def pages(client, **params):
    records, page = [], {"next": None}
    while "next" in page:
        page = client.call("audit.list", after=page["next"], **params)
        records += page["records"]
    return records


def test_the_api_pages_a_filter_in_either_order(house):
    client = house.connect()
    # More than the index sorts, so that it walks the log for some of these.
    records = invent(house, 21_000)
    assert client.call("audit.list", newest_first=True, limit=2) == {
        "records": records[:-3:-1],
        "next": 20_999,
    }
    assert client.call("audit.list", filter={"plugin": "p"}, after=20_998) == {
        "records": records[-2:]
    }
    wanted = {"since": "2026-03-02", "until": "2026-03-02", "model": "*:big", "outcomes": ["ok"]}
    expected = [
        it for it in records if it["timestamp"].startswith("2026-03-02") and it["model_id"] == "big"
    ]
    assert pages(client, filter=wanted, limit=400) == expected
    assert pages(client, filter=wanted, limit=400, newest_first=True) == expected[::-1]
    assert pages(client, filter={"outcomes": ["deny"]}) == []
    summary = client.call("audit.summary", filter={"project": "/a"}, by=["model", "project"])
    assert summary == house.json("audit", "summary", "--project", "/a", "--by", "model,project")


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"filter": {"since": "soon"}}, "since: give a day"),
        ({"filter": {"events": ["call"]}}, "events may have only provider_intent"),
        ({"filter": {"outcomes": ["denied"]}}, "outcomes may have only ok"),
        ({"filter": {"project": "src"}}, "absolute path"),
        ({"filter": {"session_id": "a"}, "session_id": "b"}, "not both"),
        ({"limit": 0}, "from 1 to 1000"),
    ],
)
def test_the_api_says_what_is_wrong_with_a_filter(house, params, words):
    with pytest.raises(RpcError, match=words):
        house.connect().call("audit.list", **params)


def test_the_api_gives_a_call_the_hosts_and_the_state_of_the_chain(house, openai_mock, site):
    house.configure(openai_mock.config())
    session = Session(house, allow_hosts=[site.host])
    client = session.client
    fetch = f"curl -s {site.url}/page; curl -s http://denied.invalid"
    client.run(session.id, script(("shell", {"command": fetch})))
    openai_mock.say("hi")
    client.once("openai:lab:tiny:1b", "hello")
    eventually(lambda: house.audit("egress_closed"))

    intent = house.audit("provider_intent")[-1]
    assert client.call("audit.get", call_id=intent["call_id"]) == house.json(
        "audit", "show", intent["call_id"]
    )
    with pytest.raises(RpcError, match="no such call"):
        client.call("audit.get", call_id="none")

    hosts = client.call("audit.hosts", filter={"project": str(house.work)})["hosts"]
    endpoint = openai_mock.origin.removeprefix("http://")
    fields = ("calls", "request_bytes", "connections", "received_bytes", "refusals")
    assert {(it["host"], it.get("plugin")): [it[key] for key in fields] for it in hosts} == {
        (endpoint, "openai"): [1, intent["request_bytes"], 0, 0, 0],
        (site.host, None): [0, 0, 1, house.audit("egress_closed")[0]["received_bytes"], 0],
        ("denied.invalid", None): [0, 0, 0, 0, 1],
    }

    count = len(house.audit())
    intact = {"ok": True, "records": count, "checkpointed": True, "torn_lines": 0}
    assert client.call("audit.verify") == intact
    log = house.home / "audit.jsonl"
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))
    assert f"record {count} is missing" in client.call("audit.verify")["fault"]
