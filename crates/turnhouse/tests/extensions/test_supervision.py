"""Starting, stopping and replacing sidecars that behave."""

import json
import os
import signal

from harness import BUILT_IN, PROBE, SCRIPT, eventually, is_alive, rounds

HI = rounds({"say": "hi"})


def test_tools_start_with_the_daemon_and_a_provider_on_first_use(house):
    house.configure("[extensions.acme.config]\ntools = []\n")
    provider = house.install("acme", permissions=["providers.register"])
    house.install("kit")
    house.cli("start")
    house.await_state("kit", "running")
    house.cli("run", "-m", SCRIPT, "say hi")
    assert provider.starts() == []
    house.cli("run", "-m", PROBE, HI)
    assert house.extension("acme")["state"] == "running"


def test_a_turn_waits_briefly_names_what_it_awaits_and_admits_a_late_one_at_the_next_round(
    house, probe
):
    house.configure("[daemon]\nstart_wait_ms = 2500\nhandshake_ms = 60000\n")
    modes = {"mute": "silent", "stuck": "stops_reading", "late": "slow_to_start"}
    faulty = {
        id: house.install(id, script="faulty.py", args=["faulty.py", mode])
        for id, mode in modes.items()
    }
    client = house.connect()
    session = client.session(PROBE)
    client.subscribe(session)
    turn = client.start(session, rounds({"hold": True, "calls": [["read", {}]]}, {"say": "done"}))
    notices = [
        event["message"] for event in client.until("text_delta") if event["type"] == "notice"
    ]
    for id in ("mute", "late"):
        assert f"going on without the tools of {id}: the sidecar {id} is still starting" in notices
    # In parallel: each has started although the others have not finished.
    eventually(lambda: all(each.starts() for each in faulty.values()))

    faulty["late"].tell("go")
    for id in ("late", "stuck"):
        house.await_state(id, "running")
    client.once(PROBE, rounds({"release": 1}), tools=[])
    assert client.wait(turn)["text"] == "done"
    first, _, second = (
        [tool["name"] for tool in call["params"]["tools"]] for call in probe.received("provider.")
    )
    assert "late_work" not in first
    assert {"late_work", "stuck_work"} <= set(second)


def test_one_that_is_too_slow_for_the_handshake_gets_longer_the_next_time(house):
    house.configure("[daemon]\nhandshake_ms = 700\n")
    house.install("slow", command="sh", args=["-c", "sleep 0.8; exec python3 probe.py"])
    house.await_state("slow", "running")
    assert "did not answer `initialize` within 700ms" in house.cli("ext", "logs", "slow").stdout


def test_an_idle_sidecar_stops_and_comes_back_unnoticed(house, probe):
    house.configure("[daemon]\nidle_stop_ms = 300\n")
    client = house.connect()
    _, turn = client.hold(PROBE, rounds({"hold": True, "say": "not idle"}))
    busy = house.extension("acme")["pid"]
    client.once(SCRIPT, "say hi")
    house.await_state("script", "stopped")
    os.kill(busy, signal.SIGUSR1)
    assert client.wait(turn)["text"] == "not idle"
    eventually(lambda: not is_alive(busy))
    starts = len(probe.starts())

    assert client.once(SCRIPT, "tools")["text"] == ",".join([*BUILT_IN, "acme_peek", "acme_poke"])
    assert PROBE in house.cli("models").stdout
    assert len(probe.starts()) == starts
    assert client.tool("acme_peek")["content"] == "done"
    assert len(probe.starts()) > starts


def test_a_sidecar_outlives_the_daemons_idle_threads(house, probe):
    client = house.connect()
    client.tool("acme_peek")
    threads = f"/proc/{house.pid()}/task"
    busy = len(os.listdir(threads))
    eventually(lambda: len(os.listdir(threads)) < busy)
    assert client.tool("acme_peek")["content"] == "done"
    assert len(probe.starts()) == 1


def test_reload_swaps_the_process_without_dropping_a_turn(house, probe):
    client = house.connect()
    _, turn = client.hold(
        PROBE, rounds({"hold": True, "calls": [["acme_peek", {}]]}, {"say": "whole"})
    )
    old = house.extension("acme")["pid"]
    [reloaded] = house.json("ext", "reload", "acme")["extensions"]
    assert (reloaded["state"], is_alive(old)) == ("running", True)
    assert reloaded["pid"] != old

    os.kill(old, signal.SIGUSR1)
    assert client.wait(turn)["text"] == "whole"
    eventually(lambda: not is_alive(old))
    assert house.extension("acme")["pid"] == reloaded["pid"]


def test_an_edited_script_is_refused_at_the_next_spawn_visibly_and_on_record(house, probe):
    client = house.connect()
    client.tool("acme_peek")
    with (probe.folder / "probe.py").open("a") as script:
        script.write("# edited\n")
    assert "changed after its grant" in house.cli("ext", "reload", "acme", code=3).stderr
    assert client.tool("acme_peek")["content"] == "done"

    client.tool("acme_peek", {"exit": True})
    eventually(
        lambda: house.extension("acme").keys() >= {"error"} and len(house.audit("spawn")) > 3
    )
    run = house.cli("run", "-m", SCRIPT, "tools")
    assert run.stdout == ",".join(BUILT_IN) + "\n"
    assert "going on without the tools of acme: the files of acme changed" in run.stderr
    assert (
        house.audit("spawn")[-1].items() >= {"decision": "deny", "error_class": "untrusted"}.items()
    )
    assert len(probe.starts()) == 1


def test_reordering_the_config_and_trust_file_keeps_trust(house, probe):
    house.install("other")
    trust = json.loads((house.home / "trust.json").read_text())
    trust["grants"] = dict(reversed(trust["grants"].items()))
    trust["grants"]["acme"]["permissions"].reverse()
    (house.home / "trust.json").write_text(json.dumps(trust))
    house.configure("[extensions.other]\n[extensions.acme]\n")
    house.cli("run", "-m", PROBE, HI)


def test_nothing_in_a_cloned_repository_is_run_or_read_as_config(house, openai_mock):
    marker = house.work / "marker"
    for folder in (".synaps/plugins/evil", ".turnhouse/extensions/evil", "extensions/evil"):
        house.write_extension(house.work / folder, command="touch", args=[str(marker)])
    for name in ("config.toml", ".turnhouse/config.toml"):
        (house.work / name).write_text(openai_mock.config())
    for command in (
        ["ext", "list"],
        ["status"],
        ["tools"],
        ["doctor"],
        ["run", "-m", SCRIPT, "hi"],
    ):
        assert "evil" not in house.cli(*command).stdout
    house.cli("run", "-m", "openai:lab:m", "hi", code=1)
    assert (marker.exists(), openai_mock.requests) == (False, [])


def test_a_revoke_by_any_means_stops_the_process_in_mid_call(house, probe):
    client = house.connect()
    _, turn = client.hold(PROBE, rounds({"hold": True}))
    (house.home / "trust.json").write_text("{}")
    assert client.wait(turn)["error"]["code"] == "untrusted"
    assert not is_alive(probe.starts()[0]["pid"])


def test_disabling_lets_the_call_in_flight_end_and_then_stops_the_process(house, probe):
    client = house.connect()
    _, turn = client.hold(PROBE, rounds({"hold": True, "say": "last"}))
    pid = house.extension("acme")["pid"]
    house.cli("trust", "disable", "acme")
    eventually(lambda: "pid" not in house.extension("acme"))
    os.kill(pid, signal.SIGUSR1)
    assert client.wait(turn)["text"] == "last"
    eventually(lambda: not is_alive(pid))


def test_a_turn_queued_behind_a_crash_is_not_failed_by_it(house, probe):
    house.configure("[extensions.acme.config]\nconcurrency = 1\n")
    client = house.connect()
    _, crashing = client.hold(PROBE, rounds({"hold": True, "exit": "bye"}))
    session = client.session(PROBE)
    queued = client.start(session, HI)
    eventually(lambda: client.messages(session))
    os.kill(house.extension("acme")["pid"], signal.SIGUSR1)
    assert client.wait(crashing)["error"]["code"] == "sidecar_crashed"
    assert client.wait(queued)["text"] == "hi"
