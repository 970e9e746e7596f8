"""A disk whose syncs are slow holds up only the threads that write to it."""

import subprocess

from harness import SCRIPT, eventually, script
from harness.house import TESTS


def test_even_a_lone_turn_leaves_slow_syncs_to_the_writers_threads(house):
    library, log = house.root / "slow_sync.so", house.root / "syncs"
    source = TESTS / "harness" / "slow_sync.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    house.spawn("daemon", env={"LD_PRELOAD": str(library), "SYNC_LOG": str(log)})
    eventually(lambda: house.json("status")["running"])
    client = house.connect()
    session = client.session(SCRIPT)
    log.write_text("")

    for _ in range(20):
        assert client.run(session, script(("list", {}), "say hi"))["text"] == "hi"
    assert set(log.read_text().splitlines()) == {"store", "audit"}
